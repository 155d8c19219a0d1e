"""How large this machine is, or the share of it that this process's control group has."""

import os
import time
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path, PurePosixPath

_MEMBERSHIP, _HIERARCHY = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller. Version 2 has one hierarchy, which names none.
_LIMITS = {
    "": ("memory.max", "cpu.max"),
    "memory": ("memory.limit_in_bytes",),
    "cpu": ("cpu.cfs_quota_us", "cpu.cfs_period_us"),
}
_LEAST_MB, _UNKNOWN_MB = 256, 2048
_REMEMBERED_SECONDS = 1


def default_memory_mb() -> int:
    """Half of the memory, which leaves room for the host and for the copies that are kept for rollback."""
    return _half_of_memory(tuple(cgroup_limits()), time.monotonic() // _REMEMBERED_SECONDS)


@lru_cache(maxsize=1)
def _half_of_memory(limits: tuple[Path, ...], _period: float) -> int:
    """Every agent and every run asks, and a container can be resized."""
    if not hasattr(os, "sysconf"):
        return _UNKNOWN_MB
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in limits:
        if file.name.startswith("memory."):
            with suppress(OSError, ValueError):  # "max" is no limit
                sizes.append(int(file.read_bytes()))
    return max(_LEAST_MB, min(sizes) // 2 >> 20)


def cgroup_limits() -> list[Path]:
    """The files with the limits of this process's group and of each group above it."""
    try:
        return _limit_files(_HIERARCHY, os.fsdecode(_MEMBERSHIP.read_bytes()))
    except OSError:
        return []


@cache
def _limit_files(hierarchy: Path, memberships: str) -> list[Path]:
    files = [
        hierarchy / controller / group / name
        for _, controllers, path in (line.split(":", 2) for line in memberships.splitlines())
        for controller in controllers.split(",")
        for name in _LIMITS.get(controller, ())
        for group in PurePosixPath(path.lstrip("/"), name).parents
    ]
    return [file for file in files if os.path.exists(file)]
