"""Runs one map or reduce of an mrjob program. Each mapper, combiner and reducer has its own instance."""

import io
import os
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import chain, groupby, islice
from operator import attrgetter
from pathlib import Path
from typing import Any, ClassVar

from p2pmr import values
from p2pmr.files.urls import qualified
from p2pmr.jobs.adapters import pairs
from p2pmr.jobs.adapters.reductions import Pairs, Reduction, Sink, generating, unchanged
from p2pmr.jobs.attempt_context import Context
from p2pmr.jobs.attempts import outputs, reading
from p2pmr.jobs.attempts.reporter import PREFIX, Reporter
from p2pmr.jobs.job import Job
from p2pmr.jobs.programs.program import helpers
from p2pmr.jobs.state.records import Piece
from p2pmr.jobs.streaming.task_properties import input_properties, task_properties
from p2pmr.mrjob import compat, counters, pair_codecs, writers
from p2pmr.mrjob.definition import JobDefinition, RunningAttempt
from p2pmr.mrjob.launch import Launch, protocols
from p2pmr.mrjob.writers import Role

_OF_INPUT = compat.variables({f"mapreduce.map.input.{name}": "" for name in ("file", "start", "length")})


class _Stderr(io.RawIOBase):
    """The stream that a program prints to.

    All attempts of a process share one, since a logging handler keeps the stream that it first saw.
    """

    def __init__(self) -> None:
        self.log = sys.stderr.buffer
        self.reporter: Reporter | None = None
        self.text = io.TextIOWrapper(self, "utf-8", "backslashreplace", write_through=True)  # type: ignore[type-var]

    def writable(self) -> bool:
        return True

    def close(self) -> None:
        """Do nothing, since a program may wrap the stream and drop the wrapper when it is imported anew."""

    def fileno(self) -> int:
        return self.log.fileno()

    def write(self, data: Any) -> int:
        (self.reporter.feed if self.reporter else self.log.write)(bytes(data))
        return len(data)


