"""Report on a training run, with a progress bar or log lines, metrics files and a profiler trace."""

import json
import logging
import socket
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from drnn_jax.engines.jax import devices
from drnn_jax.hardware import Tuning
from drnn_jax.training.batches import Batches
from drnn_jax.training.config import Job
from drnn_jax.training.feeds import StepInfo
from drnn_jax.training.stream import Stream

log = logging.getLogger(__name__)

METRICS = "metrics.jsonl"
TENSORBOARD = "tensorboard"

_SECONDS_BETWEEN_LINES = 30
_TRACED_STEPS = 10
# Losses arrive a few steps late and sometimes in a burst, so a speed that is measured over fewer steps can be far off.
_MIN_TIMED_STEPS = 50


class _Timestamp(NamedTuple):
    """A step, with the examples and the training time up to its end."""

    step: int
    examples: int
    seconds: float


class Reporter(ExitStack):
    """A context manager that reports at the end of each epoch, and twice a minute within a long one.

    It writes metrics if it has a `folder`, and gives each epoch's to the `callback`. Every process but the main one is
    `silent`, and reports nothing.
    """

    def __init__(
        self,
        batches: Batches | Stream,
        start_step: int,
        folder: Path | None,
        job: Job,
        tuning: Tuning,
        *,
        silent: bool,
        callback: Callable[[dict[str, float]], object] | None = None,
    ) -> None:
        super().__init__()
        self.batches = batches
        self.start_step = start_step
        self.folder = folder
        self.job = job
        self.tuning = tuning
        self.silent = silent
        self.on_epoch = callback
        self.bar: Progress | None = None
        self.board: Any = None  # TensorBoard's writer, if it is installed and wanted
        self.trace = ExitStack()
        self.losses: list[float] = []  # since the last line
        self.sums: dict[str, np.ndarray] = {}  # of each of the loss's metrics and of its count, since the last line
        self.epoch_number = 0
        self.paused_seconds = 0.0
        self.examples_per_second = 0.0
        self.latest = _Timestamp(start_step, 0, time.perf_counter())
        self.timestamps = [self.latest]  # of the start, and of each line since

    def __enter__(self) -> "Reporter":
        if self.silent:
            return self
        setting = f"{devices.describe()} in {self.job.precision}, with the {self.tuning.name} tuning"
        resumed = f", resuming at step {self.start_step}" if self.start_step else ""
        steps = f", {self.batches.steps} steps" if self.batches.steps else ""
        log.info("Training on %s: %d epochs%s%s.", setting, self.batches.epochs, steps, resumed)
        if self.folder and jax.process_count() > 1:
            log.info("Process %d, on %s, writes the model folder.", jax.process_index(), socket.gethostname())
        if self.folder:
            _truncate_metrics(self.folder / METRICS, self.start_step)
            if self.job.tensorboard:
                from tensorboard.summary import Writer

                self.board = self.enter_context(closing(Writer(str(self.folder / TENSORBOARD))))
        if sys.stderr.isatty() and log.isEnabledFor(logging.INFO):
            columns = BarColumn(), TextColumn("{task.description}"), TimeRemainingColumn()
            console = Console(file=sys.stderr, soft_wrap=True)
            self.bar = self.enter_context(Progress(*columns, console=console, transient=True))
            self.task = self.bar.add_task("compiling", total=self.batches.steps, completed=self.start_step)
        self.enter_context(self.trace)
        return self

    def step(self, step: int, info: StepInfo, loss: float, metrics: Mapping[str, Sequence[Any]]) -> None:
        """Record that a step has finished. The caller must report the first step before it starts the second."""
        if self.silent:
            return
        self.losses.append(loss)
        self.epoch_number = info.epoch
        for name, sum_and_count in metrics.items():
            self.sums[name] = self.sums.get(name, 0) + np.array(sum_and_count, float)
        now = _Timestamp(step, self.latest.examples + info.examples, time.perf_counter() - self.paused_seconds)
        self.latest = now
        old_enough = (earlier for earlier in reversed(self.timestamps) if step - earlier.step >= _MIN_TIMED_STEPS)
        since = next(old_enough, self.timestamps[0])
        self.examples_per_second = (now.examples - since.examples) / (now.seconds - since.seconds)
        if step == self.start_step + 1:
            self.timestamps = [now]  # The first step is mostly compilation, so later speeds leave it out.
            if self.job.profile:
                self.trace.enter_context(jax.profiler.trace(self.job.profile))
        elif step == self.start_step + 1 + _TRACED_STEPS:
            self.trace.close()
        if self.bar:
            self.bar.update(self.task, completed=step, description=self._format(self._metrics(step)))
        if now.seconds - self.timestamps[-1].seconds > _SECONDS_BETWEEN_LINES and not info.ends_epoch:
            self._write(self._metrics(step))

    def epoch(self, step: int, scores: Mapping[str, float], *, best: bool) -> None:
        """Report the epoch that ends at this step, with its dev scores and whether they are the best so far."""
        if not self.silent:
            dev = {f"dev_{name}": float(score) for name, score in scores.items()}
            metrics = self._metrics(step) | dev
            self._write(metrics, " (best)" if best else "")
            if self.on_epoch:
                self.on_epoch(metrics)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the time of this block out of the speed. No step may be running during it."""
        start = time.perf_counter()
        yield
        self.paused_seconds += time.perf_counter() - start

    def _metrics(self, step: int) -> dict[str, float]:
        return {
            "step": step,
            "epoch": self.epoch_number,
            "loss": sum(self.losses) / len(self.losses),
            "examples_per_second": self.examples_per_second,
            **{f"train_{name}": float(total / count) for name, (total, count) in self.sums.items() if count},
        }

    def _format(self, metrics: Mapping[str, float]) -> str:
        dev = [f"{name.replace('_', ' ', 1)} {value:.2f}" for name, value in metrics.items() if name.startswith("dev_")]
        own = [f"{name.removeprefix('train_')} {metrics[name]:.4g}" for name in metrics if name.startswith("train_")]
        where = f"epoch {metrics['epoch']}/{self.batches.epochs}  step {metrics['step']}"
        speed = f"{metrics['examples_per_second']:,.0f} {self.batches.unit}/s"
        return "  ".join([where, f"loss {metrics['loss']:.3f}", *own, speed, *dev])

    def _write(self, metrics: dict[str, float], remark: str = "") -> None:
        log.info("%s%s", self._format(metrics), remark)
        if self.folder:
            with (self.folder / METRICS).open("a") as file:
                file.write(json.dumps(metrics) + "\n")
        if self.board:
            for name in metrics.keys() - {"step"}:
                self.board.add_scalar(name, metrics[name], int(metrics["step"]))
            self.board.flush()
        self.losses.clear()
        self.sums.clear()
        self.timestamps.append(self.latest)


def _truncate_metrics(path: Path, step: int) -> None:
    """Remove the metrics that a killed run wrote after its last checkpoint, because those steps are run again."""
    with path.open("a+b") as file:
        file.seek(0)
        kept = [line for line in file if line.endswith(b"}\n") and json.loads(line)["step"] <= step]
        file.truncate(sum(map(len, kept)))
