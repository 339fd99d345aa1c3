"""One step of training on every device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from jax.tree_util import KeyPath
from jax.typing import ArrayLike
from jaxtyping import Array, PyTree

from drnn_jax.engines.jax.devices import AXIS, REPLICATED, SHARDED, StackedBatches
from drnn_jax.errors import InputError
from drnn_jax.nn.compiler import jit

Loss = Callable[[PyTree, PyTree, Array], tuple[Array, Array]]
"""`loss(params, batch, key)` returns the sum of a batch's losses, and the count to divide that sum by."""


@dataclass(frozen=True)
class PartlyRounded:
    """A loss that receives in the job's precision only the parameters whose path, such as "a/b/kernel", it accepts."""

    loss: Loss
    is_rounded: Callable[[str], bool]

    def __call__(self, params: PyTree, batch: PyTree, key: Array) -> tuple[Array, Array]:
        return self.loss(params, batch, key)


class State(NamedTuple):
    """Everything that a training step changes."""

    step: Array | np.int32
    params: PyTree
    optimizer: optax.OptState
    average: PyTree  # None if the weights are not averaged

    @property
    def model(self) -> PyTree:
        return self.params if self.average is None else self.average


def make_step(
    loss: Loss, optimizer: optax.GradientTransformation, mesh: Mesh, precision: str = "float32"
) -> Callable[[State, StackedBatches, ArrayLike, ArrayLike], tuple[State, Array]]:
    """Compile `step(state, batches, [seed, steps], signal)`, which returns the next state and `[loss, top signal]`.

    `batches` holds one or more batches for each device. `signal` holds one number for each device, and its maximum
    lets all hosts stop at the same step. The loss is divided by the count over all the batches, so neither the number
    of devices nor accumulation changes the gradient.

    The loss receives the parameters in `precision`, and our modules compute in the dtype that they receive. They keep
    their long sums in float32 themselves, as `drnn_jax.nn.precision` explains.
    """

    def step(state: State, batches: StackedBatches, seed_and_steps: Array, signal: Array) -> tuple[State, Array]:
        seed, steps = seed_and_steps
        key = jax.random.fold_in(jax.random.key(seed), state.step)

        def gradient(part: Array | int) -> PyTree:
            return jax.value_and_grad(sum_and_count, has_aux=True)(state.params, batches.batch(part), key)

        # Add up the loss, the count and the gradient over this device's parts, and then over the devices.
        sums = _sum_over(gradient, len(jax.tree.leaves(batches)[0]))
        (total, count), gradients = jax.lax.psum(sums, AXIS) if mesh.size > 1 else sums
        scale = 1 / jnp.maximum(count, 1)
        mean_loss = total * scale
        gradients = optax.tree.scale(scale, gradients)

        updates, optimizer_state = optax.with_extra_args_support(optimizer).update(
            gradients, state.optimizer, state.params, value=mean_loss, step=state.step, steps=steps
        )
        params = optax.apply_updates(state.params, updates)
        average = state.average
        if average is not None:
            # The average spans about the last tenth of the steps so far, however long the run turns out to be.
            average = optax.incremental_update(params, average, 10 / (state.step + 10))
        outputs = jnp.stack([mean_loss, jax.lax.pmax(signal[0], AXIS)])
        return State(state.step + 1, params, optimizer_state, average), outputs

    def in_precision(path: KeyPath, parameter: Array) -> Array:
        name = jax.tree_util.keystr(path, simple=True, separator="/")
        stays = isinstance(loss, PartlyRounded) and not loss.is_rounded(name)
        return parameter if stays else parameter.astype(precision)

    def sum_and_count(params: PyTree, batch: PyTree, key: Array) -> tuple[Array, Array]:
        result = loss(jax.tree.map_with_path(in_precision, params), batch, key)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise InputError("the loss must return two numbers: the batch's summed loss, and a count to divide it by.")
        return result

    sharded = jax.shard_map(
        step, mesh=mesh, in_specs=(REPLICATED, SHARDED, REPLICATED, SHARDED), out_specs=REPLICATED, check_vma=False
    )
    return jit(sharded, donate_argnums=0)


def _sum_over(function: Callable[[Array | int], PyTree], parts: int) -> PyTree:
    """Return the sum of `function(part)`. The parts run in turn, so that only one of them takes memory."""
    if parts == 1:
        return function(0)
    zeros = optax.tree.zeros_like(jax.eval_shape(function, 0))
    return jax.lax.fori_loop(0, parts, lambda part, sums: optax.tree.add(sums, function(part)), zeros)
