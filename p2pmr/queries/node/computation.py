"""Serves one request on one peer: asks the children, watches them, folds their replies, and replies once.

Repair has one rule: the peers of a child's roster that its reply does not account for are sent to other
relays. If a child is lost, that is all of its peers, and the child is then asked for its own value alone.
"""

import math
from collections.abc import Iterable
from operator import attrgetter
from typing import Self, TypeAlias

from msgspec import Struct
from msgspec.structs import replace
from rpds import HashTrieMap

from p2pmr.queries.node import replies, trees
from p2pmr.queries.node.coverage import (
    NO_ANSWER,
    NOBODY,
    OUT_OF_TIME,
    STOPPED,
    Coverage,
    Part,
    Reasons,
    failed,
    missing,
    skipped,
)
from p2pmr.queries.node.events import (
    BEAT,
    ONLY_ROUND,
    SURVEY_ROUND,
    Beat,
    CancelWork,
    Disconnect,
    Effects,
    GenerateTree,
    Round,
    RunReduce,
    Send,
    Traits,
    TreeGenerated,
    Wake,
    WarmUp,
)
from p2pmr.queries.node.messages import RELAY_ONLY, CallId, HandBack, Reply, Request, Roster
from p2pmr.queries.node.outcome import Outcome
from p2pmr.queries.node.query import Query
from p2pmr.queries.node.state import (
    Child,
    State,
    add_child_result,
    try_next_reduce,
    update_map,
    update_reduce,
    update_tree,
)
from p2pmr.queries.node.survey import SecondRound
from p2pmr.queries.node.table import Contact

REROUTE_BEATS = 5
"""After this much silence, or less under a short timeout, a child's peers go to other relays."""
GIVE_UP_BEATS = 10
"""After this much silence, the child itself is reported missing."""
FORGOTTEN_BEATS = 20
"""A child that talks for this long without mentioning a request has lost the request or its reply."""
MAX_ATTEMPTS = 3
WIND_UP_SECONDS = 0.5
"""After a stop, the time that each level of the tree gets to hand up what it has."""

_is_outbound = attrgetter("is_outbound")


def map_deadline(query: Query, began: float) -> float:
    """Return when all the query's maps must end, which leaves time for the folds on the way up."""
    return began + query.timeout - max(min(0.2 * query.timeout, 5.0), 0.05 * query.timeout)


