"""Says whether a filter's limits rule out a row group, by its statistics or by the file's path."""

from contextlib import suppress
from typing import Any

import pyarrow as pa

from p2pmr.tables.formats import Limit
from p2pmr.tables.parquet import casts
from p2pmr.tables.parquet.file import ParquetFile


def rules_out_value(limit: Limit, value: pa.Array) -> bool:
    """Say whether no row passes whose column has the one cell of `value`."""
    return value.null_count > 0 or _is_beyond(limit, value)


def rules_out_group(limit: Limit, file: ParquetFile, group: int, name: str, kind: pa.DataType) -> bool:
    """Say whether no row of a group passes. `name` is the file's own, and `kind` is the table's type."""
    own = casts.plain_field(file.schema.field(name)).type
    is_text = own == pa.string() and kind in (own, casts.CODED_TEXT)
    if not (is_text or own == kind or (pa.types.is_integer(own) and pa.types.is_integer(kind))):
        return False  # a cast may change the order
    if (statistics := file.statistics(group, name)) is None:
        return False
    with suppress(pa.ArrowException, ValueError, OverflowError, TypeError):  # Python has no such value
        if is_text:  # not a wide decimal, which is text in a table
            raw = statistics.min_raw if limit.upper else statistics.max_raw
            return statistics.logical_type.type == "STRING" and _is_beyond(limit, pa.array([raw]))
        return _is_beyond(limit, pa.array([statistics.min if limit.upper else statistics.max], own))
    return False


def _is_beyond(limit: Limit, cell: pa.Array) -> bool:
    value = _comparable(cell)
    return bool(value > limit.value if limit.upper else value < limit.value)


def _comparable(cell: pa.Array) -> Any:
    if pa.types.is_temporal(cell.type):
        return cell.cast(pa.timestamp("us", getattr(cell.type, "tz", None)), safe=False)[0].value
    value = cell[0].as_py()
    return value.encode() if isinstance(value, str) else value
