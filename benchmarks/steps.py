"""Training steps to time, in JAX and in PyTorch. Each call does a few steps, waits, and counts their examples."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from typing import Any

import jax
import numpy as np
import torch

from benchmarks.timing import Rate, Settings, race
from drnn_jax.training import devices
from drnn_jax.training.batches import Batches
from drnn_jax.training.config import Job, Recipe
from drnn_jax.training.loop import transfers
from drnn_jax.training.optimizer import make_optimizer
from drnn_jax.training.step import Loss, State, make_step

TORCH_DEVICE = "cuda" if jax.default_backend() == "gpu" and torch.cuda.is_available() else "cpu"
_THREADS = sorted({1, torch.get_num_threads()})


class Steps:
    """Our training loop's steps, with the packing and the transfer of each batch."""

    def __init__(self, params: Any, loss: Loss, batches: Batches, recipe: Recipe, precision: str) -> None:
        # As on the command line, a CPU is one device for training, however many it is for a search.
        own = jax.devices() if devices.on_accelerator() else jax.devices()[:1]
        mesh, optimizer = devices.make_mesh(own), make_optimizer(recipe)
        start = State(np.int32(0), params, jax.jit(optimizer.init)(params), params if recipe.average else None)
        self.step, self.state = make_step(loss, optimizer, mesh, precision), devices.place(mesh, devices.WHOLE, start)
        self.run = devices.place(mesh, devices.WHOLE, np.array([0, 10**9], np.int32))
        self.signal = devices.place(mesh, devices.SPLIT, np.zeros(mesh.size, np.float32))
        self.batches = devices.ahead(item for _ in cycle([0]) for item in transfers(batches, 0, mesh, Job()))

    def __call__(self, steps: int = 16) -> int:
        done = 0
        for examples, bundle in islice(self.batches, steps):
            self.state, _ = self.step(self.state, bundle, self.run, self.signal)
            done += examples
        jax.block_until_ready(self.state)
        return done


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


def race_baselines(
    ours: Mapping[str, Callable[[], float]], theirs: Mapping[str, list[Any]], settings: Settings
) -> dict[str, Rate]:
    """Race ours against each baseline's fastest form and thread count, which a short trial picks."""
    contenders = dict(ours)
    for name, forms in theirs.items():
        trials = {f"{index} {n}": partial(_on_threads, n, work) for index, work in enumerate(forms) for n in _THREADS}
        rates = race(trials, replace(settings, repeats=2, seconds=settings.seconds / 2))
        contenders[name] = trials[max(rates, key=lambda trial: rates[trial].high)]
    return race(contenders, settings)


def _on_threads(threads: int, work: Callable[[], float]) -> float:
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # as XLA does
    done = work()
    if TORCH_DEVICE == "cuda":
        torch.cuda.synchronize()
    return done
