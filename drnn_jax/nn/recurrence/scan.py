"""The scan over tiles, which computes `state[i] = cell(state[depends_on[i]], input[i])` for a schedule's items.

A tile is read and written at its full width. Its spare lanes overlap the next tile, which overwrites them, so no
buffer holds padding between tiles.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from drnn_jax.hardware import Tuning
from drnn_jax.nn.arrays import gather, write_rows
from drnn_jax.nn.precision import at_least_float32
from drnn_jax.nn.recurrence.cells import GatedCell
from drnn_jax.nn.recurrence.schedule import Schedule

Step = Callable[[Float[Array, "lanes state"], Float[Array, "lanes input"]], Float[Array, "lanes state"]]


def scan(
    step: Step, schedule: Schedule, inputs: Float[Array, "items input"], initial: Float[Array, "initials state"]
) -> Float[Array, "table state"]:
    """Return the table of states for any `step`. `Schedule.locate` finds a row in it.

    JAX differentiates this by its own rules, so every mode works.
    """
    tiles = Tiles(schedule, skip_empty=False)

    def forward_tile(table: Array, tile: Array) -> tuple[Array, None]:
        items = tiles.items(tile)
        state = step(gather(table, gather(schedule.source, items)), gather(inputs, items))
        return write_rows(table, state, tiles.first_slot + items[0]), None

    return lax.scan(forward_tile, tiles.new_table(initial), jnp.arange(tiles.count))[0]


class _Saved(NamedTuple):
    weights: Array
    schedule: Schedule
    table: Array
    activations: Array


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def gated_scan(
    cell: GatedCell,
    tuning: Tuning,
    weights: Float[Array, "features gates"],
    schedule: Schedule,
    inputs: Float[Array, "items gates"],
    initial: Float[Array, "initials state"],
) -> Float[Array, "table state"]:
    """Run `scan` for the step `cell.forward(state, input, state[:, :features] @ weights)`, with a faster gradient.

    There is no forward mode. If the tuning skips padding, the loops end at the last tile that holds an item. Otherwise
    their trip count is static.
    """
    return _forward(cell, tuning, weights, schedule, inputs, initial)[0]


def _forward(
    cell: GatedCell, tuning: Tuning, weights: Array, schedule: Schedule, inputs: Array, initial: Array
) -> tuple[Array, _Saved]:
    tiles = Tiles(schedule, tuning.skip_padding)
    table = tiles.new_table(initial)

    def forward_tile(tile: Array, buffers: tuple[Array, Array]) -> tuple[Array, Array]:
        table, activations = buffers
        items = tiles.items(tile)
        state = gather(table, gather(schedule.source, items))
        new_state, new_activations = cell.forward(state, gather(inputs, items), state[:, : len(weights)] @ weights)
        table = write_rows(table, new_state, tiles.first_slot + items[0])
        return table, write_rows(activations, new_activations, items[0])

    _, one_activation = jax.eval_shape(cell.forward, table[:1], inputs[:1], inputs[:1])
    activations = tiles.new_buffer(one_activation.shape[1], one_activation.dtype)
    table, activations = lax.fori_loop(0, tiles.count, forward_tile, (table, activations))
    return table, _Saved(weights, schedule, table, activations)


def _backward(cell: GatedCell, tuning: Tuning, saved: _Saved, d_table: Array) -> tuple[Array, None, Array, Array]:
    weights, schedule, table, activations = saved
    tiles = Tiles(schedule, tuning.skip_padding)
    features = len(weights)
    transposed = weights.T

    def backward_tile(done: Array, buffers: tuple[Array, ...]) -> tuple[Array, ...]:
        d_table, *d_projections = buffers
        tile = tiles.count - 1 - done
        items = tiles.items(tile)
        sources = gather(schedule.source, items)
        slots = tiles.first_slot + items
        d_new_state = gather(d_table, slots).astype(table.dtype)
        d_state, d_input, d_product = cell.backward(
            gather(table, sources), gather(table, slots), gather(activations, items), d_new_state
        )
        d_state = jnp.hstack([d_state[:, :features] + d_product @ transposed, d_state[:, features:]])
        # Spare lanes repeat items of the next tile, so they write what is already there. Only their sums must go.
        targets = jnp.where(items < tiles.bounds[tile + 1], sources, len(table))
        d_table = d_table.at[targets].add(at_least_float32(d_state), mode="drop")
        written = zip(d_projections, (d_input, d_product), strict=False)
        return d_table, *(write_rows(buffer, rows, items[0]) for buffer, rows in written)

    # Most cells only add the two projections, whose cotangents are then the same.
    buffers = [tiles.new_buffer(weights.shape[1], weights.dtype)] * (1 if cell.adds_projections else 2)
    # A state's cotangent is a sum over all the items that depend on it, so it is kept in float32.
    d_table, *d_projections = lax.fori_loop(0, tiles.count, backward_tile, (at_least_float32(d_table), *buffers))
    d_inputs, d_products = (d_projections[index][: len(schedule.row)] for index in (0, -1))
    d_weights = gather(table[:, :features], schedule.source).T @ d_products  # one product over all the tiles
    return d_weights, None, d_inputs, d_table[1 : tiles.first_slot].astype(table.dtype)


gated_scan.defvjp(_forward, _backward)


class Tiles:
    """A schedule's tiles, and buffers for them. Each buffer ends in one tile of spare rows."""

    def __init__(self, schedule: Schedule, skip_empty: bool) -> None:
        self.width = schedule.width
        self.first_slot = 1 + schedule.initials
        self.rows = len(schedule.row) + schedule.width
        self.bounds = jnp.asarray(schedule.bounds)
        self.count = jnp.sum(self.bounds[:-1] < self.bounds[1:]) if skip_empty else len(self.bounds) - 1

    def items(self, tile: Array) -> Array:
        # Tiles are read by gathers, because on a CPU a dynamic slice keeps what it is fused with from vectorising.
        return self.bounds[tile] + jnp.arange(self.width)

    def new_table(self, initial: Array) -> Array:
        return jnp.pad(initial, ((1, self.rows), (0, 0)))

    def new_buffer(self, columns: int, dtype: jnp.dtype) -> Array:
        return jnp.zeros((self.rows, columns), dtype)
