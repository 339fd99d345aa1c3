"""Settings and checks that concern the whole process.

The command line applies the settings by itself, and the library only when it is asked to. Importing this module does
not import JAX.
"""

import ctypes
import gc
import logging
import os
import platform
import sys
import tempfile
from pathlib import Path

from drnn_jax.errors import InputError
from drnn_jax.hardware import available_cores

log = logging.getLogger(__name__)

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_forked_after_start = False


def tune_process(*, device_per_core: bool = False) -> None:
    """Keep compiled programs between runs and freed memory between steps, as the command line does.

    Programs are kept in `~/.cache/drnn-jax`, unless JAX already has a cache folder. If that folder cannot be written,
    this logs a warning and the process runs without a cache. Python's garbage collector also runs less often.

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
    # Importing, tracing and building trees make many objects and few cycles, so collecting often only wastes time.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    import jax

    config = jax.config.values
    if config["jax_enable_compilation_cache"] and not config["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", _make_cache_folder())
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    if platform.libc_ver()[0] == "glibc":
        # By default glibc returns a step's temporary memory to the system, and faults it in again at the next step.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)  # Take even the largest blocks from the heap.
        mallopt(_M_TRIM_THRESHOLD, (1 << 31) - 1)  # Keep up to 2 GB of it free, which is the most that a C int holds.
        # A thread with its own arena maps every block over 64 MB anew, whatever those settings are.
        mallopt(_M_ARENA_MAX, 1)


def _make_cache_folder() -> str | None:
    """Create the folder for compiled programs and return its path, or return None if it cannot be written."""
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "drnn-jax"
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError) as error:  # `Path.home` raises RuntimeError for a user who has no home
        remedy = "Set JAX_COMPILATION_CACHE_DIR to a folder that you can write, and later runs will start sooner."
        log.warning("Compiled programs cannot be kept (%s). %s", str(error).rstrip("."), remedy)
        return None
    return str(folder)


def backend_started() -> bool:
    """Return whether JAX has started its back end, without importing JAX or starting it."""
    # JAX has no public way to ask. Its private function takes a lock, which a fork may have copied while it was held.
    return bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None))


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
