"""Checks the answer to a simulated query against what the product promises."""

from collections import Counter
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field

from p2pmr import values
from p2pmr.queries.node.events import Answer
from p2pmr.queries.node.query import Query
from p2pmr.queries.simulation.work import HANDLED, HANDLES_ERRORS, OWN_TREE, SEARCH, SURVEYS, WITH_SURVEY

SECONDS_PER_KILL = 1.0
SECONDS_PER_SILENCE = 3.0


@dataclass
class Asked:
    """A query as one entry peer got it."""

    query: Query
    entry: str
    began: float
    expected: Set[str]
    down: Mapping[str, str]
    """Why each dead or stopped peer is missing. This and `expected` are from the entry peer's table."""
    answers: list[Answer] = field(default_factory=list)
    answered_at: float = float("inf")
    stopped: bool = False


def broken_by_any_answer(asked: Asked) -> Iterator[str]:
    """Yield the promises that the answer breaks, of those that hold under every fault."""
    if len(asked.answers) > 1:
        yield "there was more than one reply"
    answer = asked.answers[0]
    coverage = answer.part.coverage
    if (named := Counter(coverage.names())) != Counter(asked.expected):
        yield f"not everyone is accounted for once: {_difference(named, Counter(asked.expected))}"
    entries = values.decode(answer.part.value) if answer.part.value else []
    folded = Counter(entry.partition(WITH_SURVEY)[0] for entry in entries)
    if asked.query.task == SURVEYS:
        yield from _broken_by_survey(answer, {entry.partition(WITH_SURVEY)[2] for entry in entries})
    wanted = Counter(coverage.answered)
    if asked.query.task == HANDLES_ERRORS:
        folded.update(HANDLED + name for name, _ in answer.unhandled.failed + answer.unhandled.missing)
        wanted.update(HANDLED + name for name, _ in coverage.failed + coverage.missing)
    if folded != wanted:
        yield f"the value is not the fold of the answered peers: {_difference(folded, wanted)}"
    if unreported := asked.down.items() - set(coverage.missing):
        yield f"dead or stopped peers were not reported as such: {sorted(unreported)}"
    # An early stop whose value was then lost leaves its skipped peers, in an answer that is incomplete.
    lost_stop = asked.query.task == SEARCH and (coverage.failed or coverage.missing)
    if coverage.skipped and not (answer.part.final or lost_stop or asked.query.task == OWN_TREE):
        yield f"peers were skipped for no reason: {sorted(coverage.skipped)}"


def _broken_by_survey(answer: Answer, folds_seen: Set[str]) -> Iterator[str]:
    surveyed = values.decode(answer.round.survey) if answer.round.survey else []
    if folds_seen - {" ".join(surveyed)}:
        yield f"maps ran with different surveys: {sorted(folds_seen)}, and the entry peer has {surveyed}"
    if len(set(surveyed)) < len(surveyed):
        yield f"the survey counts a peer twice: {surveyed}"
    if unsurveyed := set(answer.part.coverage.answered) - set(surveyed):
        yield f"peers that missed the survey ran their map: {sorted(unsurveyed)}"


def broken_by_repair(asked: Asked, untroubled: Set[str], allowed_seconds: float) -> Iterator[str]:
    """Yield the promises of repair that it breaks. They need a lossless network and an ample timeout."""
    coverage = asked.answers[0].part.coverage
    if lost := (untroubled & asked.expected) - {*asked.down} - {*coverage.answered, *coverage.skipped}:
        reasons = [entry for entry in coverage.failed + coverage.missing if entry[0] in lost]
        yield f"a lost relay cost more than its own value: {reasons}"
    if (seconds := asked.answered_at - asked.began) > allowed_seconds:
        yield f"the reply took {seconds:.2f} s, and the faults allow {allowed_seconds:.2f} s"


def _difference(found: Counter[str], wanted: Counter[str]) -> str:
    return f"extra {sorted((found - wanted).elements())}, absent {sorted((wanted - found).elements())}"
