"""Payloads, on real pools."""

import asyncio
import base64
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from random import Random

import payload_tasks
import pytest
from rpc_calls import code_of, connect
from support import cli, cli_json, wait_until

import p2pmr
from p2pmr import testing
from p2pmr.queries.execution import payload_file
from p2pmr.queries.execution.payload import Payload
from p2pmr.queries.net import mapreduce_pb2 as wire
from p2pmr.queries.net.mapreduce_pb2_grpc import MapReduceStub
from p2pmr.queries.node.blocks import BLOCK_BYTES, PER_INDEX
from p2pmr.queries.trust import credentials

TASKS = payload_tasks.__file__
PEERS = 5
DATA = Random(0).randbytes(3_000_001)


@pytest.fixture(scope="module")
def pool():
    with p2pmr.LocalPool(PEERS, tasks=[TASKS]) as pool:
        yield pool


def everywhere(data, peers=PEERS):
    return {sha256(data).hexdigest(): peers}


@pytest.mark.parametrize("size", [0, 1, BLOCK_BYTES, len(DATA)])
def test_every_map_reads_the_payload(client, size):
    assert client.run("digest", payload=DATA[:size]).value == everywhere(DATA[:size])


def test_a_large_payload_takes_a_chain_and_leaves_its_caller_once(client):
    offsets = []
    payload = Payload(len(DATA), lambda at, size: DATA[at : at + size])
    payload.sent = lambda done, _: offsets.append(done)
    result = client.run("digest", payload=payload)
    assert (result.value, result.height) == (everywhere(DATA), PEERS - 1)
    assert len(set(offsets)) == payload.info.blocks > len(offsets) / 2


def test_a_map_may_skip_to_a_later_index_block(client):
    start, asked = PER_INDEX * BLOCK_BYTES - 5, []
    payload = Payload(start + 10, lambda at, size: b"x" * min(size, start + 10 - at))
    payload.sent = lambda done, _: asked.append(done)
    assert client.run("digest", {"start": start}, payload=payload).value == everywhere(b"x" * 10)
    assert len(set(asked)) == 2


def test_a_file_from_the_command_line_the_async_client_and_the_test_pool(pool, tmp_path):
    (file := tmp_path / "payload").write_bytes(DATA)

    async def ask():
        async with p2pmr.AsyncClient(pool.addresses[0]) as client:
            return await client.run("digest", payload=file)

    assert asyncio.run(ask()).value == everywhere(DATA)
    shown = cli_json("run", "--peer", pool.addresses[0], "--payload-file", file, "digest")
    assert shown["value"] == everywhere(DATA)
    assert testing.run(payload_tasks.Digest, payload=file, peers=PEERS).value == everywhere(DATA)


def test_a_query_that_runs_again_has_its_payload_again(client):
    assert client.run("digest-twice", payload=DATA).value == [everywhere(DATA)] * 2


def test_misuse_is_explained(client):
    assert "this query has none" in client.run("digest").failed["p0"]
    assert "inline or async cannot wait" in client.run("inline-digest", payload=b"x").failed["p0"]
    with pytest.raises(p2pmr.BadInput, match="bytes, or a file"):
        client.run("digest", payload="name or text?")


@pytest.mark.parametrize("number", [-1, 7], ids=["index", "data"])
def test_altered_bytes_are_caught(client, number):
    class Altered(Payload):
        def block(self, asked):
            block = super().block(asked)
            return block[:-1] + bytes([block[-1] ^ (asked == number)])

    result = client.run("digest", payload=Altered(len(DATA), lambda at, size: DATA[at : at + size]))
    assert (result.answered, set(result.failed.values())) == (0, {payload_file.ALTERED})


def test_the_rpc_takes_a_payload_signed_or_not(pool, tmp_path):
    (file := tmp_path / "payload").write_bytes(DATA)
    printed = json.loads(cli("sign", "--payload-file", file, f"{TASKS}:digest").stdout)
    signed = wire.StartRequest(**{name: base64.b64decode(text) for name, text in printed.items()})

    def requests(start, data):
        return iter([wire.SendRequest(start=start, data=data[:9]), wire.SendRequest(data=data[9:])])

    with connect(pool.addresses[1], *credentials.load("client")) as channel:
        stub = MapReduceStub(channel)
        assert code_of(stub.Send, requests(signed, DATA[::-1])) == "INVALID_ARGUMENT"
        assert code_of(stub.Start, signed) == "INVALID_ARGUMENT"
        for start in (wire.StartRequest(task_name="digest"), signed):
            assert json.loads(stub.Send(requests(start, DATA)).value_json) == everywhere(DATA)


@pytest.mark.parametrize(
    ("place", "fault"), [(1, signal.SIGSTOP), (0, signal.SIGKILL)], ids=["frozen", "entry"]
)
def test_a_lost_relay_costs_only_itself(tmp_path, place, fault):
    data = DATA * 4
    with p2pmr.LocalPool(4, tasks=[TASKS]) as pool, p2pmr.Client(pool.addresses) as client:
        edges = {edge.parent: edge.child for edge in client.run("count", payload=data, trace=True).tree}
        victim = ["p0", edges["p0"]][place]
        with ThreadPoolExecutor(1) as thread:
            running = thread.submit(client.run, "digest", {"gate": str(tmp_path)}, payload=data, partial=True)
            wait_until(lambda: len(os.listdir(tmp_path)) == 4)
            os.kill(pid := pool.peers[int(victim[1:])].pid, fault)
            (tmp_path / "open").touch()
            result = running.result()
        if fault == signal.SIGSTOP:
            os.kill(pid, signal.SIGCONT)
    assert (result.value, result.missing, result.failed) == (everywhere(data, 3), [victim], {})
