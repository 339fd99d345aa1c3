"""What a run shows of itself: a progress bar or log lines, curves, and a profiler trace."""

import json
import logging
import sys
import time
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import jax
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from drnn_jax.training import devices
from drnn_jax.training.batches import Batches
from drnn_jax.training.config import Job
from drnn_jax.training.folder import METRICS, TENSORBOARD

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30
_TRACED_STEPS = 10


class Reporter(ExitStack):
    """Told of each step and each epoch. It reports at each epoch's end, and twice a minute within a long one."""

    def __init__(self, batches: Batches, first: int, folder: Path | None, job: Job, *, silent: bool) -> None:
        super().__init__()
        self.batches, self.first, self.folder, self.job, self.silent = batches, first, folder, job, silent
        self.bar: Progress | None = None
        self.board: Any = None
        self.trace = ExitStack()
        self._restart()

    def __enter__(self) -> "Reporter":
        if self.silent:
            return self
        resumed = f", resuming at step {self.first}" if self.first else ""
        plan = f"{self.batches.epochs} epochs, {self.batches.steps} steps"
        log.info("Training on %s in %s: %s%s.", devices.describe(), self.job.precision, plan, resumed)
        if self.folder:
            _forget_after(self.folder / METRICS, self.first)
            if self.job.tensorboard:
                from tensorboard.summary import Writer

                self.board = self.enter_context(closing(Writer(str(self.folder / TENSORBOARD))))
        if sys.stderr.isatty() and log.isEnabledFor(logging.INFO):
            columns = BarColumn(), TextColumn("{task.description}"), TimeRemainingColumn()
            self.bar = self.enter_context(
                Progress(*columns, console=Console(file=sys.stderr, soft_wrap=True), transient=True)
            )
            self.task = self.bar.add_task("compiling", total=self.batches.steps, completed=self.first)
        self.enter_context(self.trace)
        return self

    def step(self, step: int, examples: int, loss: float) -> None:
        if self.silent:
            return
        if step == self.first + 1:
            self.since = time.perf_counter()  # the first step is mostly compilation
            if self.job.profile:
                self.trace.enter_context(jax.profiler.trace(self.job.profile))
        elif step == self.first + 1 + _TRACED_STEPS:
            self.trace.close()
        self.losses.append(loss)
        self.examples += examples
        self.seconds = time.perf_counter() - self.since
        if self.bar:
            self.bar.update(self.task, completed=step, description=self._in_words(self._measure(step)))
        if self.seconds > _SECONDS_BETWEEN_LINES and step not in self.batches.epoch_ends:
            self._record(self._measure(step))

    def epoch(self, step: int, scores: Mapping[str, float], *, best: bool) -> None:
        if not self.silent:
            dev = {f"dev_{name}": float(score) for name, score in scores.items()}
            self._record(self._measure(step) | dev, " (best)" if best and scores else "")

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Keep this time out of the rate of examples."""
        start = time.perf_counter()
        yield
        self.since += time.perf_counter() - start

    def _restart(self) -> None:
        self.losses: list[float] = []
        self.examples, self.seconds, self.since = 0, 0.0, time.perf_counter()

    def _measure(self, step: int) -> dict[str, float]:
        return {
            "step": step,
            "epoch": bisect_left(self.batches.epoch_ends, step) + 1,
            "loss": sum(self.losses) / len(self.losses),
            "examples_per_second": self.examples / max(self.seconds, 1e-3),
        }

    def _in_words(self, metrics: Mapping[str, float]) -> str:
        dev = [f"dev {name[4:]} {value:.2f}" for name, value in metrics.items() if name.startswith("dev_")]
        where = f"epoch {metrics['epoch']}/{self.batches.epochs}  step {metrics['step']}"
        speed = f"{metrics['examples_per_second']:,.0f} {self.batches.unit}/s"
        return "  ".join([where, f"loss {metrics['loss']:.3f}", speed, *dev])

    def _record(self, metrics: dict[str, float], remark: str = "") -> None:
        log.info("%s%s", self._in_words(metrics), remark)
        if self.folder:
            with (self.folder / METRICS).open("a") as file:
                file.write(json.dumps(metrics) + "\n")
        if self.board:
            for name in metrics.keys() - {"step"}:
                self.board.add_scalar(name, metrics[name], int(metrics["step"]))
            self.board.flush()
        self._restart()


def _forget_after(path: Path, step: int) -> None:
    """Cut the metrics that a killed run wrote after its last checkpoint, since those steps are run again."""
    with path.open("a+b") as file:
        file.seek(0)
        file.truncate(sum(len(line) for line in file if line.endswith(b"}\n") and json.loads(line)["step"] <= step))
