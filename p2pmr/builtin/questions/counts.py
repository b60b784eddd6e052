"""Counts of values in each group: an exact table while it is small, and after that sketches of bounded size.

A summary is exact if and only if all its values together fit the table, so neither the number of peers
nor the order of merging decides which it is. When they do not fit, the largest groups give way.
"""

from typing import Any, Self

import numpy as np
import pyarrow as pa

from p2pmr.builtin.questions.summary import (
    Indexes,
    Summary,
    distinct_rows,
    first_of_each_group,
    lists_by_group,
    rows_of,
)

MAX_EXACT_VALUES = 100_000
"""Of one group."""
MAX_EXACT_ROWS = 1_000_000
MAX_EXACT_BYTES = 32 << 20


class Counts(Summary):
    """`table` has a row for each value in each group, with its `count`."""

    schema = pa.schema({"group": pa.int32(), "value": pa.string(), "count": pa.int64()})

    def add(self, picked: pa.Table) -> None:
        keys = picked.select(self.schema.names[:-1])
        self._add_rows(keys.columns, np.ones(len(keys), np.int64))

    def merge(self, other: Self) -> None:
        self._add_rows(other.table.columns[:-1], other.table["count"].to_numpy())

    def _add_rows(self, keys: list[pa.ChunkedArray], counts: Indexes) -> None:
        if len(self.table):
            pairs = zip(self.table.columns, keys, strict=False)
            keys = [pa.chunked_array(mine.chunks + more.chunks) for mine, more in pairs]
            counts = np.concatenate([self.table["count"].to_numpy(), counts])
        groups = keys[0].to_numpy()
        codes, rows = distinct_rows(keys if groups.any() else keys[1:])
        sums = np.zeros(len(rows), np.int64)
        np.add.at(sums, codes, counts)
        groups = groups[rows]
        self.table = pa.table([groups, *(key.take(rows) for key in keys[1:]), sums], schema=self.schema)
        if self.by_group or len(rows) > MAX_EXACT_VALUES or self.table[1].nbytes > MAX_EXACT_BYTES:
            self._shrink(groups, np.bincount(groups))

    def _most_rows(self, sizes: Indexes) -> int:
        """Return the most rows that a group may keep, given how many each has."""
        room = min(MAX_EXACT_ROWS, len(self.table) * MAX_EXACT_BYTES // max(1, self.table[1].nbytes))
        if len(self.table) <= room:
            return MAX_EXACT_VALUES
        rising = np.sort(sizes)
        shares = (room - (rising.cumsum() - rising)) // np.arange(len(rising), 0, -1)
        return min(MAX_EXACT_VALUES, int(shares[(shares < rising).argmax()]))

    def _shrink(self, groups: Indexes, sizes: Indexes) -> None:
        """Bring the table within its limits. `groups` has each row's group, and `sizes` each group's rows."""
        raise NotImplementedError


class Frequent(Counts):
    """Misra and Gries's summary: a full group takes one amount from each count, and drops those used up.

    `by_group` has the sum of those amounts, which is how much any count, listed or not, may be too low.
    """

    def merge(self, other: Self) -> None:
        for group, error in other.by_group.items():
            self.by_group[group] = self.by_group.get(group, 0) + error
        super().merge(other)

    def _shrink(self, groups: Indexes, sizes: Indexes) -> None:
        most = self._most_rows(sizes)
        kept = max(most, MAX_EXACT_VALUES // max(1, len(sizes))) // 2
        is_full = sizes > max(most, kept)
        if not is_full.any():
            return
        counts = self.table["count"].to_numpy().copy()
        for group, rows in rows_of(groups, is_full[groups]):
            amount = int(np.partition(counts[rows], -kept - 1)[-kept - 1])
            counts[rows] -= amount
            self.by_group[group] = self.by_group.get(group, 0) + amount
        self.table = self.table.set_column(2, "count", pa.array(counts)).filter(counts > 0)

    def most(self, limit: int, group_count: int) -> list[list[dict[str, Any]]]:
        """Return the most frequent values of each group, with their counts."""
        order = [("count", "descending"), ("value", "ascending")]
        return lists_by_group(first_of_each_group(self.table, order, limit), group_count)
