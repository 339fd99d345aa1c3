"""Order the items of `state[i] = cell(state[depends_on[i]], input[i])` into tiles.

A tile is a set of items that do not depend on each other, so one step of the scan computes all of them. A lane is
one place in a tile.
"""

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Int, UInt

from drnn_jax.arrays import BatchArray, gather, padded

ZEROS = -1
"""An item that depends on this starts from a state of zeros. It equals `NO_PARENT` and `NO_SIBLING`."""

_GOLDEN_RATIO = 0.6180339887
_LANE_MULTIPLE = 8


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


def schedule(
    depends_on: Int[np.ndarray, "rows"],
    stepped: Bool[np.ndarray, "rows"],
    *,
    width: int | None,
    items: int | None = None,
    longest: int | None = None,
    initials: int = 0,
    times: UInt[np.ndarray, "timed"] | None = None,
) -> Schedule:
    """Pack the `stepped` rows into tiles, on the host.

    Args:
        depends_on: For each row, another stepped row, `ZEROS` or `initial(k)`.
        stepped: The rows whose state is needed.
        width: The lanes in a tile. None makes a tile one average level wide: `items` divided by `longest`.
        items: Pad to this many items. Together with `longest`, it fixes the schedule's shape.
        longest: Leave room for a chain of this many items.
        initials: The number of initial states that the scan will be given.
        times: The rows' `step_times`, if they have been computed once for a whole data set.
    """
    if times is None:
        times = step_times(depends_on, stepped)
    if longest is None:
        longest = int(depths(_predecessors(depends_on, stepped))[0].max(initial=0)) + 1
    rows = np.flatnonzero(stepped)
    rows = rows[np.argsort(times[rows], kind="stable")]
    count, first_slot = len(rows), 1 + initials

    # The entries at the end of this array let NumPy's negative indices look up `ZEROS` and `initial(k)`.
    slot = np.zeros(len(depends_on) + first_slot, np.int32)
    slot[len(depends_on) :] = np.arange(initials, -1, -1)
    slot[rows] = np.arange(first_slot, first_slot + count, dtype=np.int32)
    source = slot[depends_on[rows]]

    items = max(items or count, 1)
    average_level = -(-items // (max(longest, 1) * _LANE_MULTIPLE)) * _LANE_MULTIPLE
    width = min(width or average_level, items)
    # A tile must end before the first item that depends on an item of that same tile.
    latest_source = np.maximum.accumulate(source)
    bounds = [0]
    while bounds[-1] < count:
        first_dependent = int(latest_source.searchsorted(np.int32(first_slot + bounds[-1])))
        bounds.append(min(bounds[-1] + width, first_dependent))
    # Each tile is full, or spans at least one step of the longest chain, or is the last.
    tiles = min(items, items // width + longest + 1)
    return Schedule(
        row=padded(rows, items),
        source=padded(source, items),
        slot=slot[: len(depends_on)],
        bounds=padded(bounds, tiles + 1, count),
        width=width,
        initials=initials,
    )


def step_times(depends_on: Int[np.ndarray, "rows"], stepped: Bool[np.ndarray, "rows"]) -> UInt[np.ndarray, "rows"]:
    """Return a time for each stepped row that is later than the time of the row that it depends on.

    Every chain is spread evenly over the same span of time. That keeps an item far from the one that it depends on,
    so tiles fill up: a wide level spills into the next tile, and a narrow level is topped up from other chains.
    A row's time does not depend on its batch, so it can be computed once for a data set.
    """
    depth, root = depths(_predecessors(depends_on, stepped))
    levels = np.ones(len(depth), depth.dtype)
    np.maximum.at(levels, root, depth + 1)
    # NumPy sorts 16-bit numbers by radix, in linear time. Very long chains need finer times to stay evenly spread.
    longest = int(levels.max(initial=0))
    span = max(longest * (longest + 1), np.iinfo(np.uint16).max)
    phase = (root * _GOLDEN_RATIO % 1 * span).astype(np.int64)  # so that equal chains do not move in lockstep
    times = np.zeros(len(depends_on), np.min_scalar_type(span))
    times[stepped] = (depth.astype(np.int64) * span + phase) // levels[root]
    return times


def column_schedule(depends_on: Int[Array, "lanes steps"], *, reverse: bool = False, initials: int = 0) -> Schedule:
    """Return the schedule whose tile k is column k of every lane. It needs no host, so it can be made under `jit`.

    Rows are numbered lane by lane. Each depends on an earlier column, or with `reverse` on a later one.
    """
    lanes, steps = depends_on.shape
    row = np.arange(lanes * steps, dtype=np.int32).reshape(lanes, steps)[:, :: -1 if reverse else 1].T.ravel()
    slot = 1 + initials + np.argsort(row).astype(np.int32)
    columns = Schedule(row, row, slot, lanes * np.arange(steps + 1, dtype=np.int32), lanes, initials)
    return columns.replace(source=columns.locate(depends_on.ravel()[row]))


def depths(predecessor: Int[np.ndarray, "items"]) -> tuple[Int[np.ndarray, "items"], Int[np.ndarray, "items"]]:
    """Return each item's distance from its root, and that root, by pointer doubling. A root is its own predecessor."""
    depth = (predecessor != np.arange(len(predecessor))).astype(np.int32)
    while (further := depth[predecessor]).any():
        depth, predecessor = depth + further, predecessor[predecessor]
    return depth, predecessor


def _predecessors(depends_on: np.ndarray, stepped: np.ndarray) -> np.ndarray:
    """Number the stepped rows from 0, and return the number of the row that each depends on, or else its own."""
    needs, number = depends_on[stepped], np.cumsum(stepped, dtype=np.int32) - 1
    return np.where(needs < 0, np.arange(len(needs), dtype=np.int32), number[np.maximum(needs, 0)])
