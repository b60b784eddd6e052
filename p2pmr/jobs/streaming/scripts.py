"""Runs a task's scripts in their working directory and environment, and reads their stderr."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from p2pmr.errors import BadInput
from p2pmr.files.text import whole_lines
from p2pmr.files.urls import qualified
from p2pmr.jobs.attempt_context import Context
from p2pmr.jobs.attempts.reporter import Reporter
from p2pmr.jobs.streaming import properties, shipping
from p2pmr.jobs.streaming.job_config import JobConfig
from p2pmr.process.filters import Filter

MAX_COUNTERS = 1000


class Scripts:
    def __init__(self, context: Context, config: JobConfig, side_files: Mapping[str, str]) -> None:
        self._context, self._config = context, config
        own = context.scratch / context.assignment.attempt
        context.cleanup.callback(shutil.rmtree, own, ignore_errors=True)
        self._folder, self._output_dir = own / "work", own / "output"
        self._output_dir.mkdir(parents=True)
        shipping.link(config.shipped, side_files, context.scratch / "shipped", self._folder)
        exported = properties.exported({**config.properties, **self._task_properties()})
        self._env = {**os.environ, "PWD": str(self._folder), **exported, **config.environment}

    def run(self, role: str, command: Sequence[str], chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Yield what the command prints, in runs of whole lines. Raises at the end if it failed."""
        context, title = self._context, f"the {role} `{shlex.join(command)}`"
        script = self._start(title, command)
        reporter = Reporter(context, sys.stderr.buffer, self._count, self._config.reporter_prefix)
        if self._config.packs_files:  # or each small file would be a write, and a wait
            chunks = _in_blocks(chunks, 1 << 20)
        output = context.cleanup.enter_context(closing(script.run(self._ticking(chunks), reporter.feed)))
        # The shuffle holds a line once more for each part of it that orders it.
        copies = 1 if role == "reducer" else 1 + len(self._config.sort_by) + self._config.aggregate
        longest = context.memory // (64 * copies)
        too_long = BadInput(
            f"{title} printed a line of over {longest:,} bytes, which is 1/{64 * copies} of --memory"
        )
        yield from whole_lines(_in_blocks(self._ticking(output), context.memory // 768), longest, too_long)
        reporter.finish()
        if script.status < 0:  # its output is cut short, whatever the job says of exit statuses
            raise BadInput(f"{title} was killed by signal {-script.status}")
        if script.status and self._config.exit_status_counts:
            raise BadInput(f"{title} exited with status {script.status}")
        if left := os.listdir(self._output_dir):
            raise BadInput(f"{title} left {left[0]} in mapreduce_task_output_dir, which is not published")

    def _count(self, group: str, name: str, amount: int) -> None:
        counters = self._context.workspace.counters
        counters[group, name] = counters.get((group, name), 0) + amount
        if len(counters) > MAX_COUNTERS:
            raise BadInput(f"a task may have at most {MAX_COUNTERS:,} counters")

    def _ticking(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._context.tick()
            yield chunk

    def _start(self, title: str, command: Sequence[str]) -> Filter:
        here = self._folder / command[0]
        program = str(here) if here.is_file() else shutil.which(command[0], path=self._env.get("PATH"))
        if not program:
            raise BadInput(f"cannot run {title}: {command[0]} is neither among -files nor on the PATH")
        try:
            return Filter([program, *command[1:]], self._env, str(self._folder))
        except FileNotFoundError:
            with Path(program).open("rb") as file:
                first = file.readline(200)
            cause = "has a Windows line end" if first.endswith(b"\r\n") else "names no installed program"
            raise BadInput(f"cannot run {title}: its first line, {first!r}, {cause}") from None
        except OSError as error:
            raise BadInput(f"cannot run {title}: {error.strerror}") from None

    def _task_properties(self) -> dict[str, str]:
        context = self._context
        spec, assignment, is_map = context.spec, context.assignment, context.stage.kind == "map"
        day, time, unique = spec.id.split("-")
        job = f"{day}{time}_{int(unique, 16):04}"
        task = f"{job}_{'m' if is_map else 'r'}_{assignment.task:06}"
        found: dict[str, object] = {
            "mapreduce.job.id": f"job_{job}",
            "mapreduce.job.maps": spec.stages[0].tasks,
            "mapreduce.job.reduces": spec.stages[0].partitions,
            "mapreduce.task.id": f"task_{task}",
            "mapreduce.task.attempt.id": f"attempt_{task}_{int(assignment.attempt[:7], 16)}",
            "mapreduce.task.partition": assignment.task,
            "mapreduce.task.ismap": str(is_map).lower(),
            "mapreduce.task.output.dir": self._output_dir,
            "mapreduce.output.fileoutputformat.outputdir": qualified(os.fsdecode(spec.output)),
        }
        if assignment.input and not self._config.packs_files:
            (piece,) = assignment.input.pieces
            # Hadoop's splits own the line that starts at their end, so their edges are a byte earlier.
            start, size = max(0, piece.start - 1), piece.file.size or 0
            end = size if piece.end is None or piece.end == size else piece.end - 1
            found["mapreduce.map.input.file"] = qualified(piece.file.name)
            found["mapreduce.map.input.start"], found["mapreduce.map.input.length"] = start, end - start
        return {name: str(value) for name, value in found.items()}


def _in_blocks(chunks: Iterable[bytes], size: int) -> Iterator[bytes]:
    block = bytearray()
    for chunk in chunks:
        block += chunk
        while len(block) >= size:
            yield bytes(memoryview(block)[:size])
            del block[:size]
    yield bytes(block)
