"""Decide where a run's arrays lie: copied to every device, or sharded as the user sharded the parameters."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import jax
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.tree_util import KeyPath
from jax.typing import ArrayLike
from jaxtyping import Array, PyTree

from drnn_jax.engines.jax.devices import AXIS, REPLICATED, SHARDED, StackedBatches, fetch, make_mesh, place
from drnn_jax.errors import InputError
from drnn_jax.training import cluster
from drnn_jax.training.step import Loss, State, Sums, make_step

T = TypeVar("T")


@dataclass(frozen=True)
class Placement:
    """Data parallelism: each device has all the parameters, and its own part of each batch."""

    mesh: Mesh
    data_axes: tuple[str, ...] = (AXIS,)

    @cached_property
    def replicas(self) -> int:
        """The number of parts of a batch that are computed at once."""
        return math.prod(self.mesh.shape[axis] for axis in self.data_axes)

    @property
    def spans_hosts(self) -> bool:
        """Whether a host needs the others in order to fetch the parameters."""
        return False

    def local_parts(self, accumulate: int) -> slice:
        """Return which of a step's parts this process gives to `place_parts`."""
        share = len(self.mesh.local_devices) * accumulate
        return slice(jax.process_index() * share, (jax.process_index() + 1) * share)

    def place_parts(self, parts: Sequence[PyTree]) -> StackedBatches:
        """Put the parts of a batch on the devices."""
        return place(self.mesh, SHARDED, StackedBatches.of(parts))

    def place_signal(self, code: int) -> ArrayLike:
        """Return an array in which each of this process's devices has this number."""
        codes = np.full(len(self.mesh.local_devices), code, np.float32)
        return place(self.mesh, PartitionSpec(self.mesh.axis_names), codes)

    def place_state(self, state: State) -> State:
        """Put a state of NumPy arrays on the devices."""
        return place(self.mesh, REPLICATED, state)

    def to_host(self, params: PyTree) -> PyTree:
        """Return the user's parameters as NumPy arrays."""
        return jax.device_get(params)

    def init(self, optimizer: optax.GradientTransformation, params: PyTree) -> optax.OptState:
        """Return the optimiser's first state, as NumPy arrays."""
        return jax.device_get(jax.jit(optimizer.init)(params))

    def broadcast(self, arrays: T, main: int) -> T:
        """Return, in every process, the NumPy arrays that process number `main` gave."""
        return cluster.broadcast_from_main_process(arrays, main)

    def for_user(self, params: PyTree) -> PyTree:
        """Return parameters of NumPy arrays in the form in which the user receives them."""
        return params

    def make_step(self, loss: Loss, optimizer: optax.GradientTransformation, state: State, precision: str) -> Callable:
        """Compile the training step for a state that is on the devices."""
        return make_step(loss, optimizer, self.mesh, precision)


