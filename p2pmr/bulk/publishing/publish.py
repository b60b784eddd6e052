"""A job's output, in a folder or an object store. Any number of publishers may run, die or wake late."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from p2pmr.bulk.state.records import Commit, Settings
from p2pmr.errors import BadInput
from p2pmr.files import urls

SUCCESS = "_SUCCESS"
STAGING = ".p2pmr-"
"""Starts the name of all that a job keeps in its output for the time being."""
OF_A_JOB = re.compile(rf"{SUCCESS}|part-\d+(\.\w+)?")
"""The names that a job may publish."""
_SUFFIXES = {None: "", "gzip": ".gz", "bzip2": ".bz2", "zstd": ".zst"}

Fetch = Callable[[int, Path], None]
"""Writes the part with this number to a local path, or raises."""


class Held(NamedTuple):
    """A file that an output holds."""

    size: int
    modified: float


class OutputExists(BadInput):
    """Something is in the way of the output."""


class Output(ABC):
    """Calls may raise OSError."""

    def __init__(self, location: str) -> None:
        self.location = location

    def check(self, overwrite: bool) -> None:
        """Raise unless a job may write here."""
        try:
            self._check(overwrite)
        except OSError as error:
            raise BadInput(f"cannot use the output {self.location}: {error.strerror}") from None

    def check_spares(self, needed: Iterable[tuple[str, str]]) -> None:
        """`needed` has paths that must survive, and what they are."""
        inside = os.path.join(self.location, "")
        for path, what in needed:
            if os.path.join(path, "").startswith(inside):
                raise BadInput(f"the output {self.location} is or holds {what} {path}; choose another output")

    @abstractmethod
    def _check(self, overwrite: bool) -> None: ...

    @abstractmethod
    def publish(
        self, job: str, names: Sequence[str], fetch: Fetch, overwrite: bool, scratch: Path
    ) -> None: ...

    @abstractmethod
    def has_begun(self, job: str) -> bool:
        """Whether what the output holds may be this job's own."""

    @abstractmethod
    def clear_staging(self, job: str) -> None:
        """A swap that has begun is finished first, so that the output is never left half old."""

    @abstractmethod
    def stamp(self) -> int | None:
        """Tells one whole output from a later one in the same place."""

    @abstractmethod
    def entries(self) -> list[str]:
        """The names of what it holds, but for staging."""

    @abstractmethod
    def contents(self) -> dict[str, Held]:
        """Returns every file at any depth, but for staging, by its path from the output."""

    @abstractmethod
    def part(self, name: str) -> Path | str: ...

    @abstractmethod
    def mark(self, job: str) -> None:
        """Leave a sign, by which a worker can tell that the location means the same place to it."""

    @abstractmethod
    def is_marked(self, job: str) -> bool: ...

    @abstractmethod
    def unmark(self, job: str) -> None: ...

    def _exists(self) -> BadInput:
        return OutputExists(f"the output {self.location} exists; give --overwrite to replace it")

    def _no_folder(self) -> BadInput:
        return OutputExists(f"the output {self.location} exists and is not a folder")


def at(location: str | bytes, tick: Callable[[], None] = lambda: None) -> Output:
    """`tick` is told of progress that `fetch` does not show."""
    if urls.scheme_of(location):
        from p2pmr.bulk.publishing.publish_objects import ObjectOutput

        return ObjectOutput(os.fsdecode(location), tick)
    from p2pmr.bulk.publishing.publish_folder import FolderOutput

    return FolderOutput(os.fsdecode(location))


def mark_name(job: str) -> str:
    return f"{STAGING}{job}.mark"


def parts_by_name(commits: Iterable[Commit], settings: Settings) -> dict[str, Commit]:
    suffix = "" if settings.format == "parquet" else _SUFFIXES[settings.compress]
    return {f"part-{number:05}{suffix}": commit for number, commit in enumerate(commits) if commit.part}
