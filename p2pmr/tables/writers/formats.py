"""Writes a table as CSV, JSON or Parquet."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO

import pyarrow as pa

from p2pmr.tables.strays import escape_text, unescape
from p2pmr.tables.writers import cells

ROWS_AT_ONCE = 1 << 16

# Some spreadsheets pass over leading space, and some take the full-width signs as well.
_FORMULA = re.compile(r"[\t\r]|[\s\x00]*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_HARMLESS = re.compile(r"-|[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]|\A\Z')


def write_csv(table: pa.Table, file: BinaryIO, *, header: bool = True) -> None:
    """Write CSV in which NULL is an empty cell, and empty text is `""`.

    A cell or a header that a spreadsheet would run as a formula gets `'` in front.
    """
    if header:
        _write_lines([",".join(_csv_text(unescape(name)) for name in table.column_names)], file)
    for part in _parts(table):
        columns = []
        for column, field in zip(part.columns, part.schema, strict=True):
            convert = str if cells.is_number(field.type) else _csv_text
            columns.append(["" if text is None else convert(text) for text in cells.texts(column, field)])
        _write_lines(map(",".join, zip(*columns, strict=True)), file)


def write_jsonl(table: pa.Table, file: BinaryIO) -> None:
    """Write a JSON object for each row."""
    keys = [f"{cells.to_json(unescape(name))}: " for name in cells.unique_names(table)]
    for part in _parts(table):
        members = (map(str.__add__, keys, map(cells.to_json, row)) for row in plain_rows(part))
        _write_lines((f"{{{', '.join(each)}}}" for each in members), file)


def plain_rows(table: pa.Table) -> list[list[Any]]:
    """Return the rows as lists of the values of `cells.plain_values`."""
    return list(map(list, zip(*map(cells.plain_values, table.columns, table.schema), strict=True)))


def write_parquet(table: pa.Table, file: BinaryIO) -> None:
    """Write Parquet. A column of a type that Parquet lacks is written in the nearest that loses nothing."""
    import pyarrow.parquet as pq

    columns = list(map(_for_parquet, table.columns, table.schema))
    pq.write_table(pa.table(columns, names=cells.unique_names(table)), file, compression="zstd")


WRITERS: dict[str, Callable[[pa.Table, BinaryIO], None]] = {
    "csv": write_csv,
    "jsonl": write_jsonl,
    "parquet": write_parquet,
}


def _parts(table: pa.Table) -> Iterator[pa.Table]:
    return (table.slice(start, ROWS_AT_ONCE) for start in range(0, len(table), ROWS_AT_ONCE))


def _write_lines(lines: Iterable[str], file: BinaryIO) -> None:
    file.write("\n".join([*lines, ""]).encode(errors="surrogateescape"))


def _csv_text(text: str) -> str:
    if _FORMULA.match(text) and not _HARMLESS.fullmatch(text):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _for_parquet(column: pa.ChunkedArray, field: pa.Field) -> Any:
    kind = field.type
    if isinstance(kind, pa.Bool8Type):
        return pa.array(column.to_pylist(), pa.bool_())
    if cells.is_wide_integer(kind):
        with suppress(pa.ArrowInvalid):
            return pa.array(cells.plain_values(column, field), pa.decimal128(38, 0))
    if _fits_parquet(field):
        return column
    return pa.array([text and escape_text(text) for text in cells.texts(column, field)], pa.string())


def _fits_parquet(field: pa.Field) -> bool:
    """Say whether other programs would read the right values from a column of this type."""
    kind = field.type
    if isinstance(kind, pa.OpaqueType) or b"ARROW:extension:name" in (field.metadata or {}):
        return False
    if pa.types.is_interval(kind) or pa.types.is_union(kind) or kind == pa.struct([]):
        return False
    return all(_fits_parquet(kind.field(place)) for place in range(kind.num_fields))
