import os

import p2pmr


class Busiest(p2pmr.Task):
    """Name the peer with the highest load."""

    name = "busiest"

    def map(self, ctx):
        return [os.getloadavg()[0], ctx.peer.name]

    def reduce(self, ctx, acc, value):
        return max(acc, value)
