"""For `distinct`, `quantiles` and `histogram`: counts that give way to HLL and KLL sketches."""

from collections import deque
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple, Self

import datasketches as ds  # type: ignore[import-untyped]
import numpy as np
import pyarrow as pa

from p2pmr.builtin.questions.counts import Counts
from p2pmr.builtin.questions.summary import (
    Indexes,
    exactly,
    rows_of,
)

FULL_SIZE_SKETCHES = 128
"""Each time that the number of sketches doubles past this, their size halves."""


class Sketched(Counts):
    """A group is in `table`, or else has a sketch in `by_group`."""

    def merge(self, other: Self) -> None:
        halvings = _halvings(len(self.by_group.keys() | other.by_group.keys()))
        for group, sketch in other.by_group.items():
            mine = self.by_group.get(group)
            self.by_group[group] = sketch if mine is None else self._joined(halvings, mine, sketch)
        super().merge(other)

    def _shrink(self, groups: Indexes, sizes: Indexes) -> None:
        sketched = {*self.by_group, *np.flatnonzero(sizes > self._most_rows(sizes)).tolist()}
        if not sketched:
            return
        halvings, leaving = _halvings(len(sketched)), np.isin(groups, list(sketched))
        for group in sketched:
            if group not in self.by_group:
                self.by_group[group] = self._joined(halvings)
            elif self._is_too_large(self.by_group[group], halvings):
                self.by_group[group] = self._joined(halvings, self.by_group[group])
        for group, rows in rows_of(groups, leaving):
            self._update(self.by_group[group], self.table.take(rows))
        self.table = self.table.filter(~leaving)

    def _joined(self, halvings: int, *sketches: Any) -> Any:
        """Return one sketch of all these, whose full size is halved so many times."""
        raise NotImplementedError

    def _is_too_large(self, sketch: Any, halvings: int) -> bool:
        raise NotImplementedError

    def _update(self, sketch: Any, table: pa.Table) -> None:
        raise NotImplementedError


def _halvings(sketch_count: int) -> int:
    return min(7, (max(0, sketch_count - 1) // FULL_SIZE_SKETCHES).bit_length())


class Different(Sketched):
    _LG_SIZE = 17
    _DEVIATIONS = 3

    def _joined(self, halvings: int, *sketches: Any) -> Any:
        if not sketches:
            return ds.hll_sketch(self._LG_SIZE - halvings, ds.tgt_hll_type.HLL_8)
        union = ds.hll_union(self._LG_SIZE - halvings)
        for sketch in sketches:
            union.update(sketch)
        return union.get_result(ds.tgt_hll_type.HLL_8)

    def _is_too_large(self, sketch: Any, halvings: int) -> bool:
        return bool(sketch.lg_config_k > self._LG_SIZE - halvings)

    def _update(self, sketch: Any, table: pa.Table) -> None:
        deque(map(sketch.update, table["value"].to_numpy()), 0)

    def _saved(self, kept: Any) -> bytes:
        return bytes(kept.serialize_compact())

    def _loaded(self, saved: bytes) -> Any:
        return ds.hll_sketch.deserialize(saved)

    def estimates(self, group_count: int) -> Iterator[dict[str, Any]]:
        """Yield each group's number of different values, and its bounds at 99% confidence or more."""
        sizes = np.bincount(self.table["group"].to_numpy(), minlength=group_count)
        for group, size in enumerate(sizes.tolist()):
            if (sketch := self.by_group.get(group)) is None:
                yield {"distinct": size, "exact": True, "low": size, "high": size}
            else:
                low, high = sketch.get_lower_bound(self._DEVIATIONS), sketch.get_upper_bound(self._DEVIATIONS)
                estimate = round(sketch.get_estimate())
                yield {"distinct": estimate, "exact": False, "low": int(low), "high": int(np.ceil(high))}


class ExactRanks(NamedTuple):
    """The numbers of one group, rising, and how many come before each and before the end."""

    numbers: Any
    running: Indexes

    def total(self) -> int:
        return int(self.running[-1])

    def error(self, *, of_ranges: bool) -> float:
        """Return how far off a rank may be, as a fraction of the total, at 99% confidence."""
        return 0.0

    def at(self, ranks: list[int]) -> list[float]:
        """Return the numbers at these places in sorted order, from 1."""
        return list(self.numbers[self.running.searchsorted(ranks) - 1].tolist())

    def below(self, edges: list[float]) -> list[int]:
        """Return how many numbers are less than each edge."""
        return list(self.running[self.numbers.searchsorted(edges)].tolist())


class SketchedRanks(NamedTuple):
    """As `ExactRanks`, within the error. The first and the last number are not estimates."""

    sketch: Any

    def total(self) -> int:
        return int(self.sketch.n)

    def error(self, *, of_ranges: bool) -> float:
        return float(self.sketch.normalized_rank_error(of_ranges))

    def at(self, ranks: list[int]) -> list[float]:
        ends = {1: self.sketch.get_min_value(), self.sketch.n: self.sketch.get_max_value()}
        return [ends.get(rank, self.sketch.get_quantile(rank / self.sketch.n, True)) for rank in ranks]

    def below(self, edges: list[float]) -> list[int]:
        return [round(self.sketch.get_rank(edge, False) * self.sketch.n) for edge in edges]


class Ranked(Sketched):
    schema = pa.schema(
        {"group": pa.int32(), "number": pa.float64(), "rest": pa.float64(), "count": pa.int64()}
    )
    _SIZE = 16384

    def _joined(self, halvings: int, *sketches: Any) -> Any:
        joined = ds.kll_doubles_sketch(self._SIZE >> halvings)
        for sketch in sketches:
            joined.merge(sketch)
        return joined

    def _is_too_large(self, sketch: Any, halvings: int) -> bool:
        return bool(sketch.k > self._SIZE >> halvings)

    def _update(self, sketch: Any, table: pa.Table) -> None:
        """The sketch takes no weights, so they are added a bit at a time, and doubled in between."""
        numbers, counts = table["number"].to_numpy(), table["count"].to_numpy()
        weighted = ds.kll_doubles_sketch(sketch.k)
        for bit in reversed(range(int(counts.max()).bit_length())):
            weighted.merge(self._loaded(weighted.serialize()))
            weighted.update(numbers[counts >> bit & 1 == 1])
        sketch.merge(weighted)

    def _saved(self, kept: Any) -> bytes:
        return bytes(kept.serialize())

    def _loaded(self, saved: bytes) -> Any:
        return ds.kll_doubles_sketch.deserialize(saved)

    def ranks(self, group_count: int) -> Iterator[ExactRanks | SketchedRanks]:
        """Yield the numbers of each group, to be asked about by rank."""
        groups, numbers, rests, counts = (column.to_numpy() for column in self.table.columns)
        rests = np.nan_to_num(rests)
        order = np.lexsort((rests, numbers, groups))
        if rests.any():
            numbers = np.array(list(map(exactly, numbers.tolist(), rests.tolist())), object)
        numbers, running = numbers[order], np.concatenate([[0], counts[order].cumsum()])
        starts = groups[order].searchsorted(np.arange(group_count + 1)).tolist()
        for group, (start, end) in enumerate(pairwise(starts)):
            if group in self.by_group:
                yield SketchedRanks(self.by_group[group])
            else:
                yield ExactRanks(numbers[start:end], running[start : end + 1] - running[start])
