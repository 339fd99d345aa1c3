"""The training loop. It knows a task only through its batches, its loss and its evaluation."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from os import PathLike
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import PyTree

from drnn_jax.engines.jax.devices import REPLICATED, SHARDED, StackedBatches, fetch, make_mesh, place
from drnn_jax.hardware import select_tuning
from drnn_jax.runtime import refuse_forked_process
from drnn_jax.store.folder import Description, digest, local_folder, shapes_of
from drnn_jax.store.weights import LARGE_MODEL_BYTES, size_in_bytes
from drnn_jax.threads import prefetch
from drnn_jax.training import cluster
from drnn_jax.training.batches import Batches
from drnn_jax.training.checkpoints import Checkpoint, Progress
from drnn_jax.training.config import Job
from drnn_jax.training.report import Reporter
from drnn_jax.training.run_folder import newest_step, open_run
from drnn_jax.training.saver import BackgroundSaver, all_finite
from drnn_jax.training.step import Loss, State, make_step
from drnn_jax.training.stopping import SAVE_FAILED, STOP_CODES, catch_signals, exception_for

log = logging.getLogger(__name__)

_STEPS_IN_FLIGHT = 3  # A loss is read this many steps late, so that the device always has work queued.


class _RunningStep(NamedTuple):
    """A step that the devices may still be computing. Its `outputs` are its mean loss and the highest stop code."""

    step: int
    examples: int
    outputs: jax.Array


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
        loss: A function `loss(params, batch, key)` that returns the sum of a batch's losses and the count to divide
            that sum by.
        batches: The data, the number of epochs and the seed.
        optimizer: Any Optax optimiser that needs no line search. Give its schedule the length `batches.steps`.
        evaluate: A function of the parameters that returns dev scores. It is called after each epoch, and the
            parameters with the highest `"score"` are the best. Without it, the last parameters are.
        patience: Stop after this many epochs without a better score. 0 never stops early.
        average: Whether to evaluate and return a running average of the parameters.
        folder: A local folder for the best parameters, checkpoints and metrics. The same call again resumes the run.
        description: Any JSON value. It is saved in the folder, and a call with a different one refuses to resume. Put
            in it whatever you may change between calls, because otherwise only the plan of batches and the
            parameters' shapes are compared.
        job: How to use the machine.

    Returns:
        The best parameters, as NumPy arrays.

    Example:
        Fit the slope of a line. `pack` pads each batch with zeros, which add nothing to this loss.

        >>> import numpy as np, optax
        >>> import drnn_jax as drnn
        >>> inputs = np.linspace(1, 2, 32, dtype=np.float32)
        >>> def pack(indices, examples, size):
        ...     return np.pad(inputs[indices], (0, examples - len(indices)))
        >>> def loss(slope, x, key):
        ...     return ((slope * x - 3 * x) ** 2).sum(), (x > 0).sum()
        >>> batches = drnn.Batches(pack, totals={"size": np.ones(32, int)}, size=8, epochs=5)
        >>> round(float(drnn.fit(np.float32(0), loss, batches, optax.sgd(0.1))), 2)
        3.0
    """
    job = job or Job()
    path = None if folder is None else local_folder(folder)
    refuse_forked_process()
    cluster.require_connected(job)
    tuning = select_tuning()
    mesh = make_mesh(jax.devices())
    params = jax.device_get(params)
    main = cluster.choose_main_process(newest_step(path) if path else 0)
    is_main = jax.process_index() == main

    with ExitStack() as stack:
        # The main process starts or resumes the run, and sends its state to the others.
        state = State(np.int32(0), params, jax.device_get(jax.jit(optimizer.init)(params)), params if average else None)
        start = Checkpoint(params, state, Progress(batches.epochs))
        run = None
        with cluster.share_errors(main):
            if path and is_main:
                described = _describe_run(description, params, batches)
                run = stack.enter_context(open_run(path, described, batches.epochs, job.overwrite))
                start = run.resume(start)
        best, state, progress = cluster.broadcast_from_main_process(start, main)
        progress = progress.with_epochs(batches.epochs)
        del start  # It would keep a copy of the whole state on the host.
        if progress.finished:
            log.info("This run has already finished. While it has its checkpoints, more `epochs` would extend it.")
            return best

        # Put on the devices all that the steps need, apart from their batches.
        start_step = int(state.step)
        state = place(mesh, REPLICATED, state)
        train_step = make_step(loss, optimizer, mesh, job.precision)
        seed_and_steps = place(mesh, REPLICATED, np.array([batches.seed, batches.steps], np.int32))
        for_each_device = np.ones(jax.local_device_count(), np.float32)
        stop_codes = {code: place(mesh, SHARDED, int(code) * for_each_device) for code in STOP_CODES}

        reporter = Reporter(batches, start_step, run.path if run else None, job, tuning, silent=not is_main)
        stack.enter_context(reporter)
        signals = stack.enter_context(catch_signals())
        saver = stack.enter_context(closing(BackgroundSaver(run)))
        model_bytes = size_in_bytes(jax.tree.leaves(params))
        seconds_between_saves = job.checkpoint_seconds * max(model_bytes / LARGE_MODEL_BYTES, 1)
        last_saved = time.monotonic()
        in_flight: deque[_RunningStep] = deque()
        stop_code = 0

        for step, (examples, batch) in enumerate(prefetch(transfers(batches, start_step, mesh, job)), start_step + 1):
            local_code = SAVE_FAILED if saver.failure else signals[-1]
            state, outputs = train_step(state, batch, seed_and_steps, stop_codes[local_code])
            in_flight.append(_RunningStep(step, examples, outputs))

            # Read the losses of earlier steps. Wait for this step too if its parameters are needed, if the run is
            # stopping, or if it is the first, after which the reporter starts its clock.
            ends_epoch = step in batches.epoch_ends
            needs_model = step == batches.steps or (ends_epoch and evaluate is not None)
            must_wait = needs_model or step == start_step + 1
            while len(in_flight) > (0 if must_wait or stop_code else _STEPS_IN_FLIGHT):
                done = in_flight.popleft()
                mean_loss, highest_code = fetch(done.outputs).tolist()
                if not math.isfinite(mean_loss):
                    raise saver.divergence_error(done.step)
                stop_code = stop_code or int(highest_code)
                reporter.step(done.step, done.examples, mean_loss)
                if evaluate is None and done.step in batches.epoch_ends:
                    reporter.epoch(done.step, {}, best=False)
            if needs_model:
                model = fetch(state.model)
                if not all_finite(model):
                    raise saver.divergence_error(step)

            # At the end of an epoch, choose the best model and decide whether to go on.
            if ends_epoch and evaluate is not None:
                with reporter.paused():
                    scores = evaluate(model)
                    # Hosts exchange a score in float32, so a single host rounds it too.
                    score = float(np.float32(cluster.broadcast_from_main_process(scores["score"], main)))
                if progress.keeps(score):
                    best = model
                reporter.epoch(step, scores, best=progress.keeps(score))
                progress = progress.after_epoch(score, patience)
            elif ends_epoch:
                progress = Progress(batches.epochs)  # Forget any score from before resuming.
            if step == batches.steps:
                progress = progress._replace(finished=True)
                best = model if evaluate is None else best

            # Save. The first epoch always has a checkpoint, so that a folder that cannot be written is noticed early.
            is_last = stop_code or progress.finished
            if is_last or step == batches.epoch_ends[0] or time.monotonic() - last_saved > seconds_between_saves:
                saver.save(step, Checkpoint(best, state, progress))
                last_saved = time.monotonic()
            if is_last:
                break

        saver.wait()
        if saver.failure:
            raise saver.failure

    if stop_code == SAVE_FAILED:
        raise cluster.main_process_error(main)
    stop_code = stop_code or signals[-1]  # A signal may arrive after the last step.
    if stop_code:
        if run and not progress.finished:
            log.info("Stopped at step %d and saved. The same command goes on from there.", step)
        raise exception_for(stop_code)
    return best


def transfers(batches: Batches, first: int, mesh: jax.sharding.Mesh, job: Job) -> Iterator[tuple[int, StackedBatches]]:
    """Yield, for each step after `first`, the number of examples and this process's share of them on its devices."""
    share = len(mesh.local_devices) * job.accumulate
    local_parts = slice(jax.process_index() * share, (jax.process_index() + 1) * share)
    for examples, parts in batches.packed(first, mesh.size * job.accumulate, local_parts):
        yield examples, place(mesh, SHARDED, StackedBatches.of(parts))


def _describe_run(description: Mapping[str, Any] | None, params: PyTree, batches: Batches) -> Description:
    """Return the entries of `model.json`, which tell this run from a different one."""
    if not isinstance(description, Description):
        plan = digest(batch.tolist() for batch in batches.plan(0))
        description = Description({"description": description, "batches": plan})
    return Description({**description, "shapes": shapes_of(jax.tree.leaves(params))}, description.files)
