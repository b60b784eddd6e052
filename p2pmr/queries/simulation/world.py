"""Drives many nodes from one event queue, over a simulated network that can be made to fail."""

import heapq
import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random
from typing import Any, Protocol

from msgspec import msgpack
from msgspec.structs import replace

from p2pmr.queries.node import events, pools
from p2pmr.queries.node.active_queries import ActiveQueries
from p2pmr.queries.node.ask import Ask
from p2pmr.queries.node.block_cache import CACHE_BLOCKS
from p2pmr.queries.node.events import BEAT, Effect, Event, Traits
from p2pmr.queries.node.membership import Membership
from p2pmr.queries.node.messages import AnyMessage, Request
from p2pmr.queries.node.node import Node, step
from p2pmr.queries.node.outcome import Outcome
from p2pmr.queries.node.query import Query
from p2pmr.queries.node.source import MAX_WINDOW
from p2pmr.queries.node.table import Contact, Member, Table, outbound_address
from p2pmr.values import NONE

INTERRUPT_SECONDS = 0.125
CALL_BACK_SECONDS = 5.0


class Work(Protocol):
    """Takes the place of task code. `perform` returns the event of the work's end, and how long it takes."""

    @property
    def tasks(self) -> list[Traits]: ...
    def perform(self, peer: str, work: events.Work) -> tuple[Event, float]: ...


@dataclass
class Network:
    latency: float = 0.001
    jitter: float = 0.0
    """The most that a message is delayed beyond the latency, which reorders messages."""
    loss: float = 0.0
    cuts: set[tuple[str, str]] = field(default_factory=set)
    """The pairs of sender and receiver between which nothing passes."""


@dataclass(eq=False)
class Process:
    """One run of a peer, from its start to its end."""

    node: Node
    contact: Contact
    clock: float
    """How far its clock is from the world's."""
    running: bool = True
    backlog: list[Event] | None = None
    """While it is frozen, the events that wait for it."""
    heard: set[Contact] = field(default_factory=set)
    linked: dict["Process", None] = field(default_factory=dict)
    maps: set[str] = field(default_factory=set)
    held: dict[Contact, list[tuple[AnyMessage, float]]] = field(default_factory=dict)
    """Messages that wait for a peer that cannot be dialled to call."""


