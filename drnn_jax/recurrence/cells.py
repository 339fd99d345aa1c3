"""The built-in cells. Each is elementwise, given the projections of its input and of its previous output."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array


class GatedCell(NamedTuple):
    """A cell's gates and their derivative. Sizes are multiples of its width, and a state begins with the output."""

    # (state, projected input, projected output) -> (new state, activations)
    forward: Callable[[Array, Array, Array], tuple[Array, Array]]
    # (state, new state, activations, the new state's cotangent) -> the cotangents of `forward`'s arguments
    backward: Callable[[Array, Array, Array, Array], tuple[Array, Array, Array]]
    projections: int
    states: int
    adds_projections: bool = True  # it uses the two projections only through their sum


def _elman(state: Array, from_input: Array, from_output: Array) -> tuple[Array, Array]:
    return jnp.tanh(from_input + from_output), state[:, :0]


def _elman_backward(state: Array, new: Array, activations: Array, d_new: Array) -> tuple[Array, Array, Array]:
    d_sum = d_new * (1 - new**2)
    return jnp.zeros_like(state), d_sum, d_sum


def _gru(state: Array, from_input: Array, from_output: Array) -> tuple[Array, Array]:
    gated = 2 * state.shape[1]
    gates, recalled = _sigmoid(from_input[:, :gated] + from_output[:, :gated]), from_output[:, gated:]
    reset, keep = jnp.hsplit(gates, 2)
    candidate = jnp.tanh(from_input[:, gated:] + reset * recalled)
    return candidate + keep * (state - candidate), jnp.hstack([gates, candidate, recalled])


def _gru_backward(state: Array, new: Array, activations: Array, d_new: Array) -> tuple[Array, Array, Array]:
    reset, keep, candidate, recalled = jnp.hsplit(activations, 4)
    d_candidate = d_new * (1 - keep) * (1 - candidate**2)
    d_gates = d_candidate * recalled * reset * (1 - reset), d_new * (state - candidate) * keep * (1 - keep)
    return d_new * keep, jnp.hstack([*d_gates, d_candidate]), jnp.hstack([*d_gates, d_candidate * reset])


def _lstm(state: Array, from_input: Array, from_output: Array) -> tuple[Array, Array]:
    _, memory = jnp.hsplit(state, 2)
    # Three sigmoids and a tanh as one operation, since sigmoid(x) = (tanh(x / 2) + 1) / 2.
    scale = np.repeat([[0.5, 0.5, 1, 0.5]], memory.shape[1], axis=1).astype(state.dtype)
    activations = jnp.tanh((from_input + from_output) * scale) * scale + (1 - scale)
    write, keep, candidate, show = jnp.hsplit(activations, 4)
    memory = keep * memory + write * candidate
    return jnp.hstack([show * jnp.tanh(memory), memory]), activations


def _lstm_backward(state: Array, new: Array, activations: Array, d_new: Array) -> tuple[Array, Array, Array]:
    (_, old_memory), (output, memory), (d_output, d_memory) = (jnp.hsplit(rows, 2) for rows in (state, new, d_new))
    write, keep, candidate, show = jnp.hsplit(activations, 4)
    d_memory += d_output * (show - output * jnp.tanh(memory))
    d_sum = jnp.hstack(
        [
            d_memory * candidate * write * (1 - write),
            d_memory * old_memory * keep * (1 - keep),
            d_memory * write * (1 - candidate**2),
            d_output * output * (1 - show),
        ]
    )
    return jnp.hstack([jnp.zeros_like(output), d_memory * keep]), d_sum, d_sum


def _sigmoid(logit: Array) -> Array:
    return jnp.tanh(logit / 2) / 2 + 0.5  # about twice as fast on a CPU as the form with `exp`


CELLS = {
    "elman": GatedCell(_elman, _elman_backward, projections=1, states=1),
    "gru": GatedCell(_gru, _gru_backward, projections=3, states=1, adds_projections=False),
    "lstm": GatedCell(_lstm, _lstm_backward, projections=4, states=2),
}
