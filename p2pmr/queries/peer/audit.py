"""The audit files: who had this peer run what, with which arguments.

Arguments and the texts of failures may hold secrets, and a peer's log often lies in a folder that it serves.
So they go here, into the home, which no peer serves.
"""

import contextlib
import hashlib
import os
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

from p2pmr import values
from p2pmr.common import home, logs
from p2pmr.errors import Error
from p2pmr.queries.execution.command import as_bytes
from p2pmr.queries.node.events import Traits
from p2pmr.queries.node.query import Query

FORMAT = 1
MAX_FILE_BYTES = 16 << 20
MAX_DATA_BYTES = 256 << 10
"""An argument of a user's task that is larger than this is recorded as its hash."""


class Audit:
    """Writes one peer's audit files. With no name, as in a local pool, it writes nothing."""

    def __init__(self, name: str | None) -> None:
        self._folder = home.folder() / "audit" / quote(name, safe="")[:200] if name else None
        self._has_warned = False

    @property
    def is_kept(self) -> bool:
        return self._folder is not None

    def write(self, event: str, query: Query, runs_code: bool, **fields: Any) -> None:
        """Append a record. Work that runs code has its own file, so that no reader can push it out."""
        if self._folder is None:
            return
        head = {"format": FORMAT, "time": datetime.now(UTC).isoformat(), "event": event}
        record = head | {"query": query.id[:200], "task": query.task[:200], **fields}
        try:
            path = self._folder / ("commands.jsonl" if runs_code else "queries.jsonl")
            _append(path, values.to_json(record).encode() + b"\n")
            self._has_warned = False
        except (OSError, Error) as error:  # a full disk is just when an operator needs to run a command
            if not self._has_warned:
                why = error.strerror if isinstance(error, OSError) else type(error).__name__
                logs.warning(f"work goes unaudited until {self._folder} can be written", why=why)
            self._has_warned = True


def arguments_of(query: Query, task: Traits) -> dict[str, Any]:
    """Return the query's arguments as the fields of a record."""
    fields: dict[str, Any] = {}
    if query.payload:
        digest = hashlib.sha256(query.payload.digests).hexdigest()
        fields["payload"] = {"bytes": query.payload.size, "digest": digest}
    for name, encoded in (("arguments", query.map_arg), ("reduce_arg", query.reduce_arg)):
        is_data = len(encoded) > MAX_DATA_BYTES and not (task.built_in or task.runs_code)
        if not (is_data or query.task.startswith(".")):
            with contextlib.suppress(Error):
                if (argument := values.decode(encoded)) is not None:
                    fields[name] = argument
                if isinstance(argument, dict):
                    argument.pop("stdin", None)  # it is how a secret is handed to a command
                    if task.built_in and isinstance(tables := argument.get("tables"), dict):
                        argument["tables"] = {name: _sha256_of(rows) for name, rows in tables.items()}
                    if task.built_in and (script := argument.pop("script", None)) is not None:
                        argument["script_sha256"] = _sha256_of_script(script)
                continue
        if encoded != values.NONE:
            fields[f"{name}_sha256"] = hashlib.sha256(encoded).hexdigest()
    return fields


def _sha256_of(value: Any) -> str:
    return hashlib.sha256(values.encode(value)).hexdigest()


def _sha256_of_script(script: Any) -> str:
    """Return the digest that `sha256sum` gives for the script's file."""
    data = as_bytes(script)
    return hashlib.sha256(data).hexdigest() if isinstance(data, bytes) else _sha256_of(data)


def program_in(arguments: Any) -> str:
    """Return the program that these arguments of `exec` start, with nothing of what it is given."""
    if isinstance(arguments, dict):
        arguments = "/bin/sh" if arguments.get("shell") else arguments.get("command")
    first = arguments[0] if isinstance(arguments, list | tuple) and arguments else arguments
    # A whole command line, or NAME=VALUE, is often given in its place by mistake.
    return re.split(r"[^\w./+-]", first[:200])[0] if isinstance(first, str) else ""


def _append(path: Path, line: bytes) -> None:
    """Append a line. The file is opened each time, so it may be moved or removed while the peer runs."""
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
    try:
        file = os.open(path, flags, 0o600)
    except FileNotFoundError:
        home.make_private(path.parent)
        file = os.open(path, flags, 0o600)
    try:
        size = os.fstat(file).st_size
        if size and size + len(line) > MAX_FILE_BYTES:
            path.replace(f"{path}.1")
            _append(path, line)
        elif os.write(file, line) < len(line):
            os.ftruncate(file, size)
            raise OSError(0, "the disk is full")
    finally:
        os.close(file)
