"""Keeps a long-lived process from running a mix of two releases, when pip replaces p2pmr under it."""

import os
import sys

from p2pmr import common
from p2pmr.errors import Error

REPLACED = "p2pmr was replaced on disk after the peer started; restart the peer"


class _Replaced(Error, ImportError):
    """An import that was refused. As one of our errors, it is shown with no traceback."""


def _stamp() -> tuple[int, int] | None:
    """Return the time and size of the file that states the version. Every install writes that anew."""
    try:
        status = os.stat(common.__file__)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


_AT_START = _stamp()


def is_replaced() -> bool:
    """Return whether the files on disk are no longer those that this process started from."""
    return _stamp() != _AT_START


class _Guard:
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name.startswith("p2pmr.") and is_replaced():
            raise _Replaced(REPLACED)


def guard_imports() -> None:
    """Make this process refuse to import any more of p2pmr once that is replaced."""
    sys.meta_path.insert(0, _Guard())
