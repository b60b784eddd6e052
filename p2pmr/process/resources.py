"""The CPUs and memory that this process may use. A container sees all of its host's, and has a quota."""

import contextlib
import os
import resource
from pathlib import Path
from typing import NamedTuple

# A container finds its own control group here. A host finds the root, which has no quota.
_CGROUP = Path("/sys/fs/cgroup")
_MEMORY_FILES = [
    ("memory.max", "memory.current", "memory.stat", "inactive_file"),
    (
        "memory/memory.limit_in_bytes",
        "memory/memory.usage_in_bytes",
        "memory/memory.stat",
        "total_inactive_file",
    ),
]
_MOST_OPEN_FILES_OF_MACOS = 10_240
"""It says that there is no limit, and may refuse more than this."""


class Memory(NamedTuple):
    total: int
    free: int


def allowed_cpus() -> list[int]:
    """Return the numbers of the CPUs that this process may run on."""
    has_affinity = hasattr(os, "sched_getaffinity")
    return sorted(os.sched_getaffinity(0) if has_affinity else range(os.cpu_count() or 1))


def cores() -> int:
    """Return how many CPUs this process can keep busy."""
    usable = len(allowed_cpus())
    match _words("cpu.max") or _words("cpu/cpu.cfs_quota_us") + _words("cpu/cpu.cfs_period_us"):
        case [quota, period] if quota.isdigit():
            return min(usable, -(-int(quota) // int(period)))
    return usable


def memory(of_host: Memory) -> Memory:
    """Return the part of the host's memory that the quota leaves. Idle caches count as free."""
    for limit_file, used_file, details_file, cache in _MEMORY_FILES:
        match _words(limit_file), _words(used_file):
            case [limit], [used] if limit.isdigit() and int(limit) < of_host.total:
                details = _words(details_file)
                cached = int(details[details.index(cache) + 1]) if cache in details else 0
                return Memory(int(limit), max(0, min(of_host.free, int(limit) - int(used) + cached)))
    return of_host


def container() -> int:
    """Return a number that tells this container's quotas from the others on its host."""
    return next((path.stat().st_ino for path in (_CGROUP / "memory", _CGROUP) if path.exists()), 0)


def _words(name: str) -> list[str]:
    try:
        return (_CGROUP / name).read_text().split()
    except OSError:
        return []


def allow_most_open_files() -> None:
    """Raise this process's limit on open files as far as it may."""
    allow_open_files(_MOST_OPEN_FILES_OF_MACOS)
    allow_open_files(resource.getrlimit(resource.RLIMIT_NOFILE)[1])


def allow_open_files(count: int = 1024) -> None:
    """Raise this process's limit on open files to `count`, if it may. macOS starts with 256."""
    now, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if now < count:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (count, most))
