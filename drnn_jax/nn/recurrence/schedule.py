"""Order the items of `state[i] = cell(state[depends_on[i]], input[i])` into tiles.

A tile is a set of items that do not depend on each other, so one step of the scan computes all of them. A lane is
one place in a tile.
"""

import math

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Int, Integer

from drnn_jax.data.arrays import depths, padded, segment_positions, segment_starts
from drnn_jax.nn.arrays import BatchArray, gather

ZEROS = -1
"""An item that depends on this starts from a state of zeros. It equals `NO_PARENT` and `NO_SIBLING`."""

_LANE_MULTIPLE = 8
_FULL_TILES_PER_LEAD = 1.25  # With this many, real items fill over half of the lanes of a batch that is nearly full.


def initial(row: BatchArray | int) -> BatchArray | int:
    """Return the number by which an item depends on this row of the scan's initial states."""
    return ZEROS - 1 - row


class Schedule(struct.PyTreeNode):
    """The rows to step, in an order that is cut into tiles. An item depends only on items in earlier tiles.

    The scan keeps one table of states: a row of zeros, then the initial states, then the items in this order.
    """

    row: Int[BatchArray, "items"]  # the row that each item steps; padding items come last
    source: Int[BatchArray, "items"]  # where in the table each item finds the state that it depends on
    slot: Int[BatchArray, "rows"]  # where in the table each row leaves its state; 0 if it is not stepped
    bounds: Int[BatchArray, "bounds"]  # tile t holds the items from bounds[t] to bounds[t + 1]; empty tiles come last
    width: int = struct.field(pytree_node=False)  # the number of lanes in a tile
    initials: int = struct.field(pytree_node=False)  # the number of initial states in the table

    def locate(self, rows: Int[BatchArray, "*shape"]) -> Int[Array, "*shape"]:
        """Return where the table holds the state of each of `rows`, which may also be `ZEROS` or `initial(k)`."""
        rows = jnp.asarray(rows)
        return jnp.where(rows < 0, ZEROS - rows, gather(self.slot, rows))

    def lanes_used(self) -> tuple[int, int]:
        """Return the number of real items, and the number of lanes in all the tiles."""
        return int(np.count_nonzero(self.slot)), self.width * (len(self.bounds) - 1)


