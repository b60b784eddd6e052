import os
from datetime import UTC, datetime
from functools import reduce
from types import SimpleNamespace

import pyarrow as pa
import pytest
from pool_readers import pool_reader

from p2pmr.files.access import Access
from p2pmr.tables.account import Account
from p2pmr.tables.scan import describe, scan
from p2pmr.tables.source import Source

WRITTEN = datetime(2026, 3, 2, tzinfo=UTC).timestamp()


def scanned(source, columns, peers):
    readers = [pool_reader(Access(anywhere=True), index, peers) for index in range(peers)]
    schema = describe(readers[0].unshared(), source)
    if isinstance(columns, str):
        schema = pa.schema(
            schema.field(n) if n in schema.names else (n, pa.string()) for n in columns.split()
        )
    accounts = [Account() for _ in readers]
    batches = [
        b for pair in zip(readers, accounts, strict=True) for b in scan(pair[0], source, schema, pair[1])
    ]
    table = pa.Table.from_batches(batches, schema)
    table.validate(full=True)
    return SimpleNamespace(
        rows=[tuple(row.values()) for row in table.to_pylist()],
        columns=table.to_pydict(),
        types=dict(zip(schema.names, map(str, schema.types), strict=True)),
        lines=reduce(Account.merged, accounts).report(),
        unreadable=sorted({message for reader in readers for message in reader.unreadable}),
    )


@pytest.fixture
def read(tmp_path):
    """The table of some text, or of several files, which must be the same for each number of peers."""

    def read(format, texts, columns=None, peers=(1, 3), zone="UTC", **options):
        for name, text in (texts if isinstance(texts, dict) else {"log": texts}).items():
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
            os.utime(tmp_path / name, (WRITTEN, WRITTEN))
        source = Source(format=format, paths=(str(tmp_path),), zone=zone, **options)
        first, *others = (scanned(source, columns, count) for count in peers)
        for other in others:
            assert (other.rows, other.lines) == (first.rows, first.lines)
            assert bool(other.unreadable) == bool(first.unreadable)
        return first

    return read
