"""A peer inside a user's own program."""

import subprocess
import sys

PRELUDE = """
import asyncio, os, threading, p2pmr

class Pids(p2pmr.Task):
    name = "pids"
    def map(self, ctx):
        return [os.getpid()]
    def reduce(self, ctx, acc, value):
        return acc + value

class Here(Pids):
    name = "here"
    inline = True
    lock = threading.Lock()  # could not be copied to a child
"""


def output_of(program):
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + program], capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def test_blocking(home):
    assert output_of("""
with p2pmr.Peer("127.0.0.1:0", name="a") as a, p2pmr.Peer("127.0.0.1:0", name="b", join=a.address) as b:
    for peer in (a, b):
        peer.register(Pids)
        peer.register(Here)
    with p2pmr.Client(b.address) as client:
        print(client.run("here").value == [os.getpid()] * 2)
        print(len({os.getpid(), *client.run("pids").value}))
    try:
        a.register(Pids)
    except p2pmr.BadInput as error:
        print(str(error).split(":")[0])
""") == ["True", "3", "duplicate task name 'pids'"]


def test_on_the_program_s_own_loop(home):
    assert output_of("""
async def main():
    peer = p2pmr.Peer("127.0.0.1:0", tags={"k": "v"})
    peer.register(Pids)
    async with peer, p2pmr.AsyncClient(peer.address) as client:
        print((await client.run("pids", on="k=v")).answered)
asyncio.run(main())
""") == ["1"]
