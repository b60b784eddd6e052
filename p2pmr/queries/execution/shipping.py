"""Packs a task as bytes, to travel with a query or to be installed."""

import os
import re
import time
from functools import lru_cache
from pathlib import Path

import msgspec
from msgspec.structs import replace

from p2pmr.common import loading
from p2pmr.errors import BadInput
from p2pmr.queries.execution import catalog
from p2pmr.queries.execution.calls import Source, TaskInfo
from p2pmr.queries.trust import signing
from p2pmr.queries.trust.credentials import Credentials

_SPEC = re.compile(r"(?P<path>.*\.py)(?::(?P<name>[\w.:-]+))?", re.S)
INSTALL_PURPOSE = "install-order"
RECORD_SECONDS = 100 * 365 * 24 * 3600.0
"""A record's lifetime, which in effect is that of the operator's certificate."""

SignedRecord = tuple[bytes, bytes]


class InstallRecord(msgspec.Struct, frozen=True):
    """What an operator signs to install a task, or with no code to remove it. Peers pass it to newcomers."""

    name: str
    code: bytes
    on: str | None
    given: float
    """The time, but later than every record that the pool then had, as clocks differ."""


def is_file(task: str) -> bool:
    """Return whether this is FILE.py or FILE.py:NAME, and not a task's name."""
    return _SPEC.fullmatch(task) is not None


def tasks_in(spec: str) -> list[TaskInfo]:
    """Return the file's tasks as they are now, or the one that is named by its task name or class."""
    match = _SPEC.fullmatch(spec)
    if not match:
        raise BadInput(f"{spec!r} is not FILE.py or FILE.py:NAME")
    found = _described(match["path"], loading.read(Path(match["path"])))
    chosen = [task for task in found if match["name"] in (None, task.name, task.source.attribute)]
    if not chosen:
        raise catalog.unknown_task(match["name"], (task.name for task in found))
    return chosen


@lru_cache(maxsize=16)
def _described(path: str, _content: loading.SourceFile) -> list[TaskInfo]:
    """Return a file's tasks. Importing takes a child process, so an unchanged file is described once."""
    return catalog.in_file(path)


def task_in(spec: str) -> TaskInfo:
    task, *others = tasks_in(spec)
    if others:
        choices = ", ".join(each.name for each in (task, *others))
        raise BadInput(f"{spec} has several tasks ({choices}); choose one, as in {spec}:{task.name}")
    return task


def pack(task: TaskInfo) -> bytes:
    return msgspec.msgpack.encode(_portable(task), order="deterministic")


def unpack(data: bytes) -> TaskInfo:
    try:
        return _portable(msgspec.msgpack.decode(data, type=TaskInfo))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadInput(f"damaged task: {error}") from None


def time_after(latest: float) -> float:
    """Return the time for a new install record, which is later than `latest`.

    It is capped, so that a peer which lies about the latest cannot make a record the last ever.
    """
    now = time.time()
    return max(now, min(latest, now + RECORD_SECONDS) + 0.001)


def signed(own: Credentials | None, record: InstallRecord) -> SignedRecord:
    encoded = msgspec.msgpack.encode(record)
    return encoded, signing.sign(own, INSTALL_PURPOSE, encoded, RECORD_SECONDS)


def _portable(task: TaskInfo) -> TaskInfo:
    """Return the task with only its source text, and never inline, since a peer could not unload it."""
    if task.source.file is None:
        raise BadInput("only a task in a file can be sent to peers")
    file = loading.SourceFile(os.path.basename(task.source.file.path), task.source.file.code)
    source, origin = Source(task.source.attribute, file=file), os.path.basename(task.origin)
    # An edit is a new version, whatever the class declares.
    version = task.version if task.version.endswith(file.digest) else f"{task.version}+{file.digest}"
    return replace(task, version=version, source=source, origin=origin, inline=frozenset(), built_in=False)
