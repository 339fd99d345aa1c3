"""Sums of embeddings, of a word's features and of a pair's."""

from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from drnn_jax.arrays import gather
from drnn_jax.recurrence.dropout import Dropout
from drnn_jax.reordering.sentences import Sentences

_INITIAL = nn.initializers.normal(0.02)
_DISTANCE_BINS = (1, 2, 3, 4, 5, 10)


class Category(NamedTuple):
    """One of `size` values, for each of some things. `a & b` is the conjunction of two."""

    value: Int[Array, "..."]
    size: int

    def __and__(self, other: "Category") -> "Category":
        return Category(self.value * other.size + other.value, self.size * other.size)


def flag(true: Array) -> Category:
    """False or true."""
    return Category(true.astype(jnp.int32), 2)


def capped(count: Array, most: int) -> Category:
    """0, 1 and so on, up to `most` or more."""
    return Category(jnp.clip(count, 0, most), most + 1)


def binned(distance: Array) -> Category:
    """A signed distance in the bins 1, 2, 3, 4, 5-9 and 10 or more."""
    size = sum((abs(distance) >= edge).astype(jnp.int32) for edge in _DISTANCE_BINS)
    return Category(len(_DISTANCE_BINS) + jnp.sign(distance) * size, 2 * len(_DISTANCE_BINS) + 1)


class Embeddings(nn.Module):
    """The sum of a vector for each category: a matrix times a vector of indicator features."""

    width: int
    gain: float = 1.0  # under Adam, this multiplies the tables' learning rate

    @nn.compact
    def __call__(self, categories: Sequence[Category]) -> Float[Array, "... width"]:
        tables = [self.param(f"table_{n}", _INITIAL, (size, self.width)) for n, (_, size) in enumerate(categories)]
        vectors = [gather(self.gain * table, value) for table, (value, _) in zip(tables, categories, strict=True)]
        return sum(vectors[1:], vectors[0])


class WordEmbeddings(nn.Module):
    """The sum of the vectors of each row's features. Training drops whole features."""

    features: int
    width: int
    dropout: float

    @nn.compact
    def __call__(self, sentences: Sentences) -> Float[Array, "rows width"]:
        table = self.param("table", _INITIAL, (self.features, self.width))
        weight = Dropout(self.dropout)(jnp.ones(sentences.features.shape, table.dtype), sentences.dropout_id)
        return jnp.einsum("rt,rtw->rw", weight, gather(table, sentences.features))


def count_before(true: Bool[Array, "... words"]) -> Int[Array, "... words"]:
    """How many earlier words are true. A product is faster than `cumsum` at the length of a sentence."""
    words = true.shape[-1]
    return (true.astype(jnp.float32) @ jnp.triu(jnp.ones((words, words), jnp.float32), 1)).astype(jnp.int32)
