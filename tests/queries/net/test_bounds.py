"""What a caller of `Send`, or one that sends its own credits, can make a peer keep."""

import asyncio
import json
import os
import queue
import subprocess
import time
from unittest import mock

import grpc
import msgspec
import payload_tasks
import pytest
from issuing import issued
from rpc_calls import connect
from support import P2PMR, cli, wait_until

import p2pmr
from p2pmr.queries.client import request
from p2pmr.queries.execution.payload import payload_of
from p2pmr.queries.net import mapreduce_pb2 as wire
from p2pmr.queries.net import supply
from p2pmr.queries.net.item_queue import ItemQueue
from p2pmr.queries.net.mapreduce_pb2_grpc import MapReduceStub
from p2pmr.queries.net.service import MapReduceService
from p2pmr.queries.node.messages import Chunk, Credit
from p2pmr.queries.node.receiver import TWO_RUNS, Delivery, Receiver, framed
from p2pmr.queries.trust import bundles
from p2pmr.queries.trust.callers import UNKNOWN


@pytest.fixture
def peer(fleet):
    return fleet.start("a", "--allow-exec", "--tasks", payload_tasks.__file__)


def upload(channel, start, data=b"x"):
    """A call of Send whose payload has not ended, and the queue of its further messages."""
    messages = queue.SimpleQueue()
    messages.put(wire.SendRequest(start=start, data=data))
    call = MapReduceStub(channel).Send.future(iter(messages.get, None), timeout=40)
    call.add_done_callback(lambda _: messages.put(None))
    return call, messages


def spooled(peer):
    folder = f"/proc/{peer.process.pid}/fd"
    return sum("(deleted)" in os.path.realpath(f"{folder}/{name}") for name in os.listdir(folder))


def test_send_refuses_before_the_payload_has_come(peer, home):
    reader, operator = issued("reader").credentials, issued("operator").credentials

    def signed_by(own):
        ask = request.signed(request.ask_for("exec", ["true"], {}, payload=payload_of(b"x")), own)
        return wire.StartRequest(signed_query=ask.encoded, signature=ask.signature)

    with connect(peer.address, *reader) as channel:
        for start, data, code in [
            (wire.StartRequest(task_name="exec"), b"x", "PERMISSION_DENIED"),
            (signed_by(reader), b"x", "PERMISSION_DENIED"),
            (wire.StartRequest(task_name="nothing"), b"x", "NOT_FOUND"),
            (signed_by(operator), b"more than was signed", "INVALID_ARGUMENT"),
        ]:
            assert upload(channel, start, data)[0].code().name == code
        assert peer.said('asked .* task="exec" caller="reader:reader" outcome="refused"')
        call, messages = upload(channel, wire.StartRequest(task_name="digest"), b"four")
        messages.put(None)
        assert call.result().complete
    record = json.loads((home / "audit/a/queries.jsonl").read_text().splitlines()[-1])
    assert (record["task"], record["payload"]["bytes"]) == ("digest", 4)


def test_an_upload_that_is_cut_off_or_revoked_runs_nothing_and_leaves_nothing(peer):
    before, start = spooled(peer), wire.StartRequest(task_name="digest")
    with connect(peer.address, *issued("reader", "bob").credentials) as channel:
        for _ in range(10):
            call, _ = upload(channel, start)
            wait_until(lambda: spooled(peer) > before)
            call.cancel()
            wait_until(lambda: spooled(peer) == before)
        call, messages = upload(channel, start)
        wait_until(lambda: spooled(peer) > before)
        cli("credentials", "revoke", "bob", "--peer", peer.address)
        messages.put(wire.SendRequest(data=b"y"))
        assert call.code() == grpc.StatusCode.PERMISSION_DENIED
    wait_until(lambda: spooled(peer) == before)
    assert not peer.said('task="digest"|Traceback')


def test_the_end_of_a_call_that_was_cut_off_is_not_the_end_of_its_payload():
    call, backend = mock.AsyncMock(time_remaining=lambda: None), mock.Mock()
    call.read.side_effect = [wire.SendRequest(start={"task_name": "digest"}, data=b"half"), grpc.aio.EOF]
    call.send_initial_metadata.side_effect = grpc.aio.InternalError
    with pytest.raises(grpc.aio.InternalError):
        asyncio.run(MapReduceService(backend, None, lambda _: UNKNOWN).Send(None, call))
    assert (backend.check.called, backend.run.called) == (True, False)


def test_the_spool_limits_its_calls_and_leaves_room_on_the_disk(monkeypatch):
    async def pieces(*sizes):
        for size in sizes:
            yield bytes(size)

    async def main():
        async with (spool := supply.Spool()).keeping(pieces(100)):
            with pytest.raises(p2pmr.Overloaded, match="at most 1 calls"):
                await spool.keeping(pieces()).__aenter__()
        with pytest.raises(p2pmr.Overloaded, match="too little room"):
            await spool.keeping(pieces(100, 101)).__aenter__()

    monkeypatch.setattr(supply, "MAX_SPOOLED_CALLS", 1)
    monkeypatch.setattr(os, "fstatvfs", lambda _: os.statvfs_result((1, 1, 1000, 350, 350, 0, 0, 0, 0, 0)))
    asyncio.run(main())


def test_a_caller_gets_no_credit_for_what_it_has_not_taken():
    items, passed = ItemQueue(lambda: None), []
    items.credit = passed.extend
    items.put([Chunk("a", "q", 0, 0, 0, b"taken")])
    list(items.take())
    items.put([Chunk("a", "q", 0, 5, 0, b"waiting"), Chunk("b", "q", 0, 0, 0, b"waiting")])
    for credits in ([Credit("a", "q", 12, 1), Credit("b", "q", 7)], [Credit("a", "q", 5, 0)] * 2):
        items.credit_encoded(msgspec.msgpack.encode(credits))
    assert passed == [Credit("a", "q", 5), Credit("a", "q", 5, 0)]


def test_a_caller_takes_a_peer_s_items_from_one_run_only():
    receiver = Receiver()
    chunks = [Chunk("a", run, 0, 0, 0, framed(b"item")) for run in ("q", "q/again")]
    assert receiver.take(Delivery(chunks)).items == [("a", b"item")]
    assert receiver.lost == {"a": TWO_RUNS}


def test_a_caller_that_is_revoked_while_a_command_prints_is_told_so(peer, tmp_path):
    (bundle := tmp_path / "alice.toml").write_text(bundles.text_of(issued("operator", "alice")))
    with p2pmr.Client(peer.address, bundle=bundle) as client:
        items = iter(client.stream("exec", {"command": ["yes"], "live": True}, timeout=60))
        next(items)
        cli("credentials", "revoke", "alice", "--peer", peer.address)
        began = time.monotonic()
        with pytest.raises(p2pmr.Refused, match="alice is revoked"):
            list(items)
    assert time.monotonic() - began < 40, "it was told only at the deadline"


def test_a_command_whose_only_entry_peer_has_lost_the_caller_does_not_wait_for_it(fleet, tmp_path):
    peer = fleet.start("a", "--allow-exec", "--patience", 100)  # so it would wait past the timeout
    script = f"echo begun; head -c 20000000 /dev/zero; touch {tmp_path}/done"
    command = [*P2PMR, "exec", "--peer", peer.address, "--live", "--", "sh", "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as caller:
        assert caller.stdout.readline() == b"a: begun\n"
        caller.kill()
    wait_until((tmp_path / "done").exists)
