"""Items that maps emit, on real pools."""

import asyncio
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from collections import defaultdict

import emitting_tasks
import pytest
from google.protobuf import json_format
from rpc_calls import code_of, connect
from support import P2PMR, cli, is_running, need, relay_of, wait_until

import p2pmr
from p2pmr import testing, values
from p2pmr.queries.net.mapreduce_pb2 import StartRequest
from p2pmr.queries.net.mapreduce_pb2_grpc import MapReduceStub
from p2pmr.queries.node import source
from p2pmr.queries.trust import credentials

TASKS = emitting_tasks.__file__
NAMES = [f"p{index}" for index in range(7)]
SIGNALS = pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])


@pytest.fixture(scope="module")
def pool():
    with p2pmr.LocalPool(len(NAMES), tasks=[TASKS]) as pool:
        yield pool


@pytest.fixture
def own_pool():
    with p2pmr.LocalPool(len(NAMES), tasks=[TASKS]) as pool:
        yield pool


def numbers_in(items):
    numbers = defaultdict(list)
    for peer, (number, _) in items:
        numbers[peer].append(number)
    return numbers


def hit(pool, name, number):
    os.kill(pool.peers[NAMES.index(name)].pid, number)


@pytest.mark.parametrize("task", ["numbers", "inline-numbers", "async-numbers"])
@pytest.mark.parametrize(("count", "size"), [(2000, 0), (5, 1 << 20)])
def test_each_peer_s_items_come_once_and_in_order_before_the_result(client, task, count, size):
    stream = client.stream(task, {"count": count, "size": size})
    items = list(stream)
    assert numbers_in(items) == {name: list(range(count)) for name in NAMES}
    assert {padding for _, (_, padding) in items} == {bytes(size)}
    assert stream.result.value == count * len(NAMES)


def test_a_slow_caller_slows_the_maps_and_leaving_the_loop_stops_them(client, tmp_path):
    size = 1 << 18
    stream = client.stream("numbers", {"count": 10_000, "size": size, "folder": str(tmp_path)}, on="p[0-1]")

    def emitted():
        return [int(path.read_text() or 0) for path in tmp_path.iterdir()]

    def has_stalled():
        before = emitted()
        time.sleep(0.5)
        return len(before) == 2 and min(before) * size >= source.MAX_WINDOW and before == emitted()

    for _ in stream:
        wait_until(has_stalled)
        assert max(emitted()) * size < 2 * source.MAX_WINDOW
        assert client.run("count").value == len(NAMES)
        break
    assert stream.result.why_missing == dict.fromkeys(["p0", "p1"], "the query was stopped")


@pytest.mark.slow
@SIGNALS
@pytest.mark.parametrize("victim", ["relay", "entry"])
def test_a_peer_lost_in_mid_stream_costs_only_its_own_items(own_pool, fault, victim):
    with p2pmr.Client(own_pool.addresses[:2]) as client:
        lost = relay_of(client) if victim == "relay" else "p0"
        stream, items, seen = client.stream("async-numbers", {"count": 100, "size": 1 << 16}), [], set()
        for peer, (number, _) in stream:
            items.append((peer, (number, None)))
            if peer not in seen and len(seen := seen | {peer}) == len(NAMES):
                hit(own_pool, lost, fault)
    numbers = numbers_in(items)
    cut = numbers.pop(lost)
    assert cut == list(range(len(cut)))
    assert numbers == {name: list(range(100)) for name in NAMES if name != lost}
    assert (stream.result.missing, stream.result.failed) == ([lost], {})


@pytest.mark.slow
def test_a_stream_that_follows_says_who_drops_out_and_goes_on_when_it_is_back(own_pool, tmp_path):
    changes, items = [], []
    with p2pmr.Client(own_pool.addresses[0]) as client:
        relay, gate = relay_of(client), tmp_path / "gate"

        def presence(peer, why):
            changes.append((peer, why))
            hit(own_pool, relay, signal.SIGCONT) if why else gate.touch()

        stream = client.stream("numbers", {"count": 10, "gate": str(gate)}, follow=True, presence=presence)
        for item in stream:
            items.append(item)
            if len(items) == 5 * len(NAMES):
                hit(own_pool, relay, signal.SIGSTOP)
    assert changes == [(relay, "no answer"), (relay, None)]
    assert numbers_in(items) == {name: list(range(10)) for name in NAMES}
    assert stream.result.value == 10 * len(NAMES)


@pytest.mark.slow
def test_a_stream_that_follows_does_not_wait_for_a_peer_that_is_silent_in_the_survey(own_pool):
    with p2pmr.Client(own_pool.addresses[0]) as client:
        hit(own_pool, relay := relay_of(client), signal.SIGSTOP)
        stream = client.stream("surveyed-numbers", {"count": 3}, follow=True, timeout=100)
        assert numbers_in(stream) == {name: [0, 1, 2] for name in NAMES if name != relay}
        hit(own_pool, relay, signal.SIGCONT)
    assert stream.result.why_missing == {relay: "no answer in the survey"}


def test_a_caller_that_takes_no_items_loses_none_in_silence(client):
    result = client.run("numbers", {"count": 1}, partial=True)
    assert sorted(result.failed) == NAMES
    assert "client.stream" in result.failed["p0"]
    assert client.run("greet").complete


def test_a_repeat_with_the_same_id_names_the_items_that_it_lacks(client):
    first, second = (client.stream("numbers", {"count": 3}, query_id="same") for _ in range(2))
    assert (len(list(first)), list(second)) == (3 * len(NAMES), [])
    assert (second.result.answered, sorted(second.result.failed)) == (0, NAMES)


