"""Helpers for NumPy arrays in which many sentences or trees lie end to end."""

from collections.abc import Mapping
from typing import SupportsInt

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from drnn_jax.data.tree import NO_PARENT
from drnn_jax.errors import InputError


def padded(values: ArrayLike, size: int, fill: int = 0, dtype: DTypeLike = np.int32) -> np.ndarray:
    """Return `values` with rows of `fill` appended, so that there are `size` rows."""
    values = np.asarray(values)
    result = np.empty((size, *values.shape[1:]), dtype)
    result[: len(values)] = values
    result[len(values) :] = fill
    return result


def round_up(size: SupportsInt, least: int = 8) -> int:
    """Return the smallest power of two that holds `size`, so that few shapes are compiled."""
    return max(least, 1 << (int(size) - 1).bit_length())


def segment_starts(sizes: np.ndarray) -> np.ndarray:
    """Return the first row of each segment, where segments of these sizes lie one after another."""
    return np.cumsum(sizes) - sizes


def segment_positions(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's segment and its position there, where segments of these sizes lie one after another.

    >>> segment_positions(np.array([2, 0, 1]))
    (array([0, 0, 2]), array([0, 1, 0]))
    """
    segment = np.repeat(np.arange(len(sizes)), sizes)
    return segment, np.arange(len(segment)) - np.repeat(segment_starts(sizes), sizes)


def resolve_capacity(needed: Mapping[str, SupportsInt], wanted: Mapping[str, int] | None) -> dict[str, int]:
    """Return a batch's capacity: each size that is `needed`, or the larger size that the user `wanted`."""
    for name, size in (wanted or {}).items():
        if name not in needed:
            raise InputError(f"there is no capacity {name!r}. Choose among {', '.join(needed)}.")
        if size < int(needed[name]):
            raise InputError(f"the batch needs a capacity of {needed[name]} for {name}, not {size}. Raise it.")
    return {name: max(int(size), 1) for name, size in {**needed, **(wanted or {})}.items()}


def depths(predecessor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each item's distance from its root, and that root, by pointer doubling. A root is its own predecessor."""
    depth = (predecessor != np.arange(len(predecessor))).astype(np.int32)
    further = depth[predecessor]
    while further.any():
        depth = depth + further
        predecessor = predecessor[predecessor]
        further = depth[predecessor]
    return depth, predecessor


def breadth_first_order(parent: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort the nodes of trees that lie end to end, so that each tree is breadth-first. Siblings keep their order.

    Return the nodes in their new order, and their new parents. Parents count from each tree's own root.
    """
    if ((parent[1:] >= parent[:-1]) | (parent[1:] == NO_PARENT)).all():  # They are in that order already.
        return np.arange(len(parent)), parent
    tree, position = segment_positions(sizes)
    parent_row = np.arange(len(tree)) - position + np.maximum(parent, 0)
    depth = depths(parent_row)[0]
    levels = np.split(np.argsort(depth, kind="stable"), np.cumsum(np.bincount(depth))[:-1])
    # From the top down, sort each level by where its nodes' parents stand in the level above.
    place_in_level = np.arange(len(tree))
    for level in levels[1:]:
        level[:] = level[np.argsort(place_in_level[parent_row[level]], kind="stable")]
        place_in_level[level] = np.arange(len(level))
    # A level holds the nodes of all the trees, so a stable sort separates them again.
    order = np.concatenate(levels)
    order = order[np.argsort(tree[order], kind="stable")]
    new_position = np.empty_like(position)
    new_position[order] = position
    return order, np.where(position > 0, new_position[parent_row[order]], NO_PARENT)
