"""Runs one map or reduce of a streaming job: from the input or the shuffle, through a script, to its
destination.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

from p2pmr.files.urls import qualified
from p2pmr.jobs.attempt_context import Context
from p2pmr.jobs.attempts.outputs import LinesOutput
from p2pmr.jobs.shuffle import sorting
from p2pmr.jobs.streaming import aggregate, map_input, properties, rows, shuffling
from p2pmr.jobs.streaming.job_config import JobConfig
from p2pmr.jobs.streaming.rows import Records
from p2pmr.jobs.streaming.scripts import Scripts
from p2pmr.jobs.streaming.task_properties import input_properties, task_properties

FRAMEWORK = "Map-Reduce Framework"


class Attempt:
    def __init__(self, context: Context, config: JobConfig, side_files: Mapping[str, str]) -> None:
        self._context, self._config, self._commit = context, config, context.commit
        self._pieces = context.assignment.input.pieces if context.assignment.input else []
        facts = task_properties(context)
        if self._pieces and not config.packs_files:
            (piece,) = self._pieces
            facts |= input_properties(piece, qualified(piece.file.name))
        environment = properties.exported(config.properties | facts) | config.environment
        self._scripts = Scripts(context, config, side_files, environment, self._count_for_script)

    def map(self) -> None:
        context, config = self._context, self._config
        context.activity = "mapping"
        if config.mapper:
            printed = self._scripts.run(
                "mapper", config.mapper, map_input.for_mapper(context, config, self._pieces)
            )
            if context.stage.partitions:
                self._shuffle(rows.tallied(printed, config.map_output, context.memory // 4))
            else:
                self._write(self._as_output(rows.parsed(printed, config.map_output)))
        elif context.stage.partitions:
            self._shuffle(map_input.records(context, config, self._pieces))
        else:
            self._write(self._as_output(map_input.records(context, config, self._pieces)))
        self._count("Map input records", self._commit.records_in)
        self._count("Map output records", self._commit.records_out)

    def reduce(self) -> None:
        context, config = self._context, self._config
        context.activity = "merging and reducing"
        batches = shuffling.read(context)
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

    def _shuffle(self, batches: Iterable[Records]) -> None:
        shuffling.write(
            self._context, self._config, batches, self._combined if self._config.combiner else None
        )

    def _combined(self, given: Records) -> Iterator[Records]:
        config = self._config
        self._count("Combine input records", given.total)
        text = rows.as_text([given], config.reduce_input_separator)
        for records in rows.parsed(
            self._scripts.run("combiner", config.combiner, text), config.reduce_output
        ):
            self._count("Combine output records", records.total)
            yield records

    def _count_for_script(self, group: str, name: str, amount: int) -> None:
        counters = self._context.workspace.counters
        counters[group, name] = counters.get((group, name), 0) + amount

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
