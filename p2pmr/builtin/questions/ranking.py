"""For `top --by`: the count, sum and maximum of a number for each value in each group.

Numbers are decimals with 30 places, which add without rounding, so the order of folding cannot matter.
"""

from fractions import Fraction
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from p2pmr.builtin.questions.selection import plain
from p2pmr.builtin.questions.summary import Summary, first_of_each_group, lists_by_group
from p2pmr.common import aggregation
from p2pmr.errors import BadInput

MAX_BYTES = 200 << 20
MOST_ROWS_AT_ONCE = 250_000
"""Arrow takes several times the size of the rows that it folds, so a larger table is folded in parts."""
_DECIMAL = pa.decimal256(76, 30)
_FOLDS = {"count": "sum", "sum": "sum", "max": "max"}


class Totals(Summary):
    schema = pa.schema(
        {"group": pa.int32(), "value": pa.string(), "count": pa.int64(), "sum": _DECIMAL, "max": _DECIMAL}
    )

    def add(self, picked: pa.Table) -> None:
        decimals = _decimals(picked["number"].combine_chunks())
        if picked["rest"].null_count < len(picked):
            rests = _decimals(picked["rest"].combine_chunks().fill_null(0))
            decimals = pc.add(*(each.cast(pa.decimal256(75, 30)) for each in (decimals, rests)))
        columns = [picked["group"], picked["value"], np.ones(len(picked), np.int64), decimals, decimals]
        self._add_table(pa.table(columns, schema=self.schema))

    def merge(self, other: Self) -> None:
        for start in range(0, len(other.table), MOST_ROWS_AT_ONCE):
            self._add_table(other.table[start : start + MOST_ROWS_AT_ONCE])

    def _add_table(self, table: pa.Table) -> None:
        changed, unchanged = self.table, self.table[:0]
        if len(self.table) > MOST_ROWS_AT_ONCE:
            is_changed = pc.is_in(self.table["value"], table["value"])
            changed, unchanged = self.table.filter(is_changed), self.table.filter(pc.invert(is_changed))
        self.table = unchanged  # which frees the old rows before the fold
        folded = aggregation.by_key(
            pa.concat_tables([changed, table]).to_reader(), ["group", "value"], _FOLDS
        )
        self.table = pa.concat_tables([unchanged, folded])
        if self.table.nbytes > MAX_BYTES:
            raise BadInput(
                "too many different values for --by (an access log's path has fewer than its url): "
                f"their counts are past the limit of {MAX_BYTES >> 20} MiB"
            )

    def highest(self, rank: str, limit: int, group_count: int) -> list[list[dict[str, Any]]]:
        """Return the values of each group whose mean, max or sum is highest."""
        # A quotient has 76 digits at most, which these two types make up.
        means = pc.divide(
            self.table["sum"].cast(pa.decimal256(62, 30)),
            self.table["count"].cast(pa.decimal256(19, 0)).cast(pa.decimal256(13, 0)),
        )
        order = [(rank, "descending"), ("value", "ascending")]
        first = first_of_each_group(self.table.append_column("mean", means), order, limit)
        return [list(map(_row, rows)) for rows in lists_by_group(first, group_count)]


def _decimals(doubles: pa.Array) -> pa.Array:
    coded = doubles.dictionary_encode()  # making a decimal is slow, and numbers repeat
    return coded.dictionary.cast(_DECIMAL).take(coded.indices)


def _row(row: dict[str, Any]) -> dict[str, Any]:
    numbers = {name: plain(Fraction(row[name])) for name in ("mean", "max", "sum")}
    return {"value": row["value"], "count": row["count"]} | numbers
