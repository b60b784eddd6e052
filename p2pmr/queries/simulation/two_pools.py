"""Runs one seeded trial of two pools, which take over each other's addresses and must stay apart."""

from collections.abc import Iterator
from random import Random

from p2pmr.queries.node import events
from p2pmr.queries.node.table import Status, Table
from p2pmr.queries.simulation.work import RandomWork
from p2pmr.queries.simulation.world import Network, Process, World

SETTLE_SECONDS = 60.0
POOLS = ("production", "staging")


class TwoPools:
    def __init__(self, seed: int) -> None:
        self.random = random = Random(seed)
        self.world = World(random, Network(random.choice([0.0005, 0.05]), 0.005), RandomWork(random))
        self.pool_of: dict[int, str] = {}
        """The pool that each process was started for, by its boot."""
        self.seeds = {pool: (f"{pool}0:1", f"{pool}1:1") for pool in POOLS}
        self.founders_have_seeds = random.random() < 0.5

    def play(self) -> Iterator[str]:
        """Yield the promises that were broken."""
        world, random = self.world, self.random
        for pool in POOLS:
            for index in range(random.randint(3, 5)):
                world.after(random.random(), self._start, pool, f"{pool}{index}", f"{pool}{index}:1")
        world.run(1.0)
        yield from self._settle()
        # Each pool keeps its first seed, so a newcomer always has a way into its own pool.
        leaving = [name for name in world.processes if not name.endswith("0")]
        for name in random.sample(leaving, random.randint(1, 3)):
            self._hand_over(world.processes[name])
            world.run(random.choice([0.0, 1.0, 12.0]))
        yield from self._settle()
        for pool in POOLS:
            self._start(pool, f"{pool}-late", f"{pool}-late:1")
            self._restart(random.choice(self._running(pool)[:-1]))
        world.run(15.0)
        yield from self._settle()

    def _start(self, pool: str, name: str, address: str, remembered: Table | None = None) -> None:
        me = self.world.member(name, address)
        self.pool_of[me.boot] = pool
        is_seedless = name == f"{pool}0" and not self.founders_have_seeds
        self.world.say(f"{name} starts at {address} for {pool}")
        self.world.start(me, () if is_seedless else self.seeds[pool], remembered)

    def _restart(self, process: Process) -> None:
        me, table = process.node.membership.me, process.node.membership.table
        self.world.kill(process)
        self._start(self.pool_of[me.boot], me.name, me.address, table)

    def _hand_over(self, process: Process) -> None:
        """End a peer, and give its address, and perhaps its name, to a peer of the other pool."""
        me, ending = process.node.membership.me, self.random.choice(["crashes", "stops", "leaves"])
        self.world.say(f"{me.name} {ending}")
        if ending != "crashes":
            self.world.tell(process, events.LeaveAsked(for_good=ending == "leaves"))
        self.world.kill(process)
        self.world.run(self.random.choice([0.0, 0.5, 12.0]))
        (other,) = set(POOLS) - {self.pool_of[me.boot]}
        self._start(other, self.random.choice([me.name, f"after-{me.name}"]), me.address)

    def _settle(self) -> Iterator[str]:
        end = self.world.now + SETTLE_SECONDS
        while (problem := self._problem()) and self.world.now < end:
            self.world.run(0.5)
        if problem:
            yield problem

    def _problem(self) -> str | None:
        for pool in POOLS:
            running = {process.node.membership.me.boot for process in self._running(pool)}
            for process in self._running(pool):
                name, members = process.contact.name, process.node.membership.table.members.values()
                if foreign := sorted(m.name for m in members if self.pool_of[m.boot] != pool):
                    return f"two pools merged: {name} of {pool} has {foreign}"
                if {m.boot for m in members if m.status is Status.ALIVE} != running:
                    return f"{name} does not know who runs in {pool}"
        return None

    def _running(self, pool: str) -> list[Process]:
        everyone = self.world.processes.values()
        return [p for p in everyone if p.running and self.pool_of[p.node.membership.me.boot] == pool]
