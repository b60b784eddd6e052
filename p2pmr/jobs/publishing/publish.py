"""The interface of a job's output. Any number of publishers may run at once, die, or wake late."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from p2pmr.errors import BadInput
from p2pmr.files.partial_outputs import PARTIAL as PARTIAL
from p2pmr.jobs.state.progress import Phase, Publication
from p2pmr.jobs.state.records import Blob, Commit, Settings

SUCCESS = "_SUCCESS"
"""Stands in place of `_SUCCESS` if tasks failed, and lists them."""
MARKERS = (SUCCESS, PARTIAL)
STAGING = ".p2pmr-"
"""Starts the name of all that a job keeps in its output for the time being."""
OF_A_JOB = re.compile(rf"{SUCCESS}|{PARTIAL}|(_[\w-]+/|([^/=]+=[^/]*/)+)?part-\d+(\.\w+){{0,2}}")
"""The paths that a job may publish."""
_SUFFIXES = {None: "", "gzip": ".gz", "bzip2": ".bz2", "zstd": ".zst"}

Fetch = Callable[[int, Path], None]
"""Writes the part with this number to a local path, or raises."""
Progress = Callable[[str], None]
"""Is told what has just been done."""


class Held(NamedTuple):
    """A file that an output holds."""

    size: int
    modified: float


class Part(NamedTuple):
    """A file to publish."""

    blob: Blob | None
    """Its content in the file store, or None for the empty part of a table with no rows."""
    finish: Callable[[Path], None] | None = None
    """Gives the fetched file the schema of all parts, if it has another."""


class OutputExists(BadInput):
    """Something is in the way of the output."""


class Output(ABC):
    """The folder or prefix to which a job publishes. Its methods may raise OSError."""

    def __init__(self, location: str) -> None:
        self.location = location
        self.publication = Publication()

    @property
    def _marker(self) -> str:
        return PARTIAL if self.publication.failures else SUCCESS

    def check_usable(self) -> None:
        """Raise unless this is a place that a job can write to, whatever it holds."""
        with self._explaining():
            self._check_usable()

    def check_free(self, overwrite: bool) -> None:
        """Raise OutputExists unless the output is empty, or what it holds may and can be replaced."""
        with self._explaining():
            if not self.entries():
                return
            if not self._can_replace():
                raise OutputExists(
                    f"the output {self.location} exists, and --overwrite is not safe in a store without "
                    "conditional deletes; delete what it holds, or choose another output"
                )
        if not overwrite:
            raise OutputExists(f"the output {self.location} exists; give --overwrite to replace it")

    def check_holds_none_of(self, inputs: Collection[str], others: Iterable[tuple[str, str]] = ()) -> None:
        """Raise if the output holds a path that must survive. `others` has paths, and what to call them."""
        inside = os.path.join(self.location, "")
        for path, what in (*((path, "the input") for path in inputs), *others):
            if os.path.join(path, "").startswith(inside):
                raise BadInput(f"the output {self.location} is or holds {what} {path}; choose another output")

    @abstractmethod
    def _check_usable(self) -> None: ...

    def _can_replace(self) -> bool:
        """Return whether old files can be deleted so that a late publisher deletes no later job's."""
        return True

    def _check_still_free(self, job: str, overwrite: bool) -> None:
        if self.publication.is_again:  # the worker has checked that it holds only the job's own files
            return
        try:
            self.check_free(overwrite)
        except OutputExists:
            if not self.has_begun(job):
                raise

    @abstractmethod
    def publish(
        self, job: str, names: Sequence[str], fetch: Fetch, overwrite: bool, scratch: Path
    ) -> None: ...

    @abstractmethod
    def has_begun(self, job: str) -> bool:
        """Return whether the job has begun to replace the output, which may then hold its parts."""

    @abstractmethod
    def clear_staging(self, job: str, *, finish: bool = True) -> None:
        """Delete what the job has staged. With `finish`, first complete a replacement that has begun."""

    @abstractmethod
    def stamp(self) -> int | None:
        """Return a number that tells one whole output from a later one in the same place."""

    @abstractmethod
    def entries(self) -> list[str]:
        """Return the names directly in the output, without the staging."""

    @abstractmethod
    def contents(self) -> dict[str, Held]:
        """Return every file at any depth, without the staging, by its path from the output."""

    @abstractmethod
    def part(self, name: str) -> Path | str: ...

    @abstractmethod
    def mark(self, job: str) -> None:
        """Leave a mark, by which a worker can tell that the location means the same place on its host."""

    @abstractmethod
    def is_marked(self, job: str) -> bool: ...

    @abstractmethod
    def unmark(self, job: str) -> None: ...

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise BadInput(f"cannot use the output {self.location}: {error.strerror}") from None

    def _no_folder(self) -> BadInput:
        return OutputExists(f"the output {self.location} exists and is not a folder")


def byte_reporter(progress: Progress, verb: str, name: str, size: int) -> Callable[[int], None]:
    """Return a function that reports how many bytes of a part are done."""
    return lambda done: progress(f"{verb} {name}, {done >> 20:,} of {size >> 20:,} MiB")


def name_of(job: str, phase: Phase | None) -> str:
    """Return the name under which a job stages its output. Each publication has its own."""
    return f"{job}-{phase.publication}" if phase and phase.publication else job


def fences(job: str) -> str:
    return f"{job}-published"


def fence(job: str, publication: str) -> str:
    """Return the stored file that bars a late publisher, since a partial job keeps the parts to fetch."""
    return f"{fences(job)}/{publication}"


def mark_name(job: str) -> str:
    return f"{STAGING}{job}.mark"


def parts_by_name(commits: Iterable[Commit], settings: Settings) -> dict[str, Commit]:
    suffix = "" if settings.format == "parquet" else _SUFFIXES[settings.compress]
    return {f"part-{number:05}{suffix}": commit for number, commit in enumerate(commits) if commit.part}


def table_part(table: str, folder: str, number: int, settings: Settings) -> str:
    """Return the path in the output of a part with rows. `table` is the name of a side output, or empty.

    A side output's format is in capitals, so that a glob such as `out/**/*.parquet` passes over it.
    """
    kind = settings.table_format.upper() if table else settings.table_format
    suffix = "" if settings.format == "parquet" else _SUFFIXES[settings.compress]
    return f"{table and f'_{table}/'}{folder}part-{number:05}.{kind}{suffix}"
