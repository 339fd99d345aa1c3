"""Settings of the whole process. The command line makes them, and the library only when it is asked to."""

import ctypes
import os
import platform
import sys
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def tune_process(*, device_per_core: bool = False) -> None:
    """Keep compiled programs between runs and freed memory between steps, as the command line does.

    `device_per_core` makes a CPU's cores devices, if JAX is not imported yet. That speeds searches up, whose steps are
    too small for XLA to share out, and slows training on small batches down.
    """
    if device_per_core and "jax" not in sys.modules and "device_count" not in os.environ.get("XLA_FLAGS", ""):
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        os.environ.setdefault("JAX_NUM_CPU_DEVICES", str(min(cores, 4)))
    import jax

    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "drnn-jax"
        jax.config.update("jax_compilation_cache_dir", str(cache))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    if platform.libc_ver()[0] == "glibc":
        # By default glibc hands a step's temporaries back to the system, and faults them in again at the next step.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, 1 << 29)
        mallopt(_M_MMAP_THRESHOLD, 1 << 28)
        mallopt(_M_ARENA_MAX, 1)  # a thread's own arena maps anything over 64 MB afresh, whatever the thresholds
