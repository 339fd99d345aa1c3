"""Train on any iterable of batches, and keep its position so that a run can resume."""

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from drnn_jax.errors import InputError
from drnn_jax.options import check_type

log = logging.getLogger(__name__)


class Position(NamedTuple):
    """How far a stream has been read. Checkpoints store these fields as JSON.

    Attributes:
        epochs: The number of epochs that have ended.
        batches: The number of batches read in this pass over the iterable.
        state: What the iterator's `get_state` gave, as text, or None if it has none or a pass is about to begin.
        is_bytes: Whether that state was bytes. Otherwise it was a JSON value.
    """

    epochs: int = 0
    batches: int = 0
    state: str | None = None
    is_bytes: bool = False


class Group(NamedTuple):
    """The equally shaped batches of one step, and the position after them."""

    batches: list[PyTree]
    position: Position
    ends_epoch: bool
    ends_run: bool


class Stream:
    """Any iterable of batches, such as a list, a generator or a Grain data set, with the length of a run on it.

    A batch is a tree of NumPy arrays for one device, so a step takes as many as there are devices, times
    `Job.accumulate`. Each new shape is compiled. In a job of several processes, all must give the same batches.

    A run resumes exactly if the iterator has Grain's `get_state` and `set_state`. Any other is read again from its
    start, and the batches that were used already are skipped.

    Args:
        batches: The iterable. It is iterated again whenever it ends, unless it is an iterator.
        epochs: The number of epochs. The model is evaluated after each.
        steps_per_epoch: The length of an epoch. By default it is one pass, so an endless iterable needs this.
        seed: Decides the keys that the loss receives.

    Example:
        >>> import itertools, numpy as np, optax
        >>> import drnn_jax as drnn
        >>> stream = drnn.Stream(itertools.cycle(np.float32([1, 2])), epochs=3, steps_per_epoch=10)
        >>> def loss(slope, x, key):
        ...     return (slope * x - 3 * x) ** 2, 1
        >>> round(float(drnn.fit(np.float32(0), loss, stream, optax.sgd(0.1))), 2)
        3.0
    """

    unit = "batches"

    def __init__(
        self, batches: Iterable[PyTree], *, epochs: int = 1, steps_per_epoch: int | None = None, seed: int = 0
    ) -> None:
        if not isinstance(batches, Iterable):
            raise InputError(f"`batches` is of type {type(batches).__name__}. Give an iterable of batches.")
        check_type("epochs", epochs, int)
        check_type("steps_per_epoch", steps_per_epoch, int | None)
        check_type("seed", seed, int)
        if epochs < 1 or (steps_per_epoch is not None and steps_per_epoch < 1) or not 0 <= seed < 2**31:
            raise InputError("`epochs` and `steps_per_epoch` must be at least 1, and `seed` from 0 to below 2**31.")
        if isinstance(batches, Iterator) and epochs > 1 and steps_per_epoch is None:
            remedy = "Give a list or a data set, or divide it into epochs with `steps_per_epoch`."
            raise InputError(f"`batches` is an iterator, so it is read only once, but `epochs` is {epochs}. {remedy}")
        self.batches = batches
        self.epochs = int(epochs)
        self.steps_per_epoch = None if steps_per_epoch is None else int(steps_per_epoch)
        self.seed = int(seed)
        self.steps = self.epochs * self.steps_per_epoch if self.steps_per_epoch else None

    def groups(self, size: int, step: int, start: Position, is_saved: bool) -> Iterator[Group]:
        """Yield up to `size` batches for each step after `step`. `is_saved` says that the run has checkpoints."""
        iterator = iter(self.batches)
        if is_saved and not _has_state(iterator) and not isinstance(self.batches, Sequence):
            log.warning(
                "These batches cannot save their position, as their iterator lacks get_state and set_state. A resumed "
                "run skips those that it has used, which is exact only if they come in the same order again."
            )
        _seek(iterator, start)
        epochs = start.epochs
        already_read = start.batches
        while True:
            for batches, position, ends_pass in _cut_pass(iterator, size, already_read):
                step += 1
                ran_out = ends_pass and isinstance(self.batches, Iterator)
                ends_epoch = ran_out or (step % self.steps_per_epoch == 0 if self.steps_per_epoch else ends_pass)
                epochs += ends_epoch
                if ran_out and self.steps and step < self.steps:
                    log.warning("The batches end at step %d of %d, and so does the run.", step, self.steps)
                ends_run = ran_out or epochs == self.epochs
                yield Group(batches, position._replace(epochs=epochs), ends_epoch, ends_run)
                if ends_run:
                    return
            iterator = iter(self.batches)
            already_read = 0


def _cut_pass(
    iterator: Iterator[PyTree], size: int, already_read: int
) -> Iterator[tuple[list[PyTree], Position, bool]]:
    """Yield up to `size` batches of one shape at a time, the position after them, and whether they end the pass."""
    group: list[PyTree] = []
    position = Position()
    for count, item in enumerate(iterator, already_read + 1):
        batch = jax.tree.map(_copied_numbers, item)
        # A group is given out only when the batch after it has come, since that shows that it is not the last.
        if group and (len(group) == size or _shape_of(batch) != _shape_of(group[0])):
            yield group, position, False
            group = []
        group.append(batch)
        position = _tell(iterator, count)
    if not group:
        used = f" after the {already_read} that this run has used" if already_read else ""
        raise InputError(f"`batches` gave no batch{used}. Is it empty, or has it been read already?")
    yield group, Position(), True


def _copied_numbers(leaf: object) -> np.ndarray:
    array = np.array(leaf)  # A copy, because an iterator may fill the same buffer again.
    if array.dtype.kind not in "biufc":
        raise InputError(f"a batch holds values of type {array.dtype}. Give arrays of NumPy's numbers or booleans.")
    return array


def _shape_of(batch: PyTree) -> object:
    leaves, structure = jax.tree.flatten(batch)
    return structure, [(leaf.dtype, leaf.shape) for leaf in leaves]


def _has_state(iterator: object) -> bool:
    return hasattr(iterator, "get_state") and hasattr(iterator, "set_state")


def _tell(iterator: Any, batches: int) -> Position:
    """Return the position of an iterator that has given this many batches."""
    if not _has_state(iterator):
        return Position(batches=batches)
    state = iterator.get_state()
    if isinstance(state, bytes):
        return Position(batches=batches, state=state.decode("latin-1"), is_bytes=True)
    try:
        return Position(batches=batches, state=json.dumps(state))
    except TypeError as error:
        raise InputError(f"the iterator's get_state must return bytes or a JSON value ({error}).") from None


def _seek(iterator: Any, position: Position) -> None:
    """Bring a new iterator to a position."""
    if position.state is not None and _has_state(iterator):
        iterator.set_state(position.state.encode("latin-1") if position.is_bytes else json.loads(position.state))
    else:
        next(islice(iterator, position.batches, position.batches), None)
