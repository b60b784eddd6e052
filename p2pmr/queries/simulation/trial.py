"""Runs one seeded trial: builds a pool, asks queries during faults, heals, and checks every promise."""

from collections.abc import Iterator
from random import Random
from typing import NamedTuple

from p2pmr.queries.node import events, roster, runs, survey, trees
from p2pmr.queries.node.query import Query
from p2pmr.queries.node.table import ANCHORS, Status
from p2pmr.queries.simulation import promises, work
from p2pmr.queries.simulation.faults import FaultInjector
from p2pmr.queries.simulation.payloads import Payloads
from p2pmr.queries.simulation.promises import Asked
from p2pmr.queries.simulation.streams import Streams
from p2pmr.queries.simulation.two_pools import TwoPools
from p2pmr.queries.simulation.world import Network, Process, World

SETTLE_SECONDS = 90.0
FAULT_SECONDS = 6.0
AMPLE_TIMEOUT = 60.0
FAILOVER_SECONDS = 3.0
TASKS = (
    work.PLAIN,
    work.PLAIN,
    work.HANDLES_ERRORS,
    work.OWN_TREE,
    work.SEARCH,
    work.SURVEYS,
    work.SURVEYS,
    work.REPORTS_STOP,
)
STREAMING = (*[(False, False)] * 6, *[(True, False)] * 3, (True, True))
"""Whether a query streams, and whether it follows."""
PAYLOAD_SHARE = 0.25
TWO_POOLS_EVERY = 5


class Report(NamedTuple):
    seed: int
    queries: int
    broken: list[str]
    story: list[str]


def run(seed: int) -> Report:
    trial = _Trial(seed)
    broken = list(trial.play())
    story = trial.world.story
    if seed % TWO_POOLS_EVERY == 0:
        pools = TwoPools(seed)
        broken += pools.play()
        story += pools.world.story
    return Report(seed, len(trial.asked), broken, story)


