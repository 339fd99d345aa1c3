"""The training loop. It knows a task only as batches, a loss and an evaluation."""

import logging
import math
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from os import PathLike
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import PyTree

from drnn_jax.errors import InputError
from drnn_jax.training import devices
from drnn_jax.training.batches import Batches
from drnn_jax.training.checkpoints import Checkpoint, Progress
from drnn_jax.training.config import Job
from drnn_jax.training.devices import REPLICATED, SHARDED, StackedBatches, broadcast_from_main_process, fetch, place
from drnn_jax.training.folder import Description, Run, digest, open_run, shapes_of
from drnn_jax.training.report import Reporter
from drnn_jax.training.step import Loss, State, make_step

log = logging.getLogger(__name__)

_LAG = 3  # a step's loss is read this many steps later, when reading it no longer stalls the device
_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_FAILED = 255  # sent like a signal, when process 0 cannot save
_MESSAGES = (0, *_SIGNALS, _FAILED)
_ELSEWHERE = "process 0 could not go on. Its message gives the cause."


def fit(
    params: PyTree,
    loss: Loss,
    batches: Batches,
    optimizer: optax.GradientTransformation,
    *,
    evaluate: Callable[[PyTree], Mapping[str, float]] | None = None,
    patience: int = 0,
    average: bool = False,
    folder: str | PathLike[str] | None = None,
    description: Mapping[str, Any] | None = None,
    job: Job | None = None,
) -> PyTree:
    """Train on every device, and return the best parameters.

    Args:
        params: The initial parameters.
        loss: `loss(params, batch, key)` gives the sum of a batch's losses and the count to divide it by.
        batches: The data, the number of epochs and the seed.
        optimizer: Any Optax optimiser that needs no line search. `batches.steps` is the length of its schedule.
        evaluate: Gives dev scores after each epoch. The highest `"score"` decides which parameters are best.
            Without it, the last are.
        patience: Stop after this many epochs without a better score. 0 never stops early.
        average: Evaluate and return a running average of the parameters.
        folder: Where checkpoints and curves go. A run that finds its own checkpoints there resumes.
        description: JSON that is saved in the folder, and tells this run from a different one. Put in it whatever
            you may change between calls. Besides it, only the plan of batches and the shapes are compared.
        job: How to use the machine.
    """
    job = job or Job()
    if job.processes not in (None, jax.process_count()):
        raise InputError("`fit` cannot join other processes. Call jax.distributed.initialize before making parameters.")
    mesh, leader = devices.make_mesh(jax.devices()), jax.process_index() == 0
    start = State(np.int32(0), params, jax.jit(optimizer.init)(params), params if average else None)
    saved = Checkpoint(jax.device_get(params), jax.device_get(start), Progress(batches.epochs))

    with ExitStack() as stack:
        run = None
        with _failing_together():
            if folder is not None and leader:
                if not isinstance(description, Description):
                    plan = digest(batch.tolist() for batch in batches.plan(0))
                    description = {"description": description, "batches": plan}
                described = {**description, "shapes": shapes_of(params)}
                run = stack.enter_context(open_run(folder, described, batches.epochs, job.overwrite))
                saved = run.resume(saved)
        best, state, progress = broadcast_from_main_process(saved)
        progress = progress.towards(batches.epochs)
        if progress.finished:
            log.info("This run has already finished. More --epochs would extend it.")
            return best

        first, state = int(state.step), place(mesh, REPLICATED, state)
        reporter = stack.enter_context(Reporter(batches, first, run.path if run else None, job, silent=not leader))
        received = stack.enter_context(_signals())
        step = make_step(loss, optimizer, mesh, job.precision)
        seed_and_steps = place(mesh, REPLICATED, np.array([batches.seed, batches.steps], np.int32))
        signals = {n: place(mesh, SHARDED, np.full(jax.local_device_count(), n, np.float32)) for n in _MESSAGES}
        in_flight: deque[tuple[int, int, jax.Array]] = deque()
        stop, last_saved, failure = 0, time.monotonic(), None

        for done, (examples, bundle) in enumerate(devices.prefetch(transfers(batches, first, mesh, job)), first + 1):
            state, report = step(state, bundle, seed_and_steps, signals[received[-1]])
            in_flight.append((done, examples, report))
            epoch_ends = done in batches.epoch_ends
            while len(in_flight) > (0 if epoch_ends else _LAG):
                number, examples, report = in_flight.popleft()
                mean_loss, sent = fetch(report).tolist()
                if not math.isfinite(mean_loss):
                    raise _diverged(number, run)
                stop = stop or int(sent)
                reporter.step(number, examples, mean_loss)

            if epoch_ends:
                _check_finite(model := fetch(state.model), done, run)
                if evaluate:
                    scores = evaluate(model)
                    progress, keep = progress.after_epoch(float(broadcast_from_main_process(scores["score"])))
                else:
                    scores, progress, keep = {}, Progress(batches.epochs), True
                best = model if keep else best
                progress = progress._replace(finished=done == batches.steps or 0 < patience <= progress.stale)
                reporter.epoch(done, scores, best=keep)

            # The first epoch is saved too, so that a folder which cannot be written shows early.
            due = done == batches.epoch_ends[0] or time.monotonic() - last_saved > job.checkpoint_seconds
            if run and not failure and (due or stop or progress.finished):
                try:
                    with reporter.paused():
                        _save(run, done, best, fetch(state), progress)
                except InputError as error:
                    failure = error
                    received.append(_FAILED)
                last_saved = time.monotonic()
            if stop or progress.finished:
                break

    if failure or stop == _FAILED:
        raise failure or InputError(_ELSEWHERE)
    if stop := stop or received[-1]:  # a signal may come after the last step
        if run and not progress.finished:
            log.info("Stopped at step %d and saved. The same command goes on from there.", done)
        raise KeyboardInterrupt if stop == signal.SIGINT else SystemExit(128 + stop)
    return best


