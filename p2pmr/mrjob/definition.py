"""The part of `MRJob` that defines a program: its options, steps, protocols, counters and streams."""

import argparse
import io
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar, NamedTuple, Self

from p2pmr.errors import BadInput
from p2pmr.jobs.job import Job
from p2pmr.mrjob import arguments, counters
from p2pmr.mrjob.protocol import JSONProtocol, RawValueProtocol, lines
from p2pmr.mrjob.step import METHODS, MRStep

if TYPE_CHECKING:
    from p2pmr.jobs.attempt_context import Context


class RunningAttempt(NamedTuple):
    """The engine's attempt in which a program runs."""

    job: Job
    context: "Context"
    file_names: Mapping[str, str]
    """The names under which a task finds the files that options name."""

    def add_to_counter(self, group: Any, name: Any, amount: int) -> None:
        self.job.increment_counter(counters.label(self.context.stage.step, group), str(name), amount)


class JobDefinition:
    """The base of `MRJob`, which is all that the runner and the workers need of a program."""

    INPUT_PROTOCOL: Any = RawValueProtocol
    INTERNAL_PROTOCOL: Any = JSONProtocol
    OUTPUT_PROTOCOL: Any = JSONProtocol
    SORT_VALUES: bool | None = None
    FILES: Sequence[str] = []
    JOBCONF: Mapping[str, Any] = {}
    PARTITIONER: str | None = None
    HADOOP_INPUT_FORMAT: str | None = None

    _attempt: ClassVar[RunningAttempt | None] = None
    """The current attempt. It is set in a worker, before the program is imported there."""

    def __init__(self, args: Sequence[str] | None = None) -> None:
        self._command_line = list(sys.argv[1:] if args is None else args)
        self._file_options: list[argparse.Action] = []
        self._streams: dict[str, BinaryIO] = {}
        parser = argparse.ArgumentParser if args is None else arguments.RaisingParser
        self.arg_parser = parser(usage="%(prog)s [options] [INPUT ...]")
        self.configure_args()
        arguments.declare_for_pool(self.arg_parser)
        self.load_args(self._command_line)

    def configure_args(self) -> None:
        """Declare the program's options.

        Call this one first, and then `add_passthru_arg` or `add_file_arg` for each of your options.
        """
        arguments.declare(self.arg_parser)

    def load_args(self, args: Sequence[str]) -> None:
        self.options, unknown = self.arg_parser.parse_known_intermixed_args(args)
        if unknown:
            self.arg_parser.error(f"neither this job nor p2pmr.mrjob supports the option {unknown[0]}")
        name = (JobDefinition._attempt.file_names if JobDefinition._attempt else {}).get
        for option in self._file_options:
            given = getattr(self.options, option.dest)
            shipped = [name(path, path) for path in given] if type(given) is list else name(given, given)
            setattr(self.options, option.dest, shipped)

    def add_passthru_arg(self, *names: Any, **details: Any) -> None:
        self.arg_parser.add_argument(*names, **details)

    def add_file_arg(self, *names: Any, **details: Any) -> None:
        """Add an option that names a file.

        The file travels with the job, and in a task the option names its copy.
        """
        if details.get("type") not in (None, str) or details.get("action") not in (None, "store", "append"):
            raise BadInput(f"the file option {names[0]} must store or append text")
        self._file_options.append(self.arg_parser.add_argument(*names, **details))

    def pass_arg_through(self, name: str) -> None:
        """Check that there is such an option. That is enough, since every option reaches the tasks."""
        if not any(name in (action.dest, *action.option_strings) for action in self.arg_parser._actions):
            raise BadInput(f"neither this job nor p2pmr.mrjob supports the option {name}")

    def steps(self) -> Sequence[MRStep]:
        parts = {name: getattr(self, name) for name in METHODS if hasattr(self, name)}
        return [MRStep(**parts)] if parts else []

    def input_protocol(self) -> Any:
        return self.INPUT_PROTOCOL()

    def internal_protocol(self) -> Any:
        return self.INTERNAL_PROTOCOL()

    def output_protocol(self) -> Any:
        return self.OUTPUT_PROTOCOL()

    def sort_values(self) -> bool | None:
        return self.SORT_VALUES

    def jobconf(self) -> dict[str, Any]:
        return dict(self.JOBCONF)

    def partitioner(self) -> str | None:
        return self.PARTITIONER

    def hadoop_input_format(self) -> str | None:
        return self.HADOOP_INPUT_FORMAT

    def files(self) -> list[str]:
        """Return the files that travel with the job.

        Paths in FILES are relative to the file that defines the class.
        """
        if isinstance(self.FILES, str):
            raise BadInput("FILES must be a list of paths")
        folder = os.path.dirname(self.mr_job_script() or "")
        return [os.path.join(folder, arguments.expanded(path)) for path in self.FILES]

    @classmethod
    def mr_job_script(cls) -> str | None:
        return getattr(sys.modules.get(cls.__module__), "__file__", None)

    def is_task(self) -> bool:
        return JobDefinition._attempt is not None

    def increment_counter(self, group: Any, counter: Any, amount: int = 1) -> None:
        if not isinstance(amount, int):
            raise TypeError(f"a counter takes a whole number, not {amount!r}")
        if attempt := JobDefinition._attempt:
            attempt.add_to_counter(group, counter, amount)
        else:
            self.stderr.write(f"reporter:counter:{group},{counter},{amount:d}\n".encode())

    def set_status(self, message: Any) -> None:
        if attempt := JobDefinition._attempt:
            attempt.context.activity = f"{message!s:.4096}".encode(errors="replace").decode()
            attempt.context.tick()
        else:
            self.stderr.write(f"reporter:status:{message}\n".encode())
            self.stderr.flush()

    @property
    def stdin(self) -> BinaryIO:
        return self._streams.get("stdin") or sys.stdin.buffer

    @property
    def stdout(self) -> BinaryIO:
        return self._streams.get("stdout") or sys.stdout.buffer

    @property
    def stderr(self) -> BinaryIO:
        return self._streams.get("stderr") or sys.stderr.buffer

    def sandbox(
        self, stdin: BinaryIO | None = None, stdout: BinaryIO | None = None, stderr: BinaryIO | None = None
    ) -> Self:
        """Use these streams, or new ones in memory, in place of the process's own. This is for tests."""
        given = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
        self._streams = {name: stream or io.BytesIO() for name, stream in given.items()}
        return self

    def parse_output(self, chunks: Iterable[bytes]) -> Iterator[tuple[Any, Any]]:
        """Return the pairs in `runner.cat_output()`. As in mrjob, a line is read with its end."""
        return map(self.output_protocol().read, lines(chunks))

    def _report(self, text: str) -> None:
        if not self.options.quiet:
            self.stderr.write(text.encode(errors="backslashreplace"))
            self.stderr.flush()
