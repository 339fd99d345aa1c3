"""Operations on the arrays of a batch, under `jit`."""

from typing import TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from drnn_jax.nn import compiler  # noqa: F401  Every model imports this module, and needs the remedies in that one.
from drnn_jax.nn.sharding import on_one_mesh, replication

T = TypeVar("T")

BatchArray: TypeAlias = jax.Array | np.ndarray
"""An array of a batch. It is NumPy's when it has just been packed, and JAX's under `jit`."""

Index: TypeAlias = BatchArray | int | slice | tuple[BatchArray | int, ...]

FORBIDDEN = -1e9
"""The logit of an impossible outcome. It is finite, because a row of -inf makes the gradient of a padded step NaN."""


def gather(rows: BatchArray, index: Index) -> jax.Array:
    """Return `rows[index]`, with the index clipped to the rows that exist.

    This traces and compiles to less than indexing does, and it sums the gradient of bfloat16 rows in float32.
    """
    rows = jnp.asarray(rows)
    is_half_precision = jnp.issubdtype(rows.dtype, jnp.floating) and rows.dtype.itemsize < 4
    return _gather_half_precision(rows, index) if is_half_precision else _gather(rows, index)


def gather_or_zeros(rows: BatchArray, index: BatchArray) -> jax.Array:
    """Return a matrix's rows at `index`, and zeros where that is negative."""
    return jnp.where(index[:, None] < 0, 0, gather(rows, index))


def _gather(rows: jax.Array, index: Index) -> jax.Array:
    return rows.at[index].get(mode="clip", wrap_negative_indices=False, out_sharding=replication(rows))


_gather_half_precision = jax.custom_jvp(_gather)
# The transpose of this tangent is a scatter-add in float32, which is rounded only once at its end.
_gather_half_precision.defjvps(
    lambda tangent, result, rows, index: _gather(tangent.astype(jnp.float32), index).astype(result.dtype), None
)


def take_rows(record: T, index: Index) -> T:
    """Return `array[index]` for every array in a record."""
    return jax.tree.map(lambda array: array[index], record)


def write_rows(record: T, rows: T, start: jax.Array) -> T:
    """Return a record of arrays with `rows` written over it, from row `start` on."""

    def write(old: jax.Array, new: jax.Array) -> jax.Array:
        old, new = on_one_mesh(old, new.astype(old.dtype))
        return jax.lax.dynamic_update_slice_in_dim(old, new, start, 0, allow_negative_indices=False)

    return jax.tree.map(write, record, rows)


def argmax(scores: jax.Array) -> jax.Array:
    """Return the index of each row's maximum.

    This is twice as fast as `jnp.argmax` on a CPU, where only plain reductions of floats are vectorised.
    """
    index = jnp.arange(scores.shape[1], dtype=jnp.float32)[None]
    return jnp.where(scores < scores.max(1, keepdims=True), jnp.inf, index).min(1).astype(jnp.int32)
