"""The RPC as any gRPC client sees it, and who is refused."""

import asyncio
import json
import shlex
import stat
import subprocess
import sys
from random import Random

import msgspec
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from rpc_calls import code_of, connect
from support import cli, is_running, need, one_line_error, started, wait_until

from p2pmr.queries.client.request import ask_for
from p2pmr.queries.net import encoding, protocol
from p2pmr.queries.net import mapreduce_pb2 as wire
from p2pmr.queries.net import mapreduce_pb2_grpc as stubs
from p2pmr.queries.net.service import MapReduceService
from p2pmr.queries.node.ask import Ask
from p2pmr.queries.trust import credentials
from p2pmr.queries.trust.callers import Caller
from p2pmr.queries.trust.roles import Identity


@pytest.fixture
def channel(pool):
    with connect(pool.addresses[1], *credentials.load("client")) as channel:
        yield channel


def test_grpcurl_needs_only_the_exported_files_and_reflection(pool, tmp_path):
    need("grpcurl")
    example = cli("credentials", "export", tmp_path / "pem").stderr.splitlines()[-1]
    command = shlex.split(example.replace("127.0.0.1:7470", pool.addresses[2]))
    reply = json.loads(subprocess.check_output(command))
    assert (reply["value_json"], reply["complete"], reply["answered"], reply["stopped_early"]) == (
        "8",
        True,
        8,
        False,
    )
    assert "mapreduce.MapReduce" in subprocess.check_output([*command[:-4], command[-2], "list"], text=True)


def test_start(channel):
    start = stubs.MapReduceStub(channel).Start
    reply = start(
        wire.StartRequest(task_name="echo", map_arg_json='{"$bytes": "AA=="}', on="p[1-2]", timeout=30)
    )
    assert (reply.value_json, reply.answered, reply.complete) == ('{"$bytes": "AA=="}', 2, True)
    reply = start(wire.StartRequest(task_name="misbehave", map_arg_json='{"peer": "p2", "how": "raises"}'))
    assert (reply.complete, list(reply.failed), len(json.loads(reply.value_json))) == (False, ["p2"], 7)
    assert json.loads(start(wire.StartRequest(task_name="bulk", map_arg_json="20000")).value_json)[
        0
    ].keys() == {"$bytes"}
    assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 1


@pytest.mark.parametrize(
    ("request_", "code"),
    [
        ({}, "INVALID_ARGUMENT"),
        ({"task_name": "é" * 50_000}, "NOT_FOUND"),
        ({"task_name": "echo", "map_arg_json": "{"}, "INVALID_ARGUMENT"),
        ({"task_name": "echo", "map_arg_json": "[" * 200 + "]" * 200}, "INVALID_ARGUMENT"),
        ({"task_name": "count", "timeout": float("nan")}, "INVALID_ARGUMENT"),
        ({"task_name": "count", "on": "tag=" + "é" * 50_000}, "FAILED_PRECONDITION"),
    ],
)
def test_status_codes(channel, request_, code):
    assert code_of(stubs.MapReduceStub(channel).Start, wire.StartRequest(**request_), timeout=30) == code


def test_the_call_s_own_deadline_still_gets_a_reply(channel):
    reply = stubs.MapReduceStub(channel).Start(
        wire.StartRequest(task_name="sleepy", map_arg_json="600"), timeout=2
    )
    assert (reply.value_json, len(reply.missing)) == ("null", 8)


def test_cancelling_start_stops_the_query(channel, tmp_path):
    request = wire.StartRequest(
        task_name="hold", map_arg_json=json.dumps({"folder": str(tmp_path)}), on="p[1-3]"
    )
    call = stubs.MapReduceStub(channel).Start.future(request)
    wait_until(lambda: len(started(tmp_path)) == 3)
    call.cancel()
    wait_until(lambda: not any(is_running(int(pids[0])) for pids in started(tmp_path).values()))


def test_credentials_are_made_once_and_for_their_owner_alone(home):
    code = "from p2pmr.queries.trust import credentials as c; input(); print(c.load('peer'))"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "umask": 0}
    racers = [subprocess.Popen([sys.executable, "-c", code], **pipes) for _ in range(6)]
    for racer in racers:
        racer.stdin.write(b"\n")
        racer.stdin.flush()
    assert {racer.communicate()[0].decode() for racer in racers} == {f"{credentials.load('peer')}\n"}
    assert [path.name for path in home.iterdir()] == ["credentials"]
    assert {stat.S_IMODE(path.stat().st_mode) for path in (home, *home.rglob("*"))} == {0o700, 0o600}


def test_damaged_or_newer_credentials_are_named(home):
    folder = credentials.ensure()
    (folder / "client.key").write_text("")
    assert "client.key is not a whole PEM file" in one_line_error("members")
    (folder / "format.json").write_text('{"format": 2}')
    assert "has format 2" in one_line_error("members")


def test_a_peer_lives_through_garbage_on_a_link_and_in_a_query(pool, client, channel):
    random = Random(0)
    with connect(pool.addresses[3], *credentials.load("peer")) as link:
        for number in range(40):
            hello = wire.Batch(
                hello=wire.Hello(protocol=protocol.VERSION, name="noise", address="127.0.0.1:1")
            )
            noise = random.randbytes(random.randrange(1, 60))
            batch = wire.Batch(frames=[noise]).SerializeToString() if number % 2 else b"\xff" * 11 + noise
            replies = link.stream_stream("/mapreduce.Overlay/Link")(iter([hello.SerializeToString(), batch]))
            assert code_of(list, replies) == "UNKNOWN"
            body = noise if number % 2 else msgspec.msgpack.encode(Ask(noise, 0))
            ask = wire.RunRequest(ask=wire.AskEnvelope(body=body, protocol=protocol.VERSION))
            assert code_of(list, stubs.MapReduceStub(channel).Run(iter([ask]))) == "INVALID_ARGUMENT"
    assert client.run("count").value == 8


@pytest.mark.parametrize("forwarded", [False, True])
@pytest.mark.parametrize("role", ["reader", "peer"])
def test_only_a_peer_that_forwards_may_say_who_the_caller_is(role, forwarded):
    sender, claimed = Caller(Identity(role, "sender")), Caller(Identity("operator", "boss"))
    sent = msgspec.structs.replace(
        ask_for("count", None, {}), caller=claimed, via=claimed, forwarded=forwarded, cancel_stops=False
    )
    ask = encoding.ask_from_wire(encoding.ask_to_wire(sent), 0, sender)
    assert (ask.caller, ask.via) == ((claimed, sender) if forwarded and role == "peer" else (sender, None))
    assert ask.cancel_stops


def test_run_leaves_its_last_read_to_end_with_the_call():
    """gRPC never frees a read that was cancelled, which would cost an entry peer 100 bytes a query."""

    class Call:
        def __init__(self):
            self.requests = [wire.RunRequest(ask=encoding.ask_to_wire(ask_for("count", None, {})))]
            self.last_read = asyncio.get_running_loop().create_future()

        async def read(self):
            return self.requests.pop() if self.requests else await self.last_read

        async def write(self, _event):
            pass

    class Backend:
        async def run(self, *_):
            await asyncio.sleep(0)
            return encoding.result_from(wire.StartReply(), b"")

    async def serve():
        await MapReduceService(Backend(), None, lambda _: Caller(Identity("reader", "r"))).Run(
            None, call := Call()
        )
        return call.last_read.cancelled()

    assert asyncio.run(serve()) is False
