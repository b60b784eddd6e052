"""Holds all the queries in flight on one peer: gives each request a computation, and shares map runs."""

from collections.abc import Callable, Iterator
from typing import Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from rpds import HashTrieMap

from p2pmr.errors import BadInput, Error, Overloaded
from p2pmr.queries.node import limits, progress, roster, runs, survey, trees
from p2pmr.queries.node.block_cache import CACHE_BLOCKS, BlockCache
from p2pmr.queries.node.computation import Computations, MapReduceComputation, map_deadline
from p2pmr.queries.node.coverage import NOBODY, OUT_OF_TIME, Coverage, Part, failed, missing, skipped
from p2pmr.queries.node.events import (
    UNSIGNED,
    Beat,
    CancelMap,
    Effects,
    InterruptMap,
    MapFinished,
    QueryAsked,
    Reject,
    RunMap,
    Send,
    Traits,
    Verdict,
)
from p2pmr.queries.node.messages import RELAY_ONLY, CallId, Reply, Request, Roster, Terms, Working
from p2pmr.queries.node.query import Query, Share, decode_query
from p2pmr.queries.node.runs import Deliveries, Runs
from p2pmr.queries.node.source import MAX_WINDOW, Source
from p2pmr.queries.node.survey import SecondRound
from p2pmr.queries.node.table import Contact, Member, Table
from p2pmr.queries.trust.callers import Caller
from p2pmr.values import NONE

EXPIRE_EVERY_BEATS = 80
"""Expiry reads every run, of which a busy peer has thousands."""
NO_EXEC = "it runs no commands or shipped code, as it was started without --allow-exec"

Transition = Callable[[MapReduceComputation], MapReduceComputation]
_NO_COMPUTATIONS: Computations = HashTrieMap()
_NO_TASKS: "HashTrieMap[str, Traits]" = HashTrieMap()
_NO_SOURCES: "HashTrieMap[str, Source]" = HashTrieMap()
_NO_CACHES: "HashTrieMap[str, BlockCache]" = HashTrieMap()
_NO_VALUE = Part(None, NOBODY)


