"""Turns a column of any type that DuckDB returns into plain values and into text, losing nothing.

Python's own dates end at the year 9999 and at the microsecond, and it has no interval with months. So times,
and the types that only DuckDB knows, become the text that DuckDB prints and reads back.
"""

import re
from decimal import Decimal
from functools import cache
from itertools import islice
from typing import Any

import pyarrow as pa

from p2pmr import values
from p2pmr.tables.strays import unescape

_WIDE_INTEGERS = ("hugeint", "uhugeint", "bignum")
_FRACTION = re.compile(r"[.e].*")
_STAMP = re.compile(r"(\d+-\d\d-\d\d) ([\d:.]+)([+-]\d\d)?(:[\d:]+)?")


def is_number(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    return any(test(kind) for test in tests) or is_wide_integer(kind)


def is_wide_integer(kind: pa.DataType) -> bool:
    """Say whether it is one of DuckDB's integers past 64 bits, in the form that only DuckDB reads."""
    return getattr(kind, "type_name", "") in _WIDE_INTEGERS


def unique_names(table: pa.Table) -> list[str]:
    """Return the names of the columns, with `_1`, `_2` and so on after one that is repeated."""
    names: list[str] = []
    taken = set(table.column_names)
    for name in table.column_names:
        if name in names:
            name = next(new for n in range(1, len(taken) + 2) if (new := f"{name}_{n}") not in taken)
            taken.add(name)
        names.append(name)
    return names


def plain_values(column: Any, field: pa.Field) -> list[Any]:
    """Return a column as None, bool, int, float, Decimal, str, bytes, lists and dicts.

    Stray bytes are surrogates, and a timestamp is in ISO 8601.
    A map whose keys are not text is a list of [key, value].
    """
    if isinstance(column, pa.ChunkedArray):
        return [item for chunk in column.chunks for item in plain_values(chunk, field)]
    kind = column.type
    if _needs_duckdb(field):
        texts = _duckdb_texts(column, field)
        convert = int if is_wide_integer(kind) else _iso if pa.types.is_timestamp(kind) else str
        return [text if text is None else convert(text) for text in texts]
    if pa.types.is_dictionary(kind):
        return plain_values(column.dictionary_decode(), field.with_type(kind.value_type))
    if pa.types.is_nested(kind):
        return _nested_values(column)
    if pa.types.is_float32(kind):  # its shortest digits, which a cast to double would lengthen
        column = column.cast(pa.string()).cast(pa.float64())
    if pa.types.is_decimal(kind) and not kind.scale:
        return [item if item is None else int(item) for item in column.to_pylist()]
    return [unescape(item) if type(item) is str else item for item in column.to_pylist()]


def texts(column: Any, field: pa.Field) -> list[str | None]:
    """Return each cell as text, or None for NULL. Lists, structs and maps are JSON."""
    if _needs_duckdb(field):
        return _duckdb_texts(column, field)
    return [
        item if item is None or type(item) is str else _text(item) for item in plain_values(column, field)
    ]


def shown(column: Any, field: pa.Field) -> list[str]:
    """Return each cell as one line that cannot drive a terminal. Text that reads NULL is in quotes."""
    special = {None: "NULL", "NULL": '"NULL"'}
    return [special.get(text) or values.cell(text) for text in texts(column, field)]


def shown_rows(table: pa.Table) -> tuple[list[list[str]], list[int]]:
    """Return the rows of a printed table, and the places of its numbers, which are aligned at the point."""
    numeric = [place for place, kind in enumerate(table.schema.types) if is_number(kind)]
    columns = list(map(shown, table.columns, table.schema))
    for place in numeric:
        columns[place] = _aligned_at_point(columns[place])
    return list(map(list, zip(*columns, strict=True))), numeric


def to_json(value: Any) -> str:
    """Return a plain value as JSON. A decimal is a number with all its digits."""
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, list):
        return f"[{', '.join(map(to_json, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{values.to_json(key)}: {to_json(item)}" for key, item in value.items()) + "}"
    return "null" if value is None else values.to_json(value)


def _aligned_at_point(numbers: list[str]) -> list[str]:
    lengths = [len(found[0]) if (found := _FRACTION.search(number)) else 0 for number in numbers]
    longest = max(lengths, default=0)
    return [number + " " * (longest - length) for number, length in zip(numbers, lengths, strict=True)]


def _text(item: Any) -> str:
    if isinstance(item, bytes):  # as DuckDB prints a BLOB
        return "".join(chr(b) if 32 <= b < 127 and b not in b"\\'\"" else f"\\x{b:02X}" for b in item)
    return repr(item) if isinstance(item, float) else to_json(item)


def _nested_values(array: pa.Array) -> list[Any]:
    kind = array.type
    fields = [kind.field(place) for place in range(kind.num_fields)]
    if pa.types.is_union(kind):
        members = [plain_values(array.field(place), field) for place, field in enumerate(fields)]
        places = [kind.type_codes.index(scalar.type_code) for scalar in array]
        return [
            None if members[place][row] is None else {fields[place].name: members[place][row]}
            for row, place in enumerate(places)
        ]
    if pa.types.is_struct(kind):
        columns = dict(zip(kind.names, map(plain_values, array.flatten(), fields), strict=True))
        return [
            {name: column[row] for name, column in columns.items()} if is_valid else None
            for row, is_valid in enumerate(array.is_valid().to_pylist())
        ]
    lists = array.view(pa.list_(fields[0])) if pa.types.is_map(kind) else array
    items = iter(plain_values(lists.flatten(), fields[0]))
    rows = [size if size is None else list(islice(items, size)) for size in lists.value_lengths().to_pylist()]
    if not pa.types.is_map(kind):
        return rows
    pairs = [row and [list(entry.values()) for entry in row] for row in rows]
    has_text_keys = pa.types.is_string(kind.key_type) or pa.types.is_large_string(kind.key_type)
    return [row if row is None else dict(row) for row in pairs] if has_text_keys else pairs


def _needs_duckdb(field: pa.Field) -> bool:
    if isinstance(field.type, pa.BaseExtensionType):
        return not isinstance(field.type, pa.Bool8Type | pa.JsonType)
    return pa.types.is_temporal(field.type) or b"ARROW:extension:name" in (field.metadata or {})


@cache
def _database() -> Any:
    import duckdb

    return duckdb.connect(config={"threads": 1, "enable_external_access": False})


def _duckdb_texts(column: Any, field: pa.Field) -> list[str | None]:
    with _database().cursor() as connection:
        if zone := getattr(field.type, "tz", None):
            connection.execute("SET TimeZone = ?", [f"GMT{zone}" if zone[0] in "+-" else zone])
        rows = connection.from_arrow(pa.table([column], schema=pa.schema([field.with_name("cell")])))
        return list(rows.project("cell::VARCHAR").to_arrow_table().column(0).to_pylist())


def _iso(stamp: str) -> str:
    if not (parts := _STAMP.fullmatch(stamp)):  # infinity, or a year before the first
        return stamp
    day, clock, hours, minutes = parts.groups()
    return f"{day}T{clock}{hours}{minutes or ':00'}" if hours else f"{day}T{clock}"
