"""Remembers each query's map run, so that a map runs at most once however often the peer is asked.

A peer can be sure that a map has not run only if it remembers every run since the query began. It
does not after a restart or an eviction, and then it says "outcome unknown" instead of running it.
"""

from typing import Self

from msgspec import Struct
from msgspec.structs import replace
from rpds import HashTrieMap

from p2pmr.queries.node.coverage import OUT_OF_TIME, STOPPED, Coverage, Part, Survey, failed, missing
from p2pmr.queries.node.outcome import Outcome
from p2pmr.queries.node.query import Query, Share
from p2pmr.queries.trust.callers import UNKNOWN

MAX_RUNS = 20_000
MAX_KEPT_BYTES = 256 << 20

RESTARTED = "outcome unknown: the peer restarted since the query began"
FORGOTTEN = "outcome unknown: the peer has served too many queries since this one began"
DROPPED = "the map ran, but its value was dropped to bound memory"
OTHER_QUERY = "this query id was already used with another task or argument"
OTHER_CALLER = "this query id was already used by another caller"
OTHER_SHARE = "the map already ran with another share of the work"
OTHER_SURVEY = "the map already ran with the survey of another entry peer"

Owner = tuple[str, str]
"""A caller's role and name."""
Deliveries = list[tuple[int, Part]]
_NO_RUNS: "HashTrieMap[str, Run]" = HashTrieMap()


class Run(Struct, frozen=True, gc=False):
    seen: float
    keep_until: float
    task: str
    owner: Owner
    """Whose query it is. Logs show the id, so nobody else may join or stop the run by that."""
    fingerprint: int | None
    """A hash of the task and its arguments, or None if the query was stopped before its map began."""
    share: Share | None
    """The share of the work that the value depends on, or may yet."""
    result: Part | None = None
    waiting: tuple[tuple[int, Share], ...] = ()
    """The computations that want the result, each with the share that it gave this peer."""
    survey_digest: int = 0
    survey: Survey | None = None
    """The survey that the map ran with, for a later entry peer to adopt."""
    kept: bytes = b""

    def result_for(self, share: Share, name: str) -> Part | None:
        return self.result if self.share in (None, share) else _failure(name, OTHER_SHARE)


