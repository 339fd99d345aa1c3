"""Group the sentences of a search into batches of few shapes, for either model family."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

import numpy as np

from drnn_jax.arrays import round_up
from drnn_jax.training.batches import cut_into_batches

T = TypeVar("T")

SEARCH_WINDOW = 4096
"""A search holds this many records at once, so that a stream of any length takes constant memory."""


def windows(records: Iterable[T]) -> Iterator[list[T]]:
    """Yield the records in lists of `SEARCH_WINDOW`."""
    records = iter(records)
    while window := list(islice(records, SEARCH_WINDOW)):
        yield window


def padded_length(length: int) -> int:
    """Round a length up to one of 16, 32, 48, 64, 96, 128, 192 and so on, so that few shapes are compiled."""
    grain = round_up(length, least=64) // 4
    return -(-max(length, 1) // grain) * grain


def length_classes(lengths: np.ndarray, share_up_to: int = 0) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each padded length with its sentences, shortest first. Empty sentences are in no class.

    All the sentences of up to `share_up_to` words form one class, which is padded for the longest of them.
    """
    order = np.argsort(lengths, kind="stable")[np.count_nonzero(lengths == 0) :]
    while len(order):
        count = np.searchsorted(lengths[order], max(padded_length(int(lengths[order[0]])), share_up_to), "right")
        yield padded_length(int(lengths[order[count - 1]])), order[:count]
        order = order[count:]


def search_batches(indices: np.ndarray, lengths: np.ndarray, examples: int, words: int) -> list[np.ndarray]:
    """Cut `indices` into batches of at most so many examples and words."""
    return cut_into_batches(indices, np.stack([np.ones_like(lengths), lengths], axis=1), (examples, words))
