"""Lay chains out in lanes, so that a recurrence over them needs no gather and no scatter inside its loop.

A chain is a run of rows in which each depends on the one before: a sentence's words, or a node's children. The
chains are put end to end on a tape, and the tape is cut into lanes of equal length, which is at least that of the
longest chain. This is McNaughton's wrap-around rule, and it leaves no gaps. Here are chains of 3, 3 and 2 rows:

    step      0    1    2    3
    lane 0    a1   a2   a3   b3
    lane 1    b1   b2   c1   c2

A chain that is cut, such as b, starts at the top of the next lane. It parks its state there, and its own lane resumes
from that state at the bottom. A chain is no longer than a lane, so the two pieces never overlap in time.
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
) -> Chains:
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
    steps = max(min(longest, items), -(-items // (width or items)))
    lanes = -(-items // steps)

    # Find each chain's first place on the tape, and how many of its rows spill into the next lane.
    lengths = lengths[lengths > 0]
    first = segment_starts(lengths)
    spilled = np.maximum(first % steps + lengths - steps, 0)

    # A chain that is cut is rotated within its places, so that its first rows are the ones that spill.
    index = np.arange(len(tape))
    place = index + np.repeat(lengths - spilled, lengths)
    place -= np.repeat(lengths, lengths) * (place >= np.repeat(first + lengths, lengths))
    lane, step = np.divmod(place, steps)
    item = step * lanes + lane

    # The table of states has a row of zeros before the items.
    item_slot = 1 + item
    previous_slot = np.roll(item_slot, 1)
    previous_slot[first] = 0

    def scattered(size: int, index: np.ndarray, values: np.ndarray | bool, dtype: type = np.int32) -> np.ndarray:
        array = np.zeros(size, dtype)
        array[index] = values
        return array

    resuming = (first + spilled)[spilled > 0]
    resumes = scattered(steps * lanes, item[resuming], True, bool)
    parks = scattered(steps * lanes, item[resuming - 1], True, bool)
    source = scattered(steps * lanes, item, previous_slot)
    return Chains(
        row=scattered(steps * lanes, item, tape),
        source=source,
        slot=scattered(rows, tape, item_slot),
        bounds=lanes * np.arange(steps + 1, dtype=np.int32),
        width=lanes,
        initials=0,
        continues=((source > 0) & ~resumes).reshape(steps, lanes),
        resumes=resumes.reshape(steps, lanes),
        parks=parks.reshape(steps, lanes),
    )


def both_directions(
    lengths: Int[np.ndarray, "chains"], *, rows: int, longest: int, width: int | None
) -> tuple[Chains, Chains]:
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
