"""Training steps to time, in JAX and in PyTorch. Each call does a few steps, waits, and counts their examples."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from typing import Any

import jax
import numpy as np
import torch

from benchmarks.timing import Settings, race
from drnn_jax.training.batches import Batches
from drnn_jax.training.config import Job, Recipe
from drnn_jax.training.devices import REPLICATED, SHARDED, StackedBatches, make_mesh, on_accelerator, place, prefetch
from drnn_jax.training.loop import transfers
from drnn_jax.training.optimizer import make_optimizer
from drnn_jax.training.step import Loss, State, make_step

TORCH_DEVICE = "cuda" if jax.default_backend() == "gpu" and torch.cuda.is_available() else "cpu"
_THREADS = sorted({1, torch.get_num_threads()})


class Steps:
    """Our training loop's steps, on so many `devices`. By default, as on the command line, a CPU is one."""

    def __init__(
        self, params: Any, loss: Loss, recipe: Recipe, precision: str = "float32", devices: int | None = None
    ) -> None:
        self.mesh = mesh = make_mesh(jax.devices()[: devices or (None if on_accelerator() else 1)])
        optimizer = make_optimizer(recipe)
        start = State(np.int32(0), params, jax.jit(optimizer.init)(params), params if recipe.average else None)
        self.step, self.state = make_step(loss, optimizer, mesh, precision), place(mesh, REPLICATED, start)
        self.run = place(mesh, REPLICATED, np.array([0, 10**9], np.int32))
        self.signal = place(mesh, SHARDED, np.zeros(mesh.size, np.float32))

    def over(self, batches: Batches, examples: int = 320) -> Callable[[], int]:
        """Work that packs, transfers and steps about so many examples of `batches`, which never run out."""
        stream = prefetch((item for _ in cycle([0]) for item in transfers(batches, 0, self.mesh, Job())), depth=1)
        steps = max(examples // len(batches.plan(0)[0]), 3)
        return lambda: self.take(islice(stream, steps))

    def take(self, bundles: Iterable[tuple[int, StackedBatches]]) -> int:
        done = 0
        for examples, bundle in bundles:
            self.state, _ = self.step(self.state, bundle, self.run, self.signal)
            done += examples
        jax.block_until_ready(self.state)
        return done

    def place(self, batches: Sequence[Any]) -> StackedBatches:
        return place(self.mesh, SHARDED, StackedBatches.of(batches))

    def compiled(self, bundle: StackedBatches) -> Any:
        return self.step.lower(self.state, bundle, self.run, self.signal).compile()  # type: ignore[attr-defined]


class TorchOptimizer:
    """The same recipe with PyTorch's fused and `foreach` kernels."""

    def __init__(self, parameters: Iterable[torch.nn.Parameter], recipe: Recipe) -> None:
        self.recipe, self.weights = recipe, [weight for weight in parameters if weight.requires_grad]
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


def fastest(forms: Mapping[str, Callable[[], float]], settings: Settings) -> tuple[str, Callable[[], float]]:
    """The name and the work of the PyTorch form and thread count that wins a short trial."""
    trials = {f"{name}, threads {n}": partial(_on_threads, n, work) for name, work in forms.items() for n in _THREADS}
    return winner(trials, settings)


def winner(trials: Mapping[str, Callable[[], float]], settings: Settings) -> tuple[str, Callable[[], float]]:
    """The name and the work that wins a short trial."""
    rates = race(trials, replace(settings, repeats=2, seconds=settings.seconds / 2))
    best = max(rates, key=lambda trial: rates[trial].high)
    return best, trials[best]


def _on_threads(threads: int, work: Callable[[], float]) -> float:
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # as XLA does
    done = work()
    if TORCH_DEVICE == "cuda":
        torch.cuda.synchronize()
    return done
