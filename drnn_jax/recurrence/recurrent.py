"""A stack of recurrent cells as a Flax module, which runs over a whole schedule or for one step."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from drnn_jax.arrays import BatchArray, gather
from drnn_jax.hardware import Tuning, select_tuning
from drnn_jax.precision import add_bias, at_least_float32
from drnn_jax.recurrence.cells import CELLS
from drnn_jax.recurrence.scan import Step, gated_scan, scan
from drnn_jax.recurrence.schedule import Schedule

Cell: TypeAlias = str | Callable[..., nn.RNNCellBase]
"""`"lstm"`, `"gru"`, `"elman"`, or the class of a Flax cell that takes its width first, such as `nn.GRUCell`."""


class _Layer(NamedTuple):
    project: Callable[[Array], Array]  # the part of a step that needs no state, and so runs outside the loop
    step: Step
    fast_scan: Callable[[Schedule, Array, Array], Array] | None


class Recurrent(nn.Module):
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
        input_rows = schedule.row if lookup is None else gather(lookup, schedule.row)
        start = self._layer_state(jnp.zeros((0, self.features), inputs.dtype) if initial is None else initial)
        for layer in self._stack(inputs.shape[-1]):
            if len(inputs) < len(input_rows):
                projected = gather(layer.project(inputs), input_rows)
            else:
                projected = layer.project(gather(inputs, input_rows))
            if gradient_share is not None:
                share = gradient_share[schedule.row, None].astype(projected.dtype)
                table = scan(_with_gradient_share(layer.step), schedule, jnp.hstack([projected, share]), start)
            elif layer.fast_scan and not self.autodiff:
                table = layer.fast_scan(schedule, projected, start)
            else:
                table = scan(layer.step, schedule, projected, start)
            outputs = self.output(table)
            inputs, input_rows = outputs, 1 + schedule.initials + np.arange(len(input_rows))
        outputs = gather(outputs, schedule.locate(read))
        if gradient_share is None:
            return outputs
        return _scale_gradient(outputs, gradient_share[:, None].astype(outputs.dtype))

    def step(self, state: Float[Array, "lanes state"], inputs: Float[Array, "lanes _"]) -> Float[Array, "lanes state"]:
        """Return the state after one more input."""
        bottom_up = reversed(jnp.split(state, self.layers, axis=-1))
        states: list[Array] = []
        for layer, old in zip(self._stack(inputs.shape[-1]), bottom_up, strict=True):
            states.insert(0, layer.step(old, layer.project(inputs)))
            inputs = self.output(states[0])
        return jnp.hstack(states)

    def start(self, output: Float[Array, "lanes features"]) -> Float[Array, "lanes state"]:
        """Return the state that holds `output` in each of its parts."""
        return jnp.tile(self._layer_state(output), (1, self.layers))

    def output(self, state: Float[Array, "*lanes state"]) -> Float[Array, "*lanes features"]:
        """Return the part of a state that the rest of the model sees."""
        return state[..., : self.features]

    def _layer_state(self, output: Array) -> Array:
        if isinstance(self.cell, str):
            return jnp.tile(output, (1, CELLS[self.cell].states))
        width = self.features + sum(part.shape[-1] for part in jax.tree.leaves(self._carry()))
        return output[:, np.arange(width) % self.features]

    @nn.compact
    def _stack(self, width: int) -> list[_Layer]:
        build = self._gated_layer if isinstance(self.cell, str) else self._flax_layer
        return [build(index, self.features if index else width) for index in range(self.layers)]

    def _gated_layer(self, index: int, width: int) -> _Layer:
        cell, features = CELLS[str(self.cell)], self.features
        size, skip_empty = cell.projections * features, (self.tuning or select_tuning()).skip_padding
        uniform = nn.initializers.variance_scaling(1.0, "fan_in", "uniform")
        kernel = self.param(f"input_{index}", uniform, (width, size), jnp.float32)
        bias = self.param(f"bias_{index}", nn.initializers.zeros, (1, size), jnp.float32)
        weights = self.param(f"recurrent_{index}", uniform, (features, size), jnp.float32)
        float32_weights = at_least_float32(weights)  # so that a scan sums their gradient over its tiles in float32

        def step(state: Array, projected: Array) -> Array:
            return cell.forward(state, projected, state[:, :features] @ float32_weights.astype(weights.dtype))[0]

        return _Layer(
            project=lambda inputs: add_bias(inputs @ kernel, bias),
            step=step,
            # XLA drops this copy. Without it, `custom_vjp` rejects NumPy weights that `vmap` maps over inside `jit`.
            fast_scan=lambda *arguments: gated_scan(cell, skip_empty, jnp.copy(weights), *arguments),
        )

    def _flax_layer(self, index: int, width: int) -> _Layer:
        cell, carry = self._flax_cell(), self._carry()
        params = self.param(f"cell_{index}", lambda key: cell.init(key, carry, jnp.zeros((1, width)))["params"])
        float32_params = jax.tree.map(at_least_float32, params)  # as in `_gated_layer`
        parts, structure = jax.tree.flatten(carry)
        cuts = np.cumsum([self.features] + [part.shape[-1] for part in parts[:-1]])

        def step(state: Array, inputs: Array) -> Array:
            carry = jax.tree.unflatten(structure, jnp.split(state, cuts, axis=-1)[1:])
            own = jax.tree.map(lambda wide, given: wide.astype(given.dtype), float32_params, params)
            result: Any = cell.apply({"params": own}, carry, inputs)
            carry, output = result
            return jnp.concatenate([output, *jax.tree.leaves(carry)], axis=-1).astype(state.dtype)

        return _Layer(lambda inputs: inputs, step, None)

    @nn.nowrap
    def _flax_cell(self) -> nn.RNNCellBase:
        assert not isinstance(self.cell, str)
        return self.cell(self.features, parent=None)  # unbound, so that it can be applied inside the scan

    def _carry(self) -> object:
        return self._flax_cell().initialize_carry(jax.random.key(0), (1, self.features))


def _with_gradient_share(step: Step) -> Step:
    """Adapt `step` to inputs whose last column is the share of its gradient that the previous state receives."""
    return lambda state, inputs: step(_scale_gradient(state, inputs[:, -1:]), inputs[:, :-1])


def _scale_gradient(values: Array, scale: Array) -> Array:
    fixed = jax.lax.stop_gradient(values)
    return fixed + jax.lax.stop_gradient(scale) * (values - fixed)
