"""Sorts, partitions and merges the rows of every kind of job.

A row's sort bytes are its encoded key, and then anything that orders the key's values. Its group bytes are a
prefix of them, usually the key; rows that agree in those reach one reducer. Other columns are only carried.

A map hands over one buffer at a time, which becomes a sorted segment. A reducer merges its share of all
segments. Both are stable, so rows with equal sort bytes arrive by task, and within a task as they were given.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from p2pmr.errors import BadInput
from p2pmr.jobs.attempt_context import Context
from p2pmr.jobs.shuffle import segments, sorting
from p2pmr.jobs.shuffle.common_types import common_schema, conformed
from p2pmr.jobs.shuffle.segments import KEY_PREFIX_BYTES, SORT, Run, SegmentWriter

MIN_SAMPLES = 128
ROUND_BYTES = 8 << 20
"""Rows are merged about this many bytes at a time; more would fall out of the processor's cache."""


def write(
    context: Context,
    rows: pa.Table,
    groups: pa.Array | None = None,
    named: Sequence[int] | sorting.Integers = (),
) -> None:
    """Store `rows` as one segment. `named` may give each row's partition, or -1 to leave it to the hash."""
    if not len(rows):
        return
    stage = context.stage
    context.activity = "sorting and uploading"
    rows = rows.combine_chunks()
    keys = sorting.whole(rows[SORT])
    groups = keys if groups is None else groups
    order = sorting.order(keys)
    partitions, samples = None, []
    if stage.ranged:
        if len(named):
            raise BadInput("--sorted chooses the partitions itself, so a mapper cannot name one")
        count = min(len(order), max(MIN_SAMPLES, 4 * stage.partitions))
        sampled = sorting.take(groups, order[np.arange(count) * len(order) // count])
        samples = [key[:KEY_PREFIX_BYTES] for key in sampled.to_pylist()]
    elif stage.partitions > 1:
        partitions = np.asarray(named) if len(named) else np.full(len(rows), -1)
        if partitions.min() < 0:
            partitions = np.where(partitions < 0, sorting.partitions(groups, stage.partitions), partitions)
        order = order[np.argsort(partitions[order].astype(np.uint16), kind="stable")]
        partitions = partitions[order]
    writer = SegmentWriter(context.upload(), rows.schema, compress=bool(context.spec.pool))
    step = max(1, len(rows) * ROUND_BYTES // (rows.nbytes + 1))
    for start in range(0, len(rows), step):
        piece = slice(start, start + step)
        writer.write(sorting.take(rows, order[piece]), None if partitions is None else partitions[piece])
        context.tick()
    context.commit.segments.append(writer.finish(samples))
    context.activity = "mapping"


def read(context: Context, share: int = 8) -> Iterator[pa.Table]:
    """Yield this reducer's rows, in order. The blocks merged at once fit in 1/`share` of the memory."""
    task, ranges = context.assignment.task, context.assignment.ranges
    low, high = [b"", *ranges, None][task : task + 2] if context.stage.ranged else (b"", None)
    runs = []
    for commit in context.assignment.upstream:
        for segment in commit.segments:
            run = segments.open_run(context.files, segment)
            if context.stage.ranged:
                firsts = [block.first for block in run.blocks]
                end = len(firsts) if high is None else bisect_left(firsts, high)
                blocks = run.blocks[max(0, bisect_left(firsts, low or b"") - 1) : end]
            else:
                blocks = [block for block in run.blocks if block.partition == task]
            if blocks:
                runs.append(run._replace(blocks=blocks))
            context.tick()
    if not runs:
        return
    schema = common_schema([run.schema for run in runs])
    while len(groups := _within_memory(runs, context.memory // share)) > 1:
        runs = [_merged_run(context, group, schema, low or b"", high) for group in groups]
    for table in _merge(context, runs, schema, low or b"", high):
        context.commit.rows_in += len(table)
        yield table


def _within_memory(runs: Sequence[Run], memory: int) -> list[list[Run]]:
    """Return groups of neighbouring runs, each of which can be merged at once."""
    groups: list[list[Run]] = [[]]
    needed = 0
    for run in runs:
        largest = max((block.memory for block in run.blocks), default=0)
        if needed + largest > memory and len(groups[-1]) > 1:
            groups.append([])
            needed = 0
        groups[-1].append(run)
        needed += largest
    return groups


def _merged_run(
    context: Context, runs: Sequence[Run], schema: pa.Schema, low: bytes, high: bytes | None
) -> Run:
    if len(runs) == 1:
        return runs[0]
    writer = SegmentWriter(context.upload(), schema)
    for table in _merge(context, runs, schema, low, high):
        writer.write(table)
    return segments.open_run(context.files, writer.finish())


class _Cursor:
    """The rows of one run that are in memory and not yet merged."""

    def __init__(
        self, tables: Iterator[pa.Table], total: int, schema: pa.Schema, low: bytes, high: bytes | None
    ) -> None:
        self._tables, self._schema, self._low, self._high = tables, schema, low, high
        self._enough = 0
        self.rows: pa.Table | None = None
        self.count = 0
        self.unread = total
        """The rows still to read. With it, a run's end is known early, so small runs can share a round."""
        self.first = self.last = b""

    def fill(self) -> None:
        """Read on well before the rows run out, so that every round of the merge is a large one."""
        while self.unread and self.count <= self._enough:
            table = conformed(next(self._tables), self._schema)
            self.unread -= len(table)
            self._enough = len(table) // 2
            self._keep(pa.concat_tables([self.rows, table]) if self.count else table)
            if self.first < self._low:
                self.take(self._low, inclusive=False)
            if self._high is not None and self.count and self.last >= self._high:
                self._keep(self.take(self._high, inclusive=False))
                self.unread = 0

    def take(self, key: bytes, *, inclusive: bool) -> pa.Table:
        assert self.rows is not None
        search = bisect_right if inclusive else bisect_left
        end = search(self.rows[SORT], key, key=pa.LargeBinaryScalar.as_py)
        taken = self.rows.slice(0, end)
        self._keep(self.rows.slice(end))
        return taken

    def _keep(self, rows: pa.Table) -> None:
        self.rows, self.count = rows, len(rows)
        if self.count:
            keys = rows[SORT]
            self.first, self.last = keys[0].as_py(), keys[-1].as_py()


def _merge(
    context: Context, runs: Sequence[Run], schema: pa.Schema, low: bytes, high: bytes | None
) -> Iterator[pa.Table]:
    size = min(ROUND_BYTES, context.memory // 16) // len(runs)
    cursors = [
        _Cursor(segments.read_run(context.files, run, size), run.rows(), schema, low, high) for run in runs
    ]
    while True:
        for cursor in cursors:
            cursor.fill()
        if not (cursors := [cursor for cursor in cursors if cursor.count]):
            return
        # No row that is still unread comes before the least of the last rows read.
        unread = [(cursor.last, place) for place, cursor in enumerate(cursors) if cursor.unread]
        key, limit = min(unread) if unread else (max(cursor.last for cursor in cursors), len(cursors))
        pieces = [
            cursor.take(key, inclusive=place <= limit)
            for place, cursor in enumerate(cursors)
            if (cursor.first, place) <= (key, limit)
        ]
        table = pa.concat_tables(pieces).combine_chunks()
        context.tick()
        yield table if len(pieces) == 1 else sorting.take(table, sorting.order(sorting.whole(table[SORT])))
