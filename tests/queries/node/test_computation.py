"""One computation, fed every order of its events."""

from itertools import product

import pytest

from p2pmr import values
from p2pmr.queries.node import coverage
from p2pmr.queries.node.computation import MapReduceComputation
from p2pmr.queries.node.coverage import NOBODY, Coverage, Part
from p2pmr.queries.node.events import Beat, RunReduce, Send, Traits, TreeGenerated
from p2pmr.queries.node.messages import CallId, Participant, Reply, Request, Terms
from p2pmr.queries.node.outcome import Outcome
from p2pmr.queries.node.query import Query
from p2pmr.queries.node.table import Contact

ROSTER = tuple(Participant(name, f"{name}:1", 1, index) for index, name in enumerate(["me", "a", "b", "c"]))
EVERYONE = ["a", "b", "c", "me"]
PARENT = Contact("parent", "parent:1")


def value_of(*names):
    return Part(values.encode(names), Coverage(names))


def begin(task, fanout=2):
    request = Request(CallId(9, 0), b"", Terms("", 4), ROSTER, 0, 60)
    out = []
    computation = MapReduceComputation(1, PARENT, request, Query("q", "t", 60), task, 0, 60, fanout)
    return computation.start(NOBODY, 0, out), out


def reduce(effect, stop_at=None, fails_on=None):
    acc, part = values.decode(effect.acc), effect.parts[0]
    if part.value is None:
        return Outcome(values.encode(acc + [f"!{name}" for name in part.coverage.names()]))
    for count, part in enumerate(effect.parts, 1):
        if fails_on in part.coverage.answered:
            return Outcome(error="no")
        acc += values.decode(part.value)
        if stop_at in part.coverage.answered:
            return Outcome(values.encode(acc), final=True, folded=count)
    return Outcome(values.encode(acc), folded=count)


def causes(effect, reducer):
    """The events that an effect leads to."""
    if isinstance(effect, RunReduce):
        return [lambda c, out: c.reduce_finished(reducer(effect), out)]
    if isinstance(effect, Send) and isinstance(request := effect.message, Request):
        reply = Reply(request.call, (value_of(*(participant.name for participant in request.roster)),))
        return [lambda c, out: c.child_replied(effect.to, reply, 0, out)]
    return []


def replies_of_every_order(task, events, reducer=reduce, fanout=2):
    """Each order ends with all events delivered, also those that come after the reply."""

    def explore(computation, effects, waiting, replies):
        waiting = waiting + [event for effect in effects for event in causes(effect, reducer)]
        replies = replies + [e.message for e in effects if isinstance(e, Send) and e.to == PARENT]
        assert sum(isinstance(effect, RunReduce) for effect in effects) <= 1
        if not waiting:
            assert len(replies) == 1
            assert sorted(name for part in replies[0].parts for name in part.coverage.names()) == EVERYONE
            yield replies[0]
        for place, event in enumerate(waiting):
            out = []
            after = event(computation, out)
            assert not (
                computation.state.reducing and after.state.reducing is computation.state.reducing
            ) or not any(isinstance(effect, RunReduce) for effect in out), "one reduce at a time"
            yield from explore(after, out, waiting[:place] + waiting[place + 1 :], replies)

    return list(explore(*begin(task, fanout), list(events), []))


def mapped(computation, out):
    return computation.map_finished(value_of("me"), out)


def map_failed(computation, out):
    return computation.map_finished(Part(None, coverage.failed(["me"], "no")), out)


def expired(computation, out):
    return computation.expire(60, out)


def beat(computation, out):
    return computation.beat(Beat(), 1, 0.25, out)


def lost_b(computation, out):
    return computation.link_lost(ROSTER[2].contact, 0, out)


def repeated_a(computation, out):
    return computation.child_replied(ROSTER[1].contact, Reply(CallId(1, 0), (value_of("a"),)), 0, out)


@pytest.mark.parametrize(
    ("extra", "fanout"), list(product([(), (repeated_a,), (lost_b,), (mapped,), (beat,)], [2, 3]))
)
def test_one_reply_each_value_once_and_its_own_first(extra, fanout):
    replies = replies_of_every_order(Traits("t"), [mapped, *extra], fanout=fanout)
    folds = set()
    for reply in replies:
        (part,) = reply.parts
        folded = values.decode(part.value)
        assert folded == list(part.coverage.answered)
        assert folded[0] == "me"
        assert sorted(folded) == EVERYONE
        folds.add(tuple(folded))
    assert len(folds) > 1, "the order of events did reach the fold"


