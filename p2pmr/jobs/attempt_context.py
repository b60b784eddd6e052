"""The state of one attempt: where it is in its input, what it has counted, and what it must close."""

import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import count
from operator import length_hint
from pathlib import Path
from typing import Any, TypeVar

from p2pmr.errors import BadInput
from p2pmr.jobs.edits import Checksums
from p2pmr.jobs.job import Workspace
from p2pmr.jobs.state.progress import Assignment
from p2pmr.jobs.state.records import SKIPPED, Commit, Spec
from p2pmr.jobs.stores import Files
from p2pmr.jobs.transfers import Upload, read_ahead
from p2pmr.process.resources import cores

T = TypeVar("T")
LOGGED_SKIPS = 10


class Context:
    """Everything that the code of one attempt reads and reports to."""

    def __init__(self, spec: Spec, assignment: Assignment, files: Files, scratch: Path) -> None:
        self.spec, self.assignment, self.files, self.scratch = spec, assignment, files, scratch
        self.settings = spec.settings
        self.stage = spec.stages[assignment.stage]
        self.memory = assignment.limits.memory
        self.commit = Commit(attempt=assignment.attempt)
        self.workspace = Workspace()
        self.checksums = Checksums(spec.settings, self.tick)
        self.activity = "starting"
        self.cleanup = ExitStack()
        self.where: Callable[[], str] | None = None
        """A function that names the current record, for error messages."""
        self.headers: dict[str, list[str]] = {}
        """The header of each CSV file that was opened, by path, for error messages."""
        self.input_columns: dict[str, None] = {}
        """The names in the first row of each chunk that a mapper got."""
        self.coded_columns: frozenset[str] = frozenset()
        """The columns that may stay dictionaries, since the mapper never looks into them."""
        self._records: Iterator[Any] = iter(())
        self._ticks, self._uploads = 0, count(1)

    def upload(self) -> Upload:
        """Start a new file in the store, which is abandoned if the attempt ends before it is finished."""
        return self.cleanup.enter_context(self.uploading())

    @contextmanager
    def uploading(self) -> Iterator[Upload]:
        """Yield a new file in the store, which is abandoned unless it is finished inside the block."""
        upload = Upload(self.files, f"{self.spec.id}/{self.assignment.attempt}/{next(self._uploads)}")
        try:
            yield upload
        finally:
            upload.abandon()

    def read_ahead(self, items: Iterator[T]) -> Iterator[T]:
        fetching = read_ahead(items, has_spare_core=self.stage.tasks < cores())
        return self.cleanup.enter_context(closing(fetching))

    def track(self, records: Sequence[T], name: Callable[[int], str] | None = None) -> Iterator[T]:
        """Return an iterator over `records` whose position `where` and `progress` read when asked."""
        self.tick()
        self._records = rest = iter(records)
        if name:
            total = len(records)
            self.where = lambda: name(max(0, total - length_hint(rest) - 1))
        return rest

    def tick(self) -> None:
        """Note that the attempt is making progress."""
        self._ticks += 1

    def progress(self) -> object:
        """Return a value that changes whenever the attempt makes progress."""
        return self.commit.attempt, self._ticks, length_hint(self._records), self.workspace.signs_of_life

    def other_spelling(self, error: BaseException, *, may_guess: bool = False) -> str:
        """Return a hint if the job asked for a column that a file spells in another case, or else "".

        A dict's KeyError holds the key. A batch's does not, so `may_guess` also tries the texts that the
        failing code holds. That is a guess, which is good for a hint and not for a decision.
        """
        if not isinstance(error, KeyError):
            return ""
        names = list(error.args)
        for frame, _ in traceback.walk_tb(error.__traceback__) if may_guess else ():
            names += [*frame.f_code.co_consts, *frame.f_locals.values()]
        for path, header in list(self.headers.items()):
            titles = {title.casefold(): title for title in header}
            for name in names:
                if isinstance(name, str) and name not in header and (title := titles.get(name.casefold())):
                    return f"{path} spells the column {name!r} as {title!r}, and a job sees it so"
        return ""

    def bad_record(self, where: Callable[[], str], problem: str) -> None:
        """Raise BadRecord, or count the record as skipped if the job skips bad records."""
        if not self.settings.skip_bad_records:
            raise BadRecord(f"{where()}: {problem}; --skip-bad-records passes over such records")
        counters = self.workspace.counters
        counters[SKIPPED] = counters.get(SKIPPED, 0) + 1
        if counters[SKIPPED] <= LOGGED_SKIPS:
            print(f"skipped {where()}: {problem}", file=sys.stderr)


class BadRecord(BadInput):
    """An error whose text already says which record caused it."""
