"""Tasks that emit items."""

import asyncio
import time
from pathlib import Path

import p2pmr


class Numbers(p2pmr.Task):
    """Emits [number, padding], and after each writes the count to a file. Halfway it waits for a gate."""

    name = "numbers"

    def map(self, ctx):
        count, gate, folder = ctx.map_arg["count"], ctx.map_arg.get("gate"), ctx.map_arg.get("folder")
        for number in range(count):
            while gate and number == count // 2 and not Path(gate).exists():
                time.sleep(0.02)
            ctx.emit([number, bytes(ctx.map_arg.get("size", 0))])
            if folder:
                Path(folder, ctx.peer.name).write_text(f"{number + 1:9}")
        return count

    def reduce(self, ctx, acc, value):
        return acc + value


class InlineNumbers(Numbers):
    name = "inline-numbers"
    inline = True


class AsyncNumbers(Numbers):
    name = "async-numbers"

    async def map(self, ctx):
        for number in range(ctx.map_arg["count"]):
            ctx.emit([number, bytes(ctx.map_arg.get("size", 0))])
            await ctx.drain()
        await asyncio.sleep(ctx.map_arg.get("sleep", 0))
        return ctx.map_arg["count"]


class SurveyedNumbers(Numbers):
    name = "surveyed-numbers"

    def survey(self, ctx):
        return 1

    def reduce_survey(self, ctx, acc, value):
        return acc + value


class Greet(p2pmr.Task):
    name = "greet"

    def map(self, ctx):
        if ctx.streaming:
            ctx.emit("hello\x1b[2J")
            ctx.emit({"from": ctx.peer.name})
        if ctx.map_arg == ctx.peer.name:
            raise ValueError("no more")

    def reduce(self, ctx, acc, value):
        return None


class Twice(Greet):
    name = "twice"

    def map(self, ctx):
        if ctx.again or ctx.map_arg:
            ctx.emit(ctx.again)
        return 1

    def reduce(self, ctx, acc, value):
        return acc + value

    def finish(self, ctx, acc):
        return acc if ctx.again else p2pmr.Again("again")
