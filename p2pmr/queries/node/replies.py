"""Works out who is in a reply and who is not: in a child's, in one that is under way, and in the answer."""

from msgspec.structs import replace

from p2pmr.queries.node.coverage import (
    NO_ANSWER,
    NOBODY,
    OUT_OF_TIME,
    Coverage,
    Part,
    Reasons,
    missing,
    skipped,
)
from p2pmr.queries.node.events import Answer
from p2pmr.queries.node.messages import Roster
from p2pmr.queries.node.state import State

MAX_REASON_CHARS = 300


def absentees(state: State, silent_beats: float) -> Reasons:
    """Return the peers that are failed, missing or have been silent for this long, and briefly why."""
    reasons: dict[str, str] = {}
    for coverage in (state.coverage, *(part.coverage for part in state.unfolded())):
        reasons.update(coverage.failed + coverage.missing)
    for _, child in state.open_children():
        reasons.update([(child.roster[0].name, NO_ANSWER)] if child.silent >= silent_beats else child.absent)
    return tuple(
        (name, why.rstrip().rpartition("\n")[2][:MAX_REASON_CHARS]) for name, why in sorted(reasons.items())
    )


def unaccounted(roster: Roster, parts: tuple[Part, ...]) -> Roster | None:
    """Return the peers that a reply leaves out, or None if it is invalid.

    A valid reply names its sender, names only peers of its roster, and names each of them once.
    """
    names: list[str] = []
    for part in parts:
        coverage = part.coverage
        if coverage.answered if part.value is None else not (coverage.answered or coverage.failed):
            return None  # peers answered with no value, or a value is nobody's
        names += coverage.names()
    covered = set(names)
    rest = tuple([participant for participant in roster if participant.name not in covered])
    return rest if len(names) + len(rest) == len(roster) and roster[0].name in covered else None


def answer(ticket: int, folded: Part, rest: list[Part], abort: str) -> Answer:
    """Return the entry peer's answer. It has no parent to pass unfolded values to, so those are lost."""
    unhandled = NOBODY
    for part in rest:
        names = part.coverage.answered
        lost = skipped(names) if folded.final else missing(names, OUT_OF_TIME)
        unhandled = unhandled.merge(part.coverage.without_value(lost))
    coverage = folded.coverage.merge(unhandled)
    if coverage.inputs and not folded.final:
        faults = coverage.inputs.faults({name for name, _ in coverage.failed + coverage.missing})
        answered = tuple(name for name in coverage.answered if name not in faults)
        faulty = Coverage(failed=tuple((name, faults[name]) for name in coverage.answered if name in faults))
        coverage, unhandled = replace(coverage, answered=answered).merge(faulty), unhandled.merge(faulty)
    return Answer(ticket, replace(folded, coverage=coverage), unhandled, abort)
