import heapq
from dataclasses import dataclass

import p2pmr


class LongestLines(p2pmr.Task):
    """Show the longest lines of files."""

    name = "longest-lines"

    @dataclass
    class Args:
        paths: p2pmr.Paths
        top: int = 3

    def map(self, ctx):
        lines = ctx.lines(ctx.map_arg.paths)
        return heapq.nlargest(ctx.map_arg.top, ([len(line), line] for line in lines))

    def reduce(self, ctx, acc, value):
        return heapq.nlargest(ctx.map_arg.top, acc + value)

    def render(self, value):
        return p2pmr.Table(["length", "line"], value)
