"""Sums of embeddings, for the features of a word and for those of a pair of words."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from drnn_jax.nn.arrays import gather
from drnn_jax.nn.recurrence.dropout import Dropout
from drnn_jax.nn.reordering.packing import PackedParses

_INITIAL = nn.initializers.normal(0.02)
_DISTANCE_BINS = (1, 2, 3, 4, 5, 10)


class Category(NamedTuple):
    """An array of categorical features, each with one of `size` values. `a & b` is the conjunction of two."""

    value: Int[Array, "..."]
    size: int

    def __and__(self, other: "Category") -> "Category":
        return Category(self.value * other.size + other.value, self.size * other.size)


def flag(true: Array) -> Category:
    """Make a category of a Boolean."""
    return Category(true.astype(jnp.int32), 2)


def capped(count: Array, most: int) -> Category:
    """Make a category of a count, in which all counts from `most` on are the same."""
    return Category(jnp.clip(count, 0, most), most + 1)


def binned(distance: Array) -> Category:
    """Make a category of a signed distance, with the bins 1, 2, 3, 4, 5-9 and 10 or more."""
    size = sum((abs(distance) >= edge).astype(jnp.int32) for edge in _DISTANCE_BINS)
    return Category(len(_DISTANCE_BINS) + jnp.sign(distance) * size, 2 * len(_DISTANCE_BINS) + 1)


class Embeddings(nn.Module):
    """Sums one vector for each category, which equals a matrix times a vector of indicator features."""

    width: int
    gain: float = 1.0  # Under Adam, this multiplies the tables' learning rate.

    @nn.compact
    def __call__(self, categories: Sequence[Category]) -> Float[Array, "... width"]:
        tables = [self.param(f"table_{n}", _INITIAL, (size, self.width)) for n, (_, size) in enumerate(categories)]
        vectors = [gather(self.gain * table, value) for table, (value, _) in zip(tables, categories, strict=True)]
        return sum(vectors[1:], vectors[0])


class WordEmbeddings(nn.Module):
    """Sums the vectors of each row's features. Training drops whole features."""

    features: int
    width: int
    dropout: float

    @nn.compact
    def __call__(self, sentences: PackedParses) -> Float[Array, "rows width"]:
        table = self.param("table", _INITIAL, (self.features, self.width))
        dropout = Dropout(self.dropout)
        if not dropout.active and table.dtype == jnp.float32:
            # This plain sum fuses into one loop, and never stores the vectors. In bfloat16, each addition would round.
            return reduce(jnp.add, (gather(table, column) for column in sentences.features.T))
        weight = dropout(jnp.ones(sentences.features.shape, table.dtype), sentences.dropout_id)
        return jnp.einsum("rt,rtw->rw", weight, gather(table, sentences.features))


def count_before(true: Bool[Array, "... words"]) -> Int[Array, "... words"]:
    """Count the true entries before each word. A matrix product is faster than `cumsum` at the length of a sentence."""
    words = true.shape[-1]
    is_before = np.triu(np.ones((words, words), np.float32), 1)  # A constant, so no loop makes it again.
    return (true.astype(jnp.float32) @ is_before).astype(jnp.int32)
