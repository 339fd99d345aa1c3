"""Set up JAX's cache of compiled programs, so that it stays small and recovers from damage."""

import logging
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import platformdirs
from jax._src import compilation_cache as jax_cache

log = logging.getLogger(__name__)

_MOST_BYTES = 1 << 30
_NO_LIMIT = -1
# JAX keeps each program in the file KEY-cache and, under a size limit, the time of its last use in KEY-atime.
_PROGRAM = "-cache"
_LAST_USE = "-atime"

_read_program = jax_cache.get_executable_and_time


def enable_cache() -> None:
    """Keep compiled programs between runs. A folder or a size limit that JAX has been given already is respected."""
    config = jax.config.values
    if config["jax_enable_compilation_cache"] and not config["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", _prepare_folder())
        if config["jax_compilation_cache_max_size"] == _NO_LIMIT:
            jax.config.update("jax_compilation_cache_max_size", _MOST_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    # JAX never writes over an entry, even one that it cannot read, and it has no public hook for that failure.
    jax_cache.get_executable_and_time = _read_or_delete_program  # type: ignore[assignment]


def _prepare_folder() -> str | None:
    """Create the folder for compiled programs and return its path, or return None if it cannot be written."""
    try:
        # For a user who has no home, the path may still begin with `~`, and expanding that raises RuntimeError.
        folder = platformdirs.user_cache_path("drnn-jax", appauthor=False).expanduser()
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        _mark_undated_programs(folder)
    except (OSError, RuntimeError) as error:
        remedy = "Set JAX_COMPILATION_CACHE_DIR to a folder that you can write, and later runs will start sooner."
        log.warning("Compiled programs cannot be kept (%s). %s", str(error).rstrip("."), remedy)
        return None
    return str(folder)


def _mark_undated_programs(folder: Path) -> None:
    """Give a time of last use to each program that lacks one, because JAX can add nothing while there is such a one.

    It was written without a size limit, or by a process that was then killed. An empty file reads as the oldest time.
    """
    names = {path.name for path in folder.iterdir()}
    for name in names:
        last_use = name.removesuffix(_PROGRAM) + _LAST_USE
        if name.endswith(_PROGRAM) and last_use not in names:
            (folder / last_use).touch()


def _read_or_delete_program(key: str, *arguments: Any, **options: Any) -> tuple[Any, int | None]:
    """Read a program from the cache. Delete one that is damaged, so that JAX compiles it and stores it anew."""
    try:
        return _read_program(key, *arguments, **options)
    except Exception:  # Damage can cause almost any error in the decompressor or in XLA.
        with suppress(OSError):
            Path(jax.config.values["jax_compilation_cache_dir"], key + _PROGRAM).unlink()
        return None, None
