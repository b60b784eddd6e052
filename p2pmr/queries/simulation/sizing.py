"""Predicts a pool's idle gossip, and the cost of one `count` just after some of its peers fail."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from random import Random
from typing import NamedTuple

import msgspec

from p2pmr import values
from p2pmr.errors import BadInput
from p2pmr.queries.node import events
from p2pmr.queries.node.messages import Reply, Request, Working
from p2pmr.queries.node.outcome import Outcome
from p2pmr.queries.node.query import Query
from p2pmr.queries.simulation.world import Network, Process, World

MAX_PEERS = 30_000
IDLE_SECONDS = 4.0
TIMEOUT = 60.0


class Sizing(NamedTuple):
    peers: int
    answered: int
    missing: int
    tree_height: int
    latency_seconds: float
    query_messages: int
    busiest_peer_bytes_out: int
    standing_links_per_peer: float
    most_standing_links: int
    overlay_hops_from_entry: int
    idle_messages_per_peer_second: float
    idle_bytes_per_peer_second: float


class _Count:
    @property
    def tasks(self) -> list[events.Traits]:
        return [events.Traits("count")]

    def perform(self, peer: str, work: events.Work) -> tuple[events.Event, float]:
        if isinstance(work, events.RunReduce):
            total = values.decode(work.acc) + values.decode(work.parts[0].value or b"")
            return events.ReduceFinished(work.computation, Outcome(values.encode(total))), 0.0
        return events.MapFinished(work.query.id, Outcome(values.encode(1))), 0.0


class _Meter:
    def __init__(self, kinds: tuple[type, ...]) -> None:
        self._kinds = kinds
        self.messages = 0
        self.bytes_out: Counter[str] = Counter()
        self.children: defaultdict[str, set[str]] = defaultdict(set)
        self.answer: events.Answer | None = None

    def __call__(self, process: Process, effect: events.Effect) -> None:
        if isinstance(effect, events.Answer):
            self.answer = effect
        elif isinstance(effect, events.Send) and isinstance(effect.message, self._kinds):
            self.messages += 1
            self.bytes_out[process.contact.name] += len(msgspec.msgpack.encode(effect.message))
            if isinstance(effect.message, Reply):
                self.children[effect.to.name].add(process.contact.name)


def _hops(links: Mapping[str, Iterable[str]], root: str) -> int:
    """Return how many links away from `root` the farthest peer is."""
    hops, seen, layer = 0, {root}, {root}
    while layer := {other for name in layer for other in links.get(name, ())} - seen:
        hops += 1
        seen |= layer
    return hops


def size(
    peers: int, fanout: int | None, latency: float, failure_rate: float, silent: bool, seed: int
) -> Sizing:
    """Simulate a pool whose peers compute in no time, over open links with `latency` seconds one way."""
    is_wide = fanout is None or fanout >= 2
    if not (1 <= peers <= MAX_PEERS and is_wide and 0 <= latency <= 0.5 and 0 <= failure_rate < 1):
        raise BadInput(
            f"simulate takes 1 to {MAX_PEERS:,} peers, a fan-out of 2 or more, a latency of 0 to 500 ms, "
            "and a failure rate from 0 to below 1"
        )
    world = World(Random(seed), Network(latency), _Count(), fanout)
    world.start_pool([world.member(f"node{n:05}", f"10.0.{n >> 8}.{n & 255}:7470") for n in range(peers)])
    entry, *others = world.processes.values()
    table, root = entry.node.membership.table, entry.contact.name
    overlay = {name: set[str]() for name in table.ring}
    for name, links in overlay.items():
        for other in table.neighbours(name):
            links.add(other.name)
            overlay[other.name].add(name)

    world.run(1.0 + latency)
    world.observers = [idle := _Meter((object,))]
    world.run(IDLE_SECONDS)

    for process in world.random.sample(others, min(len(others), round(failure_rate * peers))):
        world.kill(process, unplug=silent)
    world.observers = [query := _Meter((Request, Reply, Working))]
    began = world.now
    world.ask(entry, 0, Query("0" * 24, "count", TIMEOUT), began)
    if not query.answer:
        world.run(TIMEOUT, until=lambda: query.answer)
    assert query.answer, "the reply comes by the deadline"

    return Sizing(
        peers=peers,
        answered=len(query.answer.part.coverage.answered),
        missing=len(query.answer.part.coverage.missing),
        tree_height=_hops(query.children, root),
        latency_seconds=round(world.now - began, 4),
        query_messages=query.messages,
        busiest_peer_bytes_out=max(query.bytes_out.values(), default=0),
        standing_links_per_peer=round(sum(map(len, overlay.values())) / peers, 1),
        most_standing_links=max(map(len, overlay.values())),
        overlay_hops_from_entry=_hops(overlay, root),
        idle_messages_per_peer_second=round(idle.messages / peers / IDLE_SECONDS, 2),
        idle_bytes_per_peer_second=round(idle.bytes_out.total() / peers / IDLE_SECONDS, 1),
    )
