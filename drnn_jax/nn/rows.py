"""Operations on records whose arrays each have one row for each lane of a search."""

from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jax.tree_util import PyTreeDef
from jaxtyping import Array, Bool, Int

from drnn_jax.nn.arrays import gather

T = TypeVar("T")


class _Field(NamedTuple):
    kind: str  # as in NumPy: "b" for Booleans, "i" for integers and "f" for floats
    shape: tuple[int, ...]  # of one row


class Packed(struct.PyTreeNode, Generic[T]):
    """A record as one array of 32-bit columns, so that reading or writing its rows is one kernel, not one a field."""

    columns: Int[Array, "rows columns"]
    structure: PyTreeDef = struct.field(pytree_node=False)
    fields: tuple[_Field, ...] = struct.field(pytree_node=False)

    @staticmethod
    def of(record: T) -> "Packed[T]":
        leaves, structure = jax.tree.flatten(record)
        fields = tuple(_Field(leaf.dtype.kind, leaf.shape[1:]) for leaf in leaves)
        columns = [_to_int32(leaf).reshape(len(leaf), -1) for leaf in leaves]
        return Packed(jnp.hstack(columns), structure, fields)

    def unpack(self) -> T:
        """Return the record. Its rows may have been gathered into any number of axes."""
        rows = self.columns.shape[:-1]
        ends = np.cumsum([np.prod(field.shape, dtype=int) for field in self.fields])
        parts = jnp.split(self.columns, ends[:-1], axis=-1)
        leaves = [
            _from_int32(part.reshape(rows + field.shape), field.kind)
            for part, field in zip(parts, self.fields, strict=True)
        ]
        return jax.tree.unflatten(self.structure, leaves)

    def take(self, index: Int[Array, "*shape"]) -> T:
        """Return the record's rows at `index`."""
        # Without the barrier, XLA copies a whole table in every turn of a loop that both reads and writes it.
        return self.replace(columns=lax.optimization_barrier(gather(self.columns, index))).unpack()


def _to_int32(values: Array) -> Array:
    if values.dtype.kind == "f":
        return lax.bitcast_convert_type(values.astype(jnp.float32), jnp.int32)
    return values.astype(jnp.int32)


def _from_int32(values: Array, kind: str) -> Array:
    if kind == "f":
        return lax.bitcast_convert_type(values, jnp.float32)
    return values > 0 if kind == "b" else values


def pad_rows(record: T, rows: int) -> T:
    """Return a record with so many rows of zeros appended."""
    return jax.tree.map(lambda array: jnp.pad(array, [(0, rows)] + [(0, 0)] * (array.ndim - 1)), record)


def select_rows(condition: Bool[Array, "rows"], where_true: T, where_false: T) -> T:
    """Choose between the rows of two records. The result has the dtypes of the second."""

    def select(new: Array, old: Array) -> Array:
        return jax.vmap(jnp.where)(condition, new, old).astype(old.dtype)

    return jax.tree.map(select, where_true, where_false)


def scatter_rows(record: T, rows: Int[Array, "rows"], is_real: Bool[Array, "rows"], new: T) -> T:
    """Write the real rows of `new` into a record, at `rows`."""

    def scatter(old: Array, new: Array) -> Array:
        return old.at[jnp.where(is_real, rows, len(old))].set(new.astype(old.dtype), mode="drop")

    return jax.tree.map(scatter, record, new)