class World:
    def __init__(self, random: Random, network: Network, work: Work, fanout: int | None = None) -> None:
        self.random, self.network, self.work, self._fanout = random, network, work, fanout
        self.now = 0.0
        self.max_window, self.cache_blocks = MAX_WINDOW, CACHE_BLOCKS
        self.defers: Callable[[Process, events.MapFinished], bool] = lambda process, finished: False
        """Says whether a map runs on past its time, as one does that has more of a payload to read."""
        self.tickets: dict[int, str] = {}
        """The id of the query that was asked with each ticket."""
        self.processes: dict[str, Process] = {}
        """The latest process of each name."""
        self.map_runs: Counter[tuple[str, str]] = Counter()
        self.observers: list[Callable[[Process, Effect], None]] = []
        self.story: list[str] = []
        self._listening: dict[str, Process] = {}
        self._unplugged: set[str] = set()
        self._queue: list[tuple[float, int, Callable[..., object], tuple[Any, ...]]] = []
        self._order = itertools.count()

    def say(self, line: str) -> None:
        self.story.append(f"{self.now:8.3f}  {line}")

    def after(self, seconds: float, action: Callable[..., object], *args: Any) -> None:
        heapq.heappush(self._queue, (self.now + max(0.0, seconds), next(self._order), action, args))

    def run(self, seconds: float, until: Callable[[], object] | None = None) -> None:
        end, queue = self.now + seconds, self._queue
        while queue and queue[0][0] <= end:
            self.now, _, action, args = heapq.heappop(queue)
            action(*args)
            if until and until():
                return
        self.now = end

    def member(self, name: str, address: str | None = None, outbound: bool = False) -> Member:
        boot = self.random.getrandbits(61) + 1
        return Member(name, outbound_address(boot) if outbound else address or f"{name}:1", boot)

    def start(self, me: Member, seeds: tuple[str, ...] = (), remembered: Table | None = None) -> Process:
        table = remembered or Table()
        process = self._boot(Membership(replace(me, origin=pools.origin_for(me, table, seeds)), table, seeds))
        self.tell(process, events.Started())
        return process

    def start_pool(self, members: list[Member]) -> None:
        """Start peers that already know each other. They share one table, so that thousands fit in memory."""
        table = Table().put(members)
        for me in members:
            self.tell(self._boot(Membership(me, table)), events.Introduced(()))

    def kill(self, process: Process, unplug: bool = False) -> None:
        """End a process. Its host resets its connections, unless the host is unplugged."""
        process.running = False
        process.maps.clear()
        if self._listening.get(place := process.contact.address) is process:
            del self._listening[place]
        if unplug:
            self._unplugged.add(place)
        else:
            for other in list(process.linked):
                self._reset(process, other)

    def ask(
        self,
        entry: Process,
        ticket: int,
        query: Query,
        began: float,
        resumed: bool = False,
        gen_arg: bytes = NONE,
        again: bytes = b"",
    ) -> None:
        task, self.tickets[ticket] = entry.node.queries.tasks[query.task], query.id
        ask = Ask(msgpack.encode(query), began + entry.clock, gen_arg, resumed=resumed, again=again)
        self.tell(entry, events.QueryAsked(ticket, ask, task))

    def freeze(self, process: Process) -> None:
        process.backlog = process.backlog or []

    def thaw(self, process: Process) -> None:
        backlog, process.backlog = process.backlog or [], None
        for event in backlog:
            self.tell(process, event)

    def tell(self, process: Process, event: Event) -> None:
        if not process.running:
            return
        if process.backlog is not None:
            process.backlog.append(event)
            return
        if isinstance(event, events.Received):
            process.heard.add(event.sender)
        elif isinstance(event, events.LinkLost):
            process.heard.discard(event.contact)
        elif isinstance(event, events.Beat):
            event, process.heard = events.Beat(process.heard), set()
            self.after(BEAT, self.tell, process, event)
        process.node, effects = step(process.node, event, self.now + process.clock)
        for effect in effects:
            for observer in self.observers:
                observer(process, effect)
            self._perform(process, effect)

    def _boot(self, membership: Membership) -> Process:
        me, clock = membership.me, self.random.uniform(-1e5, 1e5)
        queries = ActiveQueries.of(me, self.now + clock, self._fanout)
        queries = replace(queries, max_window=self.max_window, cache_blocks=self.cache_blocks)
        for traits in self.work.tasks:
            queries = replace(queries, tasks=queries.tasks.insert(traits.name, traits))
        process = Process(Node(membership, queries), me.contact, clock)
        self.processes[me.name] = self._listening[me.address] = process
        self._unplugged.discard(me.address)
        self.after(self.random.uniform(0, BEAT), self.tell, process, events.Beat())
        return process

    def _perform(self, process: Process, effect: Effect) -> None:
        name = process.contact.name
        match effect:
            case events.Send(to, message) if to.is_outbound and not self._has_link(process, to):
                if to not in process.held:
                    process.held[to] = []
                    self.after(0, self.tell, process, events.LinkWanted(to))
                    self.after(CALL_BACK_SECONDS, self._give_up, process, to, process.held[to])
                elif isinstance(message, Request):
                    self.after(0, self.tell, process, events.LinkWanted(to))
                process.held[to].append((message, self.now))
            case events.Send(to, message):
                if self.random.random() >= self.network.loss:
                    self.after(self._delay(), self._arrive, process, to, message, self.now)
            case events.Disconnect(contact):
                for other in [other for other in process.linked if other.contact == contact]:
                    self._reset(process, other)
                    self.after(0, self.tell, process, events.LinkLost(contact))
            case events.RunMap(query=query, deadline=deadline):
                left, late = deadline - process.clock - self.now, events.MapFinished(query.id, Outcome())
                finished, seconds = self.work.perform(name, effect) if left > 0 else (late, 0.0)
                self.map_runs[query.id, name] += left > 0
                process.maps.add(query.id)
                self.after(min(seconds, left), self.end_map, process, finished if seconds < left else late)
                if query.payload:
                    self.after(left, self.end_map, process, late)
            case events.CancelMap(query_id):
                process.maps.discard(query_id)
            case events.InterruptMap(query_id):
                stopped = events.MapFinished(query_id, Outcome(error="the map was stopped"))
                self.after(self.random.random() * INTERRUPT_SECONDS, self.end_map, process, stopped)
            case events.RunReduce() | events.GenerateTree():
                finished, seconds = self.work.perform(name, effect)
                self.after(seconds, self.tell, process, finished)
            case events.Wake(computation, at):
                self.after(at - process.clock - self.now, self.tell, process, events.Woken(computation, at))
            case events.Quit():
                self.kill(process)

    def _arrive(self, sender: Process, to: Contact, message: AnyMessage, sent: float) -> None:
        receiver = self._listening.get(to.address)
        if to.address in self._unplugged or (receiver and self._is_cut(sender, receiver)):
            return
        if to.is_outbound and receiver and sender not in receiver.linked:  # its link has gone
            receiver = None
            sender.linked = {other: None for other in sender.linked if other.contact != to}
        if receiver is None or (to.name and to != replace(receiver.contact, address=to.address)):
            self.after(self._delay(), self.tell, sender, events.LinkLost(to))
            return
        sender.linked[receiver] = receiver.linked[sender] = None
        for held in receiver.held.pop(sender.contact, ()):
            self.after(self._delay(), self._arrive, receiver, sender.contact, *held)
        # As on a real link, the estimate of when it was sent is early by the latency of the way back.
        sent += receiver.clock - self.network.latency
        self.tell(receiver, events.Received(sender.contact, message, sent, events.Verdict()))

    def _has_link(self, process: Process, to: Contact) -> bool:
        return any(other.contact == to for other in process.linked)

    def _give_up(self, process: Process, to: Contact, held: list[tuple[AnyMessage, float]]) -> None:
        if process.held.get(to) is held:
            del process.held[to]
            self.tell(process, events.LinkLost(to))

    def _reset(self, process: Process, other: Process) -> None:
        process.linked.pop(other, None)
        other.linked.pop(process, None)
        if not self._is_cut(process, other):
            self.after(self._delay(), self.tell, other, events.LinkLost(process.contact))

    def end_map(self, process: Process, finished: events.MapFinished) -> None:
        if finished.query_id in process.maps and not self.defers(process, finished):
            process.maps.discard(finished.query_id)
            self.tell(process, finished)

    def _is_cut(self, sender: Process, receiver: Process) -> bool:
        return (sender.contact.name, receiver.contact.name) in self.network.cuts

    def _delay(self) -> float:
        return self.network.latency + self.random.random() * self.network.jitter