@dataclass(frozen=True, kw_only=True)
class ShardedPlacement(Placement):
    """The user's sharding. The batch is divided over those axes of their mesh that shard no parameter.

    `mesh` is their mesh with automatic axes, since several optimisers cannot be traced under explicit ones. Only the
    loss sees the axes as the user made them.

    Attributes:
        shardings: Each parameter's sharding, on the user's own mesh.
    """

    shardings: PyTree

    @property
    def spans_hosts(self) -> bool:
        return jax.process_count() > 1

    def local_parts(self, accumulate: int) -> slice:
        return slice(None)  # A host's devices may lie anywhere in the mesh, so they choose from all the parts.

    def place_parts(self, parts: Sequence[PyTree]) -> StackedBatches:
        sharding = NamedSharding(self.mesh, PartitionSpec(self.data_axes))
        return jax.tree.map(lambda rows: _place_whole(rows, sharding), StackedBatches.of(parts))

    def place_state(self, state: State) -> State:
        return jax.tree.map(_place_whole, state, self._shardings_like(state.params, state))

    def to_host(self, params: PyTree) -> PyTree:
        return fetch(params)

    def init(self, optimizer: optax.GradientTransformation, params: PyTree) -> optax.OptState:
        shardings = self._shardings_like(params, jax.eval_shape(optimizer.init, params))
        placed = jax.tree.map(_place_whole, params, self._shardings_like(params, params))
        return fetch(jax.jit(optimizer.init, out_shardings=shardings)(placed))

    def broadcast(self, arrays: T, main: int) -> T:
        # A broadcast passes through every device, which may have room for only one whole array.
        return jax.tree.map(lambda array: cluster.broadcast_from_main_process(array, main), arrays)

    def for_user(self, params: PyTree) -> PyTree:
        return jax.tree.map(_place_whole, params, self.shardings)

    def make_step(self, loss: Loss, optimizer: optax.GradientTransformation, state: State, precision: str) -> Callable:
        users_mesh = jax.tree.leaves(self.shardings)[0].mesh
        explicit = tuple(axis for axis in users_mesh.explicit_axes if axis not in self.data_axes)
        specs = jax.tree.map(lambda sharding: _only(explicit, sharding.spec), self.shardings)

        def sums(params: PyTree, batch: PyTree, key: Array) -> Sums:
            return Sums.of(loss(params, batch, key))

        if explicit:
            sums = jax.sharding.explicit_axes(sums, axes=explicit, in_sharding=(specs, REPLICATED, REPLICATED))
        shardings = jax.tree.map(lambda array: array.sharding, state)
        return make_step(sums, optimizer, self.mesh, precision, self.data_axes, shardings)

    def _shardings_like(self, params: PyTree, tree: PyTree) -> PyTree:
        """Shard each array as the parameter with whose path and shape its own end, as those of Adam's moments do."""
        pairs = zip(jax.tree.leaves_with_path(params), jax.tree.leaves(self.shardings), strict=True)
        by_path = {path: (np.shape(param), sharding.spec) for (path, param), sharding in pairs}

        def sharding_of(path: KeyPath, array: PyTree) -> NamedSharding:
            for ending in (path[start:] for start in range(len(path) + 1) if path[start:] in by_path):
                shape, spec = by_path[ending]
                leading = np.ndim(array) - len(shape)
                if np.shape(array)[leading:] == shape:
                    return NamedSharding(self.mesh, PartitionSpec(*[None] * leading, *spec))
            return NamedSharding(self.mesh, REPLICATED)

        return jax.tree.map_with_path(sharding_of, tree)


def choose_placement(params: PyTree) -> Placement:
    """Keep the parameters' sharding if any of them is sharded, and otherwise copy them to every device."""
    sharded = [leaf.sharding for leaf in jax.tree.leaves(params) if _is_sharded(leaf)]
    if not sharded:
        return Placement(make_mesh(jax.devices()))
    mesh = getattr(sharded[0], "mesh", None)
    if mesh is None or any(getattr(sharding, "mesh", None) != mesh for sharding in sharded):
        raise InputError("`params` are sharded on several meshes, or on none. Give each a NamedSharding on one mesh.")
    if len({device.process_index for device in mesh.devices.flat}) < jax.process_count():
        raise InputError("`params` are sharded on a mesh that leaves a process out. Make it from all of jax.devices().")
    used = {axis for sharding in sharded for axis in jax.tree.leaves(tuple(sharding.spec))}
    replicated = NamedSharding(mesh, REPLICATED)
    return ShardedPlacement(
        mesh=Mesh(mesh.devices, mesh.axis_names),
        data_axes=tuple(axis for axis in mesh.axis_names if axis not in used),
        shardings=jax.tree.map(lambda leaf: leaf.sharding if _is_sharded(leaf) else replicated, params),
    )


def _is_sharded(leaf: object) -> bool:
    return isinstance(leaf, jax.Array) and not leaf.is_fully_replicated


def _place_whole(array: np.ndarray, sharding: NamedSharding) -> Array:
    """Give each device its shard of an array that every process has whole."""
    return jax.make_array_from_process_local_data(sharding, np.asarray(array), np.shape(array))


def _only(axes: tuple[str, ...], spec: PartitionSpec) -> PartitionSpec:
    """Return a spec without the mesh axes other than these."""
    return PartitionSpec(*(tuple(axis for axis in jax.tree.leaves(entry) if axis in axes) for entry in spec))
