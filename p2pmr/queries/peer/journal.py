"""The ids of the signed queries that a peer has run, kept until their signatures expire.

So nobody who has seen a signed query can have it run twice, not even across a restart. The journal
refuses a query that was signed before it began, or that expires before an entry that it has dropped.
"""

import json
import os
import time
from pathlib import Path

import msgspec

from p2pmr.common import home, logs
from p2pmr.common.formats import check_version
from p2pmr.errors import BadInput, Refused
from p2pmr.queries.trust.backlog import Backlog
from p2pmr.queries.trust.verifier import spell_time

FORMAT = 1
MAX_ENTRIES = 200_000
_SLACK = 1024


class _Stored(msgspec.Struct):
    """The file's first line. Each later one is an entry: an id and its expiry."""

    format: int
    since: float
    dropped_until: float
    entries: dict[str, float]


class Journal:
    """Records the signed queries that have run. With no path, it starts empty each time."""

    def __init__(self, path: Path | None, backlog: Backlog | None = None) -> None:
        self._path, self._backlog = path, backlog or Backlog()
        self._is_in_memory = path is None
        self._state = (_read(path) if path else None) or _Stored(FORMAT, time.time(), 0.0, {})
        self._compact_at, self._opened = 0, time.monotonic()

    def start(self) -> None:
        try:
            self._compact()
        except Refused as error:  # the peer can still serve readers
            logs.warning(f"signed work will be refused: {error}")

    def enter(self, query_id: str, signed: float, expires: float) -> None:
        """Record a query so that the entry outlasts a power cut. Raise Refused if it must not run."""
        if len(self._state.entries) >= self._compact_at:
            self._compact()
        state = self._state
        # A host may boot with its clock far ahead, and have it set later.
        state.since = min(state.since, time.time() - (time.monotonic() - self._opened))
        if query_id in state.entries:
            raise Refused("outcome unknown: it has run this query before, and no longer has the value")
        if signed < state.since or expires <= state.dropped_until:
            raise Refused(
                f"outcome unknown: the query was signed at {spell_time(signed)}, and the peer does not know "
                "what it ran back then; if it has just started, compare the two clocks"
            )
        if len(state.entries) >= MAX_ENTRIES:
            raise Refused(f"overloaded: it has run {MAX_ENTRIES:,} signed queries that have not expired")
        state.entries[query_id] = expires
        if self._path and not self._is_in_memory:
            try:
                with open(self._path, "ab", opener=_existing_and_synced) as file:
                    file.write(json.dumps([query_id, expires]).encode() + b"\n")
            except OSError as error:
                self._go_on_in_memory(error)

    def _compact(self) -> None:
        state, now = self._state, time.time()
        state.dropped_until = max([state.dropped_until, *(at for at in state.entries.values() if at < now)])
        state.entries = {key: at for key, at in state.entries.items() if at >= now}
        self._compact_at = min(MAX_ENTRIES, 2 * len(state.entries) + _SLACK)
        if not self._is_in_memory:
            try:
                self._store()
            except BadInput as error:
                self._go_on_in_memory(error)

    def _store(self) -> None:
        assert self._path
        home.make_private(self._path.parent)
        home.write_private(self._path, msgspec.json.encode(self._state) + b"\n")
        self._is_in_memory = False

    def _go_on_in_memory(self, cause: Exception) -> None:
        """Remove the stale file and go on without one, since operators need commands when a disk is full."""
        assert self._path
        try:
            if self._path.exists():
                self._path.unlink()
        except OSError:
            raise Refused(f"it cannot record what it runs: {cause}") from None
        self._is_in_memory = True
        self._backlog.put_off("its journal", self._store, cause)


def _existing_and_synced(name: str, flags: int) -> int:
    return os.open(name, flags & ~os.O_CREAT | os.O_DSYNC)


def _read(path: Path) -> _Stored | None:
    try:
        first, *later, _torn = path.read_bytes().split(b"\n")
        check_version(path, json.loads(first)["format"], FORMAT)
        state = msgspec.json.decode(first, type=_Stored)
        state.entries.update(msgspec.json.decode(line, type=tuple[str, float]) for line in later)
        return state
    except BadInput:
        raise
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, KeyError, TypeError):
        logs.warning(f"{path} is damaged, so the journal begins anew")
        return None