def test_a_query_can_run_again_only_before_its_first_item(client):
    stream = client.stream("twice", on="p1")
    assert (list(stream), stream.result.value) == ([("p1", "again")], 1)
    with pytest.raises(p2pmr.QueryFailed, match="has emitted items"):
        list(client.stream("twice", "emit in both runs", on="p1"))


def test_an_inline_map_cannot_fill_its_peer_s_memory(client):
    stream = client.stream("inline-numbers", {"count": 40, "size": 1 << 20}, on="p1")
    assert numbers_in(stream) == {"p1": list(range(32))}
    assert "await ctx.drain()" in stream.result.failed["p1"]


def test_misuse_of_a_stream_is_named(client):
    with pytest.raises(p2pmr.UnknownTask):
        list(client.stream("nothing"))
    stream = client.stream("numbers", {"count": 1, "size": 17 << 20}, on="p1")
    with pytest.raises(p2pmr.BadInput, match="only after its items"):
        _ = stream.result
    assert list(stream) == []
    assert "past the limit of 16 MiB" in stream.result.failed["p1"]
    with pytest.raises(p2pmr.BadInput, match="read once"):
        list(stream)


def test_the_async_client_streams_and_stops(pool):
    async def main():
        async with p2pmr.AsyncClient(pool.addresses[1]) as client:
            whole = client.stream("numbers", {"count": 50, "size": 1 << 16})
            assert numbers_in([item async for item in whole]) == {name: list(range(50)) for name in NAMES}
            async with client.stream("async-numbers", {"count": 1, "sleep": 600}, timeout=900) as left:
                async for _ in left:
                    break
            return whole.result.value, left.result.missing

    assert asyncio.run(main()) == (50 * len(NAMES), NAMES)


def test_run_prints_items_as_text_or_json(pool):
    words = ["run", "--peer", pool.addresses[0], "--on", "p2", "greet"]
    assert cli(*words).stdout == 'p2: hello\\x1b[2J\np2: {"from": "p2"}\n'
    *items, last = map(json.loads, cli(*words, "--json", "--map-arg", '"p2"', status=1).stdout.splitlines())
    assert items == [{"peer": "p2", "item": "hello\x1b[2J"}, {"peer": "p2", "item": {"from": "p2"}}]
    assert list(last["failed"]) == ["p2"]


def test_run_stops_when_nothing_reads_its_items(pool):
    words = ["run", "--peer", pool.addresses[0], "--timeout", "900", "async-numbers"]
    command = [*P2PMR, *words, "--map-arg", '{"count": 1, "sleep": 600}']
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        assert run.stdout.readline().startswith("p")
        run.stdout.close()
        assert "nothing reads the output" in run.stderr.read()
    assert run.returncode


def test_a_task_s_items_can_be_tested_with_no_pool():
    stream = testing.stream(emitting_tasks.AsyncNumbers, {"count": 2}, peers=2)
    assert (numbers_in(stream), stream.result.value) == ({"p0": [0, 1], "p1": [0, 1]}, 4)
    assert not testing.run(emitting_tasks.Numbers, {"count": 2}).complete


SLEEPER = {"command": ["sh", "-c", "echo $$; exec sleep 600"], "live": True}


def test_cancelling_an_async_loop_stops_the_query(pool):
    async def main():
        async with p2pmr.AsyncClient(pool.addresses[:2]) as client:
            pids = asyncio.Queue()

            async def read():
                async for _, (_, data) in client.stream("exec", SLEEPER, on="p3", timeout=900):
                    pids.put_nowait(int(data))

            reader = asyncio.create_task(read())
            pid = await pids.get()
            reader.cancel()
            await asyncio.wait([reader])
            return pid

    pid = asyncio.run(main())
    wait_until(lambda: not is_running(pid))


def test_a_program_can_exit_in_the_middle_of_a_stream(pool):
    stream = (
        f"p2pmr.Client({pool.addresses[0]!r}).stream('async-numbers', dict(count=1, sleep=600), timeout=900)"
    )
    subprocess.run(
        [sys.executable, "-c", f"import p2pmr; next(items := iter({stream}))"], check=True, timeout=100
    )


def test_grpcurl_gets_the_items_and_then_the_reply(pool, tmp_path):
    need("grpcurl")
    example = cli("credentials", "export", tmp_path / "pem").stderr.splitlines()[-1]
    request = json.dumps({"task_name": "numbers", "map_arg_json": '{"count": 2}', "on": "p5"})
    command = [*shlex.split(example)[:-3], request, pool.addresses[2], "mapreduce.MapReduce/Stream"]
    *items, last = json.loads("[" + subprocess.check_output(command, text=True).replace("}\n{", "},{") + "]")
    assert items == [{"peer": "p5", "item_json": f'[{number}, {{"$bytes": ""}}]'} for number in (0, 1)]
    assert (last["reply"]["value_json"], last["reply"]["complete"]) == ("2", True)


def test_a_signed_stream_runs_a_command_until_the_call_is_cancelled(pool):
    signed = cli("sign", "--stream", "--on", "p4", "--timeout", 900, "--map-arg", json.dumps(SLEEPER), "exec")
    request = json_format.Parse(signed.stdout, StartRequest())
    with connect(pool.addresses[1], *credentials.load("client")) as channel:
        assert code_of(MapReduceStub(channel).Start, request) == "INVALID_ARGUMENT"
        unsigned = StartRequest(task_name="exec", map_arg_json=json.dumps(SLEEPER))
        assert code_of(list, MapReduceStub(channel).Stream(unsigned)) == "PERMISSION_DENIED"
        call = MapReduceStub(channel).Stream(request)
        stream, data = values.from_json(next(call).item_json)
        assert (stream, is_running(int(data))) == ("stdout", True)
        call.cancel()
    wait_until(lambda: not is_running(int(data)))