def schedule(
    depends_on: Int[np.ndarray, "rows"],
    stepped: Bool[np.ndarray, "rows"],
    *,
    width: int | None,
    items: int | None = None,
    longest: int | None = None,
    lead: int | None = None,
    initials: int = 0,
    depth: Integer[np.ndarray, "rows"] | None = None,
) -> Schedule:
    """Pack the `stepped` rows into as few tiles as possible, on the host.

    Args:
        depends_on: For each row, another stepped row, `ZEROS` or `initial(k)`.
        stepped: The rows whose state is needed.
        width: The lanes in a tile. None makes the tiles few and wide, but leaves them at least half full.
        items: Pad to this many items. Together with `longest` and `lead`, it fixes the schedule's shape.
        longest: Leave room for a chain of this many items.
        lead: At least the largest of the trees' `leads`. By default there is room for any trees.
        initials: The number of initial states that the scan will be given.
        depth: Each row's distance from its root, if that is known already.
    """
    if depth is None:
        depth, _ = depths(np.where(stepped & (depends_on >= 0), depends_on, np.arange(len(stepped))))
    rows = np.flatnonzero(stepped)
    items = max(items or len(rows), 1)
    longest = max(longest or int(depth[rows].max(initial=0)) + 1, 1)

    # Choose the shape. The tiles that the items would fill, and `lead` more, are always enough.
    lead = longest - 1 if lead is None or width else min(lead, longest - 1)
    if width is None:
        full_tiles = max(longest - lead, math.ceil(_FULL_TILES_PER_LEAD * lead))
        width = -(-items // (full_tiles * _LANE_MULTIPLE)) * _LANE_MULTIPLE
    width = min(width, items)
    tiles = min(max(-(-items // width) + lead, longest), items)

    by_tile = _deepest_first(depends_on, rows, depth, width)[::-1]
    rows = np.concatenate([rows[:0], *by_tile])
    # The entries at the end of this array let NumPy's negative indices look up `ZEROS` and `initial(k)`.
    first_slot = 1 + initials
    slot = np.zeros(len(depends_on) + first_slot, np.int32)
    slot[len(depends_on) :] = np.arange(initials, -1, -1)
    slot[rows] = np.arange(first_slot, first_slot + len(rows), dtype=np.int32)
    return Schedule(
        row=padded(rows, items),
        source=padded(slot[depends_on[rows]], items),
        slot=slot[: len(depends_on)],
        bounds=padded(np.cumsum([0, *map(len, by_tile)]), tiles + 1, len(rows)),
        width=width,
        initials=initials,
    )


def _deepest_first(depends_on: np.ndarray, rows: np.ndarray, depth: np.ndarray, width: int) -> list[np.ndarray]:
    """Return the rows of each tile, from the last tile to the first.

    This is Hu's algorithm, which is optimal. A row is ready once all the rows that depend on it have a tile, and each
    tile takes the deepest ready rows. So it needs no more than `k + (rows of depth k or more) / width` tiles, for the
    worst k.
    """
    # Number the rows from the deepest on. One more number stands for whatever a root depends on.
    rows = rows[np.argsort(depth[rows], kind="stable")[::-1]]
    number = np.full(len(depends_on) + 1, len(rows))
    number[rows] = np.arange(len(rows))
    parent = number[np.maximum(depends_on[rows], ZEROS)]
    waiting_for = np.bincount(parent, minlength=len(rows) + 1)
    waiting_for[-1] += 1  # That number never becomes ready.

    tiles = []
    ready = np.flatnonzero(waiting_for == 0)
    while len(ready):
        tiles.append(rows[ready[:width]])
        parents = parent[ready[:width]]
        np.subtract.at(waiting_for, parents, 1)
        freed = np.unique(parents[waiting_for[parents] == 0])
        ready = np.concatenate([freed, ready[width:]])
        ready.sort(kind="stable")  # This merges the two sorted runs in linear time.
    return tiles


def leads(tree: Int[np.ndarray, "items"], depth: Integer[np.ndarray, "items"], trees: int) -> Int[np.ndarray, "trees"]:
    """Return how late each tree's items come: the tiles that trees like it may need beyond those that they fill.

    With d levels and a lead of a, at most the share (d - k) / (d - a) of a tree's items have a depth of k or more.
    A chain has a lead of 0, and a chain that ends in a wide level has one of nearly d.

    >>> leads(np.array([0, 0, 0, 1, 1, 1, 1, 1, 1]), np.array([0, 1, 2, 0, 1, 2, 2, 2, 2]), 2).tolist()
    [0, 2]
    """
    levels = np.zeros(trees, np.int64)
    np.maximum.at(levels, tree, depth.astype(np.int64) + 1)
    # Count the items on each level of each tree, and then those on that level or below it.
    first_level = segment_starts(levels)
    on_level = np.bincount(first_level[tree] + depth, minlength=levels.sum())
    level_tree, level = segment_positions(levels)
    sizes = np.bincount(tree, minlength=trees)
    from_level = np.cumsum(sizes)[level_tree] - segment_starts(on_level)

    result = np.zeros(trees, np.int64)
    level_count = levels[level_tree]
    np.maximum.at(result, level_tree, level_count - (level_count - level) * sizes[level_tree] // from_level)
    return result


def column_schedule(depends_on: Int[Array, "lanes steps"], *, reverse: bool = False, initials: int = 0) -> Schedule:
    """Return the schedule whose tile k is column k of every lane. It needs no host, so it can be made under `jit`.

    Rows are numbered lane by lane. Each depends on an earlier column, or with `reverse` on a later one.
    """
    lanes, steps = depends_on.shape
    row = np.arange(lanes * steps, dtype=np.int32).reshape(lanes, steps)[:, :: -1 if reverse else 1].T.ravel()
    slot = 1 + initials + np.argsort(row).astype(np.int32)
    columns = Schedule(row, row, slot, lanes * np.arange(steps + 1, dtype=np.int32), lanes, initials)
    return columns.replace(source=columns.locate(depends_on.ravel()[row]))
