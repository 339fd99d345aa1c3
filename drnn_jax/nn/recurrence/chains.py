"""Lay chains out in lanes, so that a recurrence over them needs no gather and no scatter inside its loop.

A chain is a run of rows in which each depends on the one before: a sentence's words, or a node's children. The
chains are put end to end on a tape, and the tape is cut into lanes of equal length, which is at least that of the
longest chain. This is McNaughton's wrap-around rule, and it leaves no gaps. Here are chains of 3, 3 and 2 rows:

    step      0    1    2    3
    lane 0    a1   a2   a3   b3
    lane 1    b1   b2   c1   c2

A chain that is cut, such as b, starts at the top of the next lane. It parks its state there, and its own lane resumes
from that state at the bottom. A chain is no longer than a lane, so the two pieces never overlap in time.

Such a loop always takes as many steps as the longest chain that the batch has room for. If that leaves it much narrower
than the tile asked for, as in a CPU's small batches, the same order becomes a plain schedule, which can end early.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from drnn_jax.data.arrays import segment_starts
from drnn_jax.nn.arrays import BatchArray
from drnn_jax.nn.recurrence.schedule import Schedule, column_schedule


class Chains(Schedule):
    """A schedule whose tiles are the steps of some lanes. An item that neither continues nor resumes starts a chain."""

    continues: Bool[BatchArray, "steps lanes"]  # The item depends on the item before it in its lane.
    resumes: Bool[BatchArray, "steps lanes"]  # It depends on the state that the next lane has parked.
    parks: Bool[BatchArray, "steps lanes"]  # Its state is kept for the lane before.


def lay_out_chains(
    tape: Int[np.ndarray, "stepped"],
    lengths: Int[np.ndarray, "chains"],
    *,
    rows: int,
    items: int,
    longest: int,
    width: int | None,
) -> Schedule:
    """Lay chains out on the host. The result's shape depends only on the keyword arguments.

    Args:
        tape: The rows to step, chain after chain.
        lengths: The length of each chain, which may be 0.
        rows: The number of rows, including those that are not stepped.
        items: Leave room for a tape of this length.
        longest: Leave room for a chain of this length.
        width: The most lanes, or None for as many as make the fewest steps.
    """
    items = max(items, 1)
    lengths = lengths[lengths > 0]
    steps = max(min(longest, items), -(-items // (width or items)))
    lanes = -(-items // steps)
    if width is None or 4 * lanes > 3 * min(width, items):
        return _in_lanes(tape, lengths, rows, steps, lanes)
    return _in_tiles(tape, lengths, rows, items, steps, min(width, items))


def _in_lanes(tape: np.ndarray, lengths: np.ndarray, rows: int, steps: int, lanes: int) -> Chains:
    lane, step = _wrap_around(lengths, steps)
    item = step * lanes + lane
    schedule = _schedule(tape, lengths, item, rows, lanes * np.arange(steps + 1), steps * lanes, lanes)

    # A chain that is cut changes lanes between two of its items.
    has_previous = schedule.source[item] > 0
    is_resuming = has_previous & (lane != np.roll(lane, 1))
    flags = np.zeros((3, steps * lanes), bool)
    flags[:, item] = has_previous & ~is_resuming, is_resuming, np.roll(is_resuming, -1)
    continues, resumes, parks = flags.reshape(3, steps, lanes)
    return Chains(**vars(schedule), continues=continues, resumes=resumes, parks=parks)


def _in_tiles(tape: np.ndarray, lengths: np.ndarray, rows: int, items: int, tiles: int, width: int) -> Schedule:
    _, step = _wrap_around(lengths, max(lengths.max(initial=1), -(-len(tape) // width)))
    item = np.empty_like(step)
    item[np.argsort(step, kind="stable")] = np.arange(len(step))
    bounds = np.cumsum(np.bincount(step + 1, minlength=tiles + 1))
    return _schedule(tape, lengths, item, rows, bounds, items, width)


def _wrap_around(lengths: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the lane and the step of each place on the tape."""
    # Find each chain's first place, and how many of its rows spill into the next lane.
    first = segment_starts(lengths)
    spilled = np.maximum(first % steps + lengths - steps, 0)

    # A chain that is cut is rotated within its places, so that its first rows are the ones that spill.
    place = np.arange(lengths.sum()) + np.repeat(lengths - spilled, lengths)
    place -= np.repeat(lengths, lengths) * (place >= np.repeat(first + lengths, lengths))
    return np.divmod(place, steps)


def _schedule(
    tape: np.ndarray, lengths: np.ndarray, item: np.ndarray, rows: int, bounds: np.ndarray, items: int, width: int
) -> Schedule:
    """Return the schedule in which each place on the tape is this `item`."""
    # The table of states has a row of zeros before the items.
    own_slot = 1 + item
    previous_slot = np.roll(own_slot, 1)
    previous_slot[segment_starts(lengths)] = 0

    row, source = np.zeros((2, items), np.int32)
    slot = np.zeros(rows, np.int32)
    row[item] = tape
    source[item] = previous_slot
    slot[tape] = own_slot
    return Schedule(row, source, slot, bounds.astype(np.int32), width, initials=0)


def both_directions(
    lengths: Int[np.ndarray, "chains"], *, rows: int, longest: int, width: int | None
) -> tuple[Schedule, Schedule]:
    """Lay out chains whose rows lie end to end, to be read forward and to be read backward."""
    tape = np.arange(lengths.sum())
    forward = lay_out_chains(tape, lengths, rows=rows, items=rows, longest=longest, width=width)
    backward = lay_out_chains(tape[::-1], lengths[::-1], rows=rows, items=rows, longest=longest, width=width)
    return forward, backward


def one_chain_to_a_lane(depends_on: Int[Array, "lanes steps"], *, reverse: bool = False) -> Chains:
    """Return `column_schedule` for rows that depend on their neighbours or on zeros. This works under `jit`."""
    columns = column_schedule(depends_on, reverse=reverse)
    continues = jnp.reshape(columns.source > 0, (-1, columns.width))
    never = np.zeros(continues.shape, bool)
    return Chains(**vars(columns), continues=continues, resumes=never, parks=never)
