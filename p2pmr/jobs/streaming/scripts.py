"""Runs a task's scripts in their working directory and environment, and reads their stderr."""

import os
import shlex
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from p2pmr.errors import BadInput
from p2pmr.files.text import whole_lines
from p2pmr.jobs.attempt_context import Context
from p2pmr.jobs.attempts.reporter import Reporter
from p2pmr.jobs.streaming import properties, shipping
from p2pmr.jobs.streaming.job_config import JobConfig
from p2pmr.process.filters import Filter

MAX_COUNTERS = 1000


class Scripts:
    """Runs the scripts of one attempt. They see `environment` over this process's own."""

    def __init__(
        self,
        context: Context,
        config: JobConfig,
        side_files: Mapping[str, str],
        environment: Mapping[str, str],
        count: Callable[[str, str, int], None],
    ) -> None:
        self._context, self._config, self._add_to_counter = context, config, count
        own = context.scratch / context.assignment.attempt
        context.cleanup.callback(shutil.rmtree, own, ignore_errors=True)
        self._folder, self._output_dir = own / "work", own / "output"
        self._output_dir.mkdir(parents=True)
        self.shipped_folder = context.scratch / "shipped"
        shipping.link(config.shipped, side_files, self.shipped_folder, self._folder)
        output_dir = properties.exported({"mapreduce.task.output.dir": str(self._output_dir)})
        self._environment = {"PWD": str(self._folder), **environment, **output_dir}

    def run(
        self, role: str, command: Sequence[str], chunks: Iterable[bytes], *, may_find_nothing: bool = False
    ) -> Iterator[bytes]:
        """Yield what the command prints, in runs of whole lines. Raises at the end if it failed.

        With `may_find_nothing`, it may exit with status 1 and no message, as grep does.
        """
        context, title = self._context, f"the {role} `{shlex.join(command)}`"
        script = self._start(title, command)
        reporter = Reporter(context, sys.stderr.buffer, self._count, self._config.reporter_prefix)
        if self._config.packs_files:  # or each small file would be a write, and a wait
            chunks = _in_blocks(chunks, 1 << 20)
        output = context.cleanup.enter_context(closing(script.run(self._ticking(chunks), reporter.feed)))
        # The shuffle holds a line once more for each part of it that orders it.
        copies = 1 if role.startswith("reducer") else 1 + len(self._config.sort_by) + self._config.aggregate
        longest = context.memory // (64 * copies)
        too_long = BadInput(
            f"{title} printed a line of over {longest:,} bytes, which is 1/{64 * copies} of --memory"
        )
        yield from whole_lines(_in_blocks(self._ticking(output), context.memory // 768), longest, too_long)
        reporter.finish()
        if script.status < 0:  # its output is cut short, whatever the job says of exit statuses
            raise BadInput(f"{title} was killed by signal {-script.status}")
        found_nothing = may_find_nothing and script.status == 1 and not reporter.has_logged
        if script.status and self._config.exit_status_counts and not found_nothing:
            raise BadInput(f"{title} exited with status {script.status}")
        if left := os.listdir(self._output_dir):
            raise BadInput(f"{title} left {left[0]} in mapreduce_task_output_dir, which is not published")

    def _count(self, group: str, name: str, amount: int) -> None:
        self._add_to_counter(group, name, amount)
        if len(self._context.workspace.counters) > MAX_COUNTERS:
            raise BadInput(f"a task may have at most {MAX_COUNTERS:,} counters")

    def _ticking(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._context.tick()
            yield chunk

    def _start(self, title: str, command: Sequence[str]) -> Filter:
        here, env = self._folder / command[0], {**os.environ, **self._environment}
        program = str(here) if here.is_file() else shutil.which(command[0], path=env.get("PATH"))
        if not program:
            raise BadInput(
                f"cannot run {title}: {command[0]} is neither among the job's files nor on the PATH"
            )
        try:
            return Filter([program, *command[1:]], env, str(self._folder))
        except FileNotFoundError:
            with Path(program).open("rb") as file:
                first = file.readline(200)
            cause = "has a Windows line end" if first.endswith(b"\r\n") else "names no installed program"
            raise BadInput(f"cannot run {title}: its first line, {first!r}, {cause}") from None
        except OSError as error:
            raise BadInput(f"cannot run {title}: {error.strerror}") from None


def _in_blocks(chunks: Iterable[bytes], size: int) -> Iterator[bytes]:
    block = bytearray()
    for chunk in chunks:
        block += chunk
        while len(block) >= size:
            yield bytes(memoryview(block)[:size])
            del block[:size]
    yield bytes(block)
