"""For `sample`: each line draws a random number, and the lowest of each group are kept."""

from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from p2pmr.builtin.questions.groups import check_rows
from p2pmr.builtin.questions.summary import Summary, first_of_each_group, lists_by_group
from p2pmr.errors import BadInput

MAX_CHARACTERS = 16 << 20


class Drawn(Summary):
    schema = pa.schema(
        {"group": pa.int32(), "draw": pa.float64()} | dict.fromkeys(["peer", "path", "value"], pa.string())
    )
    batch_bytes = 0  # taking a few rows from several batches would copy them all

    def __init__(self, limit: int, peer: str) -> None:
        super().__init__()
        self._limit, self._peer = limit, peer
        self._bars = np.ones(1)
        """In each group, the draw that a line must be under to be kept. The last is for new groups."""

    @cached_property
    def _random(self) -> np.random.Generator:
        return np.random.default_rng()

    def add(self, picked: pa.Table) -> None:
        draws = self._random.random(len(picked))
        rows = np.flatnonzero(draws < self._bars.take(picked["group"].to_numpy(), mode="clip"))
        if len(rows) > self._limit:
            lots = pa.table({"group": picked["group"].take(rows), "draw": draws[rows], "row": rows})
            rows = first_of_each_group(lots, [("draw", "ascending")], self._limit)["row"].to_numpy()
        if len(rows):
            group, path, value = picked.select(["group", "filename", "value"]).take(rows).columns
            peer = pa.array([self._peer] * len(rows), pa.string())
            self._add_table(pa.table([group, draws[rows], peer, path, value], schema=self.schema))

    def merge(self, other: Self) -> None:
        self._add_table(other.table)

    def _add_table(self, table: pa.Table) -> None:
        both = pa.concat_tables([self.table, table])
        self.table = first_of_each_group(both, [("draw", "ascending")], self._limit)
        check_rows(len(self.table), "lower --limit")
        if (pc.sum(pc.utf8_length(self.table["value"])).as_py() or 0) > MAX_CHARACTERS:
            raise BadInput(f"the sample is past {MAX_CHARACTERS:,} characters: lower --limit")
        sizes = np.bincount(self.table["group"].to_numpy())
        self._bars = np.ones(len(sizes) + 1)
        full = np.flatnonzero(sizes == self._limit)
        self._bars[full] = self.table["draw"].to_numpy()[sizes.cumsum()[full] - 1]

    def lines(self, group_count: int) -> list[list[dict[str, Any]]]:
        """Return the sample of each group."""
        return lists_by_group(self.table.drop_columns("draw"), group_count)
