"""Arrays that are packed in NumPy on the host and then read by JAX."""

from collections.abc import Mapping
from typing import SupportsInt, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from drnn_jax.errors import InputError

Ints: TypeAlias = jax.Array | np.ndarray
"""An array of a batch: NumPy's when just packed, JAX's under `jit`."""

FORBIDDEN = -1e9
"""The logit of what cannot happen. It is finite, because a row of -inf makes a padded step's gradient NaN."""


def padded(values: ArrayLike, size: int, fill: int = 0, dtype: DTypeLike = np.int32) -> np.ndarray:
    """`values`, filled up to `size` rows."""
    values = np.asarray(values)
    result = np.full((size, *values.shape[1:]), fill, dtype)
    result[: len(values)] = values
    return result


def round_up(size: int, least: int = 8) -> int:
    """The least power of two that holds `size`, so that few shapes are compiled."""
    return max(least, 1 << (int(size) - 1).bit_length())


def gather(rows: Ints, index: Ints | tuple[Ints, ...]) -> jax.Array:
    """`rows[index]`, clipped to the rows that exist. It traces and compiles to less than indexing does."""
    return jnp.asarray(rows).at[index].get(mode="clip", wrap_negative_indices=False)


def argmax(scores: jax.Array) -> jax.Array:
    """Of each row. Twice as fast as `jnp.argmax` on a CPU, where only plain reductions of floats are vectorised."""
    index = jnp.arange(scores.shape[1], dtype=jnp.float32)[None]
    return jnp.where(scores < scores.max(1, keepdims=True), jnp.inf, index).min(1).astype(int)


def spans(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For the rows of spans that lie one after another: whose each is, and its place there."""
    owner = np.repeat(np.arange(len(sizes)), sizes)
    return owner, np.arange(len(owner)) - (np.cumsum(sizes) - sizes)[owner]


def resolve_capacity(needed: Mapping[str, SupportsInt], wanted: Mapping[str, int] | None) -> dict[str, int]:
    """A batch's capacity: each size that is `needed`, or the larger one that the user has `wanted` in its place."""
    for name, room in (wanted or {}).items():
        if name not in needed:
            raise InputError(f"there is no capacity {name!r}. Choose among {', '.join(needed)}.")
        if room < int(needed[name]):
            raise InputError(f"the batch needs a capacity of {needed[name]} for {name}, not {room}. Raise it.")
    return {name: max(int(size), 1) for name, size in {**needed, **(wanted or {})}.items()}
