"""A stack of recurrent cells as a Flax module, run over a whole schedule or for one step."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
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
    """`layers` cells, one above another. A state is one flat row, which begins with the top layer's output."""

    cell: Cell
    features: int
    layers: int = 1
    autodiff: bool = False  # differentiate the scan by JAX's own rules: slower, but `jvp` works
    tuning: Tuning | None = None

    def __call__(
        self,
        schedule: Schedule,
        inputs: Float[Array, "rows input"],
        read: ArrayLike,
        initial: Float[Array, "initials features"] | None = None,
        gradient_share: Float[Array, "rows"] | None = None,
        lookup: Int[BatchArray, "rows"] | None = None,
    ) -> Float[Array, "*read features"]:
        """Step the schedule's rows, and give the outputs of the rows in `read`.

        `read` may hold `ZEROS` and `initial(k)`. With `gradient_share`, each row must read the state that it depends
        on, and passes only that share of its gradient back to it. With `lookup`, row i's input is
        `inputs[lookup[i]]`, and a table shorter than the schedule is projected before it is looked up.
        """
        wanted = schedule.row if lookup is None else gather(lookup, schedule.row)
        start = self._layer_state(jnp.zeros((0, self.features), inputs.dtype) if initial is None else initial)
        for layer in self._stack(inputs.shape[-1]):
            few = len(inputs) < len(wanted)
            projected = gather(layer.project(inputs), wanted) if few else layer.project(gather(inputs, wanted))
            if gradient_share is not None:
                share = gradient_share[schedule.row, None].astype(projected.dtype)
                table = scan(_sharing(layer.step), schedule, jnp.concatenate([projected, share], -1), start)
            elif layer.fast_scan and not self.autodiff:
                table = layer.fast_scan(schedule, projected, start)
            else:
                table = scan(layer.step, schedule, projected, start)
            outputs = self.output(table)
            inputs, wanted = outputs, 1 + schedule.initials + np.arange(len(wanted))
        outputs = gather(outputs, schedule.locate(read))
        if gradient_share is None:
            return outputs
        return _scale_gradient(outputs, gradient_share[:, None].astype(outputs.dtype))

    def step(self, state: Float[Array, "lanes state"], inputs: Float[Array, "lanes input"]) -> Array:
        """The state after one more input."""
        below_first = reversed(jnp.split(state, self.layers, axis=-1))
        states: list[Array] = []
        for layer, old in zip(self._stack(inputs.shape[-1]), below_first, strict=True):
            states.insert(0, layer.step(old, layer.project(inputs)))
            inputs = self.output(states[0])
        return jnp.concatenate(states, axis=-1)

    def start(self, output: Float[Array, "lanes features"]) -> Float[Array, "lanes state"]:
        """The state that holds `output` in each of its parts."""
        return jnp.tile(self._layer_state(output), (1, self.layers))

    def output(self, state: Float[Array, "... state"]) -> Float[Array, "... features"]:
        """What a state shows to the rest of the model."""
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
        size = cell.projections * features
        uniform = nn.initializers.variance_scaling(1.0, "fan_in", "uniform")
        kernel = self.param(f"input_{index}", uniform, (width, size))
        bias = self.param(f"bias_{index}", nn.initializers.zeros, (1, size))
        weights = self.param(f"recurrent_{index}", uniform, (features, size))
        skip_empty = (self.tuning or select_tuning()).skip_padding
        wide = at_least_float32(weights)
        return _Layer(
            project=lambda inputs: add_bias(inputs @ kernel, bias),
            step=lambda state, projected: cell.forward(
                state, projected, state[:, :features] @ wide.astype(weights.dtype)
            )[0],
            # A copy, which XLA drops, because `custom_vjp` rejects NumPy weights that `vmap` maps over inside `jit`.
            fast_scan=lambda *arguments: gated_scan(cell, skip_empty, jnp.copy(weights), *arguments),
        )

    def _flax_layer(self, index: int, width: int) -> _Layer:
        cell, carry = self._flax_cell(), self._carry()
        params = self.param(f"cell_{index}", lambda key: cell.init(key, carry, jnp.zeros((1, width)))["params"])
        parts, structure = jax.tree.flatten(carry)
        cuts = np.cumsum([self.features] + [part.shape[-1] for part in parts[:-1]])

        def step(state: Array, inputs: Array) -> Array:
            carry = jax.tree.unflatten(structure, jnp.split(state, cuts, axis=-1)[1:])
            result: Any = cell.apply({"params": params}, carry, inputs)
            carry, output = result
            return jnp.concatenate([output, *jax.tree.leaves(carry)], axis=-1).astype(state.dtype)

        return _Layer(lambda inputs: inputs, step, None)

    @nn.nowrap
    def _flax_cell(self) -> nn.RNNCellBase:
        assert not isinstance(self.cell, str)
        return self.cell(self.features, parent=None)  # unbound, so that it can be applied inside the scan

    def _carry(self) -> object:
        return self._flax_cell().initialize_carry(jax.random.key(0), (1, self.features))


def _sharing(step: Step) -> Step:
    """`step` for inputs whose last column is the share of its gradient that the state receives."""
    return lambda state, inputs: step(_scale_gradient(state, inputs[:, -1:]), inputs[:, :-1])


def _scale_gradient(values: Array, scale: Array) -> Array:
    fixed = jax.lax.stop_gradient(values)
    return fixed + scale * (values - fixed)
