"""Measures this machine, for the table `peers` and the tasks `facts` and `find`. It is cheap to import."""

import os
import time
from typing import Any

from p2pmr.common.system import boot_id
from p2pmr.errors import BadInput
from p2pmr.process import resources

SIZES = ("memory", "memory_free", "swap_used", "disk", "disk_free")
NUMBERS = ("cpus", "load", "load_per_cpu", *SIZES, "memory_used_percent", "disk_used_percent", "uptime_days")
TEXTS = ("os", "kernel", "arch", "python")


def measure(mount: str) -> dict[str, Any]:
    """Return the facts of this machine, with the disk at `mount`."""
    import platform

    import psutil

    # Any other path would tell a caller what exists outside the peer's --data-dir.
    if mount != "/" and os.path.normpath(mount) not in {p.mountpoint for p in psutil.disk_partitions(True)}:
        raise BadInput(f"{mount} is not a mount point")
    host, disk, load = psutil.virtual_memory(), psutil.disk_usage(mount), os.getloadavg()[0]
    memory = resources.memory(resources.Memory(host.total, host.available))
    try:
        system = platform.freedesktop_os_release()["PRETTY_NAME"]
    except OSError:
        system = platform.system()
    return {
        "cpus": resources.cores(),
        "load": round(load, 2),
        "load_per_cpu": round(load / (os.cpu_count() or 1), 2),
        "memory": memory.total,
        "memory_free": memory.free,
        "swap_used": psutil.swap_memory().used,
        "disk": disk.total,
        "disk_free": disk.free,
        "memory_used_percent": round(100 - 100 * memory.free / memory.total, 1),
        "disk_used_percent": disk.percent,
        "uptime_days": round((time.time() - psutil.boot_time()) / 86400, 2),
        "os": system,
        "kernel": platform.release(),
        "arch": platform.machine(),
        "python": platform.python_version(),
    }


def identity() -> str:
    """Return the name of this machine's boot, or if that is hidden, its host name."""
    import socket

    return boot_id() or socket.gethostname()


def is_remote(device: str) -> bool:
    """Say whether a mount's device is SERVER:/PATH or //SERVER/PATH, which is one disk everywhere."""
    return ":/" in device or device.startswith("//")
