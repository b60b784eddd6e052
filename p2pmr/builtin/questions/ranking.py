"""For `top --by`: the count, sum and maximum of a number for each value.

Sums are decimals with 30 places, which add without rounding, so the order of folding cannot matter.
"""

from collections.abc import Iterable
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from p2pmr.builtin import grouping
from p2pmr.builtin.questions.scanning import Picked
from p2pmr.builtin.questions.selection import plain

MAX_BYTES = 128 << 20
_SUM = pa.decimal256(76, 30)
_SCHEMA = pa.schema({"value": pa.binary(), "count": pa.int64(), "sum": _SUM, "max": pa.float64()})


def of(batches: Iterable[Picked]) -> bytes:
    return _folded(map(_rows, batches))


def _rows(picked: Picked) -> pa.RecordBatch:
    coded = picked.numbers.dictionary_encode()  # making a decimal is slow, and times repeat
    decimals = coded.dictionary.cast(_SUM).take(coded.indices)
    columns = [picked.values.view(pa.binary()), np.ones(len(decimals), np.int64), decimals, picked.numbers]
    return pa.record_batch(columns, _SCHEMA)


def merge(*saved: bytes) -> bytes:
    return _folded(batch for data in saved for batch in grouping.from_bytes(data).to_batches())


def _folded(batches: Iterable[pa.RecordBatch]) -> bytes:
    too_many = "too many different values for --by (an access log's path has fewer than its url)"
    return grouping.to_bytes(grouping.folded(batches, _SCHEMA, ["sum", "sum", "max"], MAX_BYTES, too_many))


def highest(saved: bytes, rank: str, limit: int) -> list[dict[str, Any]]:
    table = grouping.from_bytes(saved)
    # A quotient has 76 digits at most, which these two types make up.
    means = pc.divide(
        table["sum"].cast(pa.decimal256(62, 30)),
        table["count"].cast(pa.decimal256(19, 0)).cast(pa.decimal256(13, 0)),
    )
    ranked = table.append_column("mean", means).sort_by([(rank, "descending"), ("value", "ascending")])
    return list(map(_row, ranked[:limit].to_pylist()))


def _row(row: dict[str, Any]) -> dict[str, Any]:
    numbers = {name: plain(Fraction(row[name])) for name in ("mean", "max", "sum")}
    return {"value": row["value"].decode(errors="surrogatepass"), "count": row["count"]} | numbers