def test_values_wait_to_be_folded_together_until_a_beat_or_a_stop_or_unless_time_is_short():
    def reduces(computation, *events):
        out = []
        for event in (mapped, *events):
            computation = event(computation, out)
        return [[part.coverage.answered for part in e.parts] for e in out if isinstance(e, RunReduce)]

    computation, requests = begin(Traits("t"), 3)
    a, b, c = (causes(request, reduce)[0] for request in requests)
    assert reduces(computation, c, a) == []
    assert reduces(computation, c, a, b) == [[("c",), ("a",), ("b",)]]
    assert reduces(computation, c, a, beat) == [[("c",), ("a",)]]
    assert reduces(computation, c, lambda each, out: each.wind_up(0, out)) == [[("c",)]]
    assert reduces(computation.beat(Beat(), 1, 54.5, []), c) == [[("c",)]]


def test_a_deadline_at_any_moment_keeps_value_and_coverage_together():
    sizes = set()
    for reply in replies_of_every_order(Traits("t"), [mapped, expired, lost_b, beat]):
        for part in reply.parts:
            assert (values.decode(part.value) if part.value else []) == list(part.coverage.answered)
        sizes.add(len(reply.parts[0].coverage.answered))
    assert sizes == {0, 1, 2, 3, 4}


def test_a_failed_reduce_keeps_the_earlier_fold_and_fails_the_incoming_peers():
    for reply in replies_of_every_order(Traits("t"), [mapped], lambda effect: reduce(effect, fails_on="b")):
        (part,) = reply.parts
        assert values.decode(part.value) == ["me", "a"]
        assert part.coverage.failed == (("b", "no"), ("c", "no"))


def test_an_early_finish_skips_the_rest():
    skipped = set()
    for reply in replies_of_every_order(
        Traits("t"), [mapped, beat], lambda effect: reduce(effect, stop_at="a")
    ):
        assert reply.parts[0].final
        assert values.decode(reply.parts[0].value)[-1] == "a"
        assert not any(part.coverage.missing for part in reply.parts)
        skipped.add(tuple(name for part in reply.parts for name in part.coverage.skipped))
    assert skipped == {(), ("b", "c")}


def test_on_error_sees_each_failure_once():
    for reply in replies_of_every_order(Traits("t", on_error=True), [map_failed]):
        assert sorted(values.decode(reply.parts[0].value)) == ["!me", "a", "b", "c"]


def test_on_error_can_fail_the_query():
    def strict(effect):
        return reduce(effect) if effect.parts[0].value else Outcome(error="fatal")

    assert {r.abort for r in replies_of_every_order(Traits("t", on_error=True), [map_failed], strict)} == {
        "fatal"
    }


def test_map_and_tree_finish_in_either_order():
    def generated(computation, out):
        routes = ((("b", "a", "b", "stranger"), b""), (("b", "c"), b""))
        return computation.tree_generated(TreeGenerated(1, ROSTER[1:], routes), 0, out)

    for reply in replies_of_every_order(Traits("t", own_tree=True), [mapped, generated]):
        assert values.decode(reply.parts[0].value) == ["me", "b", "a"]
        assert reply.parts[0].coverage.skipped == ("c",)


def test_a_peer_without_the_task_hands_the_values_up_unfolded():
    for reply in replies_of_every_order(None, [map_failed]):
        assert sorted(values.decode(part.value) for part in reply.parts if part.value) == [["a"], ["b", "c"]]


@pytest.mark.parametrize("claimed", [("b", "c", "a"), ("b", "b"), ("c",)])
def test_a_reply_that_does_not_match_its_roster_is_not_folded(claimed):
    computation, _ = begin(Traits("t"))
    out = []
    after = computation.child_replied(ROSTER[2].contact, Reply(CallId(1, 1), (value_of(*claimed),)), 0, out)
    assert [part.coverage.failed[0][0] for part in after.state.pending] == ["b"]
    assert [effect.to.name for effect in out] == ["c"]
