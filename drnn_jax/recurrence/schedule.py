"""Order the items of `state[i] = cell(state[depends_on[i]], input[i])` into tiles that can be computed at once."""

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Int

from drnn_jax.arrays import Ints, gather, padded

ZEROS = -1
"""Depend on this to start from a state of zeros. It equals `NO_PARENT` and `NO_SIBLING`."""

_GOLDEN_RATIO = 0.6180339887


def initial(row: Ints) -> Ints:
    """What to depend on, or to read, for a row of the scan's initial states."""
    return ZEROS - 1 - row


class Schedule(struct.PyTreeNode):
    """The rows to step, in an order that is cut into tiles. What an item depends on lies in an earlier tile.

    The scan keeps one table of states: zeros, then the initial states, then the items in this order.
    """

    row: Int[Ints, "items"]  # the row that each item steps; padding items come last and are never stepped
    source: Int[Ints, "items"]  # where in the table each item finds the state that it depends on
    slot: Int[Ints, "rows"]  # where in the table each row leaves its state; 0 if it is not stepped
    bounds: Int[Ints, "tiles+1"]  # tile t holds the items from bounds[t] to bounds[t + 1]; empty tiles come last
    width: int = struct.field(pytree_node=False)  # no tile holds more items
    initials: int = struct.field(pytree_node=False)  # how many initial states the table holds

    def locate(self, rows: ArrayLike) -> Int[Array, "..."]:
        """Where the table holds the state of each of `rows`, which may be `ZEROS` or `initial(k)` too."""
        rows = jnp.asarray(rows)
        return jnp.where(rows < 0, ZEROS - rows, gather(self.slot, rows))


def schedule(
    depends_on: Int[np.ndarray, "rows"],
    stepped: Bool[np.ndarray, "rows"],
    *,
    width: int | None,
    items: int | None = None,
    longest: int | None = None,
    initials: int = 0,
) -> Schedule:
    """Pack the `stepped` rows into tiles of at most `width`, on the host.

    Args:
        depends_on: For each row, another stepped row, `ZEROS` or `initial(k)`.
        stepped: The rows whose state is needed.
        width: Lanes in a tile. `None` gives each level of the dependencies one whole tile.
        items: Pad to this many items. With `longest` it fixes the schedule's shape.
        longest: Leave room for a chain of this many items.
        initials: How many initial states the scan will be given.
    """
    rows = np.flatnonzero(stepped)
    count = len(rows)
    needs = depends_on[rows]
    before = np.where(needs < 0, np.arange(count), (np.cumsum(stepped) - 1)[np.maximum(needs, 0)])
    depth, root = depths(before)
    levels = np.ones(count, np.int64)
    np.maximum.at(levels, root, depth + 1)
    # Spreading every chain evenly over the same span of time keeps an item far from what it depends on, so that
    # tiles fill up: a wide level spills into the next tile, and a narrow one is topped up from other chains.
    time = depth if width is None else (depth + root * _GOLDEN_RATIO % 1) / levels[root]
    order = np.argsort(time, kind="stable")

    first = 1 + initials
    slot = np.zeros(len(depends_on), np.int32)
    slot[rows[order]] = first + np.arange(count)
    source = np.where(needs < 0, ZEROS - needs, slot[np.maximum(needs, 0)])[order]

    items = max(items or count, 1)
    width = min(width or items, items)
    # A tile that begins at item s must end before the first item that needs item s or a later one.
    latest_needed = np.maximum.accumulate(source - first)
    blocked = np.searchsorted(latest_needed, np.arange(count))
    bounds = [0]
    while bounds[-1] < count:
        bounds.append(min(bounds[-1] + width, blocked[bounds[-1]]))
    # A tile is full, or it spans one step of the longest chain, or it is the last.
    tiles = min(items, items // width + (longest or levels.max(initial=0)) + 1)
    return Schedule(
        padded(rows[order], items), padded(source, items), slot, padded(bounds, tiles + 1, count), width, initials
    )


def column_schedule(depends_on: Int[Array, "lanes steps"], *, reverse: bool = False, initials: int = 0) -> Schedule:
    """The schedule whose tile k is column k of every lane. It needs no host, so it can be made under `jit`.

    Rows are numbered lane by lane. Each depends on an earlier column, or with `reverse` on a later one.
    """
    lanes, steps = depends_on.shape
    row = np.arange(lanes * steps, dtype=np.int32).reshape(lanes, steps)[:, :: -1 if reverse else 1].T.ravel()
    slot = 1 + initials + np.argsort(row).astype(np.int32)
    columns = Schedule(row, row, slot, lanes * np.arange(steps + 1, dtype=np.int32), lanes, initials)
    return columns.replace(source=columns.locate(depends_on.ravel()[row]))


def depths(before: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each item's distance from its root, and that root, by pointer doubling. A root is `before` itself."""
    depth = (before != np.arange(len(before))).astype(np.int32)
    while (further := depth[before]).any():
        depth, before = depth + further, before[before]
    return depth, before
