"""The caller's side of `grep --follow`, which is one query, and one more whenever a peer restarts or joins.

A map never runs twice, so a peer whose map is lost can only join by a new query.
"""

import asyncio
import contextlib
import logging
import queue
import threading
import time
from collections.abc import AsyncGenerator, Callable, Generator, Iterator, Sequence
from functools import partial
from typing import Any

from p2pmr import values
from p2pmr.common.names import as_target
from p2pmr.errors import BadInput, NoPeerMatched, Unreachable
from p2pmr.queries.client import followers
from p2pmr.queries.client.followers import Follower
from p2pmr.queries.client.request import Notes, Options, Presence
from p2pmr.queries.client.streams import AsyncStream, Item, Stream
from p2pmr.queries.net.stopper import Stopper
from p2pmr.queries.node import coverage, runs, scopes, survey
from p2pmr.queries.node.query import MAX_TIMEOUT
from p2pmr.queries.result import Result

RETRY_SECONDS = 1.0
JOIN_SECONDS = 2.0
"""How often the pool is asked for peers that have joined."""
SILENCE_SECONDS = 3.0
"""About how long it takes to notice that a peer is lost."""
FOLLOWING = "following"
MAX_ENTRIES = 8
MAX_GAPS_KEPT = 5
_MAY_RETURN = (runs.RESTARTED, coverage.KNOWN_DEAD, coverage.PEER_STOPPED, survey.SILENT)
_ENDED_AS_ASKED = (coverage.STOPPED, coverage.OUT_OF_TIME)
_NOT_FAILURES = (
    *_MAY_RETURN[1:],
    *_ENDED_AS_ASKED,
    coverage.NO_ANSWER,
    coverage.NOT_A_MEMBER,
    scopes.UNKNOWN,
)


