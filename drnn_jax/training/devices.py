"""Data parallelism: one packed batch to a device, on one host or many."""

import os
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
from flax import struct
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from drnn_jax.training.config import Job

T = TypeVar("T")
AXIS = "data"
SHARDED, REPLICATED = PartitionSpec(AXIS), PartitionSpec()
SEARCH_WINDOW = 4096  # records that a search holds at once, so that a stream of any length takes constant memory


def connect(job: Job) -> None:
    """Join the job's other processes, if it has any. This must come before any computation."""
    if jax.distributed.is_initialized():
        return
    # This service would swallow a SIGTERM that comes before the training loop is listening.
    jax.config.update("jax_enable_preemption_service", False)
    if job.coordinator:
        host, _, port = job.coordinator.rpartition(":")
        jax.distributed.initialize(
            job.coordinator,
            job.processes,
            job.process,
            cluster_detection_method="deactivate",
            coordinator_bind_address=f"127.0.0.1:{port}" if host in ("localhost", "127.0.0.1") else None,
        )
    elif int(os.environ.get("SLURM_STEP_NUM_TASKS", "1")) > 1 or _has_tpu():
        jax.distributed.initialize()


def _has_tpu() -> bool:
    """Told from the runtime and the device files, because asking JAX would start its back end too early."""
    chips = [*Path("/dev").glob("accel[0-9]*"), *Path("/dev/vfio").glob("[0-9]*")]
    return bool(chips and find_spec("libtpu")) and os.environ.get("JAX_PLATFORMS") != "cpu"


def describe() -> str:
    """The job's devices, in words."""
    kinds = ", ".join(f"{count} x {kind}" for kind, count in Counter(d.device_kind for d in jax.devices()).items())
    return kinds + (f" in {jax.process_count()} processes" if jax.process_count() > 1 else "")


def on_accelerator() -> bool:
    """Whether a step costs about the same however wide it is, so that wide tiles and large batches pay."""
    return jax.default_backend() != "cpu"


def make_mesh(devices: Sequence[Any]) -> Mesh:
    # Not `jax.make_mesh`, whose explicit axes break gathers.
    return Mesh(np.array(sorted(devices, key=lambda device: device.process_index)), (AXIS,))


def place(mesh: Mesh, spec: PartitionSpec, arrays: T) -> T:
    """Put this process's `arrays` on its devices: a copy on each (`REPLICATED`), or its rows among them (`SHARDED`)."""
    sharding = NamedSharding(mesh, spec)
    return jax.tree.map(lambda array: jax.make_array_from_process_local_data(sharding, np.asarray(array)), arrays)


def fetch(arrays: T) -> T:
    """A NumPy copy of arrays that are whole on every device."""
    return jax.tree.map(lambda array: np.array(array.addressable_data(0)), arrays)


def broadcast_from_main_process(value: T) -> T:
    """Process 0's `value`, in every process."""
    return multihost_utils.broadcast_one_to_all(value) if jax.process_count() > 1 else value


class StackedBatches(struct.PyTreeNode):
    """Batches of one shape as one row each of one array for each dtype, because every transfer has a fixed cost."""

    rows: dict[str, Any]
    structure: Any = struct.field(pytree_node=False)
    layout: tuple[tuple[str, tuple[int, ...]], ...] = struct.field(pytree_node=False)

    @classmethod
    def of(cls, batches: Sequence[Any]) -> "StackedBatches":
        flat = [[np.asarray(leaf) for leaf in jax.tree.leaves(batch)] for batch in batches]
        layout = tuple((leaf.dtype.str, leaf.shape) for leaf in flat[0])
        rows = {
            dtype: np.stack([np.concatenate([x.ravel() for x in leaves if x.dtype.str == dtype]) for leaves in flat])
            for dtype in dict(layout)
        }
        return cls(rows, jax.tree.structure(batches[0]), layout)

    def batch(self, index: Any) -> Any:
        """One of the batches, under `jit`."""
        leaves, used = [], dict.fromkeys(self.rows, 0)
        for dtype, shape in self.layout:
            start, used[dtype] = used[dtype], used[dtype] + int(np.prod(shape))
            leaves.append(self.rows[dtype][index][start : used[dtype]].reshape(shape))
        return self.structure.unflatten(leaves)


def prefetch(items: Iterator[T], depth: int = 4) -> Iterator[T]:
    """`items`, made by a background thread a few ahead of their use."""
    with ThreadPoolExecutor(1) as thread:
        waiting = deque(thread.submit(next, items, None) for _ in range(depth))
        while (item := waiting.popleft().result()) is not None:
            waiting.append(thread.submit(next, items, None))
            yield item


class DataParallel:
    """`function(params, batch)` compiled to run on one batch for each device of this process."""

    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        def on_one_device(params: Any, bundle: StackedBatches) -> Any:
            return jax.tree.map(lambda result: result[None], function(params, bundle.batch(0)))

        self.mesh = make_mesh(jax.local_devices())
        self.compiled = jax.jit(
            jax.shard_map(
                on_one_device, mesh=self.mesh, in_specs=(REPLICATED, SHARDED), out_specs=SHARDED, check_vma=False
            )
        )

    def __call__(self, params: Any, batches: Iterable[Any]) -> Iterator[Any]:
        """The result for each of `batches`, which all have one shape, in NumPy."""
        params, batches = place(self.mesh, REPLICATED, params), iter(batches)

        def results() -> Iterator[tuple[int, Any]]:
            while group := list(islice(batches, self.mesh.size)):
                bundle = StackedBatches.of(group + group[-1:] * (self.mesh.size - len(group)))
                yield len(group), self.compiled(params, place(self.mesh, SHARDED, bundle))

        for count, stacked in prefetch(results(), depth=2):
            leaves, structure = jax.tree.flatten(jax.device_get(stacked))
            yield from (jax.tree.unflatten(structure, [leaf[index] for leaf in leaves]) for index in range(count))
