"""The training loop's own step, run without the loop's checkpoints, evaluation and reports."""

from collections.abc import Iterable, Sequence
from itertools import count, islice
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import PyTree

from drnn_jax.diagnostics.timing import Work
from drnn_jax.engines.jax.devices import REPLICATED, SHARDED, StackedBatches, fetch, make_mesh, place
from drnn_jax.threads import prefetch
from drnn_jax.training.batches import Batches
from drnn_jax.training.config import Recipe
from drnn_jax.training.feeds import feed_batches
from drnn_jax.training.optimizer import make_optimizer
from drnn_jax.training.placement import Placement
from drnn_jax.training.step import Loss, Outputs, State, make_step

_ENDLESS = 10**9  # The run's length in steps, so that the learning rate never decays.


class TrainingSteps:
    """A copy of some parameters on the devices, and the compiled step that trains it."""

    def __init__(
        self,
        params: PyTree,
        loss: Loss,
        optimizer: optax.GradientTransformation,
        *,
        devices: Sequence[jax.Device],
        precision: str = "float32",
        average: bool = False,
    ) -> None:
        mesh = make_mesh(devices)
        self.mesh = mesh
        start = State(np.int32(0), params, jax.jit(optimizer.init)(params), params if average else None)
        self.state = place(mesh, REPLICATED, start)
        self._step: Any = make_step(loss, optimizer, mesh, precision)
        self._seed_and_steps = place(mesh, REPLICATED, np.array([0, _ENDLESS], np.int32))
        self._no_signal = place(mesh, SHARDED, np.zeros(mesh.size, np.float32))

    @classmethod
    def from_recipe(
        cls, params: PyTree, loss: Loss, recipe: Recipe, precision: str = "float32", devices: int | None = None
    ) -> "TrainingSteps":
        """Train as `recipe` says. By default this uses every accelerator, or one CPU device, as the commands do."""
        used = jax.devices()[: devices or (1 if jax.default_backend() == "cpu" else None)]
        return cls(params, loss, make_optimizer(recipe), devices=used, precision=precision, average=recipe.average)

    def transfers(self, batches: Batches) -> Iterable[tuple[int, StackedBatches]]:
        """Pack each of `batches` and put it on the devices. Each comes with its number of examples."""
        return ((info.examples, batch) for info, batch in feed_batches(batches, 0, Placement(self.mesh)))

    def work(self, batches: Batches, examples: int = 320) -> Work:
        """Return work that packs, transfers and trains on about this many examples. It repeats `batches` forever."""
        stream = prefetch((item for _ in count() for item in self.transfers(batches)), depth=1)
        steps = max(examples // len(batches.plan(0)[0]), 3)
        return lambda: self.run(islice(stream, steps))

    def run(self, transferred: Iterable[tuple[int, StackedBatches]]) -> int:
        """Take a step on each batch, wait for the last, and return the number of examples."""
        done = 0
        for examples, batch in transferred:
            self._take_step(batch)
            done += examples
        jax.block_until_ready(self.state)
        return done

    def loss_of(self, batch: StackedBatches) -> float:
        """Take one step, and return its mean loss."""
        return float(fetch(self._take_step(batch).loss_and_signal)[0])

    def compiled(self, batch: StackedBatches) -> jax.stages.Compiled:
        """Return XLA's executable for a step on this batch."""
        return self._step.lower(self.state, batch, self._seed_and_steps, self._no_signal).compile()

    def _take_step(self, batch: StackedBatches) -> Outputs:
        self.state, outputs = self._step(self.state, batch, self._seed_and_steps, self._no_signal)
        return outputs
