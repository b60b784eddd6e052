"""Feeds events to the node, and performs its effects with real links, timers and task processes.

It also has `Admission` check each request before the node sees it and each map before it starts, and it ends
the maps of callers that are revoked.
"""

import asyncio
import contextlib
import os
from binascii import hexlify
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import Any

from msgspec.structs import replace

from p2pmr.common import home, logs
from p2pmr.errors import BadInput, Error, Refused
from p2pmr.queries.execution import convert
from p2pmr.queries.execution.executor import Cancel, Executor, RunningCoroutine
from p2pmr.queries.execution.outlet import MapOutlet
from p2pmr.queries.net.links import Links
from p2pmr.queries.node import events
from p2pmr.queries.node.events import Event
from p2pmr.queries.node.messages import Request
from p2pmr.queries.node.node import Node, step
from p2pmr.queries.node.outcome import Outcome
from p2pmr.queries.node.query import Query, decode_query
from p2pmr.queries.peer.admission import Admission
from p2pmr.queries.peer.lag import STALL_SECONDS, LagMeter
from p2pmr.queries.peer.settings import Settings
from p2pmr.queries.trust.callers import UNKNOWN, Caller
from p2pmr.queries.trust.keyring import Keyring

CallerEffect = events.Answer | events.Reject | events.ReportProgress | events.Deliver | events.AskCaller


