"""A stack of recurrent cells as a Flax module, which runs over a whole schedule or for one step."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from drnn_jax.hardware import Tuning, select_tuning
from drnn_jax.nn.arrays import BatchArray, gather
from drnn_jax.nn.precision import UNIFORM, add_bias, at_least_float32, rounded_like
from drnn_jax.nn.recurrence.cells import CELLS
from drnn_jax.nn.recurrence.chain_scan import chain_scan
from drnn_jax.nn.recurrence.chains import Chains
from drnn_jax.nn.recurrence.flax_cells import flax_cell
from drnn_jax.nn.recurrence.scan import Step, gated_scan, scan
from drnn_jax.nn.recurrence.schedule import Schedule
from drnn_jax.nn.sharding import Layer

Cell: TypeAlias = str | Callable[..., nn.RNNCellBase]
"""`"lstm"`, `"gru"`, `"elman"`, or the class of a Flax cell that takes its width first, such as `nn.GRUCell`."""


class _GatedLayer(NamedTuple):
    """The parameters of a built-in cell. Those of a Flax cell are a dictionary."""

    kernel: Array  # of the input
    bias: Array
    weights: Array  # of the previous output


class Recurrent(Layer):
    """A stack of `layers` cells. A state is one flat row, which begins with the top layer's output."""

    cell: Cell
    features: int
    layers: int = 1
    autodiff: bool = False  # let JAX differentiate the scan by its own rules, which is slower but supports `jvp`
    tuning: Tuning | None = None

    def __call__(
        self,
        schedule: Schedule,
        inputs: Float[Array, "inputs input"],
        read: Int[BatchArray, "*read"],
        initial: Float[Array, "initials features"] | None = None,
        gradient_share: Float[Array, "rows"] | None = None,
        lookup: Int[BatchArray, "rows"] | None = None,
    ) -> Float[Array, "*read features"]:
        """Step the schedule's rows, and return the outputs of the rows in `read`.

        Args:
            schedule: The rows to step, and what each depends on.
            inputs: The input of each row.
            read: The rows whose outputs are wanted. It may also hold `ZEROS` and `initial(k)`.
            initial: The outputs of the initial states.
            gradient_share: The share of its gradient that each row passes back to the state that it depends on.
                With it, `read` must name that state for each row.
            lookup: With it, row i's input is `inputs[lookup[i]]`. A table of inputs that is shorter than the
                schedule is projected before it is looked up.
        """
        table = self.run(self.stack(inputs.shape[-1]), schedule, inputs, initial, gradient_share, lookup)
        outputs = gather(table, schedule.locate(read))
        if gradient_share is None:
            return outputs
        return _scale_gradient(outputs, gradient_share[:, None].astype(outputs.dtype))

    def step(self, state: Float[Array, "lanes state"], inputs: Float[Array, "lanes _"]) -> Float[Array, "lanes state"]:
        """Return the state after one more input."""
        bottom_up = reversed(jnp.split(state, self.layers, axis=-1))
        states: list[Array] = []
        for layer, old in zip(self.stack(inputs.shape[-1]), bottom_up, strict=True):
            states.insert(0, self._step_of(layer)(old, _project(layer, inputs)))
            inputs = self.output(states[0])
        return jnp.hstack(states)

    def start(self, output: Float[Array, "lanes features"]) -> Float[Array, "lanes state"]:
        """Return the state that holds `output` in each of its parts."""
        return jnp.tile(self._layer_state(output), (1, self.layers))

    def output(self, state: Float[Array, "*lanes state"]) -> Float[Array, "*lanes features"]:
        """Return the part of a state that the rest of the model sees."""
        return state[..., : self.features]

    @nn.compact
    def stack(self, width: int) -> list[PyTree]:
        """Return each layer's parameters, for inputs of this width."""
        build = self._gated_layer if isinstance(self.cell, str) else self._flax_layer
        return [build(index, self.features if index else width) for index in range(self.layers)]

    @nn.nowrap
    def run(
        self,
        stack: list[PyTree],
        schedule: Schedule,
        inputs: Array,
        initial: Array | None = None,
        gradient_share: Array | None = None,
        lookup: BatchArray | None = None,
    ) -> Float[Array, "table features"]:
        """Return the table of the top layer's outputs. This is a pure function of `stack`, so `vmap` can map it."""
        inputs = rounded_like(jax.tree.leaves(stack)[0], inputs)
        input_rows = schedule.row if lookup is None else gather(lookup, schedule.row)
        start = self._layer_state(jnp.zeros((0, self.features), inputs.dtype) if initial is None else initial)
        for layer in stack:
            # The projection of the inputs needs no state, so it is one product before the loop.
            if lookup is not None and len(inputs) < len(input_rows):
                projected = gather(_project(layer, inputs), input_rows)
            else:
                projected = _project(layer, gather(inputs, input_rows))
            if gradient_share is None:
                table = self._scan(layer, schedule, projected, start)
            else:
                share = gradient_share[schedule.row, None].astype(projected.dtype)
                step = _with_gradient_share(self._step_of(layer))
                table = scan(step, schedule, jnp.hstack([projected, share]), start)
            # The next layer reads this one's outputs where they lie in the table.
            inputs = self.output(table)
            input_rows = 1 + schedule.initials + np.arange(len(input_rows))
        return inputs

    @nn.nowrap
    def _scan(self, layer: PyTree, schedule: Schedule, projected: Array, start: Array) -> Array:
        """Run the fastest scan that suits the cell and the schedule."""
        if self.autodiff or not isinstance(self.cell, str):
            return scan(self._step_of(layer), schedule, projected, start)
        tuning = self.tuning or select_tuning()
        # XLA drops these copies. Without them, `custom_vjp` rejects NumPy arrays that `vmap` maps over inside `jit`.
        weights, schedule = jax.tree.map(jnp.copy, (layer.weights, schedule))
        if isinstance(schedule, Chains):
            return chain_scan(CELLS[self.cell], tuning.unroll, weights, schedule, projected)
        return gated_scan(CELLS[self.cell], tuning, weights, schedule, projected, start)

    @nn.nowrap
    def _step_of(self, layer: PyTree) -> Step:
        """Return one layer's function from a state and a projected input to the next state."""
        # A step reads its parameters through float32 copies, so that a scan sums their gradient in float32.
        wide_layer = jax.tree.map(at_least_float32, layer)

        def gated_step(state: Array, projected: Array) -> Array:
            weights = wide_layer.weights.astype(layer.weights.dtype)
            return CELLS[str(self.cell)].forward(state, projected, state[:, : self.features] @ weights)[0]

        def flax_step(state: Array, inputs: Array) -> Array:
            # A state is the output, and then the parts of the cell's carry.
            parts, structure = jax.tree.flatten(self._carry())
            cuts = np.cumsum([self.features] + [part.shape[-1] for part in parts[:-1]])
            carry = jax.tree.unflatten(structure, jnp.split(state, cuts, axis=-1)[1:])
            params = jax.tree.map(lambda wide, given: wide.astype(given.dtype), wide_layer, layer)
            carry, output = self._flax_cell().bind({"params": params})(carry, inputs)
            return jnp.concatenate([output, *jax.tree.leaves(carry)], axis=-1).astype(state.dtype)

        return gated_step if isinstance(self.cell, str) else flax_step

    @nn.nowrap
    def _layer_state(self, output: Array) -> Array:
        if isinstance(self.cell, str):
            return jnp.tile(output, (1, CELLS[self.cell].states))
        width = self.features + sum(part.shape[-1] for part in jax.tree.leaves(self._carry()))
        return output[:, np.arange(width) % self.features]

    def _gated_layer(self, index: int, width: int) -> _GatedLayer:
        size = CELLS[str(self.cell)].projections * self.features
        return _GatedLayer(
            kernel=self.param(f"input_{index}", UNIFORM, (width, size), jnp.float32),
            bias=self.param(f"bias_{index}", nn.initializers.zeros, (1, size), jnp.float32),
            weights=self.param(f"recurrent_{index}", UNIFORM, (self.features, size), jnp.float32),
        )

    def _flax_layer(self, index: int, width: int) -> PyTree:
        def initialize(key: Array) -> PyTree:
            return self._flax_cell().init(key, self._carry(), jnp.zeros((1, width)))["params"]

        return self.param(f"cell_{index}", initialize)

    @nn.nowrap
    def _flax_cell(self) -> nn.RNNCellBase:
        assert not isinstance(self.cell, str)
        return flax_cell(self.cell, self.features)

    @nn.nowrap
    def _carry(self) -> PyTree:
        return self._flax_cell().initialize_carry(jax.random.key(0), (1, self.features))