class Following(Stream):
    """Yields `(peer, {"path": ..., "text": ...})` for each line. Stopping it leaves the result complete."""

    def __init__(
        self,
        new_client: Callable[[Sequence[str]], Any],
        map_arg: Any,
        options: Options,
        presence: Presence | None,
        notes: Notes | None,
    ) -> None:
        """`new_client` returns a `Client` that may also move to the given addresses."""
        self._new_client, self._map_arg = new_client, map_arg
        self._options, self._presence = options, presence
        self._notes = notes or _log
        self._stopper, self._events = Stopper(), queue.Queue[partial[Any]](2)
        self._peers: dict[str, Follower] = {}
        self._running: set[int] = set()
        self._runs = self._count = self._height = 0
        self._scope = ""
        self._began = self._deadline = self._late_at = self._retry_at = self._look_at = 0.0
        self._is_announced = False
        self._result: Result | None = None

    @property
    def result(self) -> Result:
        if self._result is None:
            raise BadInput("a stream has its result only after its items; loop over them first")
        return self._result

    def batches(self, wait: float | None = None) -> Generator[list[Item], None, None]:
        if self._began:
            raise BadInput("a stream can be read once; call `stream` again to run the query again")
        timeout = MAX_TIMEOUT if (given := self._options.get("timeout")) is None else given
        self._began = time.monotonic()
        self._deadline = self._began + timeout
        self._late_at = self._deadline - min(timeout / 2, 60)
        with contextlib.ExitStack() as cleanup:
            with self._new_client(()) as client:
                members = client.members(self._options.get("on"), self._options.get("alive", False))
            self._peers = {member.name: Follower(member.address) for member in members}
            spares = [member.address for member in members if member.status == "alive" and member.address]
            self._client = cleanup.enter_context(self._new_client(spares[:MAX_ENTRIES]))
            if theirs := self._options.get("stopper"):
                cleanup.callback(theirs.listen(self._stopper.stop))
            cleanup.callback(self._finish)
            self._start({"timeout": timeout})
            yield from self._arrivals(wait)

    def _arrivals(self, wait: float | None) -> Iterator[list[Item]]:
        while self._running or (self._lost() and not self._is_over()):
            try:
                if items := self._events.get(timeout=min(wait or RETRY_SECONDS, RETRY_SECONDS))():
                    yield items
            except queue.Empty:
                if wait is not None:
                    yield []
            if time.monotonic() >= self._retry_at and not self._is_over():
                self._rejoin()
                self._retry_at = time.monotonic() + RETRY_SECONDS

    def _is_over(self) -> bool:
        return self._stopper.stopped or time.monotonic() > self._deadline - RETRY_SECONDS

    def _lost(self) -> list[str]:
        return [name for name, peer in self._peers.items() if peer.may_rejoin]

    def _start(self, changed: Options) -> None:
        """Run a query on a thread of its own, which hands each thing that happens to the reading thread."""
        run, put = self._runs, self._events.put
        self._runs += 1
        self._running.add(run)
        options: Options = {**self._options, **changed, "stopper": self._stopper, "form": "value"}
        stream = self._client._stream(
            "grep", self._map_arg, options, True, lambda *news: put(partial(self._changed, run, *news))
        )

        def read() -> None:
            try:
                for batch in stream.batches():
                    put(partial(self._lines_in, run, batch))
                put(partial(self._ended, run, stream.result))
            except Exception as error:
                put(partial(self._broke, run, error))

        threading.Thread(target=read, name="p2pmr follow", daemon=True).start()

    def _rejoin(self) -> None:
        """Start a query for the peers that are new or back, and those that must take over shared files."""
        peers = self._peers
        if not self._is_announced or any(peer.is_starting for peer in peers.values()):
            return  # until then it is not known who follows what
        if not (starting := self._newcomers() + followers.orphans(peers)):
            return
        for peer in peers.values():
            if peer.why_absent == coverage.NO_ANSWER:  # its old map could repeat what another now takes over
                peer.run, peer.may_rejoin = -1, True
        argument = followers.rejoining(peers, starting)
        for peer in (peers[name] for name in starting):
            if not peer.why_absent:
                peer.absent_since = f"about {_clock(-SILENCE_SECONDS)}"
            peer.run, peer.has_started, peer.may_rejoin, peer.relies_on = self._runs, False, False, set()
            peer.is_starting = True
        self._start(
            {
                "on": starting + argument["following"],
                "alive": False,
                "query_id": None,
                "reduce_arg": argument,
                "timeout": max(self._deadline - time.monotonic(), RETRY_SECONDS),
            }
        )

    def _newcomers(self) -> list[str]:
        """Return the lost peers that are alive again, and those that have joined the target."""
        peers = self._peers
        absent = [
            name for name, peer in peers.items() if peer.may_rejoin or peer.why_absent == coverage.NO_ANSWER
        ]
        members = self._members(absent) if absent else []
        if time.monotonic() >= self._look_at:
            self._look_at = time.monotonic() + JOIN_SECONDS
            members += [each for each in self._members(self._options.get("on")) if each.name not in peers]
        arrived = []
        for member in (member for member in members if member.status == "alive"):
            peer = peers.setdefault(member.name, Follower(is_new=True, may_rejoin=True))
            if peer.may_rejoin or peer.address != member.address:  # a silent one is called at its old address
                peer.address = member.address
                arrived.append(member.name)
        return arrived

    def _members(self, target: Any) -> list[Any]:
        try:
            return list(self._client.members(target))
        except (Unreachable, NoPeerMatched, BadInput):  # the peers that it names may have left
            return []

    def _member(self, run: int, name: str) -> Follower | None:
        peer = self._peers.setdefault(name, Follower())
        return peer if peer.run == run else None

    def _lines_in(self, run: int, batch: list[Item]) -> list[Item]:
        found: list[Item] = []
        for name, item in batch:
            if not (peer := self._member(run, name)):
                continue
            if "lines" in item:
                found += [(name, _line(item["path"], mark, text)) for mark, text in item["lines"]]
                self._count += sum(mark == ":" for mark, _ in item["lines"])
                peer.is_between_places = not item.get("place")
                if peer.places is not None:
                    peer.places |= item.get("place") or {}
            elif "places" in item:
                peer.places, peer.is_between_places = item["places"], False
            elif "relies_on" in item:
                followers.note_reliance(self._peers, name, item["relies_on"])
            elif "started" in item:
                self._started(name, peer, item["is_whole"], item["used"])
                peer.places, peer.is_between_places = item["started"], False
            elif "gap" in item:
                self._gap(name, peer, item["gap"])
            else:
                self._notes(name, item["note"])
        return found

    def _started(self, name: str, peer: Follower, is_whole: bool, used: list[tuple[str, str]]) -> None:
        followers.note_start(self._peers, name, used)
        for owner in sorted({owner for owner, _ in used} - {name}):
            self._notes(name, f"takes over the files that it shares with {owner}")
        if peer.run:
            self._set_absent(name, peer, "")
            if peer.is_new:
                self._notes(name, "has joined, and is followed from now on")
            elif not is_whole:
                self._gap(name, peer, f"its lines from {peer.absent_since} to {_clock()} may be missing")
        peer.is_new = False
        self._announce()

    def _announce(self) -> None:
        """Say once that from now on no line is missed."""
        peers = self._peers
        if not self._is_announced and all(peer.has_started or peer.why_absent for peer in peers.values()):
            self._is_announced = True
            if following := [name for name, peer in peers.items() if not peer.why_absent]:
                self._notes(as_target(following), FOLLOWING)

    def _gap(self, name: str, peer: Follower, text: str) -> None:
        peer.gaps += [text] * (len(peer.gaps) < MAX_GAPS_KEPT)
        self._notes(name, f"gap: {text}")

    def _changed(self, run: int, name: str, why: str | None) -> None:
        if not (peer := self._member(run, name)):
            return
        peer.is_starting &= why is None
        if why in _ENDED_AS_ASKED:
            if self._stopper.stopped or time.monotonic() > self._late_at:
                return
            why = coverage.PEER_STOPPED  # it, or the entry peer, was shut down
        # A silent peer still has its map. One that failed before it started would only fail again.
        peer.may_rejoin = why in _MAY_RETURN or (peer.has_started and why not in (None, coverage.NO_ANSWER))
        if why or peer.has_started or not run:
            self._set_absent(name, peer, why or "")
        self._announce()

    def _set_absent(self, name: str, peer: Follower, why: str) -> None:
        is_news = bool(why) != bool(peer.why_absent) or (
            why not in ("", peer.why_absent) and not peer.may_rejoin
        )
        if why and not peer.why_absent and peer.has_started:
            peer.absent_since = f"about {_clock(-SILENCE_SECONDS)}"
        peer.why_absent = why
        if is_news and self._presence:
            self._presence(name, why or None)

    def _ended(self, run: int, result: Result) -> None:
        self._running.discard(run)
        for each in self._peers.values():
            each.is_starting &= each.run != run
        self._height, self._scope = max(self._height, result.height), result.scope
        for name, why in (result.failed | result.why_missing).items():
            self._changed(run, name, why)
            if (peer := self._member(run, name)) and not (peer.has_started or peer.why_absent):
                peer.why_absent = why
        self._announce()

    def _broke(self, run: int, error: Exception) -> None:
        self._running.discard(run)
        has_begun = run > 0 or any(peer.has_started for peer in self._peers.values())
        if not (has_begun and isinstance(error, Unreachable | NoPeerMatched)):
            raise error
        for name, peer in self._peers.items():
            if peer.run == run:
                self._set_absent(name, peer, peer.why_absent or coverage.NO_ANSWER)
                peer.may_rejoin, peer.is_starting = True, False
        self._announce()

    def _finish(self) -> None:
        self._stopper.stop()
        self._presence, self._is_announced = None, True
        while self._running:
            with contextlib.suppress(Exception):
                if (event := self._events.get()).func != self._lines_in:
                    event()
        absent = {name: peer.why_absent for name, peer in self._peers.items() if peer.why_absent}
        missing = {name: why for name, why in absent.items() if why in _NOT_FAILURES}
        gaps = {name: "; ".join(peer.gaps) for name, peer in self._peers.items() if peer.gaps}
        failed = {name: why for name, why in (gaps | absent).items() if name not in missing}
        self._result = Result(
            answered=len(self._peers) - len(failed) - len(missing),
            failed=failed,
            why_missing=missing,
            skipped=[],
            stopped_early=False,
            height=self._height,
            scope=self._scope,
            elapsed=time.monotonic() - self._began,
            data=values.encode({"count": self._count}),
            partial=self._options.get("partial", False),
        )


