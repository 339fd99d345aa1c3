"""The tree path between every two rows of a sentence, computed on the host."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from drnn_jax.data.arrays import padded, segment_positions, segment_starts
from drnn_jax.nn.arrays import BatchArray
from drnn_jax.nn.recurrence.schedule import ZEROS, Schedule, schedule

UP, DOWN = range(2)


class Fragments(NamedTuple):
    """The automaton's path from row `a` to row `b` of each sentence, as an earlier path and one more action.

    A sentence of `n` rows has `n * n` of them, and this one is number `start + a * n + b`.
    """

    start: Int[BatchArray, "sentences"]
    target: Int[BatchArray, "paths"]  # b, as a row of the batch
    action: Int[BatchArray, "paths"]  # twice the row of the edge's lower word, plus UP or DOWN
    schedule: Schedule


def count_ups(parent: Int[np.ndarray, "sentences rows"]) -> Int[np.ndarray, "sentences rows rows"]:
    """Count the `UP`s on the path from each row `a` to each row `b`. Its `DOWN`s are the `UP`s from `b` to `a`.

    Row 0 is the virtual root. It is its own parent, and that of the padding.
    """
    sentence, row = np.indices(parent.shape)
    is_ancestor = np.zeros((*parent.shape, parent.shape[1]), np.float32)
    ancestor = row
    while ancestor.any():
        is_ancestor[sentence, row, ancestor] = ancestor > 0
        ancestor = parent[sentence, ancestor]
    # A path climbs past each ancestor of `a` that `b` does not share. A row counts as its own ancestor.
    shared = is_ancestor @ is_ancestor.transpose(0, 2, 1)
    return (shared.diagonal(axis1=1, axis2=2)[:, :, None] - shared).astype(np.int32)


def plan_fragments(
    parent: Int[np.ndarray, "sentences rows"], rows: Int[np.ndarray, "sentences"], *, paths: int, width: int | None
) -> Fragments:
    """Schedule all the fragments of sentences with these numbers of `rows`, and pad them to `paths`."""
    longest = parent.shape[1]
    sentence, place = segment_positions(rows * rows)
    first_row = segment_starts(rows)[sentence]
    a, b = np.divmod(place, rows[sentence])
    paths_from_a = np.arange(len(sentence)) - b  # the number of the path from a to row 0
    above = parent[sentence, b]
    rises = count_ups(parent)[sentence, b, a] == 0  # b is a, or an ancestor of a

    # A path comes down from b's parent, unless it comes up from the child of b that a lies under.
    previous = above.copy()
    climbs_on = rises & (b > 0)
    previous[(paths_from_a + above)[climbs_on]] = b[climbs_on]
    action = 2 * (first_row + np.where(rises, previous, b)) + np.where(rises, UP, DOWN)

    one_root = np.sum((parent == 0) & (np.arange(longest) < rows[:, None]), axis=1) == 2
    stepped = (a != b) & ~((a == 0) & (above == 0) & one_root[sentence])  # The automaton starts at a sole root.
    depends_on = padded(np.where(stepped[paths_from_a + previous], paths_from_a + previous, ZEROS), paths)
    plan = schedule(depends_on, padded(stepped, paths, dtype=bool), width=width, items=paths, longest=longest)
    start = segment_starts(rows * rows).astype(np.int32)
    return Fragments(start, padded(first_row + b, paths), padded(action, paths), plan)
