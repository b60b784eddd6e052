"""Simulates tasks whose value lists the peers in it, so that a lost or doubled peer shows."""

from dataclasses import dataclass, field
from random import Random

from p2pmr import values
from p2pmr.queries.node import events
from p2pmr.queries.node.events import Traits
from p2pmr.queries.node.outcome import Outcome

PLAIN, HANDLES_ERRORS, OWN_TREE, SEARCH = "plain", "handles-errors", "own-tree", "search"
SURVEYS = "surveys"
"""A task whose survey lists peers too, and whose map adds the survey's fold to its peer's name."""
REPORTS_STOP = "reports-stop"
"""A task whose map is interrupted by a stop and then reports by itself, as that of `exec` does."""
WITH_SURVEY = " after "
HANDLED = "!"
"""Marks, in a value, a peer that went through `on_error`."""


@dataclass
class RandomWork:
    """Maps and reduces that take random time, and fail or hang at the given rates."""

    random: Random
    map_seconds: float = 0.0
    reduce_seconds: float = 0.0
    failure_rate: float = 0.0
    hang_rate: float = 0.0
    spoiled: set[tuple[str, str]] = field(default_factory=set)
    """Query ids and peers whose value the task's own code lost or left out."""

    @property
    def tasks(self) -> list[Traits]:
        return [
            Traits(PLAIN),
            Traits(SEARCH),
            Traits(HANDLES_ERRORS, on_error=True),
            Traits(OWN_TREE, own_tree=True),
            Traits(SURVEYS, surveys=True),
            Traits(REPORTS_STOP, reports_stop=True),
        ]

    def perform(self, peer: str, work: events.Work) -> tuple[events.Event, float]:
        if isinstance(work, events.GenerateTree):
            return self._generate_tree(peer, work)
        if isinstance(work, events.RunMap):
            outcome, seconds = self._map(peer, work)
            return events.MapFinished(work.query.id, outcome), seconds
        outcome, seconds = self._reduce(work)
        return events.ReduceFinished(work.computation, outcome), seconds

    def _map(self, peer: str, effect: events.RunMap) -> tuple[Outcome, float]:
        seconds, luck = self.random.random() * self.map_seconds, self.random.random()
        if luck >= self.failure_rate + self.hang_rate:
            fold = effect.round.survey
            entry = peer + WITH_SURVEY + " ".join(values.decode(fold)) if fold else peer
            return Outcome(values.encode([entry])), seconds
        self.spoiled.add((asked_as(effect), peer))
        return Outcome(error="the map failed"), seconds if luck < self.failure_rate else float("inf")

    def _reduce(self, effect: events.RunReduce) -> tuple[Outcome, float]:
        seconds, part = self.random.random() * self.reduce_seconds, effect.parts[0]
        acc = values.decode(effect.acc)
        if part.value is None:
            absent = [HANDLED + name for name, _ in part.coverage.failed + part.coverage.missing]
            return Outcome(values.encode(acc + absent)), seconds
        if self.random.random() < self.failure_rate:
            if len(effect.parts) == 1:  # otherwise each is tried again
                self.spoiled.update((effect.query.id, name) for name in part.coverage.answered)
            return Outcome(error="the reduce failed"), seconds
        count = len(effect.parts) if self.random.random() < 0.8 else self.random.randint(1, len(effect.parts))
        for part in effect.parts[:count]:
            acc += values.decode(part.value or b"")
        final = effect.query.task == SEARCH and len(acc) >= 3
        return Outcome(values.encode(acc), final=final, folded=count), seconds

    def _generate_tree(self, peer: str, effect: events.GenerateTree) -> tuple[events.TreeGenerated, float]:
        """Return a careless tree, whose routes overlap, name non-members, and leave peers out."""
        names = [*(participant.name for participant in effect.arc), peer, "stranger"]
        routes = [self.random.sample(names, self.random.randint(1, len(names))) for _ in range(3)]
        generated = events.TreeGenerated(
            effect.computation, effect.arc, tuple((tuple(r), values.NONE) for r in routes)
        )
        return generated, self.random.random() * self.reduce_seconds


def asked_as(effect: events.RunMap) -> str:
    """Return the id that the caller gave the query, in either round."""
    return effect.query.id.partition("/")[0]
