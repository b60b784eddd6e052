"""A map runs at most once, in bounded memory; and what a peer refuses."""

import msgspec
import pytest

from p2pmr import Overloaded
from p2pmr.queries.node import limits, payloads, runs, streams
from p2pmr.queries.node.active_queries import ActiveQueries
from p2pmr.queries.node.ask import Ask
from p2pmr.queries.node.blocks import BLOCK_BYTES, PayloadInfo
from p2pmr.queries.node.coverage import Coverage, Part
from p2pmr.queries.node.events import CancelMap, QueryAsked, Reject, RunMap, Traits
from p2pmr.queries.node.messages import (
    Block,
    CallId,
    Chunk,
    Items,
    Participant,
    Reply,
    Request,
    Terms,
    Want,
    Working,
)
from p2pmr.queries.node.outcome import Outcome
from p2pmr.queries.node.query import Query, Share
from p2pmr.queries.node.runs import Runs
from p2pmr.queries.node.table import Contact, Member, Table
from p2pmr.queries.trust.callers import UNKNOWN, Caller
from p2pmr.queries.trust.roles import Identity

SHARE = Share(0, 2)
ME = Member("me", "me:1", 5)


def ask(kept, query_id, now=10, began=None, same_boot=True, share=SHARE, map_arg=b""):
    query = Query(query_id, "t", 60, map_arg)
    return kept.want_map(query, "", share, "me", 1, now if began is None else began, same_boot, now)


def run(kept, query_id, now=10, value=b"v", used_share=False):
    kept, _, must_start = ask(kept, query_id, now)
    assert must_start
    return kept.finish(query_id, "me", runs.own_part("me", Outcome(value)), used_share)[0]


def refusal(answer):
    _, own, must_start = answer
    assert not must_start
    return own.coverage.failed[0][1]


def test_asked_again_the_peer_answers_from_the_run_it_has():
    running, _, _ = ask(Runs(0), "q")
    assert ask(running, "q")[1:] == (None, False)
    _, own, must_start = ask(run(Runs(0), "q"), "q")
    assert (own.value, must_start) == (b"v", False)


def test_a_restarted_peer_does_not_guess():
    assert refusal(ask(Runs(born=9), "q", began=8, same_boot=False)) == runs.RESTARTED
    assert ask(Runs(born=9), "q", began=9.5, same_boot=False)[2]


def test_a_run_serves_only_its_own_query_and_share():
    assert refusal(ask(run(Runs(0), "q"), "q", map_arg=b"other")) == runs.OTHER_QUERY
    other = Share(0, 1)
    assert refusal(ask(run(Runs(0), "q", used_share=True), "q", share=other)) == runs.OTHER_SHARE
    assert ask(run(Runs(0), "q"), "q", share=other)[1].value == b"v"
    both_wait, own = ask(ask(Runs(0), "q")[0], "q", share=other)[0], runs.own_part("me", Outcome(b"v"))
    for used_share, expected in [(False, [b"v", b"v"]), (True, [b"v", None])]:
        assert [part.value for _, part in both_wait.finish("q", "me", own, used_share)[1]] == expected


def test_dropped_values_and_forgotten_runs_are_said_and_never_run_again():
    kept = run(run(Runs(0, max_kept_bytes=100), "small"), "large", value=bytes(200))
    assert kept.kept_bytes == 1
    assert refusal(ask(kept, "large")) == runs.DROPPED
    kept = Runs(0, max_runs=10)
    for second in range(1, 100):
        kept = run(kept, f"q{second}", now=second)
        assert len(kept.by_query) <= 10
    assert refusal(ask(kept, "q50", now=100, began=50)) == runs.FORGOTTEN
    assert len(kept.expire(200).by_query) == 0


def serve(state, query_id, time_left=60, sent=10, map_arg=b""):
    query = msgspec.msgpack.encode(Query(query_id, "t", 60, map_arg))
    request, out = (
        Request(CallId(1, 0), query, Terms("", 1), (Participant("me", "me:1", 5, 0),), 0, time_left),
        [],
    )
    return state.serve(Contact("parent", "parent:1"), request, sent, 10, out), out


def idle():
    state = ActiveQueries.of(ME, 0)
    return msgspec.structs.replace(state, tasks=state.tasks.insert("t", Traits("t")))


def test_a_request_that_waited_past_its_deadline_does_not_run():
    _, (effect,) = serve(idle(), "q", time_left=5, sent=4)
    assert effect.message.parts[0].coverage.missing == (("me", "out of time"),)


def test_past_the_limit_of_requests_a_peer_refuses_at_once():
    state = idle()
    for number in range(limits.MAX_COMPUTATIONS):
        state, (effect,) = serve(state, f"q{number}")
        assert isinstance(effect, RunMap)
    same, (effect,) = serve(state, "one more")
    assert same is state
    assert "overloaded" in effect.message.parts[0].coverage.failed[0][1]
    out = []
    state.enter(
        QueryAsked(1, Ask(msgspec.msgpack.encode(Query("x", "t", 1)), 10), Traits("t")),
        Table().put([ME]),
        10,
        out,
    )
    assert [(type(effect), type(effect.error)) for effect in out] == [(Reject, Overloaded)]


def test_arguments_in_flight_are_bounded(monkeypatch):
    monkeypatch.setattr(limits, "MAX_QUERY_BYTES", 1 << 20)
    state = idle()
    for number in range(10):
        state, _ = serve(state, f"q{number}", map_arg=bytes(300_000))
    assert len(state.computations) == 3


