"""Tasks that read a payload."""

import hashlib
import time
from pathlib import Path

import p2pmr


class Digest(p2pmr.Task):
    """Hashes the payload from `start` on. With a `gate`, it says when it has read 1 MiB, and waits there."""

    name = "digest"

    def map(self, ctx):
        args = ctx.map_arg or {}
        ctx.payload.seek(args.get("start", 0))
        digest = hashlib.sha256(ctx.payload.read(1 << 20))
        if gate := args.get("gate"):
            Path(gate, ctx.peer.name).touch()
            while not Path(gate, "open").exists():
                time.sleep(0.02)
        while piece := ctx.payload.read(100_000):
            digest.update(piece)
        return {digest.hexdigest(): 1}

    def reduce(self, ctx, acc, value):
        return {key: acc.get(key, 0) + value.get(key, 0) for key in {*acc, *value}}


class DigestTwice(Digest):
    name = "digest-twice"

    def finish(self, ctx, acc):
        return [ctx.again, acc] if ctx.again else p2pmr.Again(acc)


class InlineDigest(Digest):
    name = "inline-digest"
    inline = True