class Attempt:
    _module: ClassVar[str] = ""
    _stderr: ClassVar[_Stderr | None] = None

    def __init__(self, context: Context, job: Job, launch: Launch) -> None:
        self._context, self._launch = context, launch
        self._step = context.stage.step
        self._plan, self._is_last = launch.plans[self._step], self._step == len(launch.plans) - 1
        self._attempt = RunningAttempt(job, context, launch.file_names)
        self._pieces = context.assignment.input.pieces if context.assignment.input else []
        self._piece: Piece | None = None
        """The piece of input that the current mapper reads."""
        self._folder = next(map(os.path.dirname, context.workspace.side_files.values()), None)

    def run(self) -> None:
        stderr = Attempt._stderr = Attempt._stderr or _Stderr()
        prefix = self._plan.config.get("reporter_prefix", PREFIX)
        stderr.reporter = reporter = Reporter(self._context, stderr.log, self._attempt.add_to_counter, prefix)
        sys.stdout = sys.stderr = stderr.text
        try:
            try:
                self._map() if self._context.stage.kind == "map" else self._reduce()
            finally:
                sys.stdout.flush()
                sys.stderr.flush()
                stderr.reporter = None
                reporter.finish()
        except BaseException:
            # A failed attempt commits nothing, so its counters are in no total.
            counted = counters.by_step(self._context.workspace.counters.items(), self._step + 1)
            stderr.log.write(counters.text(counted).encode(errors="backslashreplace"))
            raise
        finally:
            stderr.log.flush()

    def _map(self) -> None:
        context, sink = self._context, None
        context.activity = "mapping"
        if self._step and not context.assignment.upstream[0].segments:
            return  # the task before it did not run
        if not self._plan.maps:
            writers.shuffle_staged(context)
            return
        for role, results in self._mappers():
            sink = sink or self._map_sink(role.writes)
            self._add(sink, role, results)
        assert sink
        sink.finish()

    def _mappers(self) -> Iterator[tuple[Role, Pairs]]:
        """Yield each mapper with its results. As in mrjob each file has its own, even within one task."""
        if self._plan.reads_files:
            yield from map(self._raw_mapper, self._pieces)
            return
        pieces = {piece.file.name: piece for piece in self._pieces}
        for source, chunks in self._sources():
            self._piece = pieces.get(source or "")
            role = self._role("mapper")
            yield role, chain.from_iterable(chain.from_iterable(self._mapper_calls(role, chunks)))

    def _raw_mapper(self, piece: Piece) -> tuple[Role, Pairs]:
        """Return `mapper_raw` for one file. It gets a copy, which it may change, of the listed bytes."""
        context, self._piece = self._context, piece
        role = self._role("mapper")

        def calls() -> Iterator[Pairs]:
            with tempfile.TemporaryDirectory(dir=context.scratch) as folder:
                copy = Path(folder, os.path.basename(piece.file.name))
                with copy.open("wb") as file:
                    for data in context.checksums.read(piece):
                        file.write(data)
                        context.tick()
                context.commit.records_in += 1
                context.where = lambda: piece.file.name
                yield role.each(str(copy), qualified(piece.file.name, "", self._launch.folder))
                context.where = None

        return role, chain.from_iterable(calls())

    def _sources(self) -> Iterator[tuple[str | None, Iterator[reading.Chunk]]]:
        context = self._context
        chunks = context.read_ahead((reading.from_previous_step if self._step else reading.chunks)(context))
        if first := next(chunks, None):
            yield from groupby(chain([first], chunks), attrgetter("source"))
        else:
            yield None, chunks

    def _mapper_calls(self, role: Role, chunks: Iterator[reading.Chunk]) -> Iterator[Iterator[Pairs]]:
        context, protocol, codec = self._context, role.reads, pair_codecs.codec_for(role.reads)
        for chunk in chunks:
            context.commit.records_in += len(chunk.values)
            if chunk.keys is None:
                yield pair_codecs.mapped_input(protocol, role.each, context.track(chunk.values, chunk.name))
            else:
                keys = codec.own_keys(list(chunk.keys))
                (items,) = codec.decode_all(1, values.encoder()(chunk.values))
                yield codec.mapped(role.each, context.track(keys, partial(_mapping_the_key, keys)), items)
            context.where = None

    def _map_sink(self, protocol: Any) -> Sink:
        plan = self._plan
        if not self._context.stage.partitions:
            return self._result_sink(protocol)
        combiner = partial(self._role, "combiner") if plan.combines and plan.reduces else None
        return writers.Shuffle(self._context, pair_codecs.codec_for(protocol), plan.orders_values, combiner)

    def _reduce(self) -> None:
        """Run the reducer on this partition.

        A lone combiner runs here, and sees each value once, as it would in mrjob with one map task.
        """
        context = self._context
        context.activity = "merging and reducing"
        role = self._role("reducer" if self._plan.reduces else "combiner")
        codec = pair_codecs.codec_for(role.reads)
        slices = pairs.sliced(context, codec.read_keys, codec.decode_all)
        first = list(islice(slices, 1))
        if not first and not self._runs_without_keys():
            return
        sink, reduction = self._result_sink(role.writes), Reduction(codec.reducer(role.each))
        self._add(sink, role, pairs.reduced(context, reduction, chain(first, slices)))
        sink.finish()

    def _runs_without_keys(self) -> bool:
        """Say whether this reducer runs if it gets no key. In mrjob, one does for a step with no input."""
        assignment = self._context.assignment
        return not (assignment.task or any(each.segments for each in assignment.upstream))

    def _result_sink(self, protocol: Any) -> Sink:
        if self._is_last:
            return writers.Printer(self._context, protocol)
        following = self._launch.plans[self._step + 1]
        if following.maps:
            return outputs.NextStepOutput(self._context)
        return writers.Staged(self._context, pair_codecs.codec_for(protocol), following.orders_values, None)

    def _add(self, sink: Sink, role: Role, results: Pairs) -> None:
        results = role.around(results)
        if not isinstance(sink, writers.Printer):
            results = pair_codecs.codec_for(role.writes).written(results)
        sink.add(results)

    def _role(self, name: str) -> Role:
        """Return the mapper, combiner or reducer of a new instance of the program."""
        program = self._program(name)
        init, each, final = list(program.steps())[self._step].methods(name)
        each = generating(each or (_same_pair if name == "mapper" else unchanged), lenient=True)
        return Role(init, each, final, *protocols(program, self._launch.plans, self._step, name))

    def _enter(self, role: str) -> None:
        """Give this process the environment and the folder that mrjob gives a task."""
        launch = self._launch
        if JobDefinition._attempt is not self._attempt:
            for name in chain(_OF_INPUT, *(plan.environment for plan in launch.plans)):
                os.environ.pop(name, None)
            os.environ.update(compat.variables(task_properties(self._context)))
        facts = {"mapreduce.task.ismap": str(role != "reducer").lower()}
        if piece := self._piece:
            facts |= input_properties(piece, qualified(piece.file.name, "file://", launch.folder))
        os.environ.update(compat.variables(facts) | dict(self._plan.environment))
        if JobDefinition._attempt is None and self._folder:
            os.chdir(self._folder)
            sys.path.insert(0, os.getcwd())
        sys.argv, JobDefinition._attempt = list(launch.argv), self._attempt

    def _program(self, role: str) -> JobDefinition:
        """Return a new instance of the program."""
        launch = self._launch
        self._enter(role)
        if launch.is_imported and Attempt._module and not (role == "combiner" and self._plan.reduces):
            # What an earlier task left in the program's modules or on its class must not count again.
            for name in (Attempt._module, *helpers(self._context.spec.code, self._context.scratch)):
                sys.modules.pop(name, None)
        program: type[JobDefinition] = launch.load()
        Attempt._module = program.__module__
        return program()


def _same_pair(key: Any, value: Any) -> Iterator[tuple[Any, Any]]:
    yield key, value


def _mapping_the_key(keys: list[Any], index: int) -> str:
    return f"mapping the key {keys[index]!r:.200}"