def test_values_that_wait_to_be_folded_are_bounded(monkeypatch):
    monkeypatch.setattr(limits, "MAX_HELD_BYTES", 1 << 20)
    state, fates = idle(), []
    for number in range(5):
        query = msgspec.msgpack.encode(Query(f"q{number}", "t", 60))
        roster, out = (Participant("me", "me:1", 5, 0), Participant("child", "child:1", 6, 1)), []
        state = state.serve(
            Contact("parent", "parent:1"),
            Request(CallId(1, 0), query, Terms("", 2), roster, 0, 60),
            10,
            10,
            out,
        )
        reply = Reply(out[0].message.call, (Part(bytes(300_000), Coverage(("child",))),))
        reply = limits.reply_within_memory(state.computations, reply, "me")
        state = state.update(
            reply.call.computation,
            lambda c, r=reply, s=roster[1]: c.child_replied(s.contact, r, 10, []),
            10,
            [],
        )
        fates.append(reply.parts[0].coverage.failed[0][1][:10] if reply.parts[0].value is None else "held")
    assert fates == ["held"] * 3 + ["overloaded"] * 2


def relaying(**fields):
    """A peer that has sent a request on to `child`, with `behind` behind it, and to `other`."""
    names, out = ["me", "child", "behind", "other", "last"], []
    roster = tuple(Participant(name, f"{name}:1", 5, index) for index, name in enumerate(names))
    query = msgspec.msgpack.encode(Query("q", "t", 60, **fields))
    request = Request(CallId(1, 0), query, Terms("", 5), roster, 0, 60)
    state = msgspec.structs.replace(idle(), fanout=2).serve(
        Contact("parent", "parent:1"), request, 10, 10, out
    )
    assert [each.name for each in out[0].message.roster] == ["child", "behind"]
    return state, out[0].to, out[0].message.call


@pytest.mark.parametrize(
    ("peer", "run", "passed"), [("child", "q", 1), ("behind", "q", 1), ("other", "q", 0), ("child", "x", 0)]
)
def test_a_child_sends_items_only_for_its_own_roster_and_query(peer, run, passed):
    (state, child, call), out = relaying(streams=True), []
    streams.relay(state, child, Items(call, Chunk(peer, run, 0, 0, 0, b"x")), out)
    assert len(out) == passed


def test_a_child_reports_only_its_own_peers_as_absent():
    state, child, call = relaying(streams=True)

    def absent(sender, name):
        working = Working(((call, 0),), ((call, ((name, "gone"),)),))
        return state.children_working(sender, working, 10, []).computations[call.computation].absent(1)

    assert absent(child, "behind") == (("behind", "gone"),)
    assert absent(child, "other") == absent(Contact("other", "other:1"), "behind") == ()


def test_the_id_of_a_query_does_not_fetch_its_payload():
    payload = PayloadInfo(1, b"s" * 32)
    state, child, _ = relaying(payload=payload)
    stranger, own = Contact("stranger", "stranger:1"), Query("q", "t", 60, payload=PayloadInfo(1, b"x" * 32))
    key = Query("q", "t", 60, payload=payload).payload_id
    state = payloads.child_wants(state, child, Want(key, (0,)), [])
    state = payloads.supplied(state, Contact("parent", "parent:1"), Block(key, 0, b"secret"), [])
    roster = (Participant("me", "me:1", 5, 0), Participant("stranger", "stranger:1", 5, 1))
    request = Request(CallId(2, 0), msgspec.msgpack.encode(own), Terms("", 2), roster, 0, 60)
    state = state.serve(stranger, request, 10, 10, [])

    def blocks_for(sender, *keys):
        out = []
        for each in keys:
            payloads.child_wants(state, sender, Want(each, (0, 0)), out)
        return [effect.message.data for effect in out if isinstance(effect.message, Block)]

    assert blocks_for(child, key) == [b"secret"]
    assert blocks_for(stranger, "q", own.payload_id, key) == []


def test_a_block_that_is_too_large_is_not_kept():
    state, child, _ = relaying(payload=(payload := PayloadInfo(1, bytes(32))))
    key = Query("q", "t", 60, payload=payload).payload_id
    state = payloads.child_wants(state, child, Want(key, (0,)), [])
    state = payloads.supplied(state, Contact("parent", "parent:1"), Block(key, 0, bytes(BLOCK_BYTES + 1)), [])
    assert state.caches[key].blocks == {0: b""}


@pytest.mark.parametrize(
    ("task", "caller", "is_stopped"),
    [("t", UNKNOWN, True), ("count", UNKNOWN, False), ("t", Caller(Identity("reader", "eve")), False)],
)
def test_a_query_of_another_task_or_caller_cannot_stop_one_with_its_id(task, caller, is_stopped):
    (state, _), out = serve(idle(), "q"), []
    query, roster = msgspec.msgpack.encode(Query("q", task, 60)), (Participant("me", "me:1", 5, 0),)
    stop = Request(CallId(2, 0), query, Terms("", 0, stop=True, caller=caller), roster, 0, 60)
    state = state.serve(Contact("other", "other:1"), stop, 10, 10, out)
    assert (CancelMap("q") in out) == is_stopped
    assert [each.stopped for each in state.computations.values()] == [False] * (not is_stopped)
