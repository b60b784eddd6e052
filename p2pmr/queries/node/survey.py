"""Runs the survey: an optional first round of a query, whose fold is given to every map.

Both rounds are ordinary computations, with the same repair. The entry peer opens the second when the first
ends, for the peers that are in the survey's fold; the others stay failed or missing as they were.

One answer never mixes two folds, because a map run serves only requests with the fold that it ran with.
A peer whose map has begun answers a later survey with that fold, which the new entry peer adopts.
"""

from msgspec import Struct
from msgspec.structs import replace

from p2pmr.queries.node.coverage import (
    NO_ANSWER,
    OUT_OF_TIME,
    STOPPED,
    Coverage,
    Part,
    Survey,
    failed,
    missing,
)
from p2pmr.queries.node.events import Traits, Verdict
from p2pmr.queries.node.messages import RELAY_ONLY, Request
from p2pmr.queries.node.query import Query

WORK_SHARE = 0.4
"""The fraction of the time left that each peer's survey may take."""
ROUND_SHARE = 0.5
"""The fraction of the time left that the whole round may take, with its folds."""

TIMED_OUT = "out of time in the survey"
SILENT = "no answer in the survey"
MISSED = "it missed the survey, which an earlier entry peer ran"


class SecondRound(Struct, frozen=True, gc=False):
    """What the entry peer keeps while the survey runs."""

    request: Request
    task: Traits
    deadline: float
    verdict: Verdict
    absent: Coverage


def query_for(query: Query) -> Query:
    """Return the query under which a peer runs and remembers its survey, apart from its map."""
    return replace(query, id=f"{query.id}/survey")


def first_round(second: SecondRound, began: float, now: float) -> tuple[Request, float]:
    """Return the survey's request and deadline."""
    left = max(0.0, second.deadline - now)
    until = now - began + WORK_SHARE * left
    terms = replace(
        second.request.terms, own_tree=False, on_error=False, record_tree=False, survey_until=until
    )
    return replace(second.request, terms=terms), now + ROUND_SHARE * left


def second_round(
    second: SecondRound, surveyed: Part, stopped: bool, follows: bool
) -> tuple[Request, Coverage]:
    """Return the request for the maps, and the expected peers that it leaves out."""
    coverage = surveyed.coverage
    survey = coverage.settled or Survey(surveyed.value, coverage.answered)
    reached = {*coverage.answered, *coverage.skipped}
    going_on = set() if stopped else reached.intersection(survey.peers)
    others = sorted(reached - going_on)
    # One who follows takes NO_ANSWER to mean that the peer is still waited for.
    reasons = {OUT_OF_TIME: TIMED_OUT, NO_ANSWER: SILENT if follows else NO_ANSWER}
    silent = tuple((name, reasons.get(why, why)) for name, why in coverage.missing)
    absent = second.absent.merge(Coverage(failed=coverage.failed, missing=silent, notes=coverage.notes))
    absent = absent.merge(missing(others, STOPPED) if stopped else failed(others, MISSED))
    entry, *rest = second.request.roster
    roster = (
        entry if entry.name in going_on else replace(entry, index=RELAY_ONLY),
        *(participant for participant in rest if participant.name in going_on),
    )
    return replace(second.request, roster=roster, survey=survey), absent
