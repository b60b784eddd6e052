"""Tasks that the tests run on real peers."""

import asyncio
import ctypes
import dataclasses
import datetime
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Literal, TypedDict

import p2pmr


class Concatenates(p2pmr.Task):
    def reduce(self, ctx, acc, value):
        acc += value
        return acc


class Names(Concatenates):
    name = "names"

    def map(self, ctx):
        return [ctx.peer.name]


class Echo(p2pmr.Task):
    name = "echo"

    def map(self, ctx):
        return ctx.map_arg

    def reduce(self, ctx, acc, value):
        return value


class Shares(Concatenates):
    name = "shares"

    def map(self, ctx):
        return [(ctx.index, ctx.count, ctx.reduce_arg)]


class Hold(Concatenates):
    """Note each start in a folder, then wait on the named peers until the file `.go` is there."""

    name = "hold"

    def map(self, ctx):
        folder = Path(ctx.map_arg["folder"])
        with open(folder / ctx.peer.name, "a") as file:
            print(os.getpid(), file=file)
        while (
            ctx.peer.name in ctx.map_arg.get("slow", [ctx.peer.name])
            and not folder.with_suffix(".go").exists()
        ):
            time.sleep(0.02)
        return [ctx.peer.name]


class Bulk(Concatenates):
    name = "bulk"

    def map(self, ctx):
        return [ctx.peer.name.encode().ljust(ctx.map_arg, b".")]


class Misbehave(Names):
    name = "misbehave"

    def map(self, ctx):
        if ctx.peer.name == ctx.map_arg["peer"]:
            return getattr(self, ctx.map_arg["how"])(ctx)
        return super().map(ctx)

    def raises(self, ctx):
        raise KeyError("no such thing \x1b[2J\udcff")

    def exits(self, ctx):
        sys.exit(3)

    def vanishes(self, ctx):
        os._exit(7)

    def segfaults(self, ctx):
        ctypes.string_at(0)

    def returns_a_range(self, ctx):
        return range(1)

    def spins(self, ctx):
        child = subprocess.Popen(["sleep", "600"])
        Path(ctx.map_arg["pids"]).write_text(f"{os.getpid()} {child.pid}")
        return sum(range(10**18))  # holds the interpreter lock

    def leaves_a_child(self, ctx):
        return [subprocess.Popen(["sleep", "600"]).pid]

    def leaks(self, ctx):
        for _ in range(300):
            os.open(os.devnull, os.O_RDONLY)
        return [os.getpid()]


class BadReduce(Names):
    name = "bad-reduce"

    def reduce(self, ctx, acc, value):
        acc += value
        if ctx.reduce_arg in value:
            raise ValueError("cannot take that one")
        return acc


class CrashingReduce(Names):
    name = "crashing-reduce"

    def reduce(self, ctx, acc, value):
        acc += value
        return os._exit(7) if ctx.reduce_arg in value else acc


class Tolerant(Misbehave):
    name = "tolerant"

    def on_error(self, ctx, acc, failure):
        if ctx.reduce_arg == "strict":
            raise RuntimeError(f"cannot do without {failure.peer}")
        return [*(acc or []), f"lost {failure.peer}"]


class Search(Hold):
    name = "search"

    def map(self, ctx):
        if ctx.peer.name != ctx.map_arg["finder"]:
            return super().map(ctx)
        while len(list(Path(ctx.map_arg["folder"]).iterdir())) < ctx.count - 1:
            time.sleep(0.02)
        return p2pmr.Done([ctx.peer.name])


class Enough(Names):
    name = "enough"

    def reduce(self, ctx, acc, value):
        acc += value
        return p2pmr.Done(acc) if len(acc) >= 2 else acc


class Chain(Names):
    """Each peer calls the next, for `gen_arg` hops."""

    name = "chain"

    def generate_tree(self, ctx):
        if ctx.gen_arg:
            yield p2pmr.Route(ctx.arc[0], ctx.arc[1:], ctx.gen_arg - 1)


class Sleepy(Names):
    name = "sleepy"

    async def map(self, ctx):
        await asyncio.sleep(ctx.map_arg)
        return [os.getpid()]


class Remembers(Concatenates):
    name = "remembers"

    def map(self, ctx):
        ctx.cache["calls"] = ctx.cache.get("calls", 0) + 1
        return [ctx.cache["calls"]]


class Typed(Echo):
    """Give back the arguments."""

    name = "typed"

    class Args:
        word: str
        times: int = 2
        ratio: float = 0.5
        loud: bool = False
        mode: Literal["a", "b"] = "a"

    def map(self, ctx):
        return dataclasses.asdict(ctx.map_arg)


class Reads(Concatenates):
    name = "reads"

    def map(self, ctx):
        return list(ctx.lines(ctx.map_arg))


class SlowFold(Hold):
    name = "slow-fold"

    def reduce(self, ctx, acc, value):
        time.sleep(1.2)
        return acc + value


class HoldWithArgs(Hold):
    name = "hold-with-args"

    class Args(TypedDict):
        folder: str


class Common:
    where: Path = Path()


class Awkward(Echo):
    name = "awkward"

    class Args(Common):
        day: datetime.date | None = None
        either: int | str = 0
        timeout: float = 3.0

    def map(self, ctx):
        return [
            ctx.map_arg.where.name,
            ctx.map_arg.day and ctx.map_arg.day.year,
            ctx.map_arg.either,
            ctx.map_arg.timeout,
        ]
