"""The training loop. It knows a task only through its batches, its loss and its evaluation."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing, nullcontext
from os import PathLike
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import PyTree

from drnn_jax.engines.jax.devices import REPLICATED, fetch, place
from drnn_jax.errors import InputError
from drnn_jax.hardware import select_tuning
from drnn_jax.runtime import refuse_forked_process
from drnn_jax.store.folder import Description, digest, folder_path, shapes_of
from drnn_jax.store.weights import LARGE_MODEL_BYTES, size_in_bytes
from drnn_jax.threads import prefetch
from drnn_jax.training import cluster
from drnn_jax.training.adapters import adapt
from drnn_jax.training.batches import Batches
from drnn_jax.training.checkpoints import Checkpoint, Progress
from drnn_jax.training.config import Job
from drnn_jax.training.feeds import StepInfo, feed_batches, feed_stream, stream_loss
from drnn_jax.training.placement import choose_placement
from drnn_jax.training.report import Reporter
from drnn_jax.training.run_folder import newest_step, open_run
from drnn_jax.training.saver import BackgroundSaver, all_finite
from drnn_jax.training.step import Loss, Outputs, State
from drnn_jax.training.stopping import SAVE_FAILED, STOP_CODES, catch_signals, exception_for
from drnn_jax.training.stream import Position, Stream

log = logging.getLogger(__name__)

_STEPS_IN_FLIGHT = 3  # A loss is read this many steps late, so that the device always has work queued.
_STEPS_BETWEEN_VOTES = 50  # Hosts that must save together ask this often whether it is time, since asking waits.
_ENDLESS = 2**31 - 1  # The length in steps of a run whose length is not known.


class _RunningStep(NamedTuple):
    """A step that the devices may still be computing."""

    step: int
    info: StepInfo
    outputs: Outputs


def fit(
    params: PyTree,
    loss: Loss,
    batches: Batches | Stream | Iterable[PyTree],
    optimizer: optax.GradientTransformation,
    *,
    evaluate: Callable[[PyTree], Mapping[str, float] | float | None] | None = None,
    callback: Callable[[dict[str, float]], object] | None = None,
    patience: int = 0,
    average: bool = False,
    folder: str | PathLike[str] | None = None,
    description: Mapping[str, Any] | None = None,
    job: Job | None = None,
) -> PyTree:
    """Train on every device, and return the best parameters.

    Args:
        params: The initial parameters. If any are sharded, training keeps their sharding and uses their mesh.
        loss: A function `loss(params, batch, key)` that returns the sum of a batch's losses and the count to divide
            that sum by. A dictionary of metrics may follow. Each is a sum that is divided by the same count, or a
            pair of a sum and its own count.
        batches: The data, the number of epochs and the seed, as `Batches` or a `Stream`. Any other iterable of
            batches is a `Stream` of one epoch.
        optimizer: Any Optax optimiser but DP-SGD. Give its schedule the length `batches.steps`, which a `Stream` has
            only with `steps_per_epoch`.
        evaluate: A function of the parameters that returns dev scores by name, or one score. It is called after each
            epoch, and the parameters with the highest `"score"` are the best. With no such score, the last ones are.
        callback: A function that receives each epoch's line of `metrics.jsonl` as a dictionary, in the main process.
            An exception from it ends the run.
        patience: Stop after this many epochs without a better score. 0 never stops early. Without `evaluate` there is
            no score, so the run warns and trains to its end.
        average: Whether to evaluate and return a running average of the parameters.
        folder: A folder for the best parameters, checkpoints and metrics, which may be in a bucket. The same call
            again resumes the run.
        description: Any JSON value. It is saved in the folder, and a call with a different one refuses to resume. Put
            in it whatever you may change between calls, because otherwise only the plan of batches and the
            parameters' shapes are compared.
        job: How to use the machine.

    Returns:
        The best parameters, as NumPy arrays, or sharded as `params` were.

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
    for name, function in {"evaluate": evaluate, "callback": callback}.items():
        if function is not None and not callable(function):  # It is first called after a whole epoch.
            raise InputError(f"`{name}` is of type {type(function).__name__}. Give one function.")
    job = job or Job()
    batches = batches if isinstance(batches, Batches | Stream) else Stream(batches)
    path = None if folder is None else folder_path(folder)
    refuse_forked_process()
    cluster.require_connected(job)
    tuning = select_tuning()
    placement = choose_placement(params)
    users_mesh = jax.sharding.get_mesh()

    with ExitStack() as stack:
        # Under `jax.set_mesh`, JAX refuses arrays on any other mesh, such as ours.
        stack.enter_context(nullcontext() if users_mesh.empty else jax.set_mesh(None))
        params = placement.to_host(params)
        optimizer = adapt(optimizer, params)

        # The main process starts or resumes the run, and sends its state to the others.
        main = cluster.choose_main_process(newest_step(path) if path else 0)
        is_main = jax.process_index() == main
        state = State(np.int32(0), params, placement.init(optimizer, params), params if average else None)
        start = Checkpoint(params, state, Progress(batches.epochs), Position() if isinstance(batches, Stream) else None)
        run = None
        with cluster.share_errors(main):
            if path and is_main:
                described = _describe_run(description, params, batches, placement.replicas * job.accumulate)
                run = stack.enter_context(open_run(path, described, batches.epochs, job.overwrite))
                start = run.resume(start)
        best, state, progress = placement.broadcast((start.model, start.state, start.progress), main)
        progress = progress.with_epochs(batches.epochs)
        if progress.finished:
            log.info("This run has already finished. While it has its checkpoints, more `epochs` would extend it.")
            return placement.for_user(best)
        if patience and evaluate is None and is_main:
            log.warning("`patience` needs dev scores, so this run will not stop early. Evaluate it on dev data.")

        # Go to the first batch that the run has not used.
        start_step = int(state.step)
        if isinstance(batches, Stream):
            position = Position(*cluster.broadcast_json(start.position or Position(), main))
            feed = feed_stream(batches, start_step, position, placement, job.accumulate, is_saved=run is not None)
            loss = stream_loss(loss)
        else:
            feed = feed_batches(batches, start_step, placement, job.accumulate)
        del start  # It would keep a copy of the whole state on the host.

        # Put on the devices all that the steps need, apart from their batches.
        state = placement.place_state(state)
        train_step = placement.make_step(loss, optimizer, state, job.precision)
        steps = batches.steps or _ENDLESS
        seed_and_steps = place(placement.mesh, REPLICATED, np.array([batches.seed, steps], np.int32))
        stop_codes = {code: placement.place_signal(code) for code in STOP_CODES}

        logs = run.logs if run else None
        reporter = Reporter(batches, start_step, logs, job, tuning, silent=not is_main, callback=callback)
        stack.enter_context(reporter)
        signals = stack.enter_context(catch_signals())
        saves_together = placement.spans_hosts and path is not None
        saver = stack.enter_context(closing(BackgroundSaver(run, gathers=saves_together)))
        model_bytes = size_in_bytes(jax.tree.leaves(params))
        seconds_between_saves = job.checkpoint_seconds * max(model_bytes / LARGE_MODEL_BYTES, 1)
        last_saved = time.monotonic()
        in_flight: deque[_RunningStep] = deque()
        stop_code = 0

        for step, (info, batch) in enumerate(prefetch(feed), start_step + 1):
            local_code = SAVE_FAILED if saver.failure else signals[-1]
            state, outputs = train_step(state, batch, seed_and_steps, stop_codes[local_code])
            in_flight.append(_RunningStep(step, info, outputs))

            # Read the losses of earlier steps. Wait for this step too if its parameters are needed, if the run is
            # stopping, or if it is the first, after which the reporter starts its clock.
            needs_model = info.ends_run or (info.ends_epoch and evaluate is not None)
            must_wait = needs_model or step == start_step + 1
            while len(in_flight) > (0 if must_wait or stop_code else _STEPS_IN_FLIGHT):
                done = in_flight.popleft()
                loss_and_signal, metrics = fetch(done.outputs)
                mean_loss, highest_code = loss_and_signal.tolist()
                if not math.isfinite(mean_loss):
                    raise saver.divergence_error(done.step)
                stop_code = stop_code or int(highest_code)
                reporter.step(done.step, done.info, mean_loss, metrics)
                if evaluate is None and done.info.ends_epoch:
                    reporter.epoch(done.step, {}, best=False)
            if needs_model:
                model = fetch(state.model)
                if not all_finite(model):
                    raise saver.divergence_error(step)

            # At the end of an epoch, choose the best model and decide whether to go on.
            if info.ends_epoch and evaluate is not None:
                with reporter.paused(), nullcontext() if users_mesh.empty else jax.set_mesh(users_mesh):
                    scores = _named_scores(evaluate(placement.for_user(model)), patience)
                is_best = False
                if "score" in scores:
                    # Hosts exchange a score in float32, so a single host rounds it too.
                    score = float(np.float32(cluster.broadcast_from_main_process(scores["score"], main)))
                    is_best = progress.keeps(score)
                    best = model if is_best else best
                    progress = progress.after_epoch(score, patience)
                reporter.epoch(step, scores, best=is_best)
            elif info.ends_epoch:
                progress = Progress(batches.epochs)  # Forget any score from before resuming.
            if info.ends_run:
                progress = progress._replace(finished=True)
                best = model if progress.score == -math.inf else best

            # Save. The first epoch always has a checkpoint, so that a folder that cannot be written is noticed early.
            is_last = stop_code or progress.finished
            is_due = time.monotonic() - last_saved > seconds_between_saves
            if saves_together:
                is_due = step % _STEPS_BETWEEN_VOTES == 0 and cluster.broadcast_from_main_process(is_due, main)
            if is_last or is_due or (info.ends_epoch and info.epoch == 1):
                saver.save(step, Checkpoint(best, state, progress, info.position))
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
    return placement.for_user(best)


def _named_scores(result: Any, patience: int) -> dict[str, float]:
    """Check what `evaluate` returned: scores by name, the score alone, or nothing."""
    named = result if isinstance(result, Mapping) else {} if result is None else {"score": result}
    try:
        scores = {name: float(value) for name, value in named.items()}
    except (TypeError, ValueError):
        raise InputError("`evaluate` must return a number, or a dictionary in which each value is one.") from None
    if patience and "score" not in scores:
        raise InputError('`patience` needs a score, and `evaluate` gave none. Return one under the name "score".')
    return scores


def _describe_run(
    description: Mapping[str, Any] | None, params: PyTree, batches: Batches | Stream, parts: int
) -> Description:
    """Return the entries of `model.json`, which tell this run from a different one."""
    if isinstance(batches, Stream):
        config = {"seed": batches.seed, "steps_per_epoch": batches.steps_per_epoch, "devices x accumulate": parts}
        description = Description({"description": description, "batches": "stream", "config": config})
    elif not isinstance(description, Description):
        plan = digest(batch.tolist() for batch in batches.plan(0))
        description = Description({"description": description, "batches": plan})
    return Description({**description, "shapes": shapes_of(jax.tree.leaves(params))}, description.files)
