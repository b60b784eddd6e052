"""Each kind of query through each interface, on 4 and on 200 real peers, and how soon commands start."""

import argparse
import asyncio
import json
import multiprocessing
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from harness import P2PMR, TRIVIAL_TASK, fair_environment, median_seconds, print_comparisons, time_command

import p2pmr
from p2pmr.cli import commands
from p2pmr.queries.client import request
from p2pmr.queries.net import mapreduce_pb2 as wire
from p2pmr.queries.net.mapreduce_pb2_grpc import MapReduceStub

KEYS = 100_000
"""In the answer of the task with large values, whatever the pool's size."""
SECONDS_PER_ROW = 0.3
SETTLE_SECONDS = 2.0
"""For each doubling of the pool, while its peers open their standing links."""
IMPORT_GRPC = '`python -c "import grpc"`'
KEYS_TASK = """
class Keys(p2pmr.Task):
    name = "keys"

    def map(self, ctx):
        return {f"/page/{number}": number for number in range(ctx.index, ctx.map_arg, ctx.count)}

    def reduce(self, ctx, acc, value):
        acc.update(value)
        return acc
"""

Row = tuple[str, float, str, float]


class Work(NamedTuple):
    label: str
    task: str
    argument: Any
    peers_in: Callable[[Any], int]
    """How many peers a value shows, to check it by."""


latency_of = partial(median_seconds, seconds=SECONDS_PER_ROW)


def keys_of(share: tuple[int, int]) -> dict[str, int]:
    return {f"/page/{number}": number for number in range(share[0], KEYS, share[1])}


def seconds_in_process_pool(size: int) -> float:
    def gather() -> dict[str, int]:
        merged: dict[str, int] = {}
        for part in pool.imap_unordered(keys_of, [(index, size) for index in range(size)]):
            merged.update(part)
        return merged

    with multiprocessing.get_context("spawn").Pool() as pool:
        gather()
        return latency_of(gather)


def seconds_to_spawn(size: int) -> float:
    return latency_of(lambda: not sum(p.wait() for p in [subprocess.Popen("true") for _ in range(size)]))


def channel_to(address: str, pem: Path) -> grpc.Channel:
    tls = grpc.ssl_channel_credentials(
        *((pem / n).read_bytes() for n in ("ca.pem", "client.key", "client.pem"))
    )
    options = [("grpc.default_authority", "p2pmr"), ("grpc.max_receive_message_length", -1)]
    return grpc.secure_channel(address, tls, options)


def seconds_to_call_each(addresses: list[str], pem: Path) -> float:
    channels = [channel_to(address, pem) for address in addresses]
    for channel in channels:
        grpc.channel_ready_future(channel).result()
    checks = [health_pb2_grpc.HealthStub(channel).Check for channel in channels]
    seconds = latency_of(
        lambda: [
            call.result() for call in [check.future(health_pb2.HealthCheckRequest()) for check in checks]
        ]
    )
    for channel in channels:
        channel.close()
    return seconds


def compare_queries(size: int, scratch: Path, import_grpc: float) -> Iterator[Row]:
    everything = keys_of((0, 1))
    works = [
        Work("`count`", "count", None, int),
        Work("`list`", "list", None, len),
        Work("`trace`", "trace", None, lambda graph: len(graph["nodes"])),
        Work("`facts`", "facts", None, lambda facts: facts["peers"]),
        Work("`find`", "find", {"where": ["name~^p"]}, len),
        Work("a user's trivial task", "one", None, int),
        Work("`exec true`", "exec", ["true"], lambda groups: len(groups[0]["peers"])),
        Work(f"a value of {KEYS:,} keys", "keys", KEYS, lambda value: size * (value == everything)),
    ]
    with (
        p2pmr.LocalPool(size, tasks=scratch / "tasks.py") as pool,
        p2pmr.Client(entry := pool.addresses[0]) as client,
        channel_to(entry, scratch / "pem") as channel,
        asyncio.Runner() as loop,
    ):
        async_client, stub = p2pmr.AsyncClient(entry), MapReduceStub(channel)

        def by_async_client(work: Work) -> Any:
            async def ask() -> None:  # asyncio.Runner would take the repr of a result, which is slow if large
                values.append((await async_client.run(work.task, work.argument)).value)

            values: list[Any] = []
            loop.run(ask())
            return values[0]

        def by_start(work: Work) -> Any:
            asked = wire.StartRequest(task_name=work.task, map_arg_json=json.dumps(work.argument))
            if work.task == "exec":
                ask = request.signed(request.ask_for(work.task, work.argument, {}), client.credentials)
                asked = wire.StartRequest(signed_query=ask.encoded, signature=ask.signature)
            return json.loads(stub.Start(asked).value_json)

        def by_command(work: Work) -> Any:
            words = ["run", "--peer", entry, "--json", "--map-arg", json.dumps(work.argument), work.task]
            return json.loads(subprocess.check_output([*P2PMR, *words]))["value"]

        interfaces = {
            "`Client`": lambda work: client.run(work.task, work.argument).value,
            "`AsyncClient`": by_async_client,
            "gRPC `Start`": by_start,
            "the command": by_command,
        }
        time.sleep(SETTLE_SECONDS * size.bit_length())
        calls = "an empty gRPC call to each peer", seconds_to_call_each(pool.addresses, scratch / "pem")
        others = {
            "exec": (f"starting `true` {size} times", seconds_to_spawn(size)),
            "keys": ("`multiprocessing.Pool`", seconds_in_process_pool(size)),
        }
        for work in works:
            client.run(work.task, work.argument)  # starts the task's processes
            other, theirs = others.get(work.task, calls)
            for name, ask in interfaces.items():
                ours = latency_of(partial(ask, work), lambda value, work=work: work.peers_in(value) == size)
                beside = (
                    (f"{other}, and {IMPORT_GRPC}", theirs + import_grpc)
                    if ask is by_command
                    else (other, theirs)
                )
                yield f"{work.label} on {size} peers, by {name}", ours, *beside
        loop.run(async_client.close())


def compare_commands(scratch: Path, import_grpc: float) -> Iterator[Row]:
    output = scratch / "output"

    def row(label: str, words: list[str], expected: str, runs: int = 5) -> Row:
        seconds = time_command([*P2PMR, *words], output, runs)
        assert expected in output.read_text()
        return label, seconds, IMPORT_GRPC, import_grpc

    yield row("`p2pmr --help`", ["--help"], "Usage")
    helps = (
        row(f"the slowest `--help`: `{name}`", [name, "--help"], "Usage", 3) for name in commands.commands
    )
    yield max(helps, key=lambda row: row[1])
    yield row("`p2pmr run --local 4 count`", ["run", "--local", "4", "count"], "4")
    subprocess.run([*P2PMR, "pool", "up", "4"], check=True, stdout=subprocess.DEVNULL)
    try:
        yield row("`p2pmr run count`, after `pool up 4`", ["run", "count"], "4")
    finally:
        subprocess.run([*P2PMR, "pool", "down"], check=True, stderr=subprocess.DEVNULL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=int, nargs="*", default=[4, 200])
    sizes = parser.parse_args().sizes
    with fair_environment() as scratch:
        (scratch / "tasks.py").write_text(TRIVIAL_TASK + KEYS_TASK)
        import_grpc = time_command([sys.executable, "-c", "import grpc"], scratch / "output", runs=9)
        rows = list(compare_commands(scratch, import_grpc))
        for size in sizes:
            rows += compare_queries(size, scratch, import_grpc)
    print_comparisons(rows)


if __name__ == "__main__":
    main()
