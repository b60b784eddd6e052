"""Carries records through the shuffle, partitioned, sorted and combined as Hadoop would."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from p2pmr.jobs.attempt_context import Context
from p2pmr.jobs.shuffle import shuffle, sorting
from p2pmr.jobs.shuffle.segments import SORT
from p2pmr.jobs.shuffle.sorting import Integers
from p2pmr.jobs.streaming import rows
from p2pmr.jobs.streaming.job_config import JobConfig
from p2pmr.jobs.streaming.rows import Records

Combiner = Callable[[Records], Iterable[Records]]
_SORTING_BYTES_PER_ROW = 48


class _Buffer:
    """Collects rows and their partitions, and spills them whenever they fill their share of the memory."""

    def __init__(self, limit: int, spill: Callable[[pa.Table, Integers], None]) -> None:
        self._limit, self._spill = limit, spill
        self._tables: list[pa.Table] = []
        self._partitions: list[Integers] = []
        self._size = 0

    def add(self, table: pa.Table, partitions: Integers) -> None:
        self._tables.append(table)
        self._partitions.append(partitions)
        self._size += table.nbytes + _SORTING_BYTES_PER_ROW * len(table)
        if self._size >= self._limit:
            self.flush()

    def flush(self) -> None:
        if self._tables:
            table, partitions = pa.concat_tables(self._tables).combine_chunks(), np.hstack(self._partitions)
            self._tables, self._partitions, self._size = [], [], 0
            self._spill(table, partitions)


def write(context: Context, config: JobConfig, batches: Iterable[Records], combiner: Combiner | None) -> None:
    share = context.memory // (16 if combiner else 8)
    stored = _Buffer(share, lambda table, partitions: shuffle.write(context, table, named=partitions))
    first = _Buffer(share, partial(_combine, config, combiner, stored)) if combiner else stored
    for records in batches:
        context.commit.records_out += records.total
        partitions = rows.partitions(records.keys, config, context.stage.partitions)
        first.add(rows.to_table(records, config), partitions)
    first.flush()
    stored.flush()


def _combine(
    config: JobConfig, combiner: Combiner, stored: _Buffer, table: pa.Table, partitions: Integers
) -> None:
    """Run the combiner once for each partition. What it gives stays in that partition."""
    order = sorting.order(sorting.whole(table[SORT]))
    order = order[np.argsort(partitions[order], kind="stable")]
    for chosen in np.split(order, np.flatnonzero(np.diff(partitions[order])) + 1):
        for records in combiner(rows.from_table(sorting.take(table, chosen))):
            stored.add(rows.to_table(records, config), np.full(records.total, partitions[chosen[0]]))


def read(context: Context) -> Iterator[Records]:
    """Yield this reducer's records in order. They are read ahead, or a script would wait for the merge."""

    def batches() -> Iterator[Records]:
        for records in map(rows.from_table, filter(len, shuffle.read(context, share=24))):
            context.commit.records_in += records.total
            yield records

    return context.read_ahead(batches())