def run_together(
    recurrents: Sequence[Recurrent],
    schedules: Sequence[Schedule],
    inputs: Float[Array, "inputs input"],
    reads: Sequence[Int[BatchArray, "read"]],
    lookup: Int[BatchArray, "rows"] | None = None,
) -> Float[Array, "read features"]:
    """Call modules that differ only in their parameters, such as two directions, and put their outputs side by side.

    Where the tuning says so they share one loop, each step of which is then one batched product.
    """
    first = recurrents[0]
    stacks = [recurrent.stack(inputs.shape[-1]) for recurrent in recurrents]

    def run_one(stack: list[PyTree], schedule: Schedule, read: BatchArray) -> Array:
        return gather(first.run(stack, schedule, inputs, lookup=lookup), schedule.locate(read))

    each = list(zip(stacks, schedules, reads, strict=True))
    if len(each) == 1 or not (first.tuning or select_tuning()).merge_kernels:
        return jnp.hstack([run_one(*arguments) for arguments in each])
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *each)
    return jax.lax.collapse(jax.vmap(run_one, out_axes=1)(*stacked), 1)


def _project(layer: PyTree, inputs: Array) -> Array:
    """Return the part of a step that needs no state. A Flax cell has no such part."""
    return add_bias(inputs @ layer.kernel, layer.bias) if isinstance(layer, _GatedLayer) else inputs


def _with_gradient_share(step: Step) -> Step:
    """Adapt `step` to inputs whose last column is the share of its gradient that the previous state receives."""
    return lambda state, inputs: step(_scale_gradient(state, inputs[:, -1:]), inputs[:, :-1])


def _scale_gradient(values: Array, scale: Array) -> Array:
    fixed = jax.lax.stop_gradient(values)
    return fixed + jax.lax.stop_gradient(scale) * (values - fixed)
