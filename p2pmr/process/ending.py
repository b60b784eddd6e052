"""Finds and ends all that a child started. As a program, it kills the trees given as PID:MARK.

A process belongs to a child's tree if its parent, its group's leader or its session's leader does, or if
it has inherited the child's mark in its environment. The mark finds daemons, which have cut all other ties.
"""

import contextlib
import os
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

MARK = "P2PMR_PROCESS_TREE"
_LOOK_SECONDS = 0.02
_KILL_ROUNDS = 10
"""A process may fork between being found and being killed."""


def end(leader: int, mark: str, grace: float = 0) -> None:
    """End a tree: SIGTERM if it has any `grace`, and after that many seconds SIGKILL."""
    deadline, members = time.monotonic() + grace, _members(leader, mark)
    if grace:
        _signal(leader, members or (), signal.SIGTERM, signal.SIGCONT)
        while members != set() and time.monotonic() < deadline:
            time.sleep(_LOOK_SECONDS)
            if members and not any(map(_is_running, members)):
                members = _members(leader, mark)  # what they started as they cleaned up
    killed: set[psutil.Process] = set()
    for _ in range(_KILL_ROUNDS):
        _signal(leader, members or (), signal.SIGKILL)
        killed |= members or set()
        if not members or not (members := (_members(leader, mark) or set()) - killed):
            return


def signal_group(leader: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


def _signal(leader: int, members: Iterable["psutil.Process"], *numbers: int) -> None:
    """Send each signal once to every process, since a second SIGTERM often means "do not clean up"."""
    for number in numbers:
        signal_group(leader, number)
        for member in members:
            with contextlib.suppress(OSError):
                if _is_running(member) and os.getpgid(member.pid) != leader:
                    os.kill(member.pid, number)


def _members(leader: int, mark: str) -> "set[psutil.Process] | None":
    """Return the running processes of a tree, or None if this system does not let us list processes."""
    import psutil

    try:
        pids = psutil.pids()
    except (OSError, IndexError):
        return None
    processes, tied_to, own_group = {}, defaultdict(list), os.getpgrp()
    for pid in pids:
        with contextlib.suppress(psutil.Error, OSError):
            if (group := os.getpgid(pid)) != own_group:
                process = psutil.Process(pid)
                for other in (process.ppid(), group, os.getsid(pid)):
                    tied_to[other].append(pid)
                processes[pid] = process
    born = processes[leader].create_time() if leader in processes else 0
    waiting = [leader, *(pid for pid, each in processes.items() if _has_mark(each, mark, born))]
    found = set(waiting)
    while waiting:
        new = set(tied_to[waiting.pop()]) - found
        found |= new
        waiting += new
    return {processes[pid] for pid in found & processes.keys() if _is_running(processes[pid])}


def _has_mark(process: "psutil.Process", mark: str, born: float) -> bool:
    import psutil

    try:
        return process.create_time() >= born and process.environ().get(MARK) == mark
    except (psutil.Error, OSError):
        return False


def _is_running(process: "psutil.Process") -> bool:
    import psutil

    try:
        has_ended = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        return not has_ended and process.is_running()
    except (psutil.Error, OSError):
        return False


if __name__ == "__main__":
    for tree in sys.argv[1:]:
        pid, _, its_mark = tree.partition(":")
        end(int(pid), its_mark)
