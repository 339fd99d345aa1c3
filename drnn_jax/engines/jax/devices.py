"""Data parallelism, in which each device gets one packed batch, on one host or many."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, TypeVar

import jax
import numpy as np
from flax import struct
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from drnn_jax.hardware import select_tuning
from drnn_jax.nn.compiler import jit
from drnn_jax.runtime import refuse_forked_process
from drnn_jax.store.weights import LARGE_MODEL_BYTES, size_in_bytes
from drnn_jax.threads import map_in_threads

T = TypeVar("T")
AXIS = "data"
SHARDED = PartitionSpec(AXIS)
REPLICATED = PartitionSpec()


def describe() -> str:
    """Describe the job's devices, as in "8 x NVIDIA H100 in 2 processes"."""
    counts = Counter(device.device_kind for device in jax.devices())
    kinds = ", ".join(f"{count} x {kind}" for kind, count in counts.items())
    return kinds + (f" in {jax.process_count()} processes" if jax.process_count() > 1 else "")


def make_mesh(devices: Sequence[Any]) -> Mesh:
    """Return a mesh with one axis, on which each process's devices are adjacent."""
    # `jax.make_mesh` would make the axis explicit, which breaks gathers.
    return Mesh(np.array(sorted(devices, key=lambda device: device.process_index)), (AXIS,))


def place(mesh: Mesh, spec: PartitionSpec, arrays: T) -> T:
    """Put this process's arrays on its devices. `REPLICATED` copies them to each, and `SHARDED` divides their rows."""
    sharding = NamedSharding(mesh, spec)
    return jax.tree.map(lambda array: jax.make_array_from_process_local_data(sharding, np.asarray(array)), arrays)


def kept_on_device(params: T) -> T:
    """Return a large model's parameters on a device, so that no request copies them. Small ones are not worth it."""
    return jax.device_put(params) if size_in_bytes(params) > LARGE_MODEL_BYTES else params


def fetch(arrays: T) -> T:
    """Return a NumPy copy of some arrays, once they are computed. If they span hosts, every process must call this."""
    return jax.tree.map(lambda array: np.array(_local(array)), arrays)


def snapshot(arrays: T) -> T:
    """Return a copy of some arrays that stays valid after they are donated. A replicated one is copied on one device.

    The copy is queued behind the computation of the arrays, and this does not wait for either.
    """
    return jax.device_put(jax.tree.map(_local, arrays), may_alias=False)


def _local(array: Any) -> Any:
    """Return the whole of an array in a form that this process can read by itself."""
    if not isinstance(array, jax.Array):
        return array
    if array.is_fully_replicated:
        return array.addressable_data(0)
    return array if array.is_fully_addressable else multihost_utils.process_allgather(array, tiled=True)


class StackedBatches(struct.PyTreeNode):
    """Batches of one shape, flattened into few arrays because every transfer to a device has a fixed cost.

    Attributes:
        rows: One array for each dtype. Its row `i` holds all the leaves of that dtype in batch `i`, end to end.
            Booleans travel as integers, so that a usual batch is a single array.
        structure: The tree structure of a batch.
        layout: The dtype and shape of each leaf of a batch.
    """

    rows: dict[str, Any]
    structure: Any = struct.field(pytree_node=False)
    layout: tuple[tuple[str, tuple[int, ...]], ...] = struct.field(pytree_node=False)

    @classmethod
    def of(cls, batches: Sequence[Any]) -> "StackedBatches":
        """Stack these batches on the host."""
        flat = [[np.asarray(leaf) for leaf in jax.tree.leaves(batch)] for batch in batches]
        layout = tuple((leaf.dtype.str, leaf.shape) for leaf in flat[0])

        def row(leaves: list[np.ndarray], carrier: str) -> np.ndarray:
            carried = [leaf.ravel() for leaf in leaves if _carrier(leaf.dtype.str) == carrier]
            return np.concatenate(carried, dtype=carrier)

        carriers = {_carrier(dtype) for dtype, _ in layout}
        rows = {carrier: np.stack([row(leaves, carrier) for leaves in flat]) for carrier in sorted(carriers)}
        return cls(rows, jax.tree.structure(batches[0]), layout)

    def batch(self, index: Any) -> Any:
        """Rebuild one of the batches. This works under `jit`."""
        leaves = []
        used = dict.fromkeys(self.rows, 0)
        for dtype, shape in self.layout:
            carrier = _carrier(dtype)
            start = used[carrier]
            used[carrier] += int(np.prod(shape))
            leaf = self.rows[carrier][index][start : used[carrier]].reshape(shape)
            leaves.append(leaf if carrier == dtype else leaf > 0)
        return self.structure.unflatten(leaves)


def _carrier(dtype: str) -> str:
    return np.dtype(np.int32).str if dtype == np.dtype(bool).str else dtype


class DataParallel:
    """A compiled `function(params, batch)` that runs several batches at once, on this process's devices or cores."""

    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        def on_one_device(params: Any, stacked: StackedBatches) -> Any:
            return jax.tree.map(lambda result: result[None], function(params, stacked.batch(0)))

        tuning = select_tuning()
        devices, self.threads = tuning.search_replicas(jax.local_device_count())
        # On the host, `jit` takes NumPy arrays faster than they can be placed first, which one request would notice.
        self.is_on_host = tuning.thread_per_core
        self.mesh = make_mesh(jax.local_devices()[:devices])
        specs: dict[str, Any] = {"in_specs": (REPLICATED, SHARDED), "out_specs": SHARDED, "check_vma": False}
        self.compiled = jit(jax.shard_map(on_one_device, mesh=self.mesh, **specs) if devices > 1 else on_one_device)

    def __call__(self, params: Any, batches: Iterable[Any]) -> Iterator[Any]:
        """Yield the result for each batch, as NumPy arrays. The batches must all have the same shape."""
        refuse_forked_process()
        batches = iter(batches)
        if not self.is_on_host:
            params = jax.device_put(params, NamedSharding(self.mesh, REPLICATED))

        def run(group: list[Any]) -> list[Any]:
            # A short group is filled with copies of its last batch, since every device needs one.
            stacked = StackedBatches.of(group + group[-1:] * (self.mesh.size - len(group)))
            results = self.compiled(params, stacked if self.is_on_host else place(self.mesh, SHARDED, stacked))
            leaves, structure = jax.tree.flatten(results)
            leaves = [np.asarray(leaf) for leaf in leaves]
            return [jax.tree.unflatten(structure, [leaf[index] for leaf in leaves]) for index in range(len(group))]

        groups = iter(lambda: list(islice(batches, self.mesh.size)), [])
        return chain.from_iterable(map_in_threads(run, groups, self.threads))
