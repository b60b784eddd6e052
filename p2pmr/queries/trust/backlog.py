"""Writes to the home that failed, as on a full disk, and that a peer tries again until they succeed."""

import contextlib
from collections.abc import Callable

from p2pmr.common import logs
from p2pmr.errors import Error, Failed


class Backlog:
    """The writes that wait to be retried. Each is named by what it stores, and replaces one of that name."""

    def __init__(self) -> None:
        self._waiting: dict[str, Callable[[], None]] = {}

    def write(self, what: str, write: Callable[[], None]) -> None:
        """Store `what` now if that can be done, and otherwise later."""
        try:
            write()
            self._waiting.pop(what, None)
        except Error as error:
            self.put_off(what, write, error)

    def put_off(self, what: str, write: Callable[[], None], cause: Exception) -> None:
        if what not in self._waiting:
            logs.warning(f"cannot store {what}, and will keep trying: {cause}")
        self._waiting[what] = write

    def require_stored(self, what: str) -> None:
        """Raise Failed if a restart would undo `what`."""
        try:
            if write := self._waiting.get(what):
                write()
                del self._waiting[what]
                logs.info(f"stored {what}")
        except Error as error:
            raise Failed(
                f"it could not store {what}, and will keep trying; until then a restart undoes it: {error}"
            ) from None

    def retry(self) -> None:
        for what in list(self._waiting):
            with contextlib.suppress(Failed):
                self.require_stored(what)
