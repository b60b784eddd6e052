"""Reads what `p2pmr sql` is given: the query, its parameters and the caller's own tables."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from p2pmr import values
from p2pmr.errors import BadInput

if TYPE_CHECKING:
    import pyarrow as pa


def query_text(query: str | None, file: str | None) -> str:
    """Return the query from the argument, or else from the file, or else from stdin."""
    if query is not None and file is not None:
        raise BadInput("give the query or --file, not both")
    if query not in (None, "-"):
        return str(query)
    if query is None and file is None and sys.stdin.isatty():
        raise BadInput("sql needs a QUERY; `p2pmr sql --help` says more")
    try:
        data = sys.stdin.buffer.read() if file in (None, "-") else Path(str(file)).read_bytes()
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise BadInput(f"cannot read {file or 'stdin'}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadInput(f"{file or 'stdin'} is not UTF-8; save it as that") from None


def parameters(given: Sequence[str]) -> dict[str, str]:
    """Return the values of --param. They stay text, which DuckDB casts to what their place needs."""
    named: dict[str, str] = {}
    for place, word in enumerate(given, 1):
        name, value = word.split("=", 1) if re.match(r"\w+=", word) else (str(place), word)
        if name in named:
            raise BadInput(f"--param {name} is given twice")
        named[name] = value
    if len({name.isdigit() for name in named}) > 1:
        raise BadInput("give all parameters by name or by place; for a value with = in it, write 1=VALUE")
    return named


def tables(given: Sequence[str]) -> dict[str, "pa.Table"]:
    """Return the tables of --with, by name."""
    found = {}
    for word in given:
        name, _, path = word.partition("=")
        if not (name and path) or name in found:
            raise BadInput(f"--with takes NAME=FILE, with each name once, not {word!r}")
        found[name] = _read(path)
    return found


def _read(path: str) -> "pa.Table":
    """Return a local file's rows, read as the peers would read it."""
    import pyarrow as pa
    from msgspec.structs import replace

    from p2pmr.files import Access, Reader
    from p2pmr.tables.account import Account, sentences
    from p2pmr.tables.scan import describe, scan
    from p2pmr.tables.sql import sources

    try:
        source = sources.by_name(f"./{path}", ()).source
    except BadInput:
        raise BadInput(f"--with reads files that end in .csv, .tsv, .jsonl or .parquet, not {path}") from None
    source, reader, account = replace(source, paths=(path,)), Reader(Access(anywhere=True)), Account()
    schema, batches, size = describe(reader, source, whole=True), [], 0
    for batch in scan(reader, source, schema, account):
        batches.append(batch)
        if (size := size + batch.nbytes) > values.MAX_ARGUMENT_BYTES:
            raise BadInput(f"{path} is past the limit of {values.MAX_ARGUMENT_BYTES >> 20} MiB for --with")
    if faults := reader.unreadable or sentences(account.report())[1:]:
        raise BadInput(f"cannot send {path}: {faults[0]}")
    return pa.Table.from_batches(batches, schema)
