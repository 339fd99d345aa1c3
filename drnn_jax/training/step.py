"""One step of training on every device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh
from jax.typing import ArrayLike
from jaxtyping import Array, PyTree

from drnn_jax.engines.jax.devices import AXIS, REPLICATED, SHARDED, StackedBatches
from drnn_jax.errors import InputError
from drnn_jax.nn.compiler import jit

Loss = Callable[[PyTree, Any, Array], tuple[Array, Array]]
"""`loss(params, batch, key)` returns the sum of a batch's losses, and the count to divide that sum by."""


@dataclass(frozen=True)
class PartlyRounded:
    """A loss that receives in the job's precision only the parameters whose path, such as "a/b/kernel", it accepts."""

    loss: Loss
    is_rounded: Callable[[str], bool]

    def __call__(self, params: PyTree, batch: Any, key: Array) -> tuple[Array, Array]:
        return self.loss(params, batch, key)


class State(NamedTuple):
    """Everything that a training step changes."""

    step: Any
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

    def step(state: State, batches: StackedBatches, run: Array, signal: Array) -> tuple[State, Array]:
        seed, steps = run
        key = jax.random.fold_in(jax.random.key(seed), state.step)

        def gradient(index: Any) -> Any:
            return jax.value_and_grad(sum_and_count, has_aux=True)(state.params, batches.batch(index), key)

        parts = len(jax.tree.leaves(batches)[0])
        if parts == 1:
            sums = gradient(0)
        else:
            zeros = optax.tree.zeros_like(jax.eval_shape(gradient, 0))
            sums = jax.lax.fori_loop(0, parts, lambda index, sums: optax.tree.add(sums, gradient(index)), zeros)
        (total, count), gradients = jax.lax.psum(sums, AXIS) if mesh.size > 1 else sums
        scale = 1 / jnp.maximum(count, 1)
        extra = {"value": total * scale, "step": state.step, "steps": steps}
        updates, optimizer_state = optax.with_extra_args_support(optimizer).update(
            optax.tree.scale(scale, gradients), state.optimizer, state.params, **extra
        )
        params, average = optax.apply_updates(state.params, updates), state.average
        if average is not None:
            # The average spans about the last tenth of the steps so far, however long the run turns out to be.
            average = optax.incremental_update(params, average, 10 / (state.step + 10))
        report = jnp.stack([extra["value"], jax.lax.pmax(signal[0], AXIS)])
        return State(state.step + 1, params, optimizer_state, average), report

    def in_precision(path: Any, parameter: Array) -> Array:
        name = jax.tree_util.keystr(path, simple=True, separator="/")
        stays = isinstance(loss, PartlyRounded) and not loss.is_rounded(name)
        return parameter if stays else parameter.astype(precision)

    def sum_and_count(params: PyTree, batch: Any, key: Array) -> tuple[Array, Array]:
        result = loss(jax.tree.map_with_path(in_precision, params), batch, key)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise InputError("the loss must return two numbers: the batch's summed loss, and a count to divide it by.")
        return result

    sharded = jax.shard_map(
        step, mesh=mesh, in_specs=(REPLICATED, SHARDED, REPLICATED, SHARDED), out_specs=REPLICATED, check_vma=False
    )
    return jit(sharded, donate_argnums=0)
