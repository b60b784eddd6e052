"""Reads a piece of a log as typed rows, through the formats of `p2pmr.tables`."""

from collections.abc import Iterable, Iterator
from functools import lru_cache, reduce
from typing import cast

import pyarrow as pa
from msgspec import UNSET

from p2pmr.errors import BadInput
from p2pmr.files.splits import Split
from p2pmr.jobs.state.records import UNTYPED_LOGS, LogOptions, Settings
from p2pmr.tables.formats import Read, TextFormat
from p2pmr.tables.reading import Batch, runs
from p2pmr.tables.registry import format_of
from p2pmr.tables.scan import _schema as schema_of
from p2pmr.tables.schemas import merge_schemas
from p2pmr.tables.source import Source
from p2pmr.tables.times import zone_named


@lru_cache(1)
def text_format(settings: Settings) -> TextFormat:
    """Return the job's log format. Raises BadInput if its options are wrong."""
    log = _options(settings)
    zone_named(log.zone)
    source = Source(
        format=settings.input_format,
        encoding=settings.encoding,
        log_format=log.log_format,
        pattern=log.pattern,
        zone=log.zone,
        date_order=log.date_order,
    )
    return cast(TextFormat, format_of(source))


def batches(settings: Settings, read: Read, split: Split) -> Iterator[Batch]:
    format, options = text_format(settings), _options(settings)
    # While the types are being settled, all columns are looked at.
    is_typed = options.columns or settings.input_format not in UNTYPED_LOGS
    names = [*options.names] if options.names and is_typed else None
    if names and format.time_column in names:
        names += format.time_names
    return (Batch(format, [run], names) for run in runs(format, read, split))


def _options(settings: Settings) -> LogOptions:
    return LogOptions() if settings.log is UNSET else settings.log


def check(settings: Settings) -> None:
    """Raise BadInput if the format's options are wrong, or the job wants a column that the log lacks."""
    format, options = text_format(settings), _options(settings)
    schema = _decoded(options.columns) if options.columns else format.schema
    if options.columns or format.other_columns is not None:
        known = [*schema.names, *(format.other_columns or ())]
        for name in set(options.names).difference(known):
            raise BadInput(f"the log has no column {name!r}; it has {', '.join(known)}")


def typed(batch: Batch, settings: Settings) -> pa.RecordBatch:
    """Return a batch's rows, in the types that were settled for the job or else in the format's own."""
    format, options = batch.format, _options(settings)
    types = _types(_decoded(options.columns) if options.columns else format.schema)
    # An access log's further columns depend on its file. Syslog's would depend on where a batch is cut.
    further = batch.rows.names() if settings.input_format == "access" else format.other_columns or ()
    names = list(dict.fromkeys(options.names or [*types, *further]))
    return pa.record_batch([batch.column(name, types.get(name)) for name in names], names)


def columns(found: Iterable[Batch], settings: Settings) -> bytes:
    """Return the columns and types that hold all these rows, as a serialized schema."""
    return _encoded(reduce(merge_schemas, map(schema_of, found), text_format(settings).schema))


def merged(schemas: Iterable[bytes]) -> bytes:
    """Return the serialized schema that holds them all. That is the first itself, if it does."""
    first, *others = schemas
    both = reduce(merge_schemas, map(_decoded, others), _decoded(first))
    return first if _types(both) == _types(_decoded(first)) else _encoded(both)


def _types(schema: pa.Schema) -> dict[str, pa.DataType]:
    return {field.name: field.type for field in schema}


def _encoded(schema: pa.Schema) -> bytes:
    return bytes(schema.serialize())


@lru_cache(1)
def _decoded(data: bytes) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(data))
