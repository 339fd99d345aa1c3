"""Group examples into batches of few shapes. Training, both searches and the pretrained encoders plan with this."""

from collections.abc import Iterable, Iterator

import numpy as np

from drnn_jax.data.arrays import round_up


def cut_into_batches(indices: np.ndarray, sizes: np.ndarray, capacity: Iterable[int]) -> list[np.ndarray]:
    """Cut `indices` into runs that are as long as the capacity allows.

    Args:
        indices: The examples, in order. Each must fit into the capacity by itself.
        sizes: A row for every example of the data set, with a column for each of the capacities.
        capacity: The most that each column may add up to within one batch.

    >>> cut_into_batches(np.arange(4), np.array([[2], [2], [3], [1]]), [4])
    [array([0, 1]), array([2, 3])]
    """
    used = np.zeros((sizes.shape[1], len(indices) + 1), np.int64)
    np.cumsum(sizes[indices].T, axis=1, out=used[:, 1:])
    ends = np.min([np.searchsorted(own, own + most, "right") for own, most in zip(used, capacity, strict=True)], axis=0)
    batches, start = [], 0
    while start < len(indices):
        batches.append(indices[start : ends[start] - 1])
        start = ends[start] - 1
    return batches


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
