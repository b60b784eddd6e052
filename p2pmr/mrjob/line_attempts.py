"""Runs the tasks of a program that has commands, or whose properties say how its lines are cut and sorted."""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, groupby, starmap
from operator import itemgetter
from typing import Any

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from p2pmr.jobs.adapters.reductions import Pairs
from p2pmr.jobs.attempt_context import Context
from p2pmr.jobs.attempts.outputs import LinesOutput
from p2pmr.jobs.job import Job
from p2pmr.jobs.shuffle import segments, sorting
from p2pmr.jobs.streaming import map_input, rows, shuffling
from p2pmr.jobs.streaming.job_config import Cut, JobConfig, KeepingCut
from p2pmr.jobs.streaming.rows import Records
from p2pmr.jobs.streaming.scripts import Scripts
from p2pmr.mrjob import pair_codecs, writers
from p2pmr.mrjob.attempts import Attempt
from p2pmr.mrjob.launch import Launch
from p2pmr.mrjob.writers import Role

Texts = Iterator[bytes]
"""Runs of whole lines."""
_TEXT = "text"
_KEY, _VALUE = itemgetter(0), itemgetter(1)


class FilteringAttempt(Attempt):
    """An attempt that can pass lines through a command on their way to a method."""

    def __init__(self, context: Context, job: Job, launch: Launch) -> None:
        super().__init__(context, job, launch)
        self._config = config = msgspec.convert(self._plan.config, JobConfig)
        self._scripts = Scripts(
            context, config, context.workspace.side_files, {}, self._attempt.add_to_counter
        )
        self._folder = str(self._scripts.shipped_folder) if config.shipped else None

    def _mappers(self) -> Iterator[tuple[Role, Pairs]]:
        if "mapper_pre_filter" not in self._plan.commands:
            return super()._mappers()
        return (self._called("mapper", texts) for texts in self._inputs())

    def _inputs(self) -> Iterator[Texts]:
        """Yield the text for each mapper of this task."""
        context, config = self._context, self._config
        if self._step:
            yield _from_previous_step(context)
        elif config.packs_files:
            yield map_input.for_mapper(context, config, self._pieces)
        else:
            for piece in [piece for piece in self._pieces if piece.file.size != 0] or self._pieces[:1]:
                self._piece = piece
                yield map_input.for_mapper(context, config, [piece])

    def _called(self, name: str, texts: Texts) -> tuple[Role, Pairs]:
        """Return a new mapper, combiner or reducer, and what it yields for these lines."""
        role = self._role(name)
        if command := self._plan.commands.get(f"{name}_pre_filter"):
            texts = self._scripts.run(f"{name}_pre_filter", command, texts, may_find_nothing=True)
        errors: list[Exception] = []
        pairs = chain.from_iterable(self._read(role.reads, texts, errors))
        if name == "mapper":
            return role, chain.from_iterable(starmap(role.each, pairs))

        def calls() -> Iterator[Pairs]:
            for key, group in groupby(pairs, _KEY):
                yield role.each(key, map(_VALUE, group))
            if errors:  # the method caught it, and took its values to have ended
                raise errors[0]

        return role, chain.from_iterable(calls())

    def _read(self, protocol: Any, texts: Texts, errors: list[Exception]) -> Iterator[Iterable[Any]]:
        context = self._context
        try:
            for text in texts:
                decoded = text.decode(errors="surrogateescape").replace("\r\n", "\n")
                name = partial(_reading_the_line, decoded)
                if parsed := pair_codecs.json_pairs(protocol, decoded):
                    yield context.track(parsed, name)
                else:
                    lines = context.track(decoded.split("\n")[:-1], name)
                    yield pair_codecs.mapped_input(protocol, _pair, lines)
                context.where = None
        except Exception as error:
            errors.append(error)
            raise


