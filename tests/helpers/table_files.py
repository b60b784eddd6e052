"""Reads files as one table, as SQL does."""

from pathlib import Path

import pyarrow as pa

from p2pmr.files.access import Access
from p2pmr.files.reader import Reader
from p2pmr.tables.account import Account
from p2pmr.tables.scan import describe, scan
from p2pmr.tables.source import Source, TooNarrow


def table_of(folder: Path, format, *contents, **options):
    """Return the table, and the number of malformed records."""
    paths = [folder / f"part{number}" for number in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content.encode(errors="surrogateescape"))
    source = Source(format=format, paths=tuple(map(str, paths)), **options)

    def attempt(whole):
        reader, account = Reader(Access(anywhere=True)), Account()
        schema = describe(reader, source, whole=whole)
        reader.unreadable.clear()
        table = pa.Table.from_batches(list(scan(reader, source, schema, account, all_columns=True)), schema)
        if reader.unreadable:
            raise ValueError(reader.unreadable[0])
        table.validate(full=True)
        return table, account.counts.get("malformed", 0)

    try:
        return attempt(whole=False)
    except TooNarrow:
        return attempt(whole=True)
