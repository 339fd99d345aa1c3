"""Join the processes of a job that spans several hosts, and keep them in agreement.

One of them is the main process. It alone logs, and reads and writes the model folder.
"""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from drnn_jax.errors import InputError
from drnn_jax.options import check_type
from drnn_jax.runtime import backend_started, refuse_forked_process
from drnn_jax.training.config import Job
from drnn_jax.training.rendezvous import bind_address, meet

log = logging.getLogger(__name__)
T = TypeVar("T")


def connect(job: Job) -> None:
    """Join the job's other processes, if it has any. This must come before any computation."""
    check_type("job", job, Job)
    refuse_forked_process()
    if jax.distributed.is_initialized() or job.cluster == "none":
        return
    # JAX's preemption service would swallow a SIGTERM that arrives before the training loop handles signals.
    jax.config.update("jax_enable_preemption_service", False)
    if job.coordinator:
        _require_unstarted_backend()
        _join_coordinator(job.coordinator, job.processes or 1, job.process or 0)
    elif job.cluster != "auto" or int(os.environ.get("SLURM_STEP_NUM_TASKS", "1")) > 1:
        _join_detected_cluster("mpi4py" if job.cluster == "mpi4py" else None)
    elif _has_tpu():
        _join_tpu_pod()


def _require_unstarted_backend() -> None:
    if backend_started():
        raise InputError(
            "JAX has already started, so this process cannot join others. Call jax.distributed.initialize before any "
            "computation, or set `cluster='none'` to train alone."
        )


def _join_coordinator(coordinator: str, processes: int, process: int) -> None:
    meet(coordinator, processes, process)
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process,
            cluster_detection_method="deactivate",
            coordinator_bind_address=bind_address(coordinator),
        )
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"JAX could not join the job at {coordinator} ({str(error).rstrip('.')}). "
            "Check that every process has the same `coordinator` and `processes`, and start them again."
        ) from error


def _join_detected_cluster(method: str | None = None) -> None:
    _require_unstarted_backend()
    try:
        jax.distributed.initialize(cluster_detection_method=method)
    # JAX raises ValueError if it recognises no cluster, OSError if Google Cloud's metadata server is out of reach,
    # KeyError if the scheduler has set only some of its variables, and RuntimeError if the coordinator fails.
    except (ValueError, OSError, ImportError, LookupError, RuntimeError) as error:
        raise InputError(
            f"JAX could not find this job's other processes ({str(error).rstrip('.')}). "
            "Give `coordinator`, `processes` and `process`, or set `cluster='none'` to train alone."
        ) from error


def _join_tpu_pod() -> None:
    """Join the other hosts of a TPU pod, or do nothing if this TPU has a single host."""
    hosts = os.environ.get("TPU_PROCESS_ADDRESSES") or os.environ.get("TPU_WORKER_HOSTNAMES", "")
    if "," in hosts or int(os.environ.get("MEGASCALE_NUM_SLICES") or 1) > 1:
        _join_detected_cluster()
    elif "TPU_SKIP_MDS_QUERY" not in os.environ and not backend_started():
        # On Compute Engine only the metadata server knows about the other hosts. Elsewhere there is no such server.
        try:
            _join_detected_cluster()
        except InputError as error:
            log.info("No TPU pod was found (%s), so this host trains alone.", type(error.__cause__).__name__)


def _has_tpu() -> bool:
    """Look for a TPU's runtime and device files, because asking JAX would start its back end too early."""
    chips = [*Path("/dev").glob("accel[0-9]*"), *Path("/dev/vfio").glob("[0-9]*")]
    return bool(chips and find_spec("libtpu")) and os.environ.get("JAX_PLATFORMS") != "cpu"


def require_connected(job: Job) -> None:
    """Raise InputError if the job asks for other processes that this one has not joined."""
    lacks_detection = job.cluster in ("detect", "mpi4py") and not jax.distributed.is_initialized()
    if lacks_detection or job.processes not in (None, jax.process_count()):
        raise InputError("`fit` cannot join other processes. Call jax.distributed.initialize before making parameters.")


def choose_main_process(newest_step: int) -> int:
    """Return the first process that sees the newest checkpoint, given the step of the newest that this one sees.

    A TPU pod may number its hosts differently after a restart, so a folder on a local disk need not be on process 0's
    host. For a new run or a shared folder, every process gives the same step and the result is 0.
    """
    if jax.process_count() == 1:
        return 0
    return int(np.argmax(multihost_utils.process_allgather(np.int32(newest_step))))


def broadcast_from_main_process(value: T, main: int) -> T:
    """Return, in every process, the `value` that process number `main` gave."""
    if jax.process_count() == 1:
        return value
    return multihost_utils.broadcast_one_to_all(value, is_source=jax.process_index() == main)


def broadcast_json(value: T, main: int) -> T:
    """Like `broadcast_from_main_process`, for a JSON value, whose size the other processes do not know."""
    encoded = np.frombuffer(json.dumps(value).encode(), np.uint8)
    size = int(broadcast_from_main_process(len(encoded), main))
    received = broadcast_from_main_process(np.resize(encoded, size), main)
    return json.loads(received.astype(np.uint8).tobytes())


def require_agreement(checksum: int, message: str) -> None:
    """Raise InputError in every process unless all of them give the same checksum."""
    if jax.process_count() > 1 and len(set(multihost_utils.process_allgather(np.uint32(checksum)).tolist())) > 1:
        raise InputError(message)


def main_process_error(main: int) -> InputError:
    """Return the error that the other processes raise when the main one has failed."""
    return InputError(f"process {main} could not go on. Its message gives the cause.")


@contextmanager
def share_errors(main: int) -> Iterator[None]:
    """Make every process fail if the main one meets bad input in this block, so that none waits for it forever."""
    try:
        yield
    except (InputError, OSError):
        broadcast_from_main_process(True, main)
        raise
    if broadcast_from_main_process(False, main):
        raise main_process_error(main)
