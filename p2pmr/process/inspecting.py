"""Facts about other processes, from /proc or else from psutil, which is slow to import and to ask."""

import os
from typing import NamedTuple

_HAS_PROC = os.path.exists("/proc/self/stat")


class Status(NamedTuple):
    parent: int
    is_running: bool


def pids() -> list[int]:
    """Return the ids of all processes. Raises OSError if they cannot be listed."""
    if _HAS_PROC:
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]
    import psutil

    try:
        return psutil.pids()
    except IndexError:  # /proc is empty
        raise OSError("cannot list processes") from None


def status(pid: int) -> Status:
    """Return a process's status. Raises OSError if it is gone."""
    if _HAS_PROC:
        fields = _stat_fields(pid)
        # A zombie's other threads may still run.
        return Status(int(fields[1]), fields[0] not in b"ZX" or int(fields[17]) > 1)
    import psutil

    try:
        process = psutil.Process(pid)
        return Status(process.ppid(), process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        raise ProcessLookupError from None


def has_variable(pid: int, name: str, value: str) -> bool:
    """Return whether a process was started with this in its environment. Raises OSError if that is hidden."""
    if _HAS_PROC:
        return f"{name}={value}".encode() in _read(f"/proc/{pid}/environ").split(b"\0")
    import psutil

    try:
        return psutil.Process(pid).environ().get(name) == value
    except psutil.Error:
        raise ProcessLookupError from None


def activity(pid: int) -> tuple[bool, float]:
    """Return whether a process is running or waiting for a core, and the CPU seconds that it has used."""
    try:
        fields = _stat_fields(pid)
    except OSError:  # with no /proc, every process counts as blocked
        return False, 0.0
    return fields[0] == b"R", (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _stat_fields(pid: int) -> list[bytes]:
    if fields := _read(f"/proc/{pid}/stat").rpartition(b")")[2].split():
        return fields
    raise ProcessLookupError


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()
