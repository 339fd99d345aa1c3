"""Refuse work that cannot fit in a device's memory."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import psutil

from drnn_jax.errors import InputError


def require_memory(needed: float, job: str, remedy: str) -> None:
    """Refuse a job that needs more bytes than one device has, before anything is compiled or allocated."""
    import jax

    # A CPU device reports no limit, and uses the host's memory.
    available = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit") or host_memory()
    if needed > available:
        raise InputError(f"{job} needs about {needed / 1e9:,.1f} GB, but a device has {available / 1e9:,.1f}. {remedy}")


@cache
def host_memory() -> int:
    """Return the bytes that this process may use: the machine's, or fewer if a container or a scheduler limits it."""
    return min([psutil.virtual_memory().total, *_control_group_limits(Path("/"))])


def _control_group_limits(root: Path) -> Iterator[int]:
    """Yield the memory limits of this process's Linux control group, and of the groups above it."""
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else []:
        _, controllers, group = line.split(":", 2)
        # Version 2 has one hierarchy, which names no controller. Version 1 has one for memory.
        if controllers and "memory" not in controllers.split(","):
            continue
        mount = "memory" if controllers else ""
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        innermost = Path(group.lstrip("/"))
        for folder in (innermost, *innermost.parents):  # In a container, only the last of these may exist.
            limit = root / "sys/fs/cgroup" / mount / folder / name
            if limit.exists() and limit.read_text().strip() != "max":
                yield int(limit.read_text())
