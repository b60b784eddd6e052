"""One attempt's surroundings: where it is in its input, what it has counted, and what it must close."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from operator import length_hint
from pathlib import Path
from typing import Any, TypeVar

from p2pmr.bulk.shuffling.background import Upload, ahead
from p2pmr.bulk.state.records import SKIPPED, Assignment, Commit, Spec
from p2pmr.bulk.stores import Files
from p2pmr.errors import BadInput
from p2pmr.job import Workspace

T = TypeVar("T")
LOGGED_SKIPS = 10


class Context:
    def __init__(self, spec: Spec, assignment: Assignment, files: Files, scratch: Path) -> None:
        self.spec, self.assignment, self.files, self.scratch = spec, assignment, files, scratch
        self.settings = spec.settings
        self.stage = spec.stages[assignment.stage]
        self.memory = assignment.limits.memory
        self.commit = Commit(attempt=assignment.attempt)
        self.workspace = Workspace()
        self.activity = "starting"
        self.cleanup = ExitStack()
        self.where: Callable[[], str] | None = None
        """Names the record in hand, for an error."""
        self.headers: dict[str, list[str]] = {}
        """Of the CSV files that were opened, by path, for an error."""
        self._records: Iterator[Any] = iter(())
        self._ticks = self._uploads = 0

    def upload(self) -> Upload:
        self._uploads += 1
        upload = Upload(self.files, f"{self.spec.id}/{self.assignment.attempt}/{self._uploads}")
        self.cleanup.callback(upload.abandon)
        return upload

    def ahead(self, items: Iterator[T]) -> Iterator[T]:
        return self.cleanup.enter_context(closing(ahead(items)))

    def walk(self, records: Sequence[T], name: Callable[[int], str] | None = None) -> Iterator[T]:
        """An iterator that tells how far it has come, at no cost for each record."""
        self.tick()
        self._records = rest = iter(records)
        if name:
            count = len(records)
            self.where = lambda: name(max(0, count - length_hint(rest) - 1))
        return rest

    def tick(self) -> None:
        self._ticks += 1

    def progress(self) -> object:
        """Changes whenever the attempt gets anywhere."""
        return self.commit.attempt, self._ticks, length_hint(self._records), self.workspace.signs_of_life

    def other_spelling(self, error: BaseException) -> str:
        """If the job asked for a column that a file has in another case, a sentence that says so."""
        if isinstance(error, KeyError) and error.args:
            asked = str(error.args[0]).removeprefix('Field "').removesuffix('" does not exist in schema')
            for path, header in list(self.headers.items()):
                if asked not in header:
                    for title in header:
                        if title.casefold() == asked.casefold():
                            return f"{path} spells the column {asked!r} as {title!r}, and a job sees it so"
        return ""

    def bad_record(self, where: Callable[[], str], problem: str) -> None:
        """Fail, or else count the record as skipped."""
        if not self.settings.skip_bad_records:
            raise BadRecord(f"{where()}: {problem}; --skip-bad-records passes over such records")
        counters = self.workspace.counters
        counters[SKIPPED] = counters.get(SKIPPED, 0) + 1
        if counters[SKIPPED] <= LOGGED_SKIPS:
            print(f"skipped {where()}: {problem}", file=sys.stderr)


class BadRecord(BadInput):
    """Its text has the position already."""
