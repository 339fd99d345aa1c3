"""Find out whether this GPU gains from running each training step and each search as one CUDA graph.

By default XLA launches every turn of a loop by itself. The flag that changes this is read when JAX starts, so it is
tried in another process, whose results and rates are compared with this one's.
"""

import os
import pickle
import subprocess
import sys
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from drnn_jax.diagnostics.steps import TrainingSteps
from drnn_jax.diagnostics.timing import measure_rates
from drnn_jax.diagnostics.workloads import search_sample, workload_of
from drnn_jax.predict.parser import Parser
from drnn_jax.predict.reorderer import Reorderer
from drnn_jax.runtime import tune_process

FLAG = "--xla_gpu_enable_command_buffer=+WHILE,+CONDITIONAL"

_COMPARED_STEPS = 5
_LOSS_TOLERANCE = 0.01  # A GPU's sums are not repeatable, so even two plain runs differ a little.
_SAME_ANSWERS = 0.99  # For the same reason, a near tie may go either way.
_WORTHWHILE = 1.05
_TIMEOUT_SECONDS = 900


class Trial(NamedTuple):
    """What both processes run."""

    model: Parser | Reorderer
    pairs: list[Any]
    batch: int
    precision: str
    seconds: float


class _Results(NamedTuple):
    losses: list[float]
    answers: list[Any]
    train_per_second: float
    greedy_per_second: float


def try_cuda_graphs(trial: Trial) -> dict[str, Any]:
    """Return the `flag`, whether to `use` it and the `reason`. If it ran, also return its speed-ups."""
    try:
        graphs = _run_with_flag(trial)
    except subprocess.TimeoutExpired:
        return {"flag": FLAG, "use": False, "reason": f"it had not finished after {_TIMEOUT_SECONDS} seconds"}
    except subprocess.CalledProcessError as error:
        last_line = (error.stderr.strip().splitlines() or [f"status {error.returncode}"])[-1]
        return {"flag": FLAG, "use": False, "reason": f"it failed: {last_line}"}
    return _judge(_run(trial), graphs)


def _judge(plain: _Results, graphs: _Results) -> dict[str, Any]:
    same_losses = np.allclose(graphs.losses, plain.losses, rtol=_LOSS_TOLERANCE)
    same_answers = np.mean([ours == theirs for ours, theirs in zip(plain.answers, graphs.answers, strict=True)])
    train_speed_up = graphs.train_per_second / plain.train_per_second
    greedy_speed_up = graphs.greedy_per_second / plain.greedy_per_second
    figures = {"flag": FLAG, "train_speed_up": train_speed_up, "greedy_speed_up": greedy_speed_up}
    if not same_losses or same_answers < _SAME_ANSWERS:
        return figures | {"use": False, "reason": "it changes the results"}
    speed_ups = train_speed_up, greedy_speed_up
    is_faster = max(speed_ups) > _WORTHWHILE and min(speed_ups) > 1 / _WORTHWHILE
    reason = f"training is {train_speed_up:.2f} times as fast, and greedy search {greedy_speed_up:.2f} times"
    return figures | {"use": is_faster, "reason": f"{reason}, with the same results"}


def _run(trial: Trial) -> _Results:
    workload = workload_of(trial.model, trial.pairs)
    batches = workload.repeated_batches(trial.batch)
    steps = TrainingSteps.from_recipe(workload.params, workload.loss, workload.recipe, trial.precision)
    losses = [steps.loss_of(batch) for _, batch in islice(steps.transfers(batches), _COMPARED_STEPS)]
    sample = search_sample(workload)
    work = {"train": steps.work(batches), "greedy": lambda: len(workload.search(sample, 1))}
    rates = measure_rates(work, trial.seconds, repeats=3)
    return _Results(losses, workload.search(sample, 1), rates["train"].median, rates["greedy"].median)


def _run_with_flag(trial: Trial) -> _Results:
    environment = os.environ | {
        "XLA_FLAGS": f"{os.environ.get('XLA_FLAGS', '')} {FLAG}".strip(),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # This process already holds most of the card's memory.
    }
    with TemporaryDirectory() as folder:
        exchange = Path(folder) / "trial"
        exchange.write_bytes(pickle.dumps(trial))
        command = [sys.executable, "-c", f"from {__name__} import answer; answer()", str(exchange)]
        subprocess.run(command, env=environment, capture_output=True, text=True, check=True, timeout=_TIMEOUT_SECONDS)
        return pickle.loads(exchange.read_bytes())


def answer() -> None:
    """In the other process, replace the trial in the file that the command line names by its results."""
    tune_process()
    exchange = Path(sys.argv[1])
    exchange.write_bytes(pickle.dumps(_run(pickle.loads(exchange.read_bytes()))))
