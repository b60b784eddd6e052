"""Describes and scans one peer's part of a table."""

from collections.abc import Iterator

import pyarrow as pa

from p2pmr.files import Reader
from p2pmr.tables.account import USED, Account
from p2pmr.tables.formats import Format
from p2pmr.tables.reading import Batch, batches
from p2pmr.tables.source import FILENAME, Source, TooNarrow, Window, format_of


def describe(reader: Reader, source: Source, *, whole: bool = False) -> pa.Schema:
    """Return the table's own columns and their types, from a sample of the rows or from all of them."""
    format = format_of(source)
    if isinstance(format, Format):
        return format.describe(reader, whole)
    return format.schema


def scan(
    reader: Reader,
    source: Source,
    schema: pa.Schema,
    account: Account,
    *,
    window: Window | None = None,
    all_columns: bool = False,
) -> Iterator[pa.RecordBatch]:
    """Yield this reader's rows with the columns and types of `schema`, and count each line in `account`.

    `filename` may be among the columns. A column that a file lacks is null, and the type string gives any
    cell's own text. Rows whose time is outside `window` may be left out, and then count as filtered.
    Raises TooNarrow if a cell does not fit, or if `schema` should have `all_columns` and lacks one.
    """
    format = format_of(source)
    if isinstance(format, Format):
        yield from format.scan(reader, schema, account, window, all_columns)
        return
    names, timed = None if all_columns else schema.names, format.time_column in schema.names
    known = {name.lower() for name in schema.names}
    for batch in batches(reader, format, names, account, timed=timed, window=window):
        if all_columns and (missed := [name for name in batch.rows.names() if name.lower() not in known]):
            raise TooNarrow(f"the sample had no column {missed[0]!r}")
        account.add(USED, len(batch))
        yield _record_batch(batch, schema)


def _record_batch(batch: Batch, schema: pa.Schema) -> pa.RecordBatch:
    if not schema.names:  # a count needs no column, but the number of rows
        return pa.record_batch({"": pa.nulls(len(batch))}).select([])
    columns = [
        batch.filenames().cast(field.type) if field.name == FILENAME else batch.column(field.name, field.type)
        for field in schema
    ]
    return pa.record_batch(columns, schema=schema)
