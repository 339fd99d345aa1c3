"""Bring each step's batches to the devices, from `Batches` or from a `Stream`, with what the loop must know of them."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, PyTree

from drnn_jax.engines.jax.devices import StackedBatches
from drnn_jax.store.weights import checksum
from drnn_jax.training import cluster
from drnn_jax.training.batches import Batches
from drnn_jax.training.placement import Placement
from drnn_jax.training.step import Loss, Sums
from drnn_jax.training.stream import Group, Position, Stream


class StepInfo(NamedTuple):
    """A step's place in the run. `epoch` counts from 1, and `position` is that of a stream after the step."""

    examples: int
    epoch: int
    ends_epoch: bool
    ends_run: bool
    position: Position | None = None


class _StreamPart(NamedTuple):
    """A stream's batch with its number in its step. Its weight is 0 if it only fills the step, and otherwise 1."""

    batch: PyTree
    number: ArrayLike
    weight: ArrayLike


Feed = Iterator[tuple[StepInfo, StackedBatches]]


def feed_batches(batches: Batches, start_step: int, placement: Placement, accumulate: int = 1) -> Feed:
    """Yield the steps after `start_step`. This process packs only its own parts of each batch."""
    packed = batches.packed(start_step, placement.replicas * accumulate, placement.local_parts(accumulate))
    for step, (examples, parts) in enumerate(packed, start_step + 1):
        epoch = bisect_left(batches.epoch_ends, step)
        info = StepInfo(examples, epoch + 1, step == batches.epoch_ends[epoch], step == batches.steps)
        yield info, placement.place_parts(parts)


def feed_stream(
    stream: Stream, start_step: int, start: Position, placement: Placement, accumulate: int, is_saved: bool
) -> Feed:
    """Return the steps after `start_step`. They are for a loss that `stream_loss` has wrapped."""
    size = placement.replicas * accumulate
    groups = stream.groups(size, start_step, start, is_saved)
    first = next(groups)
    remedy = "Give all of them the same seed, and do not shard the data: each takes its own share."
    cluster.require_agreement(checksum(jax.tree.leaves(first.batches)), f"the processes' `batches` differ. {remedy}")

    def transfer(group: Group) -> tuple[StepInfo, StackedBatches]:
        # Every device needs a part, so a short group is filled with copies that count for nothing.
        count = len(group.batches)
        parts = [_StreamPart(group.batches[n % count], np.int32(n), np.float32(n < count)) for n in range(size)]
        epoch = group.position.epochs + (not group.ends_epoch)
        info = StepInfo(count, epoch, group.ends_epoch, group.ends_run, group.position)
        return info, placement.place_parts(parts[placement.local_parts(accumulate)])

    return map(transfer, chain([first], groups))


def stream_loss(loss: Loss) -> Loss:
    """Return the loss of the parts that `feed_stream` makes. Each batch gets a key of its own."""

    def loss_of_part(params: PyTree, part: _StreamPart, key: Array) -> Sums:
        sums = Sums.of(loss(params, part.batch, jax.random.fold_in(key, part.number)))
        return jax.tree.map(lambda value: part.weight * value, sums)

    return loss_of_part