class AsyncFollowing(AsyncStream):
    """Does what `Following` does, with `async for`."""

    def __init__(self, following: Following) -> None:
        self._following, self._lock = following, threading.Lock()
        self._batches: Generator[list[Item], None, None] | None = None

    @property
    def result(self) -> Result:
        return self._following.result

    async def batches(self, wait: float | None = None) -> AsyncGenerator[list[Item], None]:
        self._batches = batches = self._following.batches(min(wait or 0.2, 0.2))
        try:
            while (batch := await self._on_thread(lambda: next(batches, None))) is not None:
                if batch or wait is not None:
                    yield batch
        finally:
            await self.aclose()

    async def aclose(self) -> None:
        if self._batches:
            await self._on_thread(self._batches.close)

    async def _on_thread(self, step: Callable[[], list[Item] | None]) -> list[Item] | None:
        def locked() -> list[Item] | None:
            with self._lock:  # a step that was cancelled runs on
                return step()

        return await asyncio.to_thread(locked)


def _line(path: str, mark: str, text: bytes) -> dict[str, Any]:
    line: dict[str, Any] = {"path": path, "text": text.decode(errors="surrogateescape")}
    return line if mark == ":" else line | {"context" if mark == "-" else "break": True}


def _log(peers: str, text: str) -> None:
    level = logging.INFO if text == FOLLOWING else logging.WARNING
    logging.getLogger("p2pmr").log(level, values.cell(f"{peers}: {text}"))


def _clock(seconds: float = 0.0) -> str:
    return time.strftime("%H:%M:%S", time.localtime(time.time() + seconds))
