"""The scan over chains that lie in lanes. A step reads one slice of the inputs and the carry, and nothing else."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from drnn_jax.nn.arrays import BatchArray, gather
from drnn_jax.nn.recurrence.cells import GatedCell
from drnn_jax.nn.recurrence.chains import Chains


class _Carry(NamedTuple):
    """What the lanes keep between steps. In the gradient, it holds the cotangents of the same two states."""

    last: Float[Array, "lanes state"]
    parked: Float[Array, "lanes state"]


class _Links(NamedTuple):
    """The flags of `Chains`, with an axis that broadcasts over a state."""

    continues: BatchArray
    resumes: BatchArray
    parks: BatchArray

    @classmethod
    def of(cls, chains: Chains) -> "_Links":
        return cls(chains.continues[..., None], chains.resumes[..., None], chains.parks[..., None])


class _Saved(NamedTuple):
    weights: Array
    chains: Chains
    table: Array
    states: Array
    activations: Array


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def chain_scan(
    cell: GatedCell,
    unroll: int,
    weights: Float[Array, "features gates"],
    chains: Chains,
    inputs: Float[Array, "items gates"],
) -> Float[Array, "table state"]:
    """Return the same table as `gated_scan`. The loop takes `unroll` steps in each turn. There is no forward mode."""
    return _forward(cell, unroll, weights, chains, inputs)[0]


def _forward(cell: GatedCell, unroll: int, weights: Array, chains: Chains, inputs: Array) -> tuple[Array, _Saved]:
    features = len(weights)

    def step(carry: _Carry, scanned: tuple[_Links, Array]) -> tuple[_Carry, tuple[Array, Array]]:
        links, from_input = scanned
        resumed = jnp.where(links.resumes, jnp.roll(carry.parked, -1, axis=0), 0)
        previous = jnp.where(links.continues, carry.last, resumed)
        state, activations = cell.forward(previous, from_input, previous[:, :features] @ weights)
        return _Carry(state, jnp.where(links.parks, state, carry.parked)), (state, activations)

    zeros = jnp.zeros((chains.width, cell.states * features), inputs.dtype)
    scanned = _Links.of(chains), _by_step(chains, inputs)
    states, activations = lax.scan(step, _Carry(zeros, zeros), scanned, unroll=unroll)[1]
    table = jnp.pad(lax.collapse(states, 0, 2), ((1, 0), (0, 0)))
    return table, _Saved(weights, chains, table, states, activations)


def _backward(cell: GatedCell, unroll: int, saved: _Saved, d_table: Array) -> tuple[Array, None, Array]:
    chains = saved.chains
    features = len(saved.weights)
    transposed = saved.weights.T

    def step(d_carry: _Carry, scanned: tuple[_Links, Array, Array, Array, Array]) -> tuple[_Carry, list[Array]]:
        links, previous, state, activations, d_state = scanned
        d_state += d_carry.last + jnp.where(links.parks, d_carry.parked, 0)
        d_previous, d_input, d_product = cell.backward(previous, state, activations, d_state)
        d_previous = jnp.hstack([d_previous[:, :features] + d_product @ transposed, d_previous[:, features:]])
        # A lane resumes at most once, so its neighbour's parked state has one term in its cotangent.
        d_resumed = jnp.roll(jnp.where(links.resumes, d_previous, 0), 1, axis=0)
        d_carry = _Carry(jnp.where(links.continues, d_previous, 0), d_carry.parked + d_resumed)
        # Most cells only add the two projections, whose cotangents are then the same.
        return d_carry, [d_input] if cell.adds_projections else [d_input, d_product]

    previous = gather(saved.table, chains.source)
    zeros = jnp.zeros_like(saved.states[0])
    d_states = _by_step(chains, d_table[1:])
    scanned = _Links.of(chains), _by_step(chains, previous), saved.states, saved.activations, d_states
    _, d_projections = lax.scan(step, _Carry(zeros, zeros), scanned, reverse=True, unroll=unroll)
    # The weights' gradient is one product over all the steps.
    d_weights = previous[:, :features].T @ lax.collapse(d_projections[-1], 0, 2)
    return d_weights, None, lax.collapse(d_projections[0], 0, 2)


chain_scan.defvjp(_forward, _backward)


def _by_step(chains: Chains, items: Float[Array, "items columns"]) -> Float[Array, "steps lanes columns"]:
    return items.reshape(-1, chains.width, items.shape[1])
