"""A peer lets go of a query's values when the query ends, without waiting for the cycle collector."""

import asyncio
import contextlib
import gc
import socket
import tracemalloc

import pytest
from support import wait_until

import p2pmr

SIZE = 2 << 20
TASKS = f"""
import os, time, p2pmr

class Large(p2pmr.Task):
    name = "large"

    def map(self, ctx):
        return bytes({SIZE})

    def reduce(self, ctx, acc, value):
        if ctx.reduce_arg == "crash":
            os._exit(1)
        time.sleep(60 if ctx.reduce_arg == "hang" else 0)
        return acc
"""


@pytest.fixture(scope="module")
def peers(tmp_path_factory):
    """In this process, so that its memory can be traced. The first lacks the task, and passes calls on."""
    (tasks := tmp_path_factory.mktemp("tasks") / "large.py").write_text(TASKS)
    with contextlib.ExitStack() as stack:
        peers = [stack.enter_context(p2pmr.Peer("127.0.0.1:0", tags={"has": "no"}))]
        for _ in range(3):
            options = {"join": peers[0].address, "tasks": tasks, "tags": {"has": "yes"}}
            peers.append(stack.enter_context(p2pmr.Peer("127.0.0.1:0", **options)))
        for peer in peers:
            with p2pmr.Client(peer.address) as client:
                wait_until(lambda client=client: len(client.members()) == 4)
        yield peers


def ask(addresses, **options):
    with p2pmr.Client(addresses) as client:
        return client.run("large", on="has=yes", partial=True, **options).answered


def ask_after_a_dead_entry(address):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        return ask(["{}:{}".format(*closed.getsockname()), address])


def ask_with_asyncio(address):
    async def main():
        async with p2pmr.AsyncClient(address) as client:
            return (await client.run("large", on="has=yes")).answered

    return asyncio.run(main())


WAYS = {
    "plain": lambda peers: ask(peers[1].address) == 3,
    "asyncio": lambda peers: ask_with_asyncio(peers[1].address) == 3,
    "passed on": lambda peers: ask(peers[0].address) == 3,
    "after a dead entry": lambda peers: ask_after_a_dead_entry(peers[1].address) == 3,
    "a fold crashes": lambda peers: ask(peers[1].address, reduce_arg="crash") < 3,
    "a fold runs out of time": lambda peers: ask(peers[1].address, reduce_arg="hang", timeout=2) < 3,
}


@pytest.mark.parametrize("way", WAYS)
def test_only_the_values_for_repair_are_kept(peers, way):
    gc.disable()
    tracemalloc.start()
    try:
        assert WAYS[way](peers)

        def held():
            return sum(trace.size for trace in tracemalloc.take_snapshot().traces if trace.size >= SIZE // 2)

        with contextlib.suppress(AssertionError):
            wait_until(lambda: held() < 3.5 * SIZE, 3)
        large = [s for s in tracemalloc.take_snapshot().statistics("lineno") if s.size >= SIZE // 2]
        assert held() < 3.5 * SIZE, "\n".join(map(str, large))
    finally:
        tracemalloc.stop()
        gc.enable()
