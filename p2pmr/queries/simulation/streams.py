"""Simulates maps that emit items and callers that take them, and checks what each caller got."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from p2pmr.queries.node import events, streams
from p2pmr.queries.node.messages import Chunk, Credit
from p2pmr.queries.node.receiver import Delivery, Receiver, framed
from p2pmr.queries.simulation.world import Process, World

WINDOW = 64
"""A window so small that a few items fill it."""
MAX_ITEMS = 12


@dataclass
class Caller:
    """The caller of one query, which keeps what it has when it moves to another entry peer."""

    query_id: str
    slowness: float
    """The most seconds that it takes to read what has come."""
    entry: Process
    ticket: int
    receiver: Receiver = field(default_factory=Receiver)
    unread: list[Chunk] = field(default_factory=list)
    items: defaultdict[str, list[bytes]] = field(default_factory=lambda: defaultdict(list))


class Streams:
    def __init__(self, world: World) -> None:
        self.world, self.broken = world, list[str]()
        self._callers: dict[str, Caller] = {}
        self._emitted: defaultdict[tuple[str, str], list[bytes]] = defaultdict(list)
        world.max_window = WINDOW
        world.observers.append(self._observe)

    def listen(self, query_id: str, entry: Process, ticket: int) -> None:
        """Have the query's caller take its items from this entry peer, and from no earlier one."""
        new = Caller(query_id, self.world.random.choice([0.0, 0.0, 0.3]), entry, ticket)
        caller = self._callers.setdefault(query_id, new)
        caller.entry, caller.ticket = entry, ticket

    def _observe(self, process: Process, effect: events.Effect) -> None:
        if isinstance(effect, events.RunMap) and effect.query.streams and not effect.round.is_survey:
            self.world.after(0, self._emit, process, effect.query.id)
        elif isinstance(effect, events.ResumeMap):
            self.world.after(self.world.random.random() ** 3, self._emit, process, effect.query_id)
        elif isinstance(effect, events.Deliver | events.Answer):
            for caller in self._callers.values():
                if caller.ticket == effect.ticket:
                    self._hear(caller, effect)
        for source in process.node.queries.sources.values():
            if sum(map(len, source.sent)) > WINDOW:
                self.broken.append(f"{source.peer} has more than its window of {source.run} on the way")

    def _emit(self, process: Process, query_id: str) -> None:
        emitted, random = self._emitted[query_id, process.contact.name], self.world.random
        if query_id in process.maps and len(emitted) < MAX_ITEMS:
            items = [random.randbytes(random.choice([0, 4, 4, 80])) for _ in range(random.randint(1, 3))]
            emitted += items
            self.world.tell(process, events.Emitted(query_id, b"".join(map(framed, items))))

    def _hear(self, caller: Caller, effect: events.Deliver | events.Answer) -> None:
        if isinstance(effect, events.Answer):
            caller.unread += streams.last_probes(effect, caller.query_id)
            self._read(caller)
            self.broken += (f"query {caller.query_id}: {what}" for what in self._broken_by(caller, effect))
            return
        if not (chunk := effect.chunk).data:
            self._credit(caller, [Credit(chunk.peer, chunk.run)])
        if not caller.unread:
            self.world.after(caller.slowness * self.world.random.random(), self._read, caller)
        caller.unread.append(chunk)

    def _read(self, caller: Caller) -> None:
        received, caller.unread = caller.receiver.take(Delivery(caller.unread)), []
        for peer, item in received.items:
            caller.items[peer].append(item)
        self._credit(caller, received.credits)

    def _credit(self, caller: Caller, credits: list[Credit]) -> None:
        event = events.Credited(caller.ticket, credits)
        self.world.after(self.world.network.latency, self.world.tell, caller.entry, event)

    def _broken_by(self, caller: Caller, answer: events.Answer) -> Iterator[str]:
        """Yield how the items fall short of "once and in order, or the gap is named"."""
        for peer, items in caller.items.items():
            if items != self._emitted[caller.query_id, peer][: len(items)]:
                yield f"the items of {peer} did not come once and in order"
        for peer in answer.part.coverage.answered:
            if len(caller.items[peer]) < len(self._emitted[caller.query_id, peer]):
                yield f"items of {peer} were lost, and the answer does not name it"
        if lost := caller.receiver.lost:
            yield f"{sorted(lost)} dropped items that their only caller did not have"
