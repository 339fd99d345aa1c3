"""Results with one tree to a row, as a search of fixed shapes gives them, and how they become `FoundTrees`."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from drnn_jax.data.arrays import segment_positions, segment_starts
from drnn_jax.engines.interface import FoundTrees


class FoundRows(NamedTuple):
    """The fields of `FoundTrees` for one batch, with padding. Under `jit` the arrays are JAX's.

    The first three are `[sentences, n_best, max_nodes]`, and `tags` is `[sentences, length, tags]`.
    """

    label: np.ndarray
    parent: np.ndarray
    left: np.ndarray
    size: np.ndarray
    score: np.ndarray
    ranking_score: np.ndarray
    cut: np.ndarray
    blocked: np.ndarray
    tags: np.ndarray | None = None


def join_batches(
    batches: Iterable[tuple[np.ndarray, FoundRows]], lengths: np.ndarray, n_best: int, tag_count: int
) -> FoundTrees:
    """Put the results of some batches into the order of their sentences, without the padding.

    Args:
        batches: The indices of each batch's sentences, with its results. A sentence that is in several batches gets
            the results of the last, and one that is in none gets no trees.
        lengths: The number of tokens in each sentence.
        n_best: The number of trees that each sentence has room for.
        tag_count: The number of tags, or 0 for a model without a tagger.
    """
    shape = len(lengths), n_best
    size, first_node = np.zeros((2, *shape), int)
    score, ranking_score = np.full((2, *shape), -np.inf, np.float32)
    cut, blocked = np.zeros((2, *shape), bool)
    tags = np.empty((lengths.sum(), tag_count), np.float32) if tag_count else None
    first_token = segment_starts(lengths)

    # Pile up the real nodes as they come, and note where each tree starts in the pile.
    labels = [np.zeros(0, np.int32)]
    parents = [np.zeros(0, np.int32)]
    sides = [np.zeros(0, bool)]
    piled = 0
    for indices, rows in batches:
        count = len(indices)
        is_found = rows.score[:count] != -np.inf
        sizes = np.where(is_found, rows.size[:count], 0)
        is_real = np.arange(rows.label.shape[2]) < sizes[..., None]
        labels.append(rows.label[:count][is_real])
        parents.append(rows.parent[:count][is_real])
        sides.append(rows.left[:count][is_real])
        first_node[indices] = piled + segment_starts(sizes.ravel()).reshape(sizes.shape)
        piled += sizes.sum()

        size[indices] = sizes
        score[indices] = rows.score[:count]
        ranking_score[indices] = np.where(is_found, rows.ranking_score[:count], -np.inf)
        cut[indices] = rows.cut[:count]
        blocked[indices] = rows.blocked[:count]
        if tags is not None and rows.tags is not None:
            row, position = segment_positions(lengths[indices])
            tags[first_token[indices][row] + position] = rows.tags[row, position]

    tree, position = segment_positions(size.ravel())
    node = first_node.ravel()[tree] + position
    label, parent, left = (np.concatenate(pile)[node] for pile in (labels, parents, sides))
    return FoundTrees(label, parent, left, size, score, ranking_score, cut, blocked, tags)