def transfers(batches: Batches, first: int, mesh: jax.sharding.Mesh, job: Job) -> Iterator[tuple[int, StackedBatches]]:
    """Each step's count of examples, and this process's share of them on its devices."""
    share = len(mesh.local_devices) * job.accumulate
    own = slice(jax.process_index() * share, (jax.process_index() + 1) * share)
    for examples, parts in batches.packed(first, mesh.size * job.accumulate, own):
        yield examples, place(mesh, SHARDED, StackedBatches.of(parts))


def _save(run: Run, step: int, best: PyTree, state: State, progress: Progress) -> None:
    _check_finite(state.params, step, run)
    run.save(step, Checkpoint(best if math.isfinite(progress.score) else state.model, state, progress))


def _check_finite(params: PyTree, step: int, run: Run | None) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(params)):
        raise _diverged(step, run)


@contextmanager
def _failing_together() -> Iterator[None]:
    """If process 0 meets bad input here, the others stop too, instead of waiting for it."""
    try:
        yield
    except (InputError, OSError):
        broadcast_from_main_process(True)
        raise
    if broadcast_from_main_process(False):
        raise InputError(_ELSEWHERE)


def _diverged(step: int, run: Run | None) -> InputError:
    kept = " The last good checkpoint is kept." if run and run.has_checkpoint else ""
    return InputError(
        f"the loss stopped being a number at step {step}.{kept} Try a lower --learning-rate, with another --out."
    )


@contextmanager
def _signals() -> Iterator[list[int]]:
    """A list that ends with the signal received, or with 0. A second Ctrl-C interrupts at once."""
    received = [0]

    def note(number: int, frame: object) -> None:
        if number == received[-1] == signal.SIGINT:
            raise KeyboardInterrupt
        received.append(number)

    may_handle = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, note) for number in _SIGNALS if may_handle}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
