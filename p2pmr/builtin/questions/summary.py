"""The base class of what a question keeps of its lines, and operations on tables with a `group` column."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from p2pmr.tables import ipc
from p2pmr.tables.strays import unescape

Indexes = npt.NDArray[np.integer]


class Summary:
    """What is kept of the picked rows of all groups. It is mergeable, and of bounded size.

    Picked rows have a `group` number, and as the question needs them a `value`, a `filename`, and a `number`
    with its `rest`: null below 2**53, and from there on what the double lacks of an integer.
    """

    schema: ClassVar[pa.Schema] = pa.schema({"group": pa.int32()})
    batch_bytes = 8 << 20
    """How much to gather for each call of `add`."""

    def __init__(self) -> None:
        self.table = pa.Table.from_batches([], self.schema)
        self.by_group: dict[int, Any] = {}
        """What some groups have beside their rows of `table`."""

    def add(self, picked: pa.Table) -> None:
        """Take in more rows."""

    def merge(self, other: Self) -> None:
        """Take in another summary, whose groups have the same numbers."""

    def save(self) -> list[Any]:
        table = ipc.table_bytes(self.table) if len(self.table) else None
        return [table, [[group, self._saved(kept)] for group, kept in self.by_group.items()]]

    def load(self, saved: list[Any], numbers: Sequence[int] | None = None) -> Self:
        """Become what was saved. Each group is given its entry in `numbers` as a new number."""
        if saved[0]:
            self.table = ipc.table_from(saved[0])
        if saved[0] and numbers and list(numbers) != list(range(len(numbers))):
            self.table = self.table.set_column(0, "group", pa.array(numbers, pa.int32()).take(self.table[0]))
        self.by_group = {numbers[g] if numbers else g: self._loaded(kept) for g, kept in saved[1]}
        return self

    def _saved(self, kept: Any) -> Any:
        return kept

    def _loaded(self, saved: Any) -> Any:
        return saved


def distinct_rows(columns: Sequence[pa.ChunkedArray]) -> tuple[Indexes, Indexes]:
    """Return a code from 0 for each row, the same for equal rows, and for each code a row that has it."""
    length = len(columns[0])
    codes, size = np.zeros(length, np.intp), min(1, length)
    for column in columns:
        if column.null_count < length:
            more, more_size = _coded(column)
            if size > 1:
                more, more_size = _coded(pa.chunked_array([codes * more_size + more]))
            codes, size = more, more_size
    rows = np.empty(size, np.intp)
    rows[codes] = np.arange(length)
    return codes, rows


def _coded(column: pa.ChunkedArray) -> tuple[Any, int]:
    chunks = column.dictionary_encode(null_encoding="encode").chunks
    return np.concatenate([each.indices.to_numpy() for each in chunks], dtype=np.intp), len(
        chunks[-1].dictionary
    )


def rows_of(groups: Indexes, wanted: npt.NDArray[np.bool_]) -> Iterator[tuple[int, Indexes]]:
    """Yield each group that has `wanted` rows, with those rows."""
    rows = np.flatnonzero(wanted)
    rows = rows[groups[rows].argsort(kind="stable")]
    for some in np.split(rows, np.flatnonzero(np.diff(groups[rows])) + 1) if len(rows) else ():
        yield int(groups[some[0]]), some


def first_of_each_group(table: pa.Table, order: Sequence[tuple[str, str]], limit: int) -> pa.Table:
    """Return the first `limit` rows of each group, in this order."""
    groups = table["group"].to_numpy()
    if not groups.any():
        return table.take(pc.select_k_unstable(table, limit, order)) if len(table) else table
    rows = pc.sort_indices(table, [("group", "ascending"), *order]).to_numpy()
    groups = groups[rows]
    return table.take(rows[np.arange(len(rows)) - groups.searchsorted(groups) < limit])


def lists_by_group(table: pa.Table, count: int) -> list[list[dict[str, Any]]]:
    """Return the rows of each of `count` groups."""
    lists: list[list[dict[str, Any]]] = [[] for _ in range(count)]
    for row in table.to_pylist():
        group = row.pop("group")
        lists[group].append(
            {name: unescape(cell) if type(cell) is str else cell for name, cell in row.items()}
        )
    return lists


def exactly(number: float, rest: float | None) -> int | float:
    return int(number) + int(rest) if rest else number
