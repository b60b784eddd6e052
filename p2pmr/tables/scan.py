"""Describes and scans one peer's part of a table."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from itertools import islice

import cachetools
import pyarrow as pa

from p2pmr.errors import BadInput
from p2pmr.files.reader import Reader
from p2pmr.files.splits import Split
from p2pmr.tables.account import USED, Account
from p2pmr.tables.formats import Format, Limit, Read, TextFormat
from p2pmr.tables.path_columns import WITH_FOLDER_COLUMNS, PathColumns
from p2pmr.tables.reading import Batch, batches, runs, share
from p2pmr.tables.registry import format_of
from p2pmr.tables.schemas import merge_schemas
from p2pmr.tables.source import FILENAME, Source, TooNarrow
from p2pmr.tables.system.table import NOBODY, Peer, SystemTable
from p2pmr.tables.times import Window

_LONGEST_REPEAT = 2 * 3600 * 10**6
SAMPLE_FILES = 8
SAMPLE_BYTES = 1 << 17
NAMES_SAMPLE_BYTES = 1 << 12
"""Enough for a format that fixes its types, where a sample shows only which columns there are."""
REMEDIES = {
    "time": "its stamps are missing, or in no form that can be read; PST or the like needs the option zone",
    "duration": "give the server's format string as log_format",
}
"""The columns of a log that are null where they cannot be read, and what to say if they always are."""
_samples: cachetools.LRUCache[object, pa.Schema] = cachetools.LRUCache(32)


def describe(reader: Reader, source: Source, *, whole: bool = False) -> pa.Schema:
    """Return the table's own columns and their types, from a sample of the rows or from all of them."""
    format = format_of(source)
    if isinstance(format, Format):
        return format.describe(reader, whole)
    read, splits = share(reader, format)
    if whole:
        schema = _merged_schema(format, batches(reader, format, None, Account()))
    else:
        schema = _sampled_schema(format, read, tuple(splits[:: len(splits) // SAMPLE_FILES + 1]))
    if source.format not in WITH_FOLDER_COLUMNS:
        return schema
    return PathColumns(reader, source).added_to(schema, (split.file for split in splits))


def _merged_schema(format: TextFormat, found: Iterator[Batch]) -> pa.Schema:
    return reduce(merge_schemas, map(_schema, found), format.schema)


def _sampled_schema(format: TextFormat, read: Read, splits: tuple[Split, ...]) -> pa.Schema:
    """Return the schema of these files' first rows. It is kept while none of them changes."""
    versions = tuple(split.file.version() for split in splits)
    key = format.source, splits, versions
    if (schema := _samples.get(key)) is None:
        schema = _merged_schema(format, _sample(format, read, splits))
        if all(versions):
            _samples[key] = schema
    return schema


def _sample(format: TextFormat, read: Read, splits: Sequence[Split]) -> Iterator[Batch]:
    is_typed = format.other_columns is not None and pa.null() not in format.schema.types
    size = NAMES_SAMPLE_BYTES if is_typed else SAMPLE_BYTES
    for split in splits:
        with suppress(BadInput):  # the scan meets it again, and names it
            for run in islice(runs(format, read, split), 1):
                start = run.text[: run.text.find(b"\n", size) + 1]
                end = run.parser.end_of_records(start) if start else None
                yield Batch(format, [run._replace(text=run.text[: end or None])], None)


def _schema(batch: Batch) -> pa.Schema:
    fixed = batch.format.schema
    typed = {field.name.lower(): field for field in fixed if field.type != pa.null()}
    if batch.format.source.all_varchar:
        return pa.schema((name, pa.string()) for name in batch.rows.names())
    names = {name.lower(): name for name in (*fixed.names, *batch.rows.names())}
    return pa.schema(typed.get(key) or batch.rows.type_of(name) for key, name in names.items())


def scan(
    reader: Reader,
    source: Source,
    schema: pa.Schema,
    account: Account,
    *,
    window: Window | None = None,
    limits: Sequence[Limit] = (),
    all_columns: bool = False,
    dictionaries: bool = False,
    peer: Peer = NOBODY,
    needed: Collection[str] = (),
) -> Iterator[pa.RecordBatch]:
    """Yield this reader's rows with the columns and types of `schema`, and count each line in `account`.

    `filename` may be among the columns. A column that a file lacks is null, and the type string gives any
    cell's own text. Rows outside `window` or `limits` may be left out, and then count as filtered.
    Raises TooNarrow if a cell does not fit, or if `schema` should have `all_columns` and lacks one.
    With `dictionaries`, a text column may be a dictionary in every batch. Only system tables need `peer`.
    If no row has one of the `needed` columns, which are among `REMEDIES`, that goes in `reader.unreadable`.
    """
    format = format_of(source)
    if isinstance(format, SystemTable):
        yield from format.batches(reader, schema, peer)
        return
    if isinstance(format, Format):
        yield from format.scan(reader, schema, account, all_columns, dictionaries, limits)
        return
    names, timed = None if all_columns else schema.names, format.time_column in schema.names
    if window and window.until is not None and not format.time_column:
        # A cell has the earlier of two equal hours, while its row may have the later.
        window = window._replace(until=window.until + _LONGEST_REPEAT)
    known = {name.lower() for name in schema.names}
    paths, lacking, has_rows = PathColumns(reader, source), set(needed), False
    for batch in batches(reader, format, names, account, timed=timed or bool(window), window=window):
        files = [run.split.file for run in batch.runs]
        folders = paths.names(files) if source.format in WITH_FOLDER_COLUMNS else []
        if all_columns and (missed := [n for n in (*batch.rows.names(), *folders) if n.lower() not in known]):
            raise TooNarrow(f"the sample had no column {missed[0]!r}")
        account.add(USED, len(batch))
        rows, has_rows = _record_batch(batch, schema, paths, folders), True
        lacking = {name for name in lacking if rows[name].null_count == len(rows)}
        yield rows
    for name in sorted(lacking) if has_rows else ():
        if not (window and _has_any(reader, format, name)):  # it may be in the lines that were skipped
            reader.unreadable.append(f"no line of {', '.join(source.paths)} has a {name}; {REMEDIES[name]}")


def _has_any(reader: Reader, format: TextFormat, name: str) -> bool:
    """Return whether any of this reader's rows has a value in a column."""
    kind = format.schema.field(name).type
    every = batches(reader, format, [name], Account(), timed=True)
    return any(batch.column(name, kind).null_count < len(batch) for batch in every)


def _record_batch(batch: Batch, schema: pa.Schema, paths: PathColumns, folders: list[str]) -> pa.RecordBatch:
    if not schema.names:  # a count needs no column, but the number of rows
        return pa.record_batch({"": pa.nulls(len(batch))}).select([])
    hidden = set(map(str.lower, batch.rows.names())) if folders else set()
    from_path = set(map(str.lower, folders)) - hidden
    files = [run.split.file for run in batch.runs]
    columns = [
        paths.column(field, files).take(batch.owners(batch.rows.starts))
        if field.name == FILENAME or field.name.lower() in from_path
        else batch.column(field.name, field.type)
        for field in schema
    ]
    return pa.record_batch(columns, schema=schema)
