"""The ways to run a PyTorch baseline: its device, its optimiser, compilation, threads and replicas."""

import operator
import os
import pickle
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from multiprocessing import get_context

import jax
import torch

from drnn_jax.diagnostics.timing import Work
from drnn_jax.errors import InputError
from drnn_jax.hardware import available_cores
from drnn_jax.training.config import Recipe

_process_jobs: dict[str, Sequence[Work]] = {}  # A replica process keeps its own copy of the models and batches here.


def torch_device() -> str:
    """Return PyTorch's name for the device that JAX uses. A comparison across devices is refused."""
    backend = jax.default_backend()
    if backend == "cpu":
        return "cpu"
    if backend == "gpu" and torch.cuda.is_available():
        return "cuda"
    raise InputError(
        f"JAX runs on a {backend} that this PyTorch cannot use. Install one that can, or add --backend cpu."
    )


def set_tf32(allowed: bool) -> None:
    """Let both libraries round the operands of float32 products to TF32 on a GPU, or let neither."""
    if torch_device() == "cuda":
        jax.config.update("jax_default_matmul_precision", "tensorfloat32" if allowed else "highest")
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed


@cache
def maybe_compiled(function: Callable, compiled: bool) -> Callable:
    """Return `function`, or what `torch.compile` makes of it for inputs of any size."""
    return torch.compile(function, dynamic=True) if compiled else function


class TorchOptimizer:
    """The same recipe with PyTorch's fused and `foreach` kernels."""

    def __init__(self, parameters: Iterable[torch.nn.Parameter], recipe: Recipe) -> None:
        self.recipe = recipe
        self.weights = [weight for weight in parameters if weight.requires_grad]
        kind, decay = (torch.optim.Adam, recipe.l2) if recipe.l2 else (torch.optim.AdamW, recipe.weight_decay)
        self.adam = kind(self.weights, recipe.learning_rate, (0.9, 0.99), weight_decay=decay, fused=True)
        self.average = [weight.detach().clone() for weight in self.weights]

    @torch.no_grad()
    def step(self) -> None:
        if self.recipe.clip_element:
            torch.nn.utils.clip_grad_value_(self.weights, self.recipe.clip_element, foreach=True)
        if self.recipe.clip_norm:
            torch.nn.utils.clip_grad_norm_(self.weights, self.recipe.clip_norm, foreach=True)
        self.adam.step()
        self.adam.zero_grad()
        if self.recipe.average:
            torch._foreach_lerp_(self.average, self.weights, 0.01)  # type: ignore[arg-type]


def with_thread_counts(forms: Mapping[str, Work]) -> dict[str, Work]:
    """Return each form of a baseline with one thread, and with a thread for each core."""
    counts = sorted({1, available_cores() if torch_device() == "cpu" else 1})
    return {f"{name}, threads {n}": partial(_on_threads, n, work) for name, work in forms.items() for n in counts}


@contextmanager
def with_replicas(forms: Mapping[str, Sequence[Work]]) -> Iterator[dict[str, Work]]:
    """Offer every way to run each form's independent jobs, which must be picklable and should come longest first.

    The jobs run in turn, on all the threads. On a CPU they are also shared among one single-threaded replica for
    each core, and the replicas are either threads or processes.
    """
    ways = with_thread_counts({name: partial(_total, map, jobs) for name, jobs in forms.items()})
    cores = available_cores()
    if torch_device() != "cpu" or cores == 1:
        yield ways
        return
    ways = {name: work for name, work in ways.items() if not name.endswith("threads 1")}  # The replicas cover this.
    with (
        ThreadPoolExecutor(cores) as threads,
        ProcessPoolExecutor(cores, get_context("spawn"), _receive_jobs, (pickle.dumps(forms),)) as processes,
    ):
        for name, jobs in forms.items():
            in_threads = [partial(_on_threads, 1, job) for job in jobs]
            in_processes = [partial(_run_received_job, name, index) for index in range(len(jobs))]
            ways[f"{name}, replica threads {cores}"] = partial(_total, threads.map, in_threads)
            ways[f"{name}, replica processes {cores}"] = partial(_total, processes.map, in_processes)
        # Processes start on demand and then import for seconds, which must not fall into a timed sample.
        started = set[int]()
        while len(started) < cores:
            started |= set(processes.map(_process_id, range(cores)))
        yield ways


def _total(map_jobs: Callable, jobs: Sequence[Work]) -> float:
    return sum(map_jobs(operator.call, jobs))


def _process_id(_: int) -> int:
    time.sleep(0.1)
    return os.getpid()


def _receive_jobs(pickled: bytes) -> None:
    _process_jobs.update(pickle.loads(pickled))


def _run_received_job(name: str, index: int) -> float:
    return _on_threads(1, _process_jobs[name][index])


def _on_threads(threads: int, work: Work) -> float:
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # XLA does the same.
    done = work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return done