class MapReduceComputation(Struct, frozen=True, gc=False):
    """One request in progress. Each transition returns the next computation and adds its effects to `out`."""

    id: int
    parent: Contact | int | None
    """Who gets the reply: a peer, a caller (by its ticket), or nobody if the request is a stop."""
    request: Request
    query: Query
    task: Traits | None
    """None if this peer cannot run the task."""
    began: float
    deadline: float
    fanout: int
    second_round: SecondRound | None = None
    """At the root of a survey, the round of maps that follows it."""
    state: State = State()
    beats: int = 0
    fold_until: float = -math.inf
    """After a stop the entry peer soon gives up on its children, but may fold what it holds until then."""
    stopped: bool = False
    is_hurried: bool = False
    """Whether time is so short that a value must not wait a beat for others to be folded with."""

    @property
    def round(self) -> Round:
        if self.request.survey:
            return Round(survey=self.request.survey.value)
        return ONLY_ROUND if self.request.terms.survey_until is None else SURVEY_ROUND

    @property
    def work_deadline(self) -> float:
        """The time at which the maps of this round must end."""
        until = self.request.terms.survey_until
        return map_deadline(self.query, self.began) if until is None else self.began + until

    @property
    def follows(self) -> bool:
        """Whether silent peers are waited for. In a survey they are not, since no map could begin."""
        return self.query.follows and self.request.terms.survey_until is None

    def open_child(self, index: int, sender: Contact) -> Child | None:
        """Return the child that still owes this reply, if that is the sender."""
        child = self.state.tree[index] if self.state.is_open(index) else None
        return child if child and child.roster[0].name == sender.name else None

    def start(self, absent: Coverage, now: float, out: Effects) -> Self:
        """Send the request on to the rest of the roster. `absent` are expected peers that nobody need ask."""
        state = self.state if absent is NOBODY else update_tree(self.state, (), (), absent)
        self._wake_if_due(now, out)
        if state is self.state and len(self.request.roster) == 1:  # a leaf, as most peers are
            return self
        state = self._plan(state, self.request.roster[1:], now, out)
        return replace(self, state=state, is_hurried=self._is_short_of_time(now))

    def map_finished(self, own: Part, out: Effects) -> Self:
        return self._advance(update_map(self.state, own), out, waits=not self.is_hurried)

    def reduce_finished(self, outcome: Outcome, out: Effects) -> Self:
        return self._advance(update_reduce(self.state, outcome), out)

    def tree_generated(self, event: TreeGenerated, now: float, out: Effects) -> Self:
        arc, names = event.arc, _names(event.arc)
        if arc not in self.state.unplanned:
            return self
        routes = zip(trees.disjoint(names, (route for route, _ in event.routes)), event.routes, strict=True)
        children = [Child(tuple(arc[p] for p in picks), arg, now) for picks, (_, arg) in routes if picks]
        reached = {participant.name for child in children for participant in child.roster}
        rest = [name for name in names if name not in reached]
        if self.request.roster[0].is_outbound and isinstance(self.parent, Contact):
            beyond = [name for c in children if c.roster[0].is_outbound for name in _names(c.roster)]
            children = [child for child in children if not child.roster[0].is_outbound]
            if beyond:
                out.append(Send(self.parent, HandBack(self.request.call, tuple(beyond))))
        left_out = failed(rest, event.error) if event.error else skipped(rest)
        return self._advance(self._delegate(self.state, arc, children, now, out, left_out), out)

    def child_replied(self, sender: Contact, reply: Reply, now: float, out: Effects) -> Self:
        if not (child := self.open_child(index := reply.call.child, sender)):
            return self
        parts, rest = reply.parts, replies.unaccounted(child.roster, reply.parts)
        if rest is None:
            parts = (Part(None, failed([sender.name], "its reply did not match its roster")),)
            rest = child.roster[1:]
        parts = self._one_hop_up(parts, sender.name, now - child.sent)
        state = self._plan(add_child_result(self.state, index, parts, reply.abort), rest, now, out)
        if state.map_result is None and any(part.final for part in parts):
            state = update_map(state, Part(None, skipped(self._own_name())))
        return self._advance(state, out, waits=not self.is_hurried)

    def child_handed_back(self, sender: Contact, message: HandBack, now: float, out: Effects) -> Self:
        index, names = message.call.child, set(message.names) - {sender.name}
        if not (child := self.open_child(index, sender)):
            return self
        kept = replace(child, roster=tuple(each for each in child.roster if each.name not in names))
        state = self.state.with_child(index, kept)
        rest = tuple(participant for participant in child.roster if participant.name in names)
        return self._advance(self._plan(state, rest, now, out), out)

    def child_working(self, sender: Contact, index: int, answered: int, absent: Reasons) -> Self:
        if not (child := self.open_child(index, sender)):
            return self
        if absent and not set(_names(child.roster)).issuperset(name for name, _ in absent):
            absent = ()
        child = replace(child, unmentioned=0, answered=answered, absent=absent)
        return replace(self, state=self.state.with_child(index, child))

    def link_lost(self, contact: Contact, now: float, out: Effects) -> Self:
        state = self.state
        for index, child in state.open_children():
            if child.roster[0].contact == contact and not self._waits_for(child):
                state = self._retire(state, index, now, out)
        return self if state is self.state else self._advance(state, out)

    def beat(self, beat: Beat, patience: float, now: float, out: Effects) -> Self:
        """Count each child's silence, and retire or ask again those that have been silent for too long."""
        state = self.state
        reroute = min(REROUTE_BEATS * BEAT * patience, self.query.timeout / 4)
        for index, child in state.open_children():
            contact = child.roster[0].contact
            child = replace(
                child,
                silent=0 if contact in beat.heard else child.silent + beat.counts,
                unmentioned=0 if contact in beat.transferring else child.unmentioned + beat.counts,
            )
            state = state.with_child(index, child)
            is_relay = len(child.roster) > 1
            holds_others_up = is_relay and min(child.silent * BEAT, now - child.sent) >= reroute
            if self._waits_for(child):
                self._keep_asking(index, child, beat, patience, now, out)
            elif child.silent >= GIVE_UP_BEATS * patience:
                out.append(Disconnect(contact))
                state = self._retire(state, index, now, out, ask_again=False)
            elif (
                holds_others_up
                or child.unmentioned >= (GIVE_UP_BEATS if is_relay else FORGOTTEN_BEATS) * patience
            ):
                state = self._retire(state, index, now, out)
            elif beat.counts and not is_relay and child.unmentioned % REROUTE_BEATS == 0 < child.unmentioned:
                self._send([(index, child)], now, out)  # whichever reply comes first will do
        if self.task and state.map_result is None and state.pending:
            out.append(WarmUp(self.query, self.task))
        self._wake_if_due(now, out)
        is_hurried = self.is_hurried or self._is_short_of_time(now)
        return replace(self, beats=self.beats + 1, is_hurried=is_hurried)._advance(state, out)

    def wind_up(self, now: float, out: Effects) -> Self:
        """Bring the deadline forward after a stop, leaving the children time to reply first."""
        deadline = min(self.deadline, now + WIND_UP_SECONDS * (self._height() + 1))
        fold_until = max(self.deadline, self.fold_until) if isinstance(self.parent, int) else -math.inf
        hurried = replace(self, deadline=deadline, fold_until=fold_until, stopped=True, is_hurried=True)
        hurried._wake_if_due(now, out)
        return hurried._advance(self.state, out)

    def expire(self, deadline: float, out: Effects) -> Self:
        """Reply with what has been folded, now that the deadline has come."""
        state = self.state
        if deadline != self.deadline:
            return self
        if self.fold_until <= deadline:
            return self._reply(replace(state, done=True), out)
        for index, child in state.open_children():
            lost = Part(None, missing(_names(child.roster), STOPPED))
            state = add_child_result(state, index, [lost, *self._edge(child.roster[0].name)])
        for arc in state.unplanned:
            state = update_tree(state, arc, (), missing(_names(arc), STOPPED))
        return replace(self, deadline=self.fold_until)._advance(state, out)

    def held_bytes(self) -> int:
        state = self.state
        return len(state.reduce_result or b"") + sum(len(part.value or b"") for part in state.unfolded())

    def answered(self) -> int:
        """Return how many peers of the roster have a value on its way up."""
        state = self.state
        held = sum(len(part.coverage.answered) for part in state.unfolded())
        return len(state.coverage.answered) + held + sum(child.answered for _, child in state.open_children())

    def absent(self, patience: float) -> Reasons:
        """Return the peers of the roster that have dropped out so far."""
        return replies.absentees(self.state, GIVE_UP_BEATS * patience)

    def fold(self) -> Part:
        """Return the value of a root that is done, with all its peers accounted for."""
        return replies.answer(0, *self._parts(self.state), "").part

    def _advance(self, state: State, out: Effects, waits: bool = False) -> Self:
        """Take this state, and start the next reduce or reply if either is due."""
        task = self.task
        state, parts = try_next_reduce(state, task is not None, task is not None and task.on_error, waits)
        if state.done:
            return self._reply(state, out)
        if task and parts and state.reduce_result is not None:
            deadline = max(self.deadline, self.fold_until)
            out.append(RunReduce(self.id, self.query, task, state.reduce_result, parts, deadline, self.round))
        return replace(self, state=state)

    def _plan(self, state: State, arc: Roster, now: float, out: Effects) -> State:
        """Divide the arc among new children, or ask the task's `generate_tree` to do so."""
        if not arc:
            return state
        gen_arg, count = self.request.gen_arg, self.request.terms.count
        if self.task and self.task.own_tree:
            out.append(
                GenerateTree(self.id, self.query, self.task, arc, count, gen_arg, self.deadline, self.round)
            )
            return replace(state, unplanned=(*state.unplanned, arc))
        children = [
            Child(tuple(part), gen_arg, now) for part in trees.tile_around(arc, _is_outbound, self.fanout)
        ]
        return self._delegate(state, arc, children, now, out)

    def _delegate(
        self,
        state: State,
        arc: Roster,
        children: list[Child],
        now: float,
        out: Effects,
        left_out: Coverage = NOBODY,
    ) -> State:
        self._send(enumerate(children, len(state.tree)), now, out)
        return update_tree(state, arc, children, left_out)

    def _send(self, children: Iterable[tuple[int, Child]], now: float, out: Effects) -> None:
        # Each level below takes an equal share of the time between the end of the maps and the deadline.
        spare = max(0.0, self.deadline - max(now, self.work_deadline))
        time_left = self.deadline - now - spare / (self._height() + 1)
        asked, age = self.request, now - self.began
        for index, child in children:
            request = Request(
                CallId(self.id, index),
                asked.query,
                asked.terms,
                child.roster,
                age,
                time_left,
                child.gen_arg,
                asked.signature,
                asked.survey,
            )
            out.append(Send(child.roster[0].contact, request))

    def _retire(self, state: State, index: int, now: float, out: Effects, ask_again: bool = True) -> State:
        """Give up on a request to a child: send its peers to other relays, and perhaps ask it alone."""
        child = state.tree[index]
        head, rest = child.roster[:1], child.roster[1:]
        if self.follows or (ask_again and child.attempt + 1 < MAX_ATTEMPTS):
            alone = Child(head, child.gen_arg, now, child.attempt + 1, child.silent)
            state = self._delegate(add_child_result(state, index, ()), head, [alone], now, out)
        else:
            lost = Part(None, missing([head[0].name], NO_ANSWER))
            state = add_child_result(state, index, [lost, *self._edge(head[0].name)])
        return self._plan(state, rest, now, out)

    def _waits_for(self, child: Child) -> bool:
        """Return whether the child is never given up: the query follows, and no peer is behind the child."""
        return self.follows and len(child.roster) == 1

    def _keep_asking(
        self, index: int, child: Child, beat: Beat, patience: float, now: float, out: Effects
    ) -> None:
        if beat.counts and child.silent and child.silent % math.ceil(GIVE_UP_BEATS * patience) == 0:
            out.append(Disconnect(child.roster[0].contact))
        elif beat.counts and child.unmentioned % REROUTE_BEATS == REROUTE_BEATS - 1:
            self._send([(index, child)], now, out)

    def _reply(self, state: State, out: Effects) -> Self:
        if self.state.done:
            return self
        if state.reducing or state.unplanned:
            out.append(CancelWork(self.id))
        folded, rest = self._parts(state)
        if isinstance(self.parent, Contact):
            out.append(Send(self.parent, Reply(self.request.call, (folded, *rest), state.abort)))
        elif self.parent is not None and not self.second_round:
            out.append(replace(replies.answer(self.parent, folded, rest, state.abort), round=self.round))
        return replace(self, state=state)

    def _parts(self, state: State) -> tuple[Part, list[Part]]:
        folded = Part(state.reduce_result, state.coverage, state.final and state.reduce_result is not None)
        return folded, self._unfinished(state)

    def _unfinished(self, state: State) -> list[Part]:
        """Return parts for all the peers that are not in the fold, with any unfolded values."""
        parts = state.unfolded()
        waiting = [] if state.map_result else self._own_name()
        if state.unplanned or len(state.child_reductions) < len(state.tree):
            rosters = [*state.unplanned, *(child.roster for _, child in state.open_children())]
            waiting += [participant.name for roster in rosters for participant in roster]
            parts += [part for _, child in state.open_children() for part in self._edge(child.roster[0].name)]
        if waiting:
            parts.append(Part(None, skipped(waiting) if state.final else missing(waiting, OUT_OF_TIME)))
        return parts

    def _one_hop_up(self, parts: tuple[Part, ...], child: str, seconds: float) -> tuple[Part, ...]:
        raised = [Part(p.value, replace(p.coverage, height=p.coverage.height + 1), p.final) for p in parts]
        return (*raised, *self._edge(child, seconds))

    def _edge(self, child: str, seconds: float = math.inf) -> tuple[Part, ...]:
        """Return the record of a call to a child, if the tree is traced. With no reply it lasts for ever."""
        if not self.request.terms.record_tree:
            return ()
        return (Part(None, Coverage(edges=((self.request.roster[0].name, child, seconds),))),)

    def _own_name(self) -> list[str]:
        participant = self.request.roster[0]
        return [] if participant.index == RELAY_ONLY else [participant.name]

    def _height(self) -> int:
        return trees.height(len(self.request.roster), self.fanout)

    def _is_short_of_time(self, now: float) -> bool:
        return min(self.work_deadline, self.deadline) - now < 4 * BEAT

    def _wake_if_due(self, now: float, out: Effects) -> None:
        if self.deadline - now < 2 * BEAT:
            out.append(Wake(self.id, self.deadline))


Computations: TypeAlias = "HashTrieMap[int, MapReduceComputation]"
"""The computations on a peer, by their ids."""


def _names(roster: Roster) -> list[str]:
    return [participant.name for participant in roster]
