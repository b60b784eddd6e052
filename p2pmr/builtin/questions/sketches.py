"""For `distinct`, `quantiles` and `histogram`: counts that give way to HLL and KLL sketches."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from p2pmr.builtin.questions import hll
from p2pmr.builtin.questions.counts import Counts
from p2pmr.builtin.questions.kll import Kll
from p2pmr.builtin.questions.summary import Indexes, exactly, rows_of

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
        for group, rows in rows_of(groups, leaving):
            if group not in self.by_group:
                self.by_group[group] = self._new(halvings)
            self._add_to(self.by_group[group], self.table.take(rows))
        self.by_group = {group: self._joined(halvings, sketch) for group, sketch in self.by_group.items()}
        self.table = self.table.filter(~leaving)

    def _new(self, halvings: int) -> Any:
        """Return an empty sketch, whose full size is halved so many times."""
        raise NotImplementedError

    def _add_to(self, sketch: Any, table: pa.Table) -> None:
        raise NotImplementedError

    def _joined(self, halvings: int, sketch: Any, *others: Any) -> Any:
        """Return one sketch of all these, within that size. It may be the first of them."""
        raise NotImplementedError


def _halvings(sketch_count: int) -> int:
    return min(7, (max(0, sketch_count - 1) // FULL_SIZE_SKETCHES).bit_length())


class Different(Sketched):
    _SIZE = 1 << hll.INDEX_BITS

    def _new(self, halvings: int) -> hll.Registers:
        return hll.union(self._SIZE >> halvings)

    def _add_to(self, sketch: hll.Registers, table: pa.Table) -> None:
        hll.add(sketch, table["value"])

    def _joined(self, halvings: int, sketch: hll.Registers, *others: hll.Registers) -> hll.Registers:
        return hll.union(self._SIZE >> halvings, sketch, *others)

    def _saved(self, kept: hll.Registers) -> bytes:
        return kept.tobytes()

    def _loaded(self, saved: bytes) -> hll.Registers:
        return np.frombuffer(saved, np.uint8).copy()

    def estimates(self, group_count: int) -> Iterator[dict[str, Any]]:
        """Yield each group's number of different values, and its bounds at 99% confidence or more."""
        sizes = np.bincount(self.table["group"].to_numpy(), minlength=group_count)
        for group, size in enumerate(sizes.tolist()):
            if (sketch := self.by_group.get(group)) is None:
                yield {"distinct": size, "exact": True, "low": size, "high": size}
            else:
                estimate, low, high = hll.estimate(sketch)
                yield {"distinct": estimate, "exact": False, "low": low, "high": high}


class Ranks(NamedTuple):
    """The numbers of one group, rising, and how many come before each and before the end."""

    numbers: Any
    running: Indexes
    error: float = 0.0
    """How far off a rank, or the count of a range, may be at 99% confidence."""

    def total(self) -> int:
        return int(self.running[-1])

    def at(self, ranks: list[int]) -> list[float]:
        """Return the numbers at these places in sorted order, from 1."""
        places = self.running.searchsorted(ranks) - 1
        places[np.equal(ranks, 1)], places[np.equal(ranks, self.total())] = 0, -1
        return list(self.numbers[places].tolist())

    def below(self, edges: list[float]) -> list[int]:
        """Return how many numbers are less than each edge."""
        return list(self.running[self.numbers.searchsorted(edges)].tolist())


def _ranks_of(sketch: Kll) -> Ranks:
    """Return a sketch's ranks. The least and the greatest number stand at the ends, with no weight."""
    numbers, weights = sketch.weighted()
    running = np.concatenate([[0, 0], weights, [0]]).cumsum()
    return Ranks(np.concatenate([[sketch.least], numbers, [sketch.most]]), running, sketch.error())


class Ranked(Sketched):
    schema = pa.schema(
        {"group": pa.int32(), "number": pa.float64(), "rest": pa.float64(), "count": pa.int64()}
    )
    _SIZE = 3 << 14

    def _new(self, halvings: int) -> Kll:
        return Kll()

    def _add_to(self, sketch: Kll, table: pa.Table) -> None:
        sketch.add(table["number"].to_numpy(), table["count"].to_numpy())

    def _joined(self, halvings: int, sketch: Kll, *others: Kll) -> Kll:
        for other in others:
            sketch.merge(other)
        sketch.shrink(self._SIZE >> halvings)
        return sketch

    def _saved(self, kept: Kll) -> list[Any]:
        return kept.save()

    def _loaded(self, saved: list[Any]) -> Kll:
        return Kll().load(saved)

    def ranks(self, group_count: int) -> Iterator[Ranks]:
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
                yield _ranks_of(self.by_group[group])
            else:
                yield Ranks(numbers[start:end], running[start : end + 1] - running[start])
