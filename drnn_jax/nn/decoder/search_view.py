"""The view of the memory for one step of a search, whose nodes may come from any trees in any order."""

from collections.abc import Callable
from functools import reduce

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, Shaped

from drnn_jax.hardware import Tuning
from drnn_jax.nn.arrays import gather
from drnn_jax.nn.decoder.memory import Memory, MemoryView
from drnn_jax.nn.packing.forest import Blocks

_CHUNK = 8  # the positions that `_ChunkedView` reads at once
_LONG_SENTENCE = 256


def search_view(memory: Memory, tree: Int[Array, "nodes"], tuning: Tuning) -> MemoryView:
    trees, length = memory.row.shape
    if trees == 1:
        return MemoryView(memory, Blocks(tree[:1]), tree)  # all the nodes are one block
    # Long sentences are batched with others of their length, so chunks would skip little and add a long loop.
    is_chunked = tuning.skip_padding and length <= _LONG_SENTENCE
    return (_ChunkedView if is_chunked else MemoryView)(memory, Blocks(tree), tree)


class _ChunkedView(MemoryView):
    """A CPU's view, which reads a few positions at a time, and skips those that none of the nodes' sentences reach.

    Padding then costs little, and one compiled shape serves both short and long sentences.
    """

    def dot(
        self, queries: Float[Array, "nodes width"], word_table: Array | None = None
    ) -> Float[Array, "nodes length"]:
        table, rows = self._table_and_rows(word_table)

        def write(scores: Array, chunk: Array, rows: Array) -> Array:
            return scores.at[chunk].set((gather(table, rows) @ queries[..., None])[..., 0].astype(scores.dtype))

        scores = self._over_chunks(write, jnp.zeros(_chunks(rows).shape, queries.dtype), rows)
        return scores.swapaxes(0, 1).reshape(len(rows), -1)[:, : rows.shape[1]]

    def weighted_sum(
        self, weights: Float[Array, "nodes length"], word_table: Array | None = None
    ) -> Float[Array, "nodes _"]:
        table, rows = self._table_and_rows(word_table)

        def add(total: Array, chunk: Array, rows: Array, weights: Array) -> Array:
            # This fuses into one pass that never copies the rows, and is eight times faster than a product.
            return reduce(jnp.add, (weights[:, j, None] * gather(table, rows[:, j]) for j in range(_CHUNK)), total)

        start = jnp.zeros((len(rows), table.shape[1]), jnp.promote_types(table.dtype, weights.dtype))
        return self._over_chunks(add, start, rows, weights).astype(table.dtype)

    def _over_chunks(self, visit: Callable[..., Array], start: Array, *columns: Array) -> Array:
        """Fold `visit(result, chunk, *columns)` over the chunks of positions that hold a word."""
        is_needed = _chunks(self.mask).any((1, 2))

        # A scan with a branch has a gradient, which a loop with a dynamic trip count lacks.
        def step(result: Array, chunk: tuple[Array, ...]) -> tuple[Array, None]:
            return lax.cond(is_needed[chunk[0]], visit, lambda result, *_: result, result, *chunk), None

        return lax.scan(step, start, (jnp.arange(len(is_needed)), *map(_chunks, columns)))[0]


def _chunks(columns: Shaped[Array, "nodes length"]) -> Shaped[Array, "chunks nodes chunk"]:
    padded = jnp.pad(columns, ((0, 0), (0, -columns.shape[1] % _CHUNK)))
    return padded.reshape(len(columns), -1, _CHUNK).swapaxes(0, 1)
