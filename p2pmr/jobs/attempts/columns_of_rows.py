"""Makes typed columns of the rows that a job yields, and finds one schema for all of them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from p2pmr.errors import BadInput
from p2pmr.jobs.adapters import columns
from p2pmr.jobs.attempts import parquet
from p2pmr.jobs.shuffle import arrow_types, common_types
from p2pmr.jobs.state.records import Settings

_PLAINER = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}


def is_table(item: Any) -> bool:
    """Say whether it is an Arrow table or batch, a DataFrame, or a dict of Arrow's columns."""
    if isinstance(item, Mapping):
        return any(isinstance(each, pa.Array | pa.ChunkedArray) for each in item.values())
    return isinstance(item, pa.Table | pa.RecordBatch) or hasattr(item, "itertuples")


def of_dicts(rows: Sequence[dict[Any, Any]], settings: Settings) -> pa.Table:
    """Return the rows as a table, with a null where a row lacks a column."""
    if not all(rows):
        raise BadInput("a row needs a column, and the job gave an empty dict")
    found = {}
    for name in dict.fromkeys(chain.from_iterable(rows)):
        with _naming(name):
            found[name] = _column([row.get(name) for row in rows])
    return _for_files(found, settings)


def of_table(table: Any, settings: Settings) -> pa.Table:
    """Return what `is_table` accepts as an Arrow table whose columns a file can hold."""
    if hasattr(table, "itertuples") and any(name is not None for name in table.index.names):
        table = table.reset_index()  # such as the keys of a `groupby`
    names = table.column_names if isinstance(table, pa.Table | pa.RecordBatch) else list(table)
    if len(set(names)) < len(names) or not names:
        raise BadInput(f"a table needs columns, each with a name of its own, not {names!r:.200}")
    found = {name: columns.as_array(table[name]) for name in names}
    if len(set(map(len, found.values()))) > 1:
        raise BadInput("the columns of a table must have one length")
    return _for_files(found, settings)


def _column(items: list[Any]) -> pa.Array:
    kinds = set(map(type, items)) - {type(None)}
    if np.ndarray in kinds:
        items = [item.tolist() if type(item) is np.ndarray else item for item in items]
    if kinds == {int}:
        try:
            return pa.array(items, pa.int64())
        except OverflowError:
            items = [item if item is None else Decimal(item) for item in items]
    column = parquet.typed_column(items)
    _refuse_bools_as_numbers(items, column.type)
    return column


def _refuse_bools_as_numbers(items: Sequence[Any], kind: pa.DataType) -> None:
    """Raise BadInput if Arrow has made 1.0 of True, at any depth."""
    if (pa.types.is_floating(kind) or pa.types.is_decimal(kind)) and bool in set(map(type, items)):
        raise BadInput("no type holds bool beside numbers")
    if pa.types.is_struct(kind):
        for field in kind:
            _refuse_bools_as_numbers(
                [item.get(field.name) for item in items if type(item) is dict], field.type
            )
    elif pa.types.is_list(kind):
        _refuse_bools_as_numbers(list(chain.from_iterable(filter(None, items))), kind.value_type)


def _for_files(found: Mapping[Any, pa.Array], settings: Settings) -> pa.Table:
    result = {}
    for name, column in found.items():
        if not isinstance(name, str) or any("\ud800" <= letter <= "\udfff" for letter in name):
            raise BadInput(f"the name of a column must be UTF-8 text, not {name!r:.80}")
        with _naming(name):
            plain = arrow_types.retyped(column, lambda kind: _PLAINER.get(kind, kind))
            result[name] = parquet.storable(plain, settings)
    return pa.table(result)


def common_schema(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """Return the columns of all, in the order in which they first appear, in types that hold them all."""
    kinds: dict[str, dict[pa.DataType, None]] = {}
    for field in chain.from_iterable(schemas):
        kinds.setdefault(field.name, {})[field.type] = None
    fields = []
    for name, found in kinds.items():
        with _naming(name):
            fields += parquet.common_schema([pa.schema({name: kind}) for kind in found])
    return pa.schema(fields)


def conformed(rows: pa.Table | pa.RecordBatch, schema: pa.Schema) -> pa.Table:
    """Return the rows with the columns of `schema`. Raises BadInput if that would change a value."""
    table = pa.table(rows)
    if table.schema == schema:
        return table
    found = []
    for field in schema:
        with _naming(field.name):
            found += common_types.conformed(table, pa.schema([field])).columns
    return pa.table(found, schema=schema)


def stored_schema(data: bytes) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(data))


@contextmanager
def _naming(column: Any) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise BadInput(f"the column {column!r:.80}: {error}") from None
