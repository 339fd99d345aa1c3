"""The built-in cells. Given the projections of its input and of its previous output, each is elementwise."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array


class GatedCell(NamedTuple):
    """A cell's gates and their derivative. A state begins with the cell's output.

    Attributes:
        forward: Maps the state, the projected input and the projected output to the new state and the activations.
        backward: Maps the state, the new state, the activations and the new state's cotangent to the cotangents of
            the arguments of `forward`.
        projections: The width of a projection, as a multiple of the cell's width.
        states: The width of a state, as a multiple of the cell's width.
        adds_projections: Whether the cell uses its two projections only through their sum.
    """

    forward: Callable[[Array, Array, Array], tuple[Array, Array]]
    backward: Callable[[Array, Array, Array, Array], tuple[Array, Array, Array]]
    projections: int
    states: int
    adds_projections: bool = True


def _elman(state: Array, from_input: Array, from_output: Array) -> tuple[Array, Array]:
    return jnp.tanh(from_input + from_output), state[:, :0]


def _elman_backward(state: Array, new: Array, activations: Array, d_new: Array) -> tuple[Array, Array, Array]:
    d_sum = d_new * (1 - new**2)
    return jnp.zeros_like(state), d_sum, d_sum


def _gru(state: Array, from_input: Array, from_output: Array) -> tuple[Array, Array]:
    gated = 2 * state.shape[1]
    gates = sigmoid(from_input[:, :gated] + from_output[:, :gated])
    reset, update = jnp.hsplit(gates, 2)
    recurrent = from_output[:, gated:]
    candidate = jnp.tanh(from_input[:, gated:] + reset * recurrent)
    return candidate + update * (state - candidate), jnp.hstack([gates, candidate, recurrent])


def _gru_backward(state: Array, new: Array, activations: Array, d_new: Array) -> tuple[Array, Array, Array]:
    reset, update, candidate, recurrent = jnp.hsplit(activations, 4)
    d_candidate = d_new * (1 - update) * (1 - candidate**2)
    d_gates = [d_candidate * recurrent * reset * (1 - reset), d_new * (state - candidate) * update * (1 - update)]
    return d_new * update, jnp.hstack([*d_gates, d_candidate]), jnp.hstack([*d_gates, d_candidate * reset])


def _lstm(state: Array, from_input: Array, from_output: Array) -> tuple[Array, Array]:
    _, memory = jnp.hsplit(state, 2)
    # The three sigmoids and the tanh are one operation, because sigmoid(x) = (tanh(x / 2) + 1) / 2.
    scale = jnp.repeat(jnp.array([[0.5, 0.5, 1, 0.5]], state.dtype), memory.shape[1], axis=1)
    activations = jnp.tanh((from_input + from_output) * scale) * scale + (1 - scale)
    input_gate, forget_gate, candidate, output_gate = jnp.hsplit(activations, 4)
    memory = forget_gate * memory + input_gate * candidate
    return jnp.hstack([output_gate * jnp.tanh(memory), memory]), activations


def _lstm_backward(state: Array, new: Array, activations: Array, d_new: Array) -> tuple[Array, Array, Array]:
    _, old_memory = jnp.hsplit(state, 2)
    output, memory = jnp.hsplit(new, 2)
    d_output, d_memory = jnp.hsplit(d_new, 2)
    input_gate, forget_gate, candidate, output_gate = jnp.hsplit(activations, 4)
    d_memory += d_output * (output_gate - output * jnp.tanh(memory))
    d_input_gate = d_memory * candidate * input_gate * (1 - input_gate)
    d_forget_gate = d_memory * old_memory * forget_gate * (1 - forget_gate)
    d_candidate = d_memory * input_gate * (1 - candidate**2)
    d_output_gate = d_output * output * (1 - output_gate)
    d_sum = jnp.hstack([d_input_gate, d_forget_gate, d_candidate, d_output_gate])
    return jnp.hstack([jnp.zeros_like(output), d_memory * forget_gate]), d_sum, d_sum


def sigmoid(logit: Array) -> Array:
    """Return the logistic function. On a CPU this form is about twice as fast as the one with `exp`."""
    return jnp.tanh(logit / 2) / 2 + 0.5


CELLS = {
    "elman": GatedCell(_elman, _elman_backward, projections=1, states=1),
    "gru": GatedCell(_gru, _gru_backward, projections=3, states=1, adds_projections=False),
    "lstm": GatedCell(_lstm, _lstm_backward, projections=4, states=2),
}
