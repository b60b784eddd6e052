"""A task whose `finish` runs the query again, or blames the caller."""

import json

import grpc
import pytest

import p2pmr
from p2pmr import testing
from p2pmr.queries.net import mapreduce_pb2 as wire
from p2pmr.queries.net import mapreduce_pb2_grpc as stubs

SHIPPED = """
import p2pmr

class Twice(p2pmr.Task):
    name = "twice"
    def map(self, ctx): return 1
    def reduce(self, ctx, acc, value): return acc + value
    def finish(self, ctx, acc): return acc if ctx.again else p2pmr.Again(True)
"""
MAPS = []


class Counting(p2pmr.Task):
    """Runs until `ctx.again` is the argument."""

    name = "counting"
    inline = True

    def survey(self, ctx):
        return [ctx.again]

    def reduce_survey(self, ctx, acc, value):
        return acc + value

    def map(self, ctx):
        MAPS.append((ctx.peer.name, ctx.again))
        return [[ctx.peer.name, ctx.survey]]

    def reduce(self, ctx, acc, value):
        return sorted(acc + value)

    def finish(self, ctx, acc):
        if ctx.map_arg < 0:
            raise p2pmr.BadArgument("it is negative")
        return acc if ctx.again == ctx.map_arg else p2pmr.Again((ctx.again or 0) + 1)


@pytest.fixture(scope="module")
def addresses():
    with p2pmr.Peer("127.0.0.1:0", name="a", insecure=True, allow_exec=True) as a:
        a.register(Counting)
        with p2pmr.Peer("127.0.0.1:0", name="b", join=[a.address], insecure=True) as b:
            b.register(Counting)
            yield a.address, b.address


def test_the_caller_gets_the_last_run_and_the_runs_are_bounded():
    result = testing.run(Counting, 3, peers=2)
    assert (result.value, result.answered) == ([["p0", [3, 3]], ["p1", [3, 3]]], 2)
    with pytest.raises(p2pmr.QueryFailed, match="finish kept returning Again"):
        testing.run(Counting, 4, peers=2)


def test_a_repeat_through_another_entry_peer_finds_the_maps_of_each_run(addresses):
    MAPS.clear()
    for address in addresses:
        with grpc.insecure_channel(address) as channel:
            asked = wire.StartRequest(task_name="counting", map_arg_json="1", query_id="one")
            reply = stubs.MapReduceStub(channel).Start(asked)
        assert json.loads(reply.value_json) == [["a", [1, 1]], ["b", [1, 1]]]
    assert sorted(MAPS, key=str) == [("a", 1), ("a", None), ("b", 1), ("b", None)]


def test_finish_can_blame_the_caller(addresses):
    with p2pmr.Client(addresses[0], insecure=True) as client, pytest.raises(p2pmr.BadInput) as error:
        client.run("counting", -1)
    assert str(error.value) == "it is negative"


def test_a_stream_that_has_emitted_nothing_runs_again(addresses):
    with p2pmr.Client(addresses[0], insecure=True) as client:
        stream = client.stream("counting", 1)
        assert (list(stream), stream.result.value) == ([], [["a", [1, 1]], ["b", [1, 1]]])


def test_signed_code_never_runs_twice(addresses, tmp_path):
    (tmp_path / "twice.py").write_text(SHIPPED)
    with p2pmr.Client(addresses[0], insecure=True) as client:
        assert "cannot return Again" in client.run(tmp_path / "twice.py", on="a").failed["a"]
