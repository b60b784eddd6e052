"""The files in which invited peers keep their keys. Each has its own, also where peers share a home.

A file belongs to an invitation and a host, and a running peer holds its lock. So a second peer on a host
takes the next file. 0.1.0 had one file for each invitation, which the first peer to start takes over.
"""

import contextlib
import fcntl
import itertools
import threading
from collections.abc import Iterator
from pathlib import Path

from p2pmr.common import home
from p2pmr.errors import BadInput

_held = set[Path]()
"""This process's locks, which the kernel would grant it twice."""
_changing = threading.Lock()


def of_this_host(invitation: str) -> Path:
    """Return the file of the first peer that enrolled on this host, or would."""
    return _or_unnumbered(invitation, _numbered(invitation, 0))


@contextlib.contextmanager
def claimed(invitation: str, can_enrol: bool) -> Iterator[Path]:
    """Yield a file that no other peer uses meanwhile. It is absent if the peer has yet to enrol."""
    with contextlib.ExitStack() as locks:
        path = next(p for n in itertools.count() if _lock(p := _numbered(invitation, n), locks))
        if not path.exists():
            with contextlib.suppress(OSError):
                _unnumbered(invitation).rename(path)
        if not (path.exists() or can_enrol):
            _take_from_earlier_host_name(invitation, path)
        yield _or_unnumbered(invitation, path)  # which stays where it is in a home that cannot be written


def _or_unnumbered(invitation: str, path: Path) -> Path:
    return next(filter(Path.exists, (path, _unnumbered(invitation))), path)


def _take_from_earlier_host_name(invitation: str, path: Path) -> None:
    """Move the home's only file to `path`, if it is not in use. Its host is taken to have been renamed."""
    others = list(path.parent.glob(f"{invitation}@*.json"))
    with contextlib.ExitStack() as locks, contextlib.suppress(OSError):
        if len(others) == 1 and _lock(others[0], locks):
            others[0].rename(path)


def _lock(path: Path, locks: contextlib.ExitStack) -> bool:
    """Lock a file until `locks` is closed, and return False if another peer has it."""
    with _changing:
        if path in _held:
            return False
        try:
            home.make_private(path.parent)
            file = locks.enter_context(path.with_suffix(".lock").open("wb"))
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # unlike flock's, no forked child keeps it
        except BlockingIOError:
            file.close()
            return False
        except (OSError, BadInput):  # the home cannot be written, or has no locks
            pass
        _held.add(path)
        locks.callback(_held.discard, path)
        return True


def _numbered(invitation: str, number: int) -> Path:
    return home.folder() / "enrolled" / f"{invitation}@{home.this_host()}@{number}.json"


def _unnumbered(invitation: str) -> Path:
    return home.folder() / "enrolled" / f"{invitation}.json"
