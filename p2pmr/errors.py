"""Every error that p2pmr raises on purpose. Each knows the command line's exit status."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Error(Exception):
    """The base of all p2pmr errors. Its text is written for the user."""

    exit_status = 1
    names_flags = False
    """Whether messages keep the command line's names for options. The `p2pmr` command sets this."""


class BadInput(Error, ValueError):
    """An argument, file or setting is wrong. Nothing ran."""

    exit_status = 2


class BadArgument(BadInput):
    """Raise this in `finish` if the peers' data shows an argument to be wrong. The caller gets `BadInput`."""


class UnknownTask(BadInput):
    """No task has this name."""


class NameInUse(BadInput):
    """Two live peers have one name."""


class NoPeerMatched(Error):
    """The target names no peer of the pool."""


class Incomplete(Error):
    """The value of an answer that lacks some peers was read without `partial=True`."""


class QueryFailed(Error):
    """The task's `on_error`, `finish` or `render` failed, so there is no value."""


class Failed(Error):
    """Raise this in `map` to fail the peer, and yet have the `partial` value that it got so far folded in."""

    def __init__(self, message: str, partial: object = None) -> None:
        super().__init__(message)
        self.partial = partial


class Unreachable(Error):
    """No peer could take the call."""

    exit_status = 3


class NotReady(Unreachable):
    """The peer has not joined its pool yet, or is leaving it."""


class Overloaded(Unreachable):
    """The peer has as many queries in flight as it accepts."""


class Refused(Error):
    """The caller's credentials do not allow the call."""

    exit_status = 3


class Unsigned(Refused):
    """The query needs its caller's signature. `Client` then signs it, and asks again."""

    resumed = False
    """An earlier entry peer may have begun the query."""


class JobFailed(Error):
    """A bulk job failed or was cancelled."""


class ItemError(Error):
    """One item of `p2pmr.map` has failed. The text has its traceback, or says how its process ended.

    `error` is the exception that it raised, if any. When `map` raises this, `results` has the whole list.
    """

    results: list[Any] | None = None

    def __init__(self, text: str, index: int, item: Any, error: BaseException | None = None) -> None:
        self._text, self.index, self.item = text, index, item
        self.error = self.__cause__ = error

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        why = repr(self.error) if self.error else self._text.partition("\n")[0].rpartition(" failed: ")[2]
        return f"<ItemError of item {self.index}: {why}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return ItemError, (self._text, self.index, self.item, self.error)


class JobPartial(JobFailed):
    """A job with `keep_going` published the results of some tasks only. `job` is its handle."""

    job: Any = None


class UnknownJob(BadInput):
    """The store has no job with this id."""


class StoreError(Error):
    """A job's store cannot be used."""

    exit_status = 3


@contextmanager
def needing(extra: str, feature: str) -> Iterator[None]:
    """Turn a failed import in the block into advice to install `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise BadInput(f"{feature} needs {error.name}: pip install 'p2pmr[{extra}]'") from None
