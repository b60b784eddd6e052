"""A cache of the built-in tasks' descriptions, which spares each start a child that would import them all.

It holds while no package is installed or removed, and no file of p2pmr changes. Where another package
brings a task there is no cache, as that task may depend on anything.
"""

import contextlib
import hashlib
import os
import sys

import msgspec

from p2pmr.common import PACKAGE_FOLDER, home
from p2pmr.errors import BadInput
from p2pmr.queries.execution.calls import TaskInfo

FILE = "tasks.cache"


def stamp() -> str:
    """Return a digest that changes with whatever the descriptions depend on."""
    # The first place is the program's own folder, which a child does not look in.
    paths = [*sys.path[not sys.flags.safe_path :], *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    for folder, inner, names in os.walk(PACKAGE_FOLDER):
        inner[:] = set(inner) - {"__pycache__"}
        paths += [f"{folder}/{name}" for name in names if name.endswith(".py")]
    changes = sorted((path, os.stat(path).st_ctime_ns) for path in paths if os.path.exists(path))
    return hashlib.sha256(ascii(changes).encode()).hexdigest()


def load(current: str) -> list[TaskInfo] | None:
    """Return the cached descriptions, or None unless they were stored with the `current` stamp."""
    with contextlib.suppress(OSError, msgspec.DecodeError, UnicodeDecodeError):
        kept, tasks = msgspec.msgpack.decode(
            (home.folder() / FILE).read_bytes(), type=tuple[str, list[TaskInfo]]
        )
        return tasks if kept == current else None
    return None


def store(current: str, tasks: list[TaskInfo]) -> None:
    """Cache the descriptions, if all are of built-in tasks and the home folder exists."""
    if all(task.built_in for task in tasks):
        with contextlib.suppress(BadInput):
            home.write_private(home.folder() / FILE, msgspec.msgpack.encode((current, tasks)))
