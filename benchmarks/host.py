"""The host's share of a training step: the real loop and batches, around a step that computes nothing."""

import time
from typing import Any

import jax
import jax.numpy as jnp
import optax

import drnn_jax as drnn
from drnn_jax.diagnostics.workloads import Workload
from drnn_jax.engines.jax.devices import StackedBatches
from drnn_jax.training.optimizer import make_optimizer

_EPOCHS = 4
_COPIES = 16  # of the data in each epoch, so that the work at an epoch's end counts for little


def host_costs(workload: Workload, batch: int) -> dict[str, Any]:
    """Return the milliseconds that the main thread computes for each step, and those between steps, with packing."""
    batches = workload.batches(list(workload.pairs) * _COPIES, size=batch, epochs=_EPOCHS)
    idle = optax.GradientTransformation(make_optimizer(workload.recipe).init, lambda zeros, state, _: (zeros, state))
    thread_times: list[float] = []
    clock_times: list[float] = []

    def note_times(_: Any) -> dict[str, float]:
        thread_times.append(time.thread_time())
        clock_times.append(time.perf_counter())
        return {"score": 0.0}

    def no_loss(*_: Any) -> tuple[jax.Array, jax.Array]:
        return jnp.float32(0), jnp.float32(1)

    # The arrays are as many as the model's, but of one number each. A CPU would update real ones in this thread.
    params = jax.tree.map(lambda leaf: leaf.ravel()[:1], workload.params)
    drnn.fit(params, no_loss, batches, idle, evaluate=note_times, average=workload.recipe.average)
    steps = batches.steps - batches.epoch_ends[0]  # The first epoch compiles.
    return {
        "main_thread_ms_per_step": 1000 * (thread_times[-1] - thread_times[0]) / steps,
        "wall_ms_per_step": 1000 * (clock_times[-1] - clock_times[0]) / steps,
        "transfers_per_step": len(StackedBatches.of([next(iter(batches))]).rows),
    }
