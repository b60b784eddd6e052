"""Finds tasks by name, in users' files and in the entry points `p2pmr.tasks` (the built-in ones too)."""

import contextlib
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator

import msgspec

from p2pmr.errors import BadInput, UnknownTask
from p2pmr.process.children import Child
from p2pmr.queries.execution import catalog_cache, describing
from p2pmr.queries.execution.calls import Source, TaskInfo
from p2pmr.queries.task import Task

LOAD_SECONDS = 120
LIST, INSTALL, INSTALL_RECORDS, LATEST_INSTALL = ".tasks", ".install", ".orders", ".latest-order"
CERTIFICATES, RENEW, REVOKE = ".certificates", ".renew", ".revoke"
KEYS, NEXT_KEYS, ROTATE = ".keys", ".next-keys", ".rotate"
RESTART = ".restart"
"""The peers' own tasks. No user's has a name that starts with a dot."""
DETACH, RESULT, STOP, DETACHED = "exec.detach", "exec.result", "exec.stop", "exec.list"
"""The tasks of detached commands, which a peer defines itself, since they keep state."""

Catalog = dict[str, TaskInfo]


def discover(paths: Iterable[str | os.PathLike[str]]) -> Catalog:
    """Return the installed tasks, and those in these files and folders."""
    with discovering(paths) as collect:
        return collect()


def in_file(path: str) -> list[TaskInfo]:
    with discovering([path], with_installed=False) as collect:
        return list(collect().values())


@contextlib.contextmanager
def discovering(
    paths: Iterable[str | os.PathLike[str]], with_installed: bool = True
) -> Iterator[Callable[[], Catalog]]:
    """Start `discover` in a child, and yield the function that waits for its result."""
    files, stamp = [os.fsencode(path) for path in paths], catalog_cache.stamp() if with_installed else ""
    cached = catalog_cache.load(stamp) if with_installed else []
    if cached is not None and not files:
        yield lambda: extended({}, cached)
        return
    child = Child("p2pmr.queries.execution.describing")
    child.socket.settimeout(LOAD_SECONDS)

    def collect() -> Catalog:
        try:
            reply = child.channel.receive()
        except EOFError:
            raise BadInput(f"cannot load the tasks: the process that imported them {child.end()}") from None
        except TimeoutError:
            raise BadInput(f"cannot load the tasks: importing them took over {LOAD_SECONDS} s") from None
        tasks, problems, refusal = msgspec.msgpack.decode(reply, type=tuple[list[TaskInfo], list[str], str])
        if refusal:
            raise BadInput(refusal)
        for problem in problems:
            logging.getLogger("p2pmr").warning(problem)
        if cached is None and not problems:
            catalog_cache.store(stamp, [task for task in tasks if task.source.module])
        return extended({}, [*(cached or ()), *tasks])

    try:
        child.channel.send(msgspec.msgpack.encode((files, cached is None)))
        yield collect
    finally:
        child.end()


def extended(catalog: Catalog, tasks: Iterable[TaskInfo]) -> Catalog:
    """Return the catalog with these tasks added. Raises BadInput if a name is taken."""
    catalog = dict(catalog)
    for task in tasks:
        if (other := catalog.setdefault(task.name, task)) is not task:
            raise BadInput(
                f"duplicate task name {task.name!r}: it is in both {other.origin} and {task.origin}"
            )
    return catalog


def describe_in_place(cls: type[Task]) -> TaskInfo:
    """Describe a class that will run in this process."""
    return describing.describe(cls, Source(), getattr(cls, "__module__", "this program"))


def own_task(cls: type[Task]) -> TaskInfo:
    """Describe one of the peer's own tasks, whose name no user's task could have."""
    return describing.describe(cls, Source(), "p2pmr", built_in=True, internal=True)


def describe_class(cls: type[Task]) -> TaskInfo:
    """Describe a class of the hosting program. Unless it runs inline, the peer's children get a copy."""
    import cloudpickle

    task = describe_in_place(cls)
    if task.inline == describing.METHODS:
        return task
    try:
        source = Source(pickled=cloudpickle.dumps(cls), search_path=tuple(map(os.fsencode, sys.path)))
    except Exception as error:
        raise BadInput(
            f"cannot copy {cls.__name__} to a child process ({error}); set inline = True"
        ) from None
    return msgspec.structs.replace(task, source=source)


def unknown_task(name: str, known: Iterable[str]) -> UnknownTask:
    import difflib

    names = sorted({each for each in known if not each.startswith(".")})
    nearest = difflib.get_close_matches(name[:200], names, cutoff=0.5)
    hint = f"did you mean {' or '.join(nearest)}?" if nearest else f"the tasks are {', '.join(names[:30])}"
    return UnknownTask(f"unknown task {name[:200]!r}; {hint}")