class LineAttempt(FilteringAttempt):
    """An attempt in which each command or method turns lines into lines, and Streaming shuffles them."""

    def _map(self) -> None:
        context, config = self._context, self._shuffle_config()
        context.activity = "mapping"
        if self._step and not context.assignment.upstream[0].segments:
            return  # the task before it did not run
        texts = chain.from_iterable(self._mapped())
        if context.stage.partitions:
            combiner = partial(self._combined, config) if self._plan.combines and self._plan.reduces else None
            shuffling.write(context, config, rows.tallied_in_order(texts, config.map_output), combiner)
        else:
            self._write(texts, self._config.map_output)

    def _mapped(self) -> Iterator[Texts]:
        plan, config = self._plan, self._config
        if not plan.maps:
            return self._inputs()
        if plan.reads_files or not (
            self._step or config.sends_key or config.input_cut or "mapper_cmd" in plan.commands
        ):
            return starmap(writers.as_texts, self._mappers())
        return (self._through("mapper", texts) for texts in self._inputs())

    def _combined(self, config: JobConfig, given: Records) -> Iterator[Records]:
        text = rows.as_text([given], config.reduce_input_separator)
        return rows.parsed(self._through("combiner", text), config.reduce_output)

    def _reduce(self) -> None:
        context = self._context
        context.activity = "merging and reducing"
        batches = shuffling.read(context)
        first = next(batches, None)
        if first is None and not self._runs_without_keys():
            return
        text = rows.as_text(
            chain([first] if first else [], batches), self._shuffle_config().reduce_input_separator
        )
        texts = self._through("reducer" if self._plan.reduces else "combiner", text)
        self._write(texts, None if self._config.output_is_verbatim else self._config.reduce_output)
        deque(batches, 0)  # the job checks that every row arrived, even if a command stopped early

    def _shuffle_config(self) -> JobConfig:
        """Return the rules of the shuffle.

        Unless a property changes their separator, lines pass as they are, where Hadoop would add a tab.
        """
        config, cut = self._config, self._config.map_output
        if cut.separator != config.reduce_input_separator:
            return config
        keeping = KeepingCut(cut.separator, cut.fields)
        return replace(config, map_output=keeping, reduce_output=keeping, reduce_input_separator=b"")

    def _through(self, name: str, texts: Texts) -> Texts:
        if not (command := self._plan.commands.get(f"{name}_cmd")):
            return writers.as_texts(*self._called(name, texts))
        self._enter(name)
        return self._scripts.run(name, command, texts)

    def _write(self, texts: Texts, cut: Cut | None) -> None:
        """Write a part of the output, or the input of a task of the next step."""
        context, separator = self._context, self._config.output_separator
        if cut and cut.separator != separator:
            texts = rows.as_text(rows.parsed(texts, cut), separator)
        sink = LinesOutput(context) if self._is_last else _NextStepText(context)
        for text in texts:
            sink.add_text(text, text.count(b"\n"))
            context.tick()
        sink.finish()


class _NextStepText:
    """Stores a task's lines for a map task of the next step."""

    def __init__(self, context: Context) -> None:
        self._commit = context.commit
        self._writer = segments.SegmentWriter(context.upload(), pa.schema({_TEXT: pa.large_binary()}))

    def add_text(self, text: bytes, lines: int) -> None:
        self._commit.records_out += lines
        self._writer.write(pa.table({_TEXT: sorting.binary([text])}))

    def finish(self) -> None:
        self._commit.segments.append(self._writer.finish())


def _from_previous_step(context: Context) -> Texts:
    (segment,) = context.assignment.upstream[0].segments
    for table in segments.read_run(
        context.files, segments.open_run(context.files, segment), segments.BLOCK_BYTES
    ):
        for text in table[_TEXT].to_pylist():
            context.commit.records_in += text.count(b"\n")
            yield text


def _pair(key: Any, value: Any) -> Any:
    return key, value


def _reading_the_line(text: str, index: int) -> str:
    line = text.split("\n")[index]
    return f"reading the line {line!r:.200}"
