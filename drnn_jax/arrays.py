"""Helpers for arrays that are packed in NumPy on the host and then read by JAX."""

from collections.abc import Mapping
from typing import Any, SupportsInt, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from drnn_jax import compiler  # noqa: F401  Every model imports this module, and needs the remedies in that one.
from drnn_jax.errors import InputError

T = TypeVar("T")

BatchArray: TypeAlias = jax.Array | np.ndarray
"""An array of a batch. It is NumPy's when it has just been packed, and JAX's under `jit`."""

FORBIDDEN = -1e9
"""The logit of an impossible outcome. It is finite, because a row of -inf makes the gradient of a padded step NaN."""


def padded(values: ArrayLike, size: int, fill: int = 0, dtype: DTypeLike = np.int32) -> np.ndarray:
    """Return `values` with rows of `fill` appended, so that there are `size` rows."""
    values = np.asarray(values)
    result = np.empty((size, *values.shape[1:]), dtype)
    result[: len(values)] = values
    result[len(values) :] = fill
    return result


def round_up(size: SupportsInt, least: int = 8) -> int:
    """Return the smallest power of two that holds `size`, so that few shapes are compiled."""
    return max(least, 1 << (int(size) - 1).bit_length())


def gather(rows: BatchArray, index: Any) -> jax.Array:
    """Return `rows[index]`, with the index clipped to the rows that exist.

    This traces and compiles to less than indexing does, and it sums the gradient of bfloat16 rows in float32.
    """
    rows = jnp.asarray(rows)
    is_half_precision = jnp.issubdtype(rows.dtype, jnp.floating) and rows.dtype.itemsize < 4
    return _gather_half_precision(rows, index) if is_half_precision else _gather(rows, index)


def _gather(rows: jax.Array, index: Any) -> jax.Array:
    return rows.at[index].get(mode="clip", wrap_negative_indices=False)


_gather_half_precision = jax.custom_jvp(_gather)
# The transpose of this tangent is a scatter-add in float32, which is rounded only once at its end.
_gather_half_precision.defjvps(
    lambda tangent, result, rows, index: _gather(tangent.astype(jnp.float32), index).astype(result.dtype), None
)


def take_rows(record: T, index: Any) -> T:
    """Return `array[index]` for every array in a record."""
    return jax.tree.map(lambda array: array[index], record)


def write_rows(record: T, rows: T, start: Any) -> T:
    """Return a record of arrays with `rows` written over it, from row `start` on."""

    def write(old: jax.Array, new: jax.Array) -> jax.Array:
        return jax.lax.dynamic_update_slice_in_dim(old, new.astype(old.dtype), start, 0, allow_negative_indices=False)

    return jax.tree.map(write, record, rows)


def argmax(scores: jax.Array) -> jax.Array:
    """Return the index of each row's maximum.

    This is twice as fast as `jnp.argmax` on a CPU, where only plain reductions of floats are vectorised.
    """
    index = jnp.arange(scores.shape[1], dtype=jnp.float32)[None]
    return jnp.where(scores < scores.max(1, keepdims=True), jnp.inf, index).min(1).astype(jnp.int32)


def segment_starts(sizes: np.ndarray) -> np.ndarray:
    """Return the first row of each segment, where segments of these sizes lie one after another."""
    return np.cumsum(sizes) - sizes


def segment_positions(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's segment and its position there, where segments of these sizes lie one after another.

    >>> segment_positions(np.array([2, 0, 1]))
    (array([0, 0, 2]), array([0, 1, 0]))
    """
    segment = np.repeat(np.arange(len(sizes)), sizes)
    return segment, np.arange(len(segment)) - np.repeat(segment_starts(sizes), sizes)


def resolve_capacity(needed: Mapping[str, SupportsInt], wanted: Mapping[str, int] | None) -> dict[str, int]:
    """Return a batch's capacity: each size that is `needed`, or the larger size that the user `wanted`."""
    for name, size in (wanted or {}).items():
        if name not in needed:
            raise InputError(f"there is no capacity {name!r}. Choose among {', '.join(needed)}.")
        if size < int(needed[name]):
            raise InputError(f"the batch needs a capacity of {needed[name]} for {name}, not {size}. Raise it.")
    return {name: max(int(size), 1) for name, size in {**needed, **(wanted or {})}.items()}
