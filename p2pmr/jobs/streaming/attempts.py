"""Runs one map or reduce of a streaming job: from the input or the shuffle, through a script, to its
destination.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from p2pmr.files.arrow import split_lines
from p2pmr.files.splits import Split
from p2pmr.files.text import line_offsets
from p2pmr.jobs import inputs
from p2pmr.jobs.attempt_context import Context
from p2pmr.jobs.attempts import reading
from p2pmr.jobs.attempts.outputs import LinesOutput
from p2pmr.jobs.shuffle import shuffle, sorting
from p2pmr.jobs.shuffle.segments import SORT
from p2pmr.jobs.shuffle.sorting import Integers
from p2pmr.jobs.state.records import Piece
from p2pmr.jobs.streaming import aggregate, rows
from p2pmr.jobs.streaming.job_config import JobConfig
from p2pmr.jobs.streaming.rows import Records
from p2pmr.jobs.streaming.scripts import Scripts

FRAMEWORK = "Map-Reduce Framework"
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


class Attempt:
    def __init__(self, context: Context, config: JobConfig, side_files: Mapping[str, str]) -> None:
        self._context, self._config, self._commit = context, config, context.commit
        self._scripts = Scripts(context, config, side_files)

    def map(self) -> None:
        context, config = self._context, self._config
        context.activity = "mapping"
        if config.mapper:
            printed = self._scripts.run("mapper", config.mapper, self._mapper_input())
            if context.stage.partitions:
                self._shuffle(rows.tallied(printed, config.map_output, context.memory // 4))
            else:
                self._write(self._as_output(rows.parsed(printed, config.map_output)))
        elif context.stage.partitions:
            self._shuffle(self._input_records())
        else:
            self._write(self._as_output(self._input_records()))
        self._count("Map input records", self._commit.records_in)
        self._count("Map output records", self._commit.records_out)

    def reduce(self) -> None:
        context, config = self._context, self._config
        context.activity = "merging and reducing"
        batches = context.read_ahead(self._shuffled())  # or the script would wait for each round of the merge
        if config.aggregate:
            self._write(self._as_output(_aggregated(batches)))
        elif not config.reducer:
            self._write(self._as_output(batches))
        elif (first := next(batches, None)) is None:
            # As in Hadoop, a reducer with no input runs, and nothing that it prints or counts is kept.
            deque(self._scripts.run("reducer", config.reducer, ()), 0)
            context.workspace.counters.clear()
            self._write(())
        else:
            text = rows.as_text(chain([first], batches), config.reduce_input_separator)
            printed = self._scripts.run("reducer", config.reducer, text)
            results = rows.parsed(printed, config.reduce_output)
            self._write(printed if config.output_is_verbatim else self._as_output(results))
            deque(batches, 0)  # the job checks that every row arrived, even if the script stopped early
        self._count("Reduce input records", self._commit.records_in)
        self._count("Reduce output records", self._commit.records_out)

    def _pieces(self) -> list[Piece]:
        assert self._context.assignment.input
        return self._context.assignment.input.pieces

    def _text_of(self, piece: Piece) -> Iterator[bytes]:
        for text in reading.texts_of(self._context, piece):
            self._commit.records_in += text.count(b"\n")
            self._context.tick()
            yield text

    def _input_records(self) -> Iterator[Records]:
        return chain.from_iterable(map(self._records_of, self._pieces()))

    def _records_of(self, piece: Piece) -> Iterator[Records]:
        offsets = line_offsets(inputs.disk(), Split(piece.file, piece.start))
        offsets = islice(offsets, piece.lines[0] if piece.lines else 0, None)
        for text in filter(None, self._text_of(piece)):
            if rule := self._config.input_cut:
                yield from rows.parsed([text], rule)
            else:
                lines = split_lines(text).cast(pa.large_binary())
                numbers = sorting.integers(np.fromiter(offsets, np.int64, len(lines)))
                yield rows.once_each(numbers.cast(pa.large_string()).cast(pa.large_binary()), lines)

    def _mapper_input(self) -> Iterator[bytes]:
        if self._config.sends_key:
            return rows.as_text(self._input_records(), self._config.map_input_separator)
        if not self._config.input_cut:
            return chain.from_iterable(map(self._text_of, self._pieces()))
        lines = (sorting.joined(records.values, b"\n") for records in self._input_records())
        return (sorting.parts(some)[1].tobytes() for some in lines)

    def _shuffle(self, batches: Iterable[Records]) -> None:
        context, config = self._context, self._config
        share = context.memory // (16 if config.combiner else 8)
        stored = _Buffer(share, lambda table, partitions: shuffle.write(context, table, named=partitions))
        first = _Buffer(share, partial(self._combine, stored=stored)) if config.combiner else stored
        for records in batches:
            self._commit.records_out += records.total
            partitions = rows.partitions(records.keys, config, context.stage.partitions)
            first.add(rows.to_table(records, config), partitions)
        first.flush()
        stored.flush()

    def _combine(self, table: pa.Table, partitions: Integers, stored: _Buffer) -> None:
        """Run the combiner once for each partition. What it prints stays in that partition."""
        config = self._config
        order = sorting.order(sorting.whole(table[SORT]))
        order = order[np.argsort(partitions[order], kind="stable")]
        for chosen in np.split(order, np.flatnonzero(np.diff(partitions[order])) + 1):
            given = rows.from_table(sorting.take(table, chosen))
            self._count("Combine input records", given.total)
            text = rows.as_text([given], config.reduce_input_separator)
            printed = self._scripts.run("combiner", config.combiner, text)
            for records in rows.parsed(printed, config.reduce_output):
                self._count("Combine output records", records.total)
                stored.add(rows.to_table(records, config), np.full(records.total, partitions[chosen[0]]))

    def _shuffled(self) -> Iterator[Records]:
        for records in map(rows.from_table, filter(len, shuffle.read(self._context, share=24))):
            self._commit.records_in += records.total
            yield records

    def _as_output(self, batches: Iterable[Records]) -> Iterator[bytes]:
        return rows.as_text(batches, self._config.output_separator)

    def _write(self, texts: Iterable[bytes]) -> None:
        part = LinesOutput(self._context)
        for text in texts:
            part.add_text(text, text.count(b"\n"))
            self._context.tick()
        if self._commit.records_out or not self._config.lazy_output:
            part.finish()

    def _count(self, name: str, amount: int) -> None:
        counters = self._commit.counters.setdefault(FRAMEWORK, {})
        counters[name] = counters.get(name, 0) + amount


def _aggregated(batches: Iterable[Records]) -> Iterator[Records]:
    columns = ((keys.to_pylist(), values.to_pylist(), counts.tolist()) for keys, values, counts in batches)
    names, results, size = [], [], 0
    for name, result in aggregate.aggregated(
        chain.from_iterable(zip(*each, strict=True) for each in columns)
    ):
        names.append(name)
        results.append(result)
        if (size := size + len(name) + len(result) + 100) > 1 << 20:
            yield rows.once_each(sorting.binary(names), sorting.binary(results))
            names, results, size = [], [], 0
    if names:
        yield rows.once_each(sorting.binary(names), sorting.binary(results))
