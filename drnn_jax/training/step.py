"""One step of training on every device."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.tree_util import KeyPath
from jax.typing import ArrayLike
from jaxtyping import Array, PyTree

from drnn_jax.engines.jax.devices import AXIS, REPLICATED, StackedBatches
from drnn_jax.errors import InputError
from drnn_jax.nn.compiler import jit
from drnn_jax.training.adapters import evaluation_params

Loss = Callable[[PyTree, PyTree, Array], tuple[Any, ...]]
"""`loss(params, batch, key)` returns the sum of a batch's losses, the count to divide it by, and perhaps metrics."""


class Sums(NamedTuple):
    """What a loss returns. Each metric is a sum and a count, so all of this adds up over the parts of a batch."""

    total: Array
    count: Array  # type: ignore[assignment]
    metrics: dict[str, tuple[Array, ...]]

    @classmethod
    def of(cls, result: object) -> "Sums":
        """Check what a loss returned. A metric without a count of its own gets that of the loss."""
        if not isinstance(result, tuple | list) or len(result) not in (2, 3) or isinstance(result[1], Mapping):
            raise InputError(
                "the loss must return two numbers: the batch's summed loss, and a count to divide it by. "
                "A dictionary of metrics may follow them."
            )
        total, count = result[:2]
        metrics = result[2] if len(result) == 3 else {}
        if not isinstance(metrics, Mapping):
            raise InputError("the loss's third result must be a dictionary of metrics, such as {'correct': 7}.")
        pairs = {}
        for name, metric in metrics.items():
            pair = metric if isinstance(metric, tuple) else (metric, count)
            if len(pair) != 2 or not all(map(jnp.isscalar, pair)):
                raise InputError(f"the metric {name!r} must be one number, the batch's sum, or a sum and a count.")
            pairs[name] = tuple(jnp.asarray(number, jnp.float32) for number in pair)
        return cls(total, count, pairs)


class Outputs(NamedTuple):
    """What the host reads of a step. Two numbers share an array, because each transfer has a fixed cost."""

    loss_and_signal: Array
    metrics: dict[str, tuple[Array, ...]]


@dataclass(frozen=True)
class PartlyRounded:
    """A loss that receives in the job's precision only the parameters whose path, such as "a/b/kernel", it accepts."""

    loss: Loss
    is_rounded: Callable[[str], bool]

    def __call__(self, params: PyTree, batch: PyTree, key: Array) -> tuple[Any, ...]:
        return self.loss(params, batch, key)


class State(NamedTuple):
    """Everything that a training step changes."""

    step: Array | np.int32
    params: PyTree
    optimizer: optax.OptState
    average: PyTree  # None if the weights are not averaged

    @property
    def model(self) -> PyTree:
        return evaluation_params(self.params, self.optimizer) if self.average is None else self.average


def make_step(
    loss: Loss,
    optimizer: optax.GradientTransformation,
    mesh: Mesh,
    precision: str = "float32",
    data_axes: tuple[str, ...] = (AXIS,),
    shardings: State | None = None,
) -> Callable[[State, StackedBatches, ArrayLike, ArrayLike], tuple[State, Outputs]]:
    """Compile `step(state, batches, [seed, steps], signal)`, which returns the next state and the outputs.

    `batches` holds one or more batches for each device. `signal` holds one number for each device, and its maximum
    lets all hosts stop at the same step. The loss is divided by the count over all the batches, so neither the number
    of devices nor accumulation changes the gradient.

    The loss receives the parameters in `precision`, and our modules compute in the dtype that they receive. They keep
    their long sums in float32 themselves, as `drnn_jax.nn.precision` explains.

    The batches are divided over `data_axes`. If the mesh has other axes, the state keeps its `shardings` on them, and
    the compiler divides the work.
    """
    has_replicas = any(mesh.shape[axis] > 1 for axis in data_axes)

    def step(state: State, batches: StackedBatches, seed_and_steps: Array, signal: Array) -> tuple[State, Outputs]:
        seed, steps = seed_and_steps
        key = jax.random.fold_in(jax.random.key(seed), state.step)

        def sum_over_batch(function: Callable[[PyTree], PyTree]) -> PyTree:
            """Add up `function(part)` over this device's parts, and then over the devices."""
            sums = _sum_over(lambda part: function(batches.batch(part)), len(jax.tree.leaves(batches)[0]))
            return jax.lax.psum(sums, data_axes) if has_replicas else sums

        gradient = jax.value_and_grad(total_and_rest, has_aux=True)
        (total, (count, metrics)), gradients = sum_over_batch(lambda part: gradient(state.params, part, key))
        scale = 1 / jnp.maximum(count, 1)
        mean_loss = total * scale
        gradients = optax.tree.scale(scale, gradients)

        def objective(params: PyTree) -> Array:
            """Return the mean loss at other parameters. Few optimisers call this, such as those with a line search."""
            # The mean of equal copies changes nothing, but its transpose adds up the devices' gradients.
            params = jax.lax.pmean(params, data_axes) if has_replicas else params
            return scale * sum_over_batch(lambda part: total_and_rest(params, part, key)[0])

        updates, optimizer_state = optax.with_extra_args_support(optimizer).update(
            gradients, state.optimizer, state.params, value=mean_loss, objective=objective, step=state.step, steps=steps
        )
        params = optax.apply_updates(state.params, updates)
        average = state.average
        if average is not None:
            # The average spans about the last tenth of the steps so far, however long the run turns out to be.
            model = evaluation_params(params, optimizer_state)
            average = optax.incremental_update(model, average, 10 / (state.step + 10))
        highest_signal = jax.lax.pmax(signal[0] if shardings is None else signal.max(), data_axes)
        outputs = Outputs(jnp.stack([mean_loss, highest_signal]), metrics)
        return State(state.step + 1, params, optimizer_state, average), outputs

    def in_precision(path: KeyPath, parameter: Array) -> Array:
        name = jax.tree_util.keystr(path, simple=True, separator="/")
        stays = isinstance(loss, PartlyRounded) and not loss.is_rounded(name)
        return parameter if stays else parameter.astype(precision)

    def total_and_rest(params: PyTree, batch: PyTree, key: Array) -> tuple[Array, PyTree]:
        sums = Sums.of(loss(jax.tree.map_with_path(in_precision, params), batch, key))
        return sums.total, (sums.count, sums.metrics)

    divided = PartitionSpec(data_axes)
    specs: dict[str, Any] = {"in_specs": (REPLICATED, divided, REPLICATED, divided), "out_specs": REPLICATED}
    on_replicas = jax.shard_map(step, mesh=mesh, axis_names=set(data_axes), check_vma=False, **specs)
    if shardings is None:
        return jit(on_replicas, donate_argnums=0)

    def sharded_step(*arguments: Any) -> tuple[State, Outputs]:
        with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
            return (on_replicas if data_axes else step)(*arguments)  # To `shard_map`, no axes mean all of them.

    return jit(sharded_step, donate_argnums=0, out_shardings=(shardings, NamedSharding(mesh, REPLICATED)))


def _sum_over(function: Callable[[Array | int], PyTree], parts: int) -> PyTree:
    """Return the sum of `function(part)`. The parts run in turn, so that only one of them takes memory."""
    if parts == 1:
        return function(0)
    zeros = optax.tree.zeros_like(jax.eval_shape(function, 0))
    return jax.lax.fori_loop(0, parts, lambda part, sums: optax.tree.add(sums, function(part)), zeros)
