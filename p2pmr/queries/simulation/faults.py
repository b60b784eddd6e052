"""Starts the pool of a trial, and injects faults into it: kills, freezes, cuts and partitions."""

from collections import Counter
from collections.abc import Callable, Container
from itertools import product
from typing import NamedTuple

from p2pmr.queries.node import events
from p2pmr.queries.simulation import promises
from p2pmr.queries.simulation.world import Process, World


class Fault(NamedTuple):
    names: frozenset[str]
    start: float
    end: float
    seconds_allowed: float
    """The time that the fault may add to a query, for each of its peers."""


class FaultInjector:
    def __init__(self, world: World, names: list[str], outbound: set[str], map_seconds: float) -> None:
        self.world, self.random, self.map_seconds = world, world.random, map_seconds
        self.names, self.outbound = names, outbound
        self.kinds = [
            self._kill,
            self._kill,
            self._freeze,
            self._freeze,
            self._cut,
            self._partition,
            self._leave,
        ]
        self.seeds: dict[str, tuple[str, ...]] = {}
        self.faults: list[Fault] = []
        self.left: set[str] = set()
        """The peers that have left for good at some time. All others must stay expected."""
        self.cuts: Counter[tuple[str, str]] = Counter()
        self.mover: str | None = None

    def start_everyone(self) -> None:
        addresses = [f"{name}:1" for name in self.names]
        shape = self.random.choice(["one seed", "one list for all", "a ring of seeds"])
        self.world.say(f"everyone starts at once, with {shape}; {len(self.outbound)} only dial out")
        dialled = len(self.names) - len(self.outbound)
        for index, name in enumerate(self.names):
            self.seeds[name] = {
                "one seed": (addresses[0], "dead:1") if index else (),
                "one list for all": (*addresses[:3], "dead:1"),
                "a ring of seeds": (addresses[(index - 1) % dialled],),
            }[shape]
            me = self.world.member(name, outbound=name in self.outbound)
            self.world.after(self.random.random(), self.world.start, me, self.seeds[name])
        self.world.run(1.0)

    def _kill(self) -> None:
        if process := self.pick():
            unplug, down = self.random.random() < 0.3, self.random.choice([0.01, 1.0, 12.0, float("inf")])
            allowed = promises.SECONDS_PER_SILENCE if unplug else self._seconds_per_kill(process)
            self.world.kill(process, unplug)
            verb = "unplugged" if unplug else "killed"
            self._fault(verb, [process.contact.name], down, allowed, lambda: self._restart(process))

    def _leave(self) -> None:
        if (process := self.pick()) and not process.node.not_ready():
            if for_good := self.random.random() < 0.5:
                self.left.add(process.contact.name)
            self.world.tell(process, events.LeaveAsked(for_good))
            self.world.kill(process)
            down = self.random.choice([1.0, float("inf")])
            verb, allowed = "left" if for_good else "stopped", self._seconds_per_kill(process)
            self._fault(verb, [process.contact.name], down, allowed, lambda: self._restart(process))

    def _seconds_per_kill(self, process: Process) -> float:
        """Return the delay that a kill may cause. For a peer that cannot be dialled, it is a silence."""
        is_silent = process.contact.name in self.outbound
        return promises.SECONDS_PER_SILENCE if is_silent else promises.SECONDS_PER_KILL

    def _restart(self, old: Process) -> None:
        name = old.contact.name
        address = old.contact.address
        # Only while it can find the others: peers that all moved, or that left, could be anywhere.
        may_move = self.mover in (None, name) and not self.left - {name} and name not in self.outbound
        if self.random.random() < 0.5 and may_move:
            self.mover, address = name, f"{name}:{self.random.randrange(2, 1 << 16)}"
        me = self.world.member(name, address, name in self.outbound)
        self.world.start(me, self.seeds[name], old.node.membership.table)
        # Until the pool has its new address, it is as good as silent.
        self.faults.append(
            Fault(frozenset([name]), self.world.now, self.world.now + 8, promises.SECONDS_PER_SILENCE)
        )

    def _freeze(self) -> None:
        if process := self.pick():
            self.world.freeze(process)
            seconds = self.random.choice([0.5, 1.5, 4.0, 12.0])
            self._fault("frozen", [process.contact.name], seconds, None, lambda: self.world.thaw(process))

    def _cut(self) -> None:
        sender, receiver = self.random.sample(self.names, 2)
        self._sever("cut one way", [sender, receiver], {(sender, receiver)})

    def _partition(self) -> None:
        side = self.random.sample(self.names, self.random.randint(1, len(self.names) // 2))
        pairs = set(product(side, (name for name in self.names if name not in side)))
        self._sever("partitioned off", side, pairs | {(b, a) for a, b in pairs})

    def _sever(self, verb: str, names: list[str], pairs: set[tuple[str, str]]) -> None:
        def count(change: int) -> None:
            # Faults can overlap, and a pair stays cut until the last one ends.
            self.cuts.update(dict.fromkeys(pairs, change))
            self.world.network.cuts = set(+self.cuts)

        count(1)
        self._fault(verb, names, self.random.choice([1.0, 4.0, 30.0]), None, lambda: count(-1))

    def _fault(
        self, verb: str, names: list[str], seconds: float, allowed: float | None, undo: Callable[[], None]
    ) -> None:
        now = self.world.now
        self.world.say(f"{verb} for {seconds} s: {', '.join(names)}")
        # A peer that is asked late starts its map late.
        allowed = (allowed or promises.SECONDS_PER_SILENCE) + self.map_seconds
        self.faults.append(Fault(frozenset(names), now, now + seconds, allowed))
        if seconds < float("inf"):
            self.world.after(seconds, undo)

    def running(self) -> list[Process]:
        return [process for process in self.world.processes.values() if process.running]

    def pick(self, but: Container[str] = ()) -> Process | None:
        awake = [p for p in self.running() if p.backlog is None and p.contact.name not in but]
        return self.random.choice(awake) if awake else None
