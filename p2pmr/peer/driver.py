"""Feeds events to the node and performs its effects. It decides nothing."""

import asyncio
import os
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import Any

from p2pmr import home
from p2pmr.errors import Error
from p2pmr.net.links import Links
from p2pmr.node import events
from p2pmr.node.coverage import Coverage
from p2pmr.node.events import Event, Outcome
from p2pmr.node.messages import Query
from p2pmr.node.node import Node, step
from p2pmr.peer.settings import Settings
from p2pmr.running.calls import Call, Returned
from p2pmr.running.executor import Cancel, Executor
from p2pmr.trust.credentials import Credentials

CallerEffect = events.Answer | events.Reject | events.ReportProgress


class Driver:
    def __init__(self, node: Node, settings: Settings, credentials: Credentials | None) -> None:
        self.node = node
        self.links = Links(
            node.membership.me.contact, settings.local_pool, credentials, settings.patience, self.handle
        )
        self.executors: dict[str, Executor] = {}
        self.callers: dict[int, Callable[[CallerEffect], None]] = {}
        self.on_membership: Callable[[], None] = lambda: None
        self.on_quit: Callable[[Error], None] = lambda error: None
        self._listings = (
            os.fsencode(home.folder() / "listings" / settings.local_pool) if settings.local_pool else b""
        )
        self._loop = asyncio.get_running_loop()
        self._events: deque[Event] = deque()
        self._stepping = self._closed = False
        self._now = 0.0
        self._work: dict[str | int, list[Cancel]] = {}
        """How to cancel what is running, by query id for a map and otherwise by computation."""
        self._beat = self._loop.call_later(events.BEAT, self._on_beat)
        self._performers: dict[type, Callable[[Any], object]] = {
            events.Send: lambda send: self.links.send(send.to, send.message, self._now),
            events.Disconnect: lambda effect: self.links.disconnect(effect.contact),
            events.RunMap: self._run_map,
            events.RunReduce: self._run_reduce,
            events.GenerateTree: self._generate_tree,
            events.CancelMap: lambda effect: self._cancel(effect.query_id),
            events.CancelWork: lambda effect: self._cancel(effect.computation),
            events.WarmUp: lambda effect: self.executors[effect.task].warm_up(),
            events.Wake: self._wake,
            events.Answer: self._tell_caller,
            events.Reject: self._tell_caller,
            events.ReportProgress: self._tell_caller,
            events.Quit: lambda effect: self.on_quit(effect.error),
        }

    def handle(self, event: Event) -> None:
        """An event that an effect causes waits until that step's other effects are done."""
        self._events.append(event)
        if self._stepping or self._closed:
            return
        self._stepping, membership = True, self.node.membership
        try:
            while self._events:
                self._now = monotonic()
                self.node, effects = step(self.node, self._events.popleft(), self._now)
                for effect in effects:
                    self._performers[type(effect)](effect)
        finally:
            self._stepping = False
        if self.node.membership is not membership:
            self.on_membership()

    def place_of(self, query: Query) -> tuple[bytes, bytes]:
        """In a local pool, the caller's folder and the query's folder for listings."""
        if not self._listings:
            return b"", b""
        return query.cwd, os.path.join(self._listings, query.id.encode().hex()[:250].encode())

    def close(self) -> None:
        self._closed = True
        self._beat.cancel()
        for key in list(self._work):
            self._cancel(key)
        for executor in self.executors.values():
            executor.close()

    def _on_beat(self) -> None:
        self._beat = self._loop.call_later(events.BEAT, self._on_beat)
        self.handle(self.links.beat())
        for executor in self.executors.values():
            executor.tend()

    def _run_map(self, effect: events.RunMap) -> None:
        query, share = effect.query, effect.share
        cwd, listings = self.place_of(query)
        shares = (share.index, share.count, share.disk_index, share.disk_count)
        call = Call(
            "map", effect.deadline, query.map_arg, query.reduce_arg, share=shares, cwd=cwd, listings=listings
        )
        self._start(query.id, query, call, lambda returned: events.MapFinished(query.id, _outcome(returned)))

    def _run_reduce(self, effect: events.RunReduce) -> None:
        query, part = effect.query, effect.part
        if part.value is not None:
            call = Call("reduce", effect.deadline, query.map_arg, query.reduce_arg, effect.acc, part.value)
        else:
            failures = failures_in(part.coverage)
            call = Call(
                "on_error", effect.deadline, query.map_arg, query.reduce_arg, effect.acc, failures=failures
            )

        def finished(returned: Returned) -> Event:
            return events.ReduceFinished(effect.computation, _outcome(returned, self._blame(call, returned)))

        self._start(effect.computation, query, call, finished)

    def _generate_tree(self, effect: events.GenerateTree) -> None:
        query, arc = effect.query, tuple(seat.name for seat in effect.arc)
        call = Call(
            "generate_tree", effect.deadline, query.map_arg, query.reduce_arg, gen_arg=effect.gen_arg, arc=arc
        )

        def finished(returned: Returned) -> Event:
            if returned.value is None and not returned.error:
                return events.Woken(effect.computation)
            return events.TreeGenerated(
                effect.computation, effect.arc, returned.routes, self._blame(call, returned)
            )

        self._start(effect.computation, query, call, finished)

    def _blame(self, call: Call, returned: Returned) -> str:
        """This error is shown beside other peers' names, so it says where it arose."""
        return returned.error and f"{call.method} failed on {self.node.queries.name}: {returned.error}"

    def _start(self, key: str | int, query: Query, call: Call, finished: Callable[[Returned], Event]) -> None:
        cancel: Cancel | None = None

        def done(returned: Returned) -> None:
            if cancel:
                self._work[key].remove(cancel)
                if not self._work[key]:
                    del self._work[key]
            self.handle(finished(returned))

        if cancel := self.executors[query.task].start(call, done):
            self._work.setdefault(key, []).append(cancel)

    def _cancel(self, key: str | int) -> None:
        for cancel in self._work.pop(key, ()):
            cancel()

    def _wake(self, effect: events.Wake) -> None:
        self._loop.call_later(
            max(0.0, effect.at - monotonic()), self.handle, events.Woken(effect.computation)
        )

    def _tell_caller(self, effect: CallerEffect) -> None:
        if caller := self.callers.get(effect.ticket):
            caller(effect)


def failures_in(coverage: Coverage) -> tuple[tuple[str, str, bool], ...]:
    return (*((*entry, False) for entry in coverage.failed), *((*entry, True) for entry in coverage.missing))


def _outcome(returned: Returned, error: str = "") -> Outcome:
    return Outcome(returned.value, error or returned.error, returned.final, returned.used_share)
