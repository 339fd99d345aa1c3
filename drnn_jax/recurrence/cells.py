"""The built-in cells. Each is elementwise, given the projections of its input and of its previous output."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array


class GatedCell(NamedTuple):
    """A cell's gates, and the sizes of what they take in multiples of its width. A state begins with the output."""

    gates: Callable[[Array, Array, Array], Array]  # (state, projected input, projected output) -> state
    projections: int
    states: int


def _elman(state: Array, from_input: Array, from_output: Array) -> Array:
    return jnp.tanh(from_input + from_output)


def _gru(state: Array, from_input: Array, from_output: Array) -> Array:
    reset, keep, candidate = jnp.split(from_input, 3, axis=-1)
    old_reset, old_keep, old_candidate = jnp.split(from_output, 3, axis=-1)
    candidate = jnp.tanh(candidate + _sigmoid(reset + old_reset) * old_candidate)
    return candidate + _sigmoid(keep + old_keep) * (state - candidate)


def _lstm(state: Array, from_input: Array, from_output: Array) -> Array:
    _, memory = jnp.split(state, 2, axis=-1)
    write, keep, candidate, show = jnp.split(from_input + from_output, 4, axis=-1)
    memory = _sigmoid(keep) * memory + _sigmoid(write) * jnp.tanh(candidate)
    return jnp.concatenate([_sigmoid(show) * jnp.tanh(memory), memory], axis=-1)


def _sigmoid(logit: Array) -> Array:
    return jax.nn.sigmoid(logit)


CELLS = {"elman": GatedCell(_elman, 1, 1), "gru": GatedCell(_gru, 3, 1), "lstm": GatedCell(_lstm, 4, 2)}