class Driver:
    def __init__(
        self,
        node: Node,
        settings: Settings,
        keyring: Keyring,
        admission: Admission,
        shipped: Callable[[bytes], Executor],
    ) -> None:
        self.node, self.admission, self._shipped = node, admission, shipped
        self.links = Links(
            node.membership.me.contact, settings.local_pool, keyring, settings.patience, self._on_link_event
        )
        keyring.on_new_revocations.append(self._end_revoked_work)
        self.was_dialled = asyncio.Event()
        """Set if a message comes before the node has started."""
        self.maps = self.failed_maps = 0
        self.callers: dict[int, Callable[[CallerEffect], None]] = {}
        self.on_membership: Callable[[], None] = lambda: None
        self.on_quit: Callable[[Error], None] = lambda error: None
        self._listings = (
            os.fsencode(home.folder() / "listings" / settings.local_pool) if settings.local_pool else b""
        )
        self._loop = asyncio.get_running_loop()
        self._events: deque[Event] = deque()
        self._stepping = self._closed = False
        self._now = self._beat_at = monotonic()
        self._lag = LagMeter()
        self._maps: dict[str, tuple[Cancel, Caller]] = {}
        """The maps that are running, by query id."""
        self._outlets: dict[str, MapOutlet] = {}
        """The outlets of those whose caller takes items, or has a payload."""
        self._work: dict[int, dict[object, Cancel]] = {}
        """The reduces and tree generations that are running, by computation and then by call."""
        self._beat: asyncio.TimerHandle | None = None
        self._performers: dict[type, Callable[[Any], object]] = {
            events.Send: lambda send: self.links.send(send.to, send.message, self._now),
            events.Disconnect: lambda effect: self.links.disconnect(effect.contact),
            events.RunMap: self._start_map,
            events.RunReduce: self._start_work,
            events.GenerateTree: self._start_work,
            events.CancelMap: lambda effect: self._cancel_map(effect.query_id),
            events.InterruptMap: self._interrupt,
            events.ResumeMap: self._resume_map,
            events.Deliver: self._tell_caller,
            events.GiveBlocks: self._give_blocks,
            events.AskCaller: self._tell_caller,
            events.CancelWork: lambda effect: self._cancel_work(effect.computation),
            events.WarmUp: self._warm_up,
            events.Wake: self._wake,
            events.Answer: self._tell_caller,
            events.Reject: self._tell_caller,
            events.ReportProgress: self._tell_caller,
            events.Quit: lambda effect: self.on_quit(effect.error),
        }
        keyring.on_new_credentials.append(self._record_certificate)
        self._record_certificate()

    def start(self, first_event: Event) -> None:
        self._beat_at = monotonic()
        self._beat = self._loop.call_later(events.BEAT, self._on_beat)
        self.handle(first_event)
        self.links.set_address(self.node.membership.me.address)

    def handle(self, event: Event) -> None:
        """Give an event to `node.step` and perform its effects. An event that they cause waits its turn."""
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

    def folders_for(self, query: Query) -> tuple[bytes, bytes]:
        """Return the caller's folder and the query's folder for listings. Only a local pool has them."""
        if not self._listings:
            return b"", b""
        return query.cwd, self._listings + b"/" + hexlify(query.id.encode())[:250]

    def runs_code(self, query: Query) -> bool:
        task = self.node.queries.tasks.get(query.task)
        return bool(query.code or (task and task.runs_code))

    def caller_of(self, query: Query) -> Caller:
        """Return for whom this query's async map is running."""
        return self._maps[query.id][1]

    def close(self) -> None:
        self._closed = True
        if self._beat:
            self._beat.cancel()
        for query_id in list(self._maps):
            self._cancel_map(query_id)
        for computation in list(self._work):
            self._cancel_work(computation)

    def _on_link_event(self, event: Event, sender: Caller = UNKNOWN) -> None:
        if self._beat is None:
            self.was_dialled.set()
            return
        if isinstance(event, events.Received) and isinstance(request := event.message, Request):
            event = self._with_verdict(event, request, sender)
        self.handle(event)

    def _with_verdict(self, event: events.Received, request: Request, sender: Caller) -> events.Received:
        """Return the event with the admission's verdict, and with the caller that the admission found."""
        caller = request.terms.caller
        is_plain = not (request.signature or caller.signature or caller.invitation or sender.invitation)
        if is_plain and not caller.scope and self.admission.verifier.authority:
            return replace(event, verdict=events.Verdict(events.UNSIGNED.code_refusal, caller=caller))
        try:
            query, me = decode_query(request.query), self.node.membership.me
        except BadInput:  # the node hands it back
            return event
        verdict = self.admission.verdict(
            query, request.query, request.signature, self.runs_code(query), caller, sender, me
        )
        if verdict.caller is not caller:
            request = replace(request, terms=replace(request.terms, caller=verdict.caller))
        return replace(event, message=request, verdict=verdict)

    def _record_certificate(self) -> None:
        self.handle(events.RecordChanged(self.admission.certified()))

    def _end_revoked_work(self) -> None:
        for query_id, (_, caller) in list(self._maps.items()):
            if objection := self.admission.verifier.revocation(caller):
                self._cancel_map(query_id)
                self.handle(events.MapFinished(query_id, Outcome(error=f"stopped: {objection}")))

    def _on_beat(self) -> None:
        last, self._beat_at = self._beat_at, monotonic()
        self._beat = self._loop.call_later(events.BEAT, self._on_beat)
        self._lag = self._lag.after(lateness := self._beat_at - last - events.BEAT)
        self.handle(replace(self.links.beat(self._lag.counts), stalled=lateness > STALL_SECONDS))

    def _start_map(self, work: events.RunMap) -> None:
        query, me = work.query, self.node.membership.me
        call = convert.call_for(work, *self.folders_for(query))
        if (query.streams or query.payload) and call.method == "map":
            self._outlets[query.id] = MapOutlet(
                lambda data: self.handle(events.Emitted(query.id, data)),
                lambda numbers: self.handle(events.MapWants(query.id, numbers)),
            )

        def done(outcome: Outcome) -> None:
            self._maps.pop(query.id, None)
            self._close_outlet(query.id)
            self.maps += 1
            self.failed_maps += bool(outcome.error or outcome.value is None)
            if outcome.error:
                logs.info("the map failed", query=query.id, task=query.task)
                self.admission.record_failure(query, self.runs_code(query), outcome.error)
            self.handle(convert.event_for(work, call, outcome, me.name))

        try:
            self.admission.admit(work, me)
            if cancel := self._executor(work).start(call, done, self._outlets.get(query.id)):
                self._maps[query.id] = cancel, work.verdict.caller
        except (BadInput, Refused) as error:
            done(Outcome(error=str(error)))

    def _start_work(self, work: events.RunReduce | events.GenerateTree) -> None:
        call, token = convert.call_for(work, b"", b""), object()

        # `done` must not refer to `cancel`, which refers to it: the cycle would keep the call's values.
        def done(outcome: Outcome) -> None:
            if (running := self._work.get(work.computation)) and running.pop(token, None) and not running:
                del self._work[work.computation]
            self.handle(convert.event_for(work, call, outcome, self.node.queries.name))

        try:
            if cancel := self._executor(work).start(call, done):
                self._work.setdefault(work.computation, {})[token] = cancel
        except (BadInput, Refused) as error:
            done(Outcome(error=str(error)))

    def _warm_up(self, effect: events.WarmUp) -> None:
        with contextlib.suppress(BadInput):
            self._executor(effect).warm_up()

    def _executor(self, effect: events.Work | events.WarmUp) -> Executor:
        return effect.task.executor or self._shipped(effect.query.code)

    def _cancel_map(self, query_id: str) -> None:
        if running := self._maps.pop(query_id, None):
            running[0]()
        self._close_outlet(query_id)

    def _resume_map(self, effect: events.ResumeMap) -> None:
        if outlet := self._outlets.get(effect.query_id):
            outlet.resume()

    def _give_blocks(self, effect: events.GiveBlocks) -> None:
        if outlet := self._outlets.get(effect.query_id):
            outlet.give(effect.blocks)

    def _close_outlet(self, query_id: str) -> None:
        if outlet := self._outlets.pop(query_id, None):
            outlet.close()

    def _cancel_work(self, computation: int) -> None:
        for cancel in self._work.pop(computation, {}).values():
            cancel()

    def _interrupt(self, effect: events.InterruptMap) -> None:
        if (running := self._maps.get(effect.query_id)) and isinstance(running[0], RunningCoroutine):
            running[0].interrupt()

    def _wake(self, effect: events.Wake) -> None:
        self._loop.call_later(
            max(0.0, effect.at - monotonic()), self.handle, events.Woken(effect.computation, effect.at)
        )

    def _tell_caller(self, effect: CallerEffect) -> None:
        if caller := self.callers.get(effect.ticket):
            caller(effect)
