"""Finds and ends all that a child started. As a program, it kills the trees given as PID:MARK.

A tree is a set of process groups. A group belongs to it if one of its processes has its parent or its
session's leader in the tree, or if it has inherited the tree's mark in its environment. The mark finds
daemons, which have cut the other ties. Where processes cannot be listed, a tree is the child's own group.
"""

import contextlib
import os
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable

from p2pmr.process import inspecting

MARK = "P2PMR_PROCESS_TREE"
_POLL_SECONDS = 0.05
_KILL_ROUNDS = 10
"""A process may start another group between being found and being killed."""


def stop(leader: int, mark: str, grace: float, pause: Callable[[], object]) -> None:
    """Send a tree SIGTERM, and what is left of it after `grace` seconds SIGKILL.

    At a query's deadline every peer of a local pool may do this at once. So a quick search comes first, and
    `pause` lets their replies get through before the full one. No process gets SIGTERM twice, since a second
    one often means "do not clean up".
    """
    signalled = _with_descendants({leader})
    signal_groups(signalled, signal.SIGTERM, signal.SIGCONT)
    deadline = time.monotonic() + grace
    pause()
    groups = _whole_tree(signalled, leader, mark)
    if groups - signalled:
        signal_groups(groups - signalled, signal.SIGTERM, signal.SIGCONT)
        deadline = time.monotonic() + grace
    while (groups := _running(groups)) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        groups = _running(groups) or _whole_tree(set(), leader, mark)  # what they started as they cleaned up
    if groups:
        kill(leader, mark, groups)


def kill(leader: int, mark: str, known: Iterable[int] = ()) -> None:
    """Kill a tree, to which the groups `known` belong."""
    # These go first, since reading the environment of a process on a hung disk can block.
    signal_groups(killed := _with_descendants({leader, *known}), signal.SIGKILL)
    for _ in range(_KILL_ROUNDS):
        if not (found := _whole_tree(killed, leader, mark) - killed):
            return
        signal_groups(found, signal.SIGKILL)
        killed |= found


def signal_groups(groups: Iterable[int], *numbers: int) -> None:
    """Send each signal to each process group that still exists."""
    for group in groups:
        for number in numbers:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(group, number)


def _with_descendants(groups: set[int]) -> set[int]:
    """Return these groups and those whose leaders descend from them, a link that ends with the parent."""
    started_by = defaultdict(set)
    for pid, group in _groups_by_pid().items():
        if pid == group:
            with contextlib.suppress(OSError):
                started_by[os.getpgid(inspecting.status(pid).parent)].add(group)
    return _reachable(groups, started_by)


def _whole_tree(known: set[int], leader: int, mark: str) -> set[int]:
    """Return all the groups of a tree, by parents, sessions and marks."""
    groups, tied_to, group_of, running = {leader, *known}, defaultdict(set), _groups_by_pid(), set()
    for pid, group in group_of.items():
        with contextlib.suppress(OSError):
            if (status := inspecting.status(pid)).is_running:
                running.add(pid)
                tied_to[group_of.get(status.parent, -1)].add(group)
                tied_to[os.getsid(pid)].add(group)
    for pid in running:
        # Only a leader's mark counts, which spares a service that ran something for the child.
        if (group := group_of[pid]) == pid or group not in running:
            with contextlib.suppress(OSError):
                if inspecting.has_variable(pid, MARK, mark):
                    groups.add(group)
    return _reachable(groups, tied_to)


def _reachable(start: set[int], links: defaultdict[int, set[int]]) -> set[int]:
    found, waiting = set(start), list(start)
    while waiting:
        waiting += (new := links[waiting.pop()] - found)
        found |= new
    return found


def _running(groups: set[int]) -> set[int]:
    """Return those of the groups that have a process which is not a zombie."""
    running, group_of = set(), _groups_by_pid()
    for pid, group in group_of.items():
        with contextlib.suppress(OSError):
            if group in groups and inspecting.status(pid).is_running:
                running.add(group)
    return running if group_of else set(filter(_exists, groups))


def _exists(group: int) -> bool:
    try:
        os.killpg(group, 0)
    except OSError:
        return False
    return True


def _groups_by_pid() -> dict[int, int]:
    """Return each process's group, but for our own group and the system's, which are in no tree."""
    found, spared = {}, {0, 1, os.getpgrp()}
    with contextlib.suppress(OSError):
        for pid in inspecting.pids():
            try:
                if (group := os.getpgid(pid)) not in spared:
                    found[pid] = group
            except OSError:
                continue
    return found


if __name__ == "__main__":
    for tree in sys.argv[1:]:
        its_leader, _, its_mark = tree.partition(":")
        kill(int(its_leader), its_mark)
