"""Group the sentences of a search into batches of few shapes, for either model family."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

import numpy as np

from drnn_jax.batching import cut_into_batches

T = TypeVar("T")

SEARCH_WINDOW = 4096
"""A search holds this many records at once, so that a stream of any length takes constant memory."""


def windows(records: Iterable[T]) -> Iterator[list[T]]:
    """Yield the records in lists of `SEARCH_WINDOW`."""
    records = iter(records)
    while window := list(islice(records, SEARCH_WINDOW)):
        yield window


def search_batches(indices: np.ndarray, lengths: np.ndarray, examples: int, words: int) -> list[np.ndarray]:
    """Cut `indices` into batches of at most so many examples and words."""
    return cut_into_batches(indices, np.stack([np.ones_like(lengths), lengths], axis=1), (examples, words))
