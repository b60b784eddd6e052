"""Runs one map or reduce of an mrjob program. Each mapper, combiner and reducer has its own instance."""

import io
import os
import sys
from collections.abc import Iterator
from functools import partial
from itertools import chain, groupby, islice
from operator import attrgetter
from typing import Any, ClassVar

from p2pmr import values
from p2pmr.files.urls import qualified
from p2pmr.jobs.adapters import pairs
from p2pmr.jobs.adapters.reductions import Pairs, Reduction, Sink, generating, unchanged
from p2pmr.jobs.attempt_context import Context
from p2pmr.jobs.attempts import outputs, reading
from p2pmr.jobs.attempts.reporter import Reporter
from p2pmr.jobs.job import Job
from p2pmr.mrjob import compat, counters, pair_codecs, writers
from p2pmr.mrjob.definition import JobDefinition, RunningAttempt
from p2pmr.mrjob.launch import Launch
from p2pmr.mrjob.writers import Role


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
        self._context, self._job, self._launch = context, job, launch
        self._step = context.stage.step
        self._plan, self._is_last = launch.plans[self._step], self._step == len(launch.plans) - 1
        self._attempt = RunningAttempt(job, context, launch.file_names)

    def run(self) -> None:
        stderr = Attempt._stderr = Attempt._stderr or _Stderr()
        stderr.reporter = reporter = Reporter(self._context, stderr.log, self._attempt.add_to_counter)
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
        # mrjob starts a mapper for each file, so one is started for each here too, even within one task.
        for source, chunks in self._sources():
            self._job.source = source
            program, role = self._role("mapper")
            sink = sink or self._map_sink(role.writes)
            reads = program.internal_protocol() if self._step else program.input_protocol()
            calls = chain.from_iterable(self._mapper_calls(role, reads, chunks))
            self._add(sink, role, chain.from_iterable(calls))
        assert sink
        sink.finish()

    def _sources(self) -> Iterator[tuple[str | None, Iterator[reading.Chunk]]]:
        context = self._context
        chunks = context.read_ahead((outputs.from_previous_step if self._step else reading.chunks)(context))
        if first := next(chunks, None):
            yield from groupby(chain([first], chunks), attrgetter("source"))
        else:
            yield None, chunks

    def _mapper_calls(
        self, role: Role, protocol: Any, chunks: Iterator[reading.Chunk]
    ) -> Iterator[Iterator[Pairs]]:
        context, codec = self._context, pair_codecs.codec_for(protocol)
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
        combiner = (lambda: self._role("combiner")[1]) if plan.combines and plan.reduces else None
        return writers.Shuffle(self._context, pair_codecs.codec_for(protocol), plan.orders_values, combiner)

    def _reduce(self) -> None:
        """Run the reducer on this partition.

        A lone combiner runs here, and sees each value once, as it would in mrjob with one map task.
        """
        context = self._context
        context.activity = "merging and reducing"
        program, role = self._role("reducer" if self._plan.reduces else "combiner")
        codec = pair_codecs.codec_for(program.internal_protocol() if self._plan.reduces else role.writes)
        slices = pairs.sliced(context, codec.read_keys, codec.decode_all)
        first = list(islice(slices, 1))
        # mrjob starts no reducer for want of a key, except one for a step that has no input at all.
        step_has_input = any(each.segments for each in context.assignment.upstream)
        if not first and (context.assignment.task or step_has_input):
            return
        sink, reduction = self._result_sink(role.writes), Reduction(codec.reducer(role.each))
        self._add(sink, role, pairs.reduced(context, reduction, chain(first, slices)))
        sink.finish()

    def _result_sink(self, protocol: Any) -> Sink:
        if self._is_last:
            return writers.Printer(self._context, protocol)
        following = self._launch.plans[self._step + 1]
        if following.maps:
            return outputs.NextStepOutput(self._context)
        return writers.Staged(self._context, pair_codecs.codec_for(protocol), following.orders_values, None)

    def _add(self, sink: Sink, role: Role, results: Pairs) -> None:
        results = chain(role.first(), results, role.last())
        if not isinstance(sink, writers.Printer):
            results = pair_codecs.codec_for(role.writes).written(results)
        sink.add(results)

    def _role(self, name: str) -> tuple[JobDefinition, Role]:
        """Return a new instance of the program, and its mapper, combiner or reducer."""
        program = self._program(name)
        init, each, final = list(program.steps())[self._step].methods(name)
        each = generating(each or (_same_pair if name == "mapper" else unchanged), lenient=True)
        prints = self._is_last and (name == "reducer" or not self._plan.reduces)
        writes = program.output_protocol() if prints else program.internal_protocol()
        return program, Role(init, each, final, writes)

    def _program(self, role: str) -> JobDefinition:
        """Return a new instance of the program, with the environment and folder that mrjob gives a task."""
        launch, job = self._launch, self._job
        for name in chain.from_iterable(plan.environment for plan in launch.plans):
            os.environ.pop(name, None)
        for name in compat.variables({compat.INPUT_FILE[0]: ""}):
            os.environ.pop(name, None)
        facts = {
            compat.INPUT_FILE[0]: job.source and qualified(job.source, "file://", launch.folder),
            compat.PARTITION[0]: job.task_id,
            compat.IS_MAP[0]: role != "reducer",
        }
        os.environ.update(compat.variables(facts) | dict(self._plan.environment))
        if JobDefinition._attempt is None and (copies := list(self._context.workspace.side_files.values())):
            os.chdir(os.path.dirname(copies[0]))
            sys.path.insert(0, os.getcwd())
        sys.argv, JobDefinition._attempt = list(launch.argv), self._attempt
        if launch.is_imported and Attempt._module and not (role == "combiner" and self._plan.reduces):
            # What an earlier task left in the program's globals or on its class must not count again.
            sys.modules.pop(Attempt._module, None)
        program: type[JobDefinition] = launch.load()
        Attempt._module = program.__module__
        return program()


def _same_pair(key: Any, value: Any) -> Iterator[tuple[Any, Any]]:
    yield key, value


def _mapping_the_key(keys: list[Any], index: int) -> str:
    return f"mapping the key {keys[index]!r:.200}"
