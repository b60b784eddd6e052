"""Writes Parquet output: the columns `key` and `value`, with one schema in all parts."""

import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from p2pmr import values
from p2pmr.errors import BadInput
from p2pmr.jobs.adapters.buffer import decode_all
from p2pmr.jobs.attempt_context import Context
from p2pmr.jobs.attempts.outputs import EncodingSink
from p2pmr.jobs.shuffle import arrow_types, common_types
from p2pmr.jobs.state.records import Settings

ROW_GROUP_BYTES = 16 << 20
MAX_FIELDS = 1000
"""Dicts with more different keys than this are a map, if their values have a type in common."""
_UNTYPED = pa.schema({"key": pa.null(), "value": pa.null()})


class ParquetOutput(EncodingSink):
    """Writes one part as Parquet. The types are known only at the end, so the records wait in a file."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        encode = values.encoder()
        self._encode = lambda key, value: encode([[*key] if type(key) is tuple else key, value])
        self._spool = context.cleanup.enter_context(tempfile.TemporaryFile(dir=context.scratch))  # noqa: SIM115
        self._spooled: list[tuple[pa.Schema, int]] = []

    def add_columns(self, key: pa.Array, value: pa.Array) -> None:
        self._context.commit.records_out += len(key)
        self._keep(key, value)

    def _write(self, items: list[bytes]) -> None:
        key, value = zip(*decode_all(len(items), b"".join(items)), strict=True)
        self._keep(_key_column(key), typed_column(value))

    def _keep(self, key: pa.Array, value: pa.Array) -> None:
        key, value = (storable(column, self._context.settings) for column in (key, value))
        batch = pa.record_batch({"key": key, "value": value})
        self._spooled.append((batch.schema, self._spool.write(batch.serialize())))

    def finish(self) -> None:
        schema = common_schema([schema for schema, _ in self._spooled] or [_UNTYPED])
        self._spool.seek(0)
        batches = (pa.ipc.read_record_batch(self._spool.read(size), kind) for kind, size in self._spooled)
        upload = self._context.upload()
        write(self._context, upload, schema, batches)
        self._context.commit.part = upload.finish()
        self._context.commit.schema = schema.serialize().to_pybytes()


def pair_table(pairs: Sequence[tuple[Any, Any]]) -> pa.Table:
    """Return pairs as the columns `key` and `value`."""
    names, items = [key for key, _ in pairs], [value for _, value in pairs]
    return pa.table({"key": _key_column(names), "value": typed_column(items)})


def _key_column(keys: Sequence[Any]) -> pa.Array:
    if keys and set(map(type, keys)) <= {list, tuple}:
        keys = [{str(place): part for place, part in enumerate(parts)} for parts in keys]
    return arrow_types.from_python(keys)


def typed_column(items: Sequence[Any]) -> pa.Array:
    """Return values as a column. Counters, and dicts whose keys cannot name fields, become maps."""
    if not _needs_care(items):
        return arrow_types.from_python(items)
    kinds = set(map(type, items)) - {type(None)}
    if set in kinds:
        encode = values.encoder(plain=True)  # which sorts them
        return typed_column([values.decode(encode(item)) if type(item) is set else item for item in items])
    if kinds <= {dict, Counter}:
        keys = list(chain.from_iterable(filter(None, items)))
        if Counter in kinds or set(map(type, keys)) != {str}:
            return _map_column(items, keys)
        if len(set(keys)) > MAX_FIELDS:
            with suppress(BadInput):
                return _map_column(items, keys)
    return arrow_types.composed(items, typed_column, "they are of several kinds")


def _map_column(items: Sequence[Any], keys: Sequence[Any]) -> pa.Array:
    if None in keys:
        raise BadInput("Parquet cannot hold a dict or a Counter with the key None")
    dicts = [item or {} for item in items]
    return pa.MapArray.from_arrays(
        pa.array([0, *accumulate(map(len, dicts))], pa.int32()),
        _key_column(keys) if keys else pa.array([], pa.string()),
        typed_column([value for each in dicts for value in each.values()]),
        mask=pa.array([item is None for item in items], pa.bool_()),
    )


def _needs_care(items: Sequence[Any]) -> bool:
    """Say whether there is a set, or what may become a map, at any depth."""
    kinds = set(map(type, items))
    if kinds.isdisjoint((dict, list)) or not kinds.isdisjoint((set, Counter)):
        return not kinds.isdisjoint((set, Counter))
    dicts = [item for item in items if type(item) is dict] if dict in kinds else []
    keys = set(chain.from_iterable(dicts))
    if not all(dicts) or len(keys) > MAX_FIELDS or set(map(type, keys)) - {str}:
        return True
    lists = [item for item in items if type(item) is list] if list in kinds else []
    return _needs_care(list(chain.from_iterable(chain(lists, map(dict.values, dicts)))))


def storable(column: pa.Array, settings: Settings) -> pa.Array:
    """Return a column in types that other programs read."""
    is_text = settings.input_format in ("csv", "auto") and settings.encoding == "utf-8"
    return _valid(arrow_types.retyped(column, common_types.as_in_files), is_text)


def _valid(column: pa.Array, is_text: bool) -> pa.Array:
    """Return a column that Parquet can hold.

    Parquet's text must be UTF-8, so text with stray bytes is stored as binary. If the input `is_text`, as
    a spreadsheet's is, they show that it is in another encoding.
    """
    if pa.types.is_struct(column.type) and column.type.num_fields:
        parts = [_valid(part, is_text) for part in column.flatten()]
        return pa.StructArray.from_arrays(parts, [field.name for field in column.type], mask=column.is_null())
    if (
        arrow_types.is_list(column.type)
        and (items := _valid(column.values, is_text)).type != column.type.value_type
    ):
        return column.cast((pa.list_ if pa.types.is_list(column.type) else pa.large_list)(items.type))
    if pa.types.is_map(column.type):
        kind = pa.map_(_valid(column.keys, is_text).type, _valid(column.items, is_text).type)
        return column if kind == column.type else column.cast(kind)
    if not arrow_types.is_text(column.type):
        return column
    raw = column.cast(pa.binary())
    try:
        return raw.cast(pa.string())
    except pa.ArrowInvalid:
        if is_text:
            raise BadInput(
                "the input is not UTF-8, as a table must be: give --encoding, such as cp1252 for Excel"
            ) from None
        return raw


def schema_of_all(schemas: Iterable[bytes]) -> pa.Schema:
    return common_schema([pa.ipc.read_schema(pa.py_buffer(schema)) for schema in schemas])


def common_schema(schemas: Sequence[pa.Schema]) -> pa.Schema:
    return pa.schema([each.with_type(_with_maps(each.type)) for each in common_types.common_schema(schemas)])


def _with_maps(kind: pa.DataType) -> pa.DataType:
    """Return a type with a map in place of each struct that has too many fields."""
    if pa.types.is_list(kind):
        return pa.list_(kind.value_field.with_type(_with_maps(kind.value_type)))
    if not pa.types.is_struct(kind):
        return kind
    if kind.num_fields > MAX_FIELDS and not arrow_types.is_tuple(kind):
        with suppress(BadInput):
            return common_types.as_map(kind)
    return pa.struct([field.with_type(_with_maps(field.type)) for field in kind])


def conform(context: Context, path: Path, schema: pa.Schema) -> None:
    """Write a part again with the types of all parts, so that the folder reads as one table."""
    with path.open("rb") as old:
        path.unlink()
        with path.open("xb") as new:
            write(context, new, schema, pq.ParquetFile(old).iter_batches(use_threads=False))


def write(
    context: Context, file: Any, schema: pa.Schema, batches: Iterable[pa.RecordBatch], **options: Any
) -> None:
    """Write a Parquet file. The options are those of Arrow's writer."""
    codec = context.settings.compress or "snappy"
    try:
        with pq.ParquetWriter(file, schema, compression=codec, **options) as writer:
            for group in _row_groups(batches, schema):
                writer.write_table(group)
                context.tick()
    except pa.ArrowNotImplementedError as error:
        raise BadInput(f"Parquet cannot hold these records: {error}") from None


def _row_groups(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.Table]:
    group: list[pa.Table] = []
    size = 0
    for batch in batches:
        group.append(common_types.conformed(pa.table(batch), schema))
        size += batch.nbytes
        if size >= ROW_GROUP_BYTES:
            yield pa.concat_tables(group)
            group, size = [], 0
    if group:
        yield pa.concat_tables(group)