class ActiveQueries(Struct, frozen=True, gc=False):
    name: str
    boot: int
    runs: Runs
    next_id: int
    """The next computation's id. Ids start at random, so a reply to an earlier process matches nothing."""
    tasks: "HashTrieMap[str, Traits]" = _NO_TASKS
    computations: Computations = _NO_COMPUTATIONS
    fanout: int | None = None
    allows_exec: bool = False
    beats: int = 0
    sources: "HashTrieMap[str, Source]" = _NO_SOURCES
    """The items of the running maps, by query id. `streams.py` moves them."""
    max_window: int = MAX_WINDOW
    caches: "HashTrieMap[str, BlockCache]" = _NO_CACHES
    """The blocks of payloads, by `Query.payload_id`. `payloads.py` moves them."""
    cache_blocks: int = CACHE_BLOCKS

    @classmethod
    def of(cls, me: Member, now: float, fanout: int | None = None) -> Self:
        return cls(me.name, me.boot, Runs(born=now), me.boot, fanout=fanout, allows_exec=me.allows_exec)

    def enter(self, asked: QueryAsked, table: Table, now: float, out: Effects) -> Self:
        """Become the root of a caller's query. `peer/entry.py` has checked its task and arguments."""
        ask, query, scope = asked.ask, asked.ask.query, asked.verdict.caller.scope
        try:
            if limits.is_full(self.computations, len(ask.encoded) + len(ask.gen_arg)):
                raise Overloaded(f"{self.name} has too many queries in flight; try again")
            expected = roster.expect(table, self.name, query.on, query.alive_only, ask.resumed, scope)
        except Error as error:
            out.append(Reject(asked.ticket, error))
            return self
        task = asked.task
        terms = Terms(
            task.version,
            expected.count,
            task.own_tree,
            task.on_error,
            task.record_tree,
            False,
            expected.sharers if task.reads_files else (),
            caller=asked.verdict.caller,
            again=ask.again,
        )
        # The last quarter of the time after the maps is for `finish` and the way to the caller.
        end = ask.began + query.timeout
        deadline = end - (end - map_deadline(query, ask.began)) / 4
        request = Request(CallId(0, 0), ask.encoded, terms, expected.roster, 0, 0, ask.gen_arg, ask.signature)
        absent, second = expected.absent, None
        if task.surveys or (task.names_files and any(group.folders for group in terms.sharers)):
            second = SecondRound(request, task, deadline, asked.verdict, absent)
            request, deadline = survey.first_round(second, ask.began, now)
            absent = NOBODY
        return self._open(
            asked.ticket, request, query, task, ask.began, deadline, now, out, asked.verdict, absent, second
        )

    def serve(
        self,
        parent: Contact,
        request: Request,
        sent: float,
        now: float,
        out: Effects,
        verdict: Verdict = UNSIGNED,
    ) -> Self:
        """Open a computation for a parent's request, or decline it."""
        try:
            query = decode_query(request.query).run_again(request.terms.again)
        except BadInput as error:
            return self._decline(parent, request, str(error), out)
        if request.roster[0].name != self.name:
            return self
        if sent + request.time_left <= now:
            late = missing((participant.name for participant in request.roster), OUT_OF_TIME)
            out.append(Send(parent, Reply(request.call, (Part(None, late),))))
            return self
        if request.terms.stop:
            return self._serve_stop(parent, request, query, sent + request.time_left, now, out)
        served = ((each.parent, each.request.call) for each in self.computations.values())
        if query.follows and (parent, request.call) in served:  # the parent repeats it without end
            return self
        if limits.is_full(self.computations, limits.size_of(request)):
            return self._decline(parent, request, "overloaded: too many queries in flight", out)
        task = self._task_for(query, request.terms)
        if task is None and request.terms.own_tree:  # without the task, it cannot know the routes
            return self._decline(parent, request, self._lacks(query, request.terms), out)
        if verdict.code_refusal and task and self.allows_exec and (task.runs_code or query.code):
            return self._decline(parent, request, verdict.code_refusal, out)
        return self._open(
            parent, request, query, task, sent - request.age, sent + request.time_left, now, out, verdict
        )

    def map_finished(self, event: MapFinished, now: float, out: Effects) -> Self:
        outcome = event.outcome
        own = runs.own_part(self.name, outcome)
        kept, waiting = self.runs.finish(event.query_id, self.name, own, outcome.used_share, outcome.kept)
        return replace(self, runs=kept)._deliver(waiting, now, out)

    def children_working(self, sender: Contact, working: Working, now: float, out: Effects) -> Self:
        queries, absent = self, dict(working.absent)
        for call, answered in working.calls:
            if each := queries.computations.get(call.computation):
                each = each.child_working(sender, call.child, answered, absent.get(call, ()))
                queries = queries._store(each, now, out)
        return queries

    def stop(self, ticket: int, now: float, out: Effects) -> Self:
        root = next((each for each in self.computations.values() if each.parent == ticket), None)
        return self._start_stop(root, root.request.roster[1:], now, out) if root else self

    def beat(self, beat: Beat, patience: float, now: float, out: Effects) -> Self:
        """Let each computation watch its children, report progress upwards, and drop expired runs."""
        queries = self.update_all(lambda each: each.beat(beat, patience, now, out), now, out)
        progress.report(queries.computations, patience, out)
        kept = queries.runs if self.beats % EXPIRE_EVERY_BEATS else queries.runs.expire(now)
        return replace(queries, runs=kept, beats=self.beats + 1)

    def routes_of(self, query_id: str) -> Iterator[MapReduceComputation]:
        """Yield the computations that wait for a map. After a repair, only one leads to the caller."""
        run = self.runs.by_query.get(query_id)
        for key, _ in run.waiting if run else ():
            if each := self.computations.get(key):
                yield each

    def update(self, key: int, transition: Transition, now: float, out: Effects) -> Self:
        """Apply a transition to one computation, unless that is over."""
        before = self.computations.get(key)
        if before is None:
            return self
        after = transition(before)
        return self if after is before else self._store(after, now, out)

    def update_all(self, transition: Transition, now: float, out: Effects) -> Self:
        queries = self
        for key in sorted(self.computations):
            queries = queries.update(key, transition, now, out)
        return queries

    def _open(
        self,
        parent: Contact | int | None,
        request: Request,
        query: Query,
        task: Traits | None,
        began: float,
        deadline: float,
        now: float,
        out: Effects,
        verdict: Verdict = UNSIGNED,
        absent: Coverage = NOBODY,
        second: SecondRound | None = None,
    ) -> Self:
        if task and request.terms.survey_until is not None:  # these methods belong to the maps' round
            task = replace(task, own_tree=False, on_error=False)
        fanout = self.fanout or trees.default_fanout(request.terms.count)
        if query.payload and request.terms.survey_until is None:
            fanout = trees.fanout_for(query.payload.blocks, len(request.roster), fanout)
        computation = MapReduceComputation(
            self.next_id, parent, request, query, task, began, deadline, fanout, second
        )
        computation = computation.start(absent, now, out)
        kept, own = self._own_part(computation, verdict, now, out)
        if own is not None:
            computation = computation.map_finished(own, out)
        return replace(self, runs=kept, next_id=self.next_id + 1)._store(computation, now, out)

    def _own_part(
        self, computation: MapReduceComputation, verdict: Verdict, now: float, out: Effects
    ) -> tuple[Runs, Part | None]:
        """Start this peer's map if it is needed. Return the runs, and the peer's part if it is known now."""
        query, request = computation.query, computation.request
        terms, participant = request.terms, request.roster[0]
        if terms.stop:
            return self.runs, Part(None, skipped([self.name]))
        if participant.index == RELAY_ONLY:
            return self.runs, _NO_VALUE
        task = computation.task
        if task is None or (task.runs_code and not self.allows_exec):
            return self.runs, Part(None, failed([self.name], self._lacks(query, terms)))
        if verdict.map_refusal:  # before the runs are asked, which may hold the value already
            return self.runs, Part(None, failed([self.name], verdict.map_refusal))
        share, round_ = Share(participant.index, terms.count, terms.sharers), computation.round
        if round_.is_survey:
            if past := self.runs.past_survey(query, task.version, self.name, terms.caller.identity):
                return self.runs, past
            query = survey.query_for(query)
        elif round_.survey:
            round_ = replace(round_, kept=self.runs.kept_by(survey.query_for(query).id))
        kept, own, is_new = self.runs.want_map(
            query,
            task.version,
            share,
            self.name,
            computation.id,
            computation.began,
            participant.boot == self.boot,
            now,
            request.survey,
            terms.caller.identity,
        )
        if is_new:
            deadline = min(computation.work_deadline, computation.deadline)
            out.append(RunMap(query, task, share, deadline, verdict, round_))
        return kept, own

    def _store(self, computation: MapReduceComputation, now: float, out: Effects) -> Self:
        """Keep an open computation. After one that is done, open its second round or stop its peers."""
        state = computation.state
        if not state.done:
            return replace(self, computations=self.computations.insert(computation.id, computation))
        queries = replace(self, computations=self.computations.discard(computation.id))
        if second := computation.second_round:
            ticket, query, began = computation.parent, computation.query, computation.began
            request, absent = survey.second_round(
                second, computation.fold(), computation.stopped, query.follows
            )
            return queries._open(
                ticket, request, query, second.task, began, second.deadline, now, out, second.verdict, absent
            )
        if isinstance(computation.parent, int) and (state.final or state.abort):
            answered = set(state.coverage.answered)
            busy = tuple(each for each in computation.request.roster[1:] if each.name not in answered)
            return queries._start_stop(computation, busy, now, out)
        return queries

    def _deliver(self, deliveries: Deliveries, now: float, out: Effects) -> Self:
        queries = self
        for key, own in deliveries:
            if each := queries.computations.get(key):
                own = limits.part_within_memory(queries.computations, own, self.name)
                queries = queries._store(each.map_finished(own, out), now, out)
        return queries

    def _start_stop(self, root: MapReduceComputation, others: Roster, now: float, out: Effects) -> Self:
        """Send a stop to these peers. It is a request of its own, so it too gets round lost relays."""
        query = replace(
            root.query, map_arg=NONE, reduce_arg=NONE, code=b"", again=b"", follows=False, payload=None
        )
        participants = (root.request.roster[0], *others)
        terms = Terms("", 0, stop=True, caller=Caller(root.request.terms.caller.identity))
        request = Request(CallId(0, 0), msgspec.msgpack.encode(query), terms, participants, 0, 0)
        return self._serve_stop(None, request, query, root.deadline, now, out)

    def _serve_stop(
        self,
        parent: Contact | None,
        request: Request,
        query: Query,
        deadline: float,
        now: float,
        out: Effects,
    ) -> Self:
        """End the query's work on this peer, and pass the stop on to the rest of the roster."""
        owner = request.terms.caller.identity
        kept, waiting = self.runs.stop(query, self.name, now, owner)
        if waiting and (task := self.tasks.get(query.task)) and task.reports_stop:
            kept, waiting = self.runs, []
            out.append(InterruptMap(query.id))
        elif waiting:
            out.append(CancelMap(query.id))
        if (first := survey.query_for(query)).id in kept.by_query:
            kept, surveying = kept.stop(first, self.name, now, owner)
            waiting += surveying
            if surveying:
                out.append(CancelMap(first.id))
        queries = replace(self, runs=kept)._open(parent, request, query, None, now, deadline, now, out)
        for _, each in sorted(queries.computations.items()):
            terms, is_same = each.request.terms, (each.query.id, each.query.task) == (query.id, query.task)
            if is_same and terms.caller.identity == owner and not terms.stop:
                queries = queries.update(each.id, lambda current: current.wind_up(now, out), now, out)
        return queries._deliver(waiting, now, out)

    def _decline(self, parent: Contact, request: Request, why: str, out: Effects) -> Self:
        """Reply that this peer alone has failed. The parent finds other relays for the rest of the roster."""
        out.append(Send(parent, Reply(request.call, (Part(None, failed([self.name], why)),))))
        return self

    def _task_for(self, query: Query, terms: Terms) -> Traits | None:
        if query.code:
            shipped = Traits(query.task, terms.version, terms.own_tree, terms.on_error)
            return shipped if self.allows_exec else None
        task = self.tasks.get(query.task)
        return task if task and task.version == terms.version else None

    def _lacks(self, query: Query, terms: Terms) -> str:
        """Return why this peer cannot run the query's task."""
        task = self.tasks.get(query.task)
        if query.code or (task and task.version == terms.version):
            return NO_EXEC
        if task is None:
            return f"it has no task named {query.task!r}"
        return f"it has version {task.version!r} of {query.task!r}, and the entry peer has {terms.version!r}"