class _Trial:
    def __init__(self, seed: int) -> None:
        self.random = random = Random(seed)
        self.loss = random.choice([0.0, 0.0, 0.02, 0.2])
        self.work = work.RandomWork(random, random.choice([0.0, 0.05, 2.0]), random.choice([0.0, 0.02]))
        network = Network(random.choice([0.0005, 0.01, 0.05]), random.choice([0.0, 0.005, 0.05]))
        self.fanout = random.choice([2, 2, 3, 4])
        self.world = World(random, network, self.work, self.fanout)
        self.world.observers.append(self._observe)
        self.streams, self.payloads = Streams(self.world), Payloads(self.world)
        self.names = [f"n{index}" for index in range(random.randint(2, 20))]
        self.outbound = set(self.names[random.randint(3, 6) :] if seed % 4 == 3 else ())
        """The peers that cannot be dialled."""
        self.injector = FaultInjector(self.world, self.names, self.outbound, self.work.map_seconds)
        self.asked: list[Asked] = []
        self.broken: list[str] = []

    def play(self) -> Iterator[str]:
        world, random = self.world, self.random
        self.world.say(
            f"{len(self.names)} peers, fan-out {self.fanout}, {world.network}, later loss {self.loss}"
        )
        self.injector.start_everyone()
        yield from self._settle("start")

        world.network.loss = self.loss
        self.work.failure_rate, self.work.hang_rate = random.choice([(0, 0), (0, 0), (0.1, 0), (0.05, 0.05)])
        for _ in range(random.randint(1, 4)):
            at = random.uniform(0.2, FAULT_SECONDS)
            world.after(at, self._ask_someone)
            for _ in range(random.randint(0, 3)):
                world.after(
                    at + random.choice([0.02, 0.2, 2.0]) * random.uniform(-0.5, 1),
                    random.choice(self.injector.kinds),
                )
        world.run(FAULT_SECONDS + 2)
        ends = [fault.end for fault in self.injector.faults if fault.end < float("inf")]
        world.run(max(ends, default=0) - world.now + 1)
        world.run(2 * AMPLE_TIMEOUT, until=self._is_quiet)
        if not self._is_quiet():
            yield "work went on past every deadline"

        world.network.loss = self.work.failure_rate = self.work.hang_rate = 0
        if any(process.contact.name not in self.outbound for process in self.injector.running()):
            yield from self._settle("faults")
            yield from self._last_query()
        yield from self.broken + self.streams.broken + self.payloads.broken
        for asked in self.asked:
            yield from (f"query {asked.query.id} at {asked.entry}: {what}" for what in self._judge(asked))
        yield from (f"the map of {key} ran {n} times" for key, n in world.map_runs.items() if n > 1)

    def _settle(self, after: str) -> Iterator[str]:
        start = self.world.now
        while (problem := self._disagreement()) and self.world.now - start < SETTLE_SECONDS:
            self.world.run(0.5)
        self.world.say(f"settled {self.world.now - start:.1f} s after the {after}")
        if problem:
            yield f"membership did not heal after the {after}: {problem}"

    def _disagreement(self) -> str | None:
        for process in self.injector.running():
            name, table = process.contact.name, process.node.membership.table
            if process.node.not_ready():
                return f"{name} is not ready"
            for other, life in self.world.processes.items():
                record = table.members.get(other)
                if record is None or (life.running and record != life.node.membership.me):
                    return f"{name} has {record} for the live {other}"
                if not life.running and record.status is Status.ALIVE:
                    return f"{name} takes the dead {other} for alive"
                if record.status is Status.LEFT and other not in self.injector.left:
                    return f"{name} no longer expects {other}"
        return None

    def _last_query(self) -> Iterator[str]:
        """Check that, with the faults over, every live peer answers and no time is spent on the dead."""
        self.world.run(FAILOVER_SECONDS)
        live = {process.contact.name for process in self.injector.running()}
        entry = self.injector.pick(but=self.outbound)
        if asked := self._ask(entry, Query("last", work.PLAIN, AMPLE_TIMEOUT)):
            self.world.run(AMPLE_TIMEOUT, until=lambda: asked.answers)
            if asked.answers:
                yield from promises.broken_by_repair(
                    asked, live, self._seconds_without_faults(asked.query.task)
                )
                if left_out := live - set(asked.answers[0].part.coverage.answered):
                    yield f"after healing, live peers were left out: {sorted(left_out)}"

    def _judge(self, asked: Asked) -> Iterator[str]:
        end = min(asked.answered_at, asked.began + asked.query.timeout)
        # A false report of death takes a moment to undo, so a fault still counts just after it ends.
        faults = [
            fault for fault in self.injector.faults if fault.start <= end and fault.end + 1 >= asked.began
        ]
        troubled = {name for fault in faults for name in fault.names}
        if len(troubled - self.outbound) >= ANCHORS:  # these could be all the anchors of any
            troubled |= self.outbound
        if asked.answers:
            yield from promises.broken_by_any_answer(asked)
        if asked.entry in troubled:
            return
        if asked.answered_at > asked.began + asked.query.timeout:
            yield "no reply came by the deadline"
        elif not (self.loss or asked.stopped) and asked.query.timeout == AMPLE_TIMEOUT:
            spoiled = {name for query, name in self.work.spoiled if query == asked.query.id}
            allowed = self._seconds_without_faults(asked.query.task) + sum(
                f.seconds_allowed * len(f.names) for f in faults
            )
            slow = (
                spoiled
                or asked.query.streams
                or asked.query.payload
                or asked is not next(a for a in self.asked if a.query.id == asked.query.id)
            )
            if sum(each.query.id == asked.query.id for each in self.asked) > 1:  # entry peers may have raced
                failed = asked.answers[0].part.coverage.failed
                troubled |= {name for name, why in failed if why in (runs.OTHER_SURVEY, survey.MISSED)}
            yield from promises.broken_by_repair(
                asked, set(self.names) - troubled - spoiled, AMPLE_TIMEOUT if slow else allowed
            )

    def _seconds_without_faults(self, task: str) -> float:
        if task == work.SURVEYS:
            return 2 * self._seconds_without_faults(work.PLAIN)
        network, size = self.world.network, len(self.names)
        hop = 2 * (network.latency + network.jitter) + (self.fanout + 3) * self.work.reduce_seconds
        if self.outbound:  # a call back takes three more legs, and an anchor folds all of its dependents
            hop = 5 * (network.latency + network.jitter) + size * self.work.reduce_seconds
        hops = size - 1 if task == work.OWN_TREE else max(trees.height(size, self.fanout), size // 2)
        return self.work.map_seconds + hop * hops + 0.01

    def _ask_someone(self) -> None:
        task = self.random.choice(TASKS)
        on = ",".join(self.random.sample(self.names, 2)) if self.random.random() < 0.15 else None
        timeout = self.random.choice([0.5, 3.0, AMPLE_TIMEOUT, AMPLE_TIMEOUT])
        if entry := self.injector.pick(but=self.outbound):
            streams, follows = self.random.choice(STREAMING)
            payload = self.payloads.new() if self.random.random() < PAYLOAD_SHARE else None
            query = Query(
                f"q{len(self.asked)}", task, timeout, on=on, streams=streams, follows=follows, payload=payload
            )
            asked = self._ask(entry, query)
            if asked and self.random.random() < (0.6 if task == work.REPORTS_STOP else 0.15):
                self.world.after(self.random.random(), self._stop, asked, entry)

    def _ask(self, entry: Process | None, query: Query, earlier: Asked | None = None) -> Asked | None:
        if entry is None or entry.node.not_ready():
            return None
        members = entry.node.membership.table.expected()
        expected = set(query.on.split(",")) if query.on else {member.name for member in members}
        if not expected.intersection(member.name for member in members):
            return None
        down = {m.name: roster.WHY_DOWN[m.status] for m in members if m.is_down and m.name in expected}
        asked = Asked(query, entry.contact.name, earlier.began if earlier else self.world.now, expected, down)
        self.asked.append(asked)
        self.world.say(f"{asked.entry} is asked {query}")
        if query.streams:
            self.streams.listen(query.id, entry, len(self.asked) - 1)
        self.world.ask(entry, len(self.asked) - 1, query, asked.began, resumed=bool(earlier))
        self.world.after(FAILOVER_SECONDS * self.random.random(), self._watch, asked, entry)
        return asked

    def _watch(self, asked: Asked, entry: Process) -> None:
        """Act as a caller that moves to another entry peer, under the same query id, if its own is lost."""
        if asked.answers or asked.stopped or self.world.now >= asked.began + asked.query.timeout * 0.9:
            return
        if entry.running and entry.backlog is None:
            self.world.after(FAILOVER_SECONDS, self._watch, asked, entry)
        elif other := self.injector.pick(but=self.outbound):
            self._ask(other, asked.query, asked)

    def _stop(self, asked: Asked, entry: Process) -> None:
        self.world.say(f"{asked.query.id} is stopped")
        for each in self.asked:
            each.stopped |= each.query.id == asked.query.id
        self.world.tell(entry, events.StopAsked(self.asked.index(asked)))
        self.world.after(1.0, self._check_stopped, asked, self.world.now)

    def _check_stopped(self, asked: Asked, at: float) -> None:
        ids = {asked.query.id, survey.query_for(asked.query).id}
        working = [process.contact.name for process in self.injector.running() if ids & process.maps]
        is_excused = self.loss or self.injector.faults or asked.answered_at < at or len(self.names) >= 10
        if working and not is_excused:
            self.broken.append(f"a second after the stop of {asked.query.id}, {working} still ran its map")

    def _observe(self, process: Process, effect: events.Effect) -> None:
        if isinstance(effect, events.Answer):
            asked = self.asked[effect.ticket]
            asked.answers.append(effect)
            asked.answered_at = self.world.now
            self.world.say(f"{asked.entry} answers {asked.query.id}: {effect.part.coverage}")
        elif isinstance(effect, events.RunMap):
            asked = next(each for each in self.asked if each.query.id == work.asked_as(effect))
            if effect.deadline - process.clock > asked.began + asked.query.timeout:
                self.broken.append(
                    f"{process.contact.name} would run the map of {asked.query.id} past its deadline"
                )
        elif isinstance(effect, events.Quit):
            self.broken.append(f"{process.contact.name} quit: {effect.error}")

    def _is_quiet(self) -> bool:
        return not any(
            process.maps or process.node.queries.computations for process in self.injector.running()
        )
