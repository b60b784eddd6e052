"""Notes in an answer, and what the runner takes from a map's reader."""

import json
from functools import reduce
from random import Random

import grpc
import pytest
from support import ROOT, cli

import p2pmr
from p2pmr import testing
from p2pmr.queries.net import mapreduce_pb2 as wire
from p2pmr.queries.net import mapreduce_pb2_grpc as stubs
from p2pmr.queries.node.coverage import MAX_NOTES, MORE_NOTES, Coverage
from p2pmr.ui import showing


class Noting(p2pmr.Task):
    name = "noting"
    inline = True

    def map(self, ctx):
        given = ctx.map_arg
        for text in given.get("all", []) + given.get(ctx.peer.name, []):
            ctx.note(text)
        ctx.reader.notes += given.get("reader", [])
        ctx.reader.unreadable += given.get(f"unreadable on {ctx.peer.name}", [])
        return 1

    def reduce(self, ctx, acc, value):
        return acc + value


@pytest.fixture
def address(home, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests/helpers"))  # the peer imports this file
    with p2pmr.Peer(name="a", listen="127.0.0.1:0", tasks=[__file__], insecure=True) as peer:
        yield peer.address


def test_equal_notes_are_grouped_and_leave_the_answer_complete():
    result = testing.run(Noting, {"all": ["a", "a"], "p1": ["b"], "reader": ["r"]}, peers=3)
    everyone = ["p0", "p1", "p2"]
    assert (result.value, result.notes) == (3, {"a": everyone, "b": ["p1"], "r": everyone})


def test_notes_are_bounded_and_say_so():
    notes = testing.run(Noting, {"all": [f"{n} " + "x" * 5000 for n in range(50)]}, peers=2).notes
    assert (len(notes), max(map(len, notes))) == (21, 1000)
    assert notes["more notes were left out"] == ["p0", "p1"]


def test_the_notes_that_stay_do_not_depend_on_the_order_of_the_fold():
    parts = [Coverage(notes=((f"{n % 150:03}", (f"p{n}",)),)) for n in range(300)]
    for seed in range(3):
        Random(seed).shuffle(parts)
        notes = {text: sorted(names) for text, names in reduce(Coverage.merge, parts).notes}
        assert len(notes.pop(MORE_NOTES)) == 100
        assert notes == {f"{n:03}": sorted([f"p{n}", f"p{n + 150}"]) for n in range(MAX_NOTES)}


def test_files_that_could_not_be_read_fail_the_peer_and_keep_its_value():
    result = testing.run(Noting, {"unreadable on p1": list("abcdefg")}, peers=3, partial=True)
    assert (result.value, result.answered, result.failed) == (3, 2, {"p1": "a; b; c; d; e; and 2 more"})


def test_notes_reach_every_interface_as_text(address):
    given = json.dumps({"all": ["two\nlines \x1b[2J\udcff"]})
    text = r"two\nlines \x1b[2J\xff"
    command = ("run", "--insecure", "--peer", address, "noting", "--map-arg", given)
    assert cli(*command).stderr.splitlines()[0] == f"a: note: {text}"
    assert json.loads(cli(*command, "--json").stdout)["notes"] == {text: ["a"]}
    with grpc.insecure_channel(address) as channel:
        reply = stubs.MapReduceStub(channel).Start(wire.StartRequest(task_name="noting", map_arg_json=given))
    assert list(reply.notes) == [wire.Note(text=text, peers=["a"])]
    with p2pmr.Client(address, insecure=True) as client:
        result = client.run("noting", json.loads(given), form="rendered", trace=True)
    assert showing.result(result)["notes"] == [{"peers": "a", "why": text}]
