import hashlib
import itertools
from dataclasses import dataclass

import p2pmr


class ProofOfWork(p2pmr.Task):
    """Find a number whose SHA-256, after TEXT, starts with zeros. The first find stops every peer."""

    name = "proof-of-work"

    @dataclass
    class Args:
        text: str
        zeros: int = 5

    def map(self, ctx):
        text, wanted = ctx.map_arg.text, "0" * ctx.map_arg.zeros
        numbers = itertools.count(ctx.index, ctx.count)
        found = (n for n in numbers if hashlib.sha256(f"{text}{n}".encode()).hexdigest().startswith(wanted))
        return p2pmr.Done(next(found))

    def reduce(self, ctx, acc, value):
        return min(acc, value)