class Runs(Struct, frozen=True, gc=False):
    born: float
    by_query: "HashTrieMap[str, Run]" = _NO_RUNS
    kept_bytes: int = 0
    forgotten_until: float = float("-inf")
    max_runs: int = MAX_RUNS
    max_kept_bytes: int = MAX_KEPT_BYTES

    def want_map(
        self,
        query: Query,
        version: str,
        share: Share,
        name: str,
        waiter: int,
        began: float,
        same_boot: bool,
        now: float,
        survey: Survey | None = None,
        owner: Owner = UNKNOWN.identity,
    ) -> tuple[Self, Part | None, bool]:
        """Return the new runs, the peer's own part if it is known, and whether the map must now be started.

        `began` is never later than the truth. `same_boot` says that the entry peer knew this very process.
        """
        fingerprint, digest = _fingerprint(query, version), hash(survey)
        run = self.by_query.get(query.id)
        if run is None or (run.fingerprint is None and run.owner != owner):
            if began <= self.born and not same_boot:
                return self, _failure(name, RESTARTED), False
            if began <= self.forgotten_until:
                return self, _failure(name, FORGOTTEN), False
            until, waiting = now + query.timeout, ((waiter, share),)
            run = Run(now, until, query.task, owner, fingerprint, share, None, waiting, digest, survey)
            return self._add(query.id, run), None, True
        if run.owner != owner:
            return self, _failure(name, OTHER_CALLER), False
        if run.fingerprint not in (None, fingerprint):
            return self, _failure(name, OTHER_QUERY), False
        if run.fingerprint is not None and run.survey_digest != digest:
            return self, _failure(name, OTHER_SURVEY), False
        if run.result is not None:
            return self, run.result_for(share, name), False
        run = replace(run, waiting=(*run.waiting, (waiter, share)))
        return replace(self, by_query=self.by_query.insert(query.id, run)), None, False

    def past_survey(self, query: Query, version: str, name: str, owner: Owner) -> Part | None:
        """Return the peer's part in a survey of a query whose map has begun here already, or was stopped."""
        run = self.by_query.get(query.id)
        if run is None or run.owner != owner:
            return None
        if run.survey and run.fingerprint == _fingerprint(query, version):
            return Part(None, Coverage(skipped=(name,), settled=run.survey))
        return run.result if run.fingerprint is None else None

    def kept_by(self, query_id: str) -> bytes:
        return run.kept if (run := self.by_query.get(query_id)) else b""

    def finish(
        self, query_id: str, name: str, own: Part, used_share: bool, kept: bytes = b""
    ) -> tuple[Self, Deliveries]:
        """Keep a map's result, and return what each computation that waited for it gets."""
        run = self.by_query.get(query_id)
        if run is None or run.result is not None:
            return self, []
        finished = replace(run, share=run.share if used_share else None, result=own, waiting=(), kept=kept)
        runs = replace(
            self,
            by_query=self.by_query.insert(query_id, finished),
            kept_bytes=self.kept_bytes + _size(finished),
        )
        deliveries = [(waiter, finished.result_for(share, name) or own) for waiter, share in run.waiting]
        return (runs._drop_values() if runs.kept_bytes > runs.max_kept_bytes else runs), deliveries

    def stop(
        self, query: Query, name: str, now: float, owner: Owner = UNKNOWN.identity
    ) -> tuple[Self, Deliveries]:
        """End a running map, or make sure that one which has not started never will."""
        if (run := self.by_query.get(query.id)) is None:
            run = Run(now, now + query.timeout, query.task, owner, None, None, _stopped(name))
            return self._add(query.id, run), []
        if (run.task, run.owner) != (query.task, owner):
            return self, []
        return self.finish(query.id, name, _stopped(name), used_share=False)

    def expire(self, now: float) -> Self:
        """Drop the runs of queries past their deadline, which no request can start again."""
        kept = {key: run for key, run in self.by_query.items() if run.keep_until > now or run.result is None}
        return self if len(kept) == len(self.by_query) else self._holding(kept)

    def _add(self, query_id: str, run: Run) -> Self:
        runs = self._forget_older_half() if len(self.by_query) >= self.max_runs else self
        return replace(runs, by_query=runs.by_query.insert(query_id, run))

    def _forget_older_half(self) -> Self:
        horizon = sorted(run.seen for run in self.by_query.values())[len(self.by_query) // 2]
        kept = {key: run for key, run in self.by_query.items() if run.seen > horizon or run.result is None}
        return replace(self._holding(kept), forgotten_until=max(horizon, self.forgotten_until))

    def _drop_values(self) -> Self:
        """Drop values, the largest first, so that one large query does not spoil many small ones' repair."""
        kept, size = dict(self.by_query.items()), self.kept_bytes
        for key, run in sorted(kept.items(), key=lambda item: (-_size(item[1]), item[1].seen, item[0])):
            if size <= self.max_kept_bytes // 2 or run.result is None:
                break
            size -= _size(run)
            lost = _failure(run.result.coverage.names()[0], DROPPED) if run.result.value else run.result
            kept[key] = replace(run, result=lost, survey=None, kept=b"")
        return self._holding(kept)

    def _holding(self, kept: dict[str, Run]) -> Self:
        return replace(self, by_query=HashTrieMap(kept), kept_bytes=sum(map(_size, kept.values())))


def own_part(name: str, outcome: Outcome) -> Part:
    """Return the outcome of the map on the peer `name` as a part to fold."""
    notes = tuple([(text, (name,)) for text in outcome.notes]) if outcome.notes else ()
    if outcome.error:
        coverage = Coverage(failed=((name, outcome.error),), notes=notes, inputs=outcome.inputs)
        return Part(outcome.value, coverage, outcome.final)
    if outcome.value is None:
        return Part(None, missing([name], OUT_OF_TIME))
    emitted = ((name, outcome.emitted),) if outcome.emitted else ()
    coverage = Coverage((name,), notes=notes, inputs=outcome.inputs, emitted=emitted)
    return Part(outcome.value, coverage, outcome.final)


def _fingerprint(query: Query, version: str) -> int:
    inputs = query.map_arg, query.reduce_arg, query.cwd, query.code, query.payload
    return hash((query.task, version, inputs, query.streams))


def _stopped(name: str) -> Part:
    return Part(None, missing([name], STOPPED))


def _failure(name: str, message: str) -> Part:
    return Part(None, failed([name], message))


def _size(run: Run) -> int:
    if run.result is None:
        return 0
    return len(run.result.value or b"") + len(run.kept) + len((run.survey and run.survey.value) or b"")
