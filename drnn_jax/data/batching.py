"""Group examples into batches of few shapes. Training, both searches and the pretrained encoders plan with this."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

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
    # For a batch that starts at each example, find where the first of the running totals would overflow.
    used = np.zeros((sizes.shape[1], len(indices) + 1), np.int64)
    np.cumsum(sizes[indices].T, axis=1, out=used[:, 1:])
    overflows = [np.searchsorted(total, total + most, "right") for total, most in zip(used, capacity, strict=True)]
    ends = np.min(overflows, axis=0) - 1
    batches = []
    start = 0
    while start < len(indices):
        batches.append(indices[start : ends[start]])
        start = ends[start]
    return batches


def needed_capacity(
    indices: np.ndarray, totals: Mapping[str, np.ndarray], longest: Mapping[str, np.ndarray]
) -> dict[str, int]:
    """Return the least capacity of a batch, given the sizes that add up over it and those that are padded."""
    sums = {name: int(sizes[indices].sum()) for name, sizes in totals.items()}
    maxima = {name: int(sizes[indices].max(initial=0)) for name, sizes in longest.items()}
    return {"examples": len(indices)} | sums | maxima


def largest_capacity(capacities: Sequence[Mapping[str, int]]) -> dict[str, int]:
    """Return the least capacity that holds what any one of these does."""
    return {name: max(capacity[name] for capacity in capacities) for name in capacities[0]}


def padded_length(length: int) -> int:
    """Round a length up to one of 16, 32, 48, 64, 96, 128, 192 and so on, so that few shapes are compiled."""
    grain = round_up(length, least=64) // 4
    return -(-max(length, 1) // grain) * grain


def padded_lengths(longest: int) -> list[int]:
    """Return the padded lengths of the sentences of up to `longest` words, shortest first."""
    return sorted({padded_length(length) for length in range(1, longest + 1)})


def length_classes(lengths: np.ndarray, share_up_to: int = 0) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each padded length with its sentences, shortest first. Empty sentences are in no class.

    All the sentences of up to `share_up_to` words form one class, which is padded for the longest of them.
    """
    order = np.argsort(lengths, kind="stable")[np.count_nonzero(lengths == 0) :]
    while len(order):
        limit = max(padded_length(int(lengths[order[0]])), share_up_to)
        count = np.searchsorted(lengths[order], limit, "right")
        yield padded_length(int(lengths[order[count - 1]])), order[:count]
        order = order[count:]


def search_batches(indices: np.ndarray, lengths: np.ndarray, examples: int, words: int) -> list[np.ndarray]:
    """Cut `indices` into batches of at most so many examples and words."""
    return cut_into_batches(indices, np.stack([np.ones_like(lengths), lengths], axis=1), (examples, words))
