"""Settings and checks that concern the whole process.

The command line applies the settings by itself, and the library only when it is asked to. Importing this module does
not import JAX.
"""

import ctypes
import gc
import os
import platform
import sys

from drnn_jax.errors import InputError
from drnn_jax.extras import has_jax, missing_library
from drnn_jax.hardware import available_cores

# These three are from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_M_ARENA_MAX = -8
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_forked_after_start = False
_is_tuning_due = False


def tune_process(*, device_per_core: bool = False) -> None:
    """Keep compiled programs between runs and freed memory between steps, as the command line does.

    Up to 1 GB of programs are kept in the user's cache folder, such as `~/.cache/drnn-jax`, unless JAX already has a
    folder for them. If that folder cannot be written, this logs a warning and the process runs without a cache.
    Python's garbage collector also runs less often.

    Args:
        device_per_core: Whether to make a JAX device of each CPU core, up to four. It has no effect once JAX is
            imported. It speeds up training on large batches, and slows down training on small ones. Searches use
            every core without it.

    Returns:
        None. The settings last until the process ends.

    Example:
        >>> import drnn_jax as drnn
        >>> drnn.tune_process()
    """
    if device_per_core and "jax" not in sys.modules and "device_count" not in os.environ.get("XLA_FLAGS", ""):
        os.environ.setdefault("JAX_NUM_CPU_DEVICES", str(min(available_cores(), 4)))
    tune_lazily()
    if has_jax():
        prepare_jax()


def tune_lazily() -> None:
    """Like `tune_process`, but what concerns JAX waits until the package needs JAX, which it may never do."""
    global _is_tuning_due
    # Importing, tracing and building trees make many objects and few cycles, so collecting often only wastes time.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    _is_tuning_due = True
    if "jax" in sys.modules and has_jax():
        prepare_jax()


def prepare_jax() -> None:
    """Say how to install JAX if it is missing, and apply the settings that waited for it.

    The packages that compute with JAX call this as they are imported.
    """
    global _is_tuning_due
    if not has_jax():
        raise missing_library("JAX and Flax")
    if not _is_tuning_due:
        return
    _is_tuning_due = False
    from drnn_jax.engines.jax.compilation_cache import enable_cache

    enable_cache()
    if platform.libc_ver()[0] == "glibc":
        # By default glibc returns a step's temporary memory to the system, and faults it in again at the next step.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)  # Take even the largest blocks from the heap.
        mallopt(_M_TRIM_THRESHOLD, (1 << 31) - 1)  # Keep up to 2 GB of it free, which is the most that a C int holds.
        # A thread with its own arena maps every block over 64 MB anew, whatever those settings are.
        mallopt(_M_ARENA_MAX, 1)


def backend_started() -> bool:
    """Return whether JAX has started its back end, without importing JAX or starting it."""
    # JAX has no public way to ask. Its private function takes a lock, which a fork may have copied while it was held.
    return bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None))


def jax_would_hang() -> bool:
    """Return whether this process was forked after JAX's back end had started."""
    return _forked_after_start


def refuse_forked_process() -> None:
    """Raise InputError if this process was forked after JAX's back end had started.

    A fork does not copy the back end's threads, so any computation in the child would wait for them forever. Only a
    fork that comes after this module's import is noticed.
    """
    if _forked_after_start:
        raise InputError(
            "this process was forked after JAX had started, and JAX would hang in it. "
            'Start workers with spawn, as in multiprocessing.get_context("spawn").Pool().'
        )


def _note_fork() -> None:
    global _forked_after_start
    _forked_after_start = backend_started()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
