"""Emits a detached command's output as it comes. A slow or absent watcher never holds the command up."""

import asyncio
from time import monotonic

from p2pmr.queries.peer.detached import records
from p2pmr.queries.peer.detached.supervisor import Supervisor
from p2pmr.queries.task import Context

LOOK_SECONDS = 0.1
PIECE_BYTES = 256 << 10


async def emit_output(ctx: Context, supervisor: Supervisor) -> records.Record | None:
    """Emit `[stream, offset, data]` until the command or the wait has ended, and return the command's record.

    An offset jumps over what was cut. Empty data ends a stream's last line.
    """
    args, until = ctx.map_arg, monotonic() + min(ctx.map_arg.wait, 0.9 * ctx.time_left)
    seen = {"stdout": 0, "stderr": 0} | args.seen.get(ctx.peer.name, {})
    while record := supervisor.record(args.id):
        output, has_ended = await supervisor.output(record), record.state != records.RUNNING
        for stream, kept, digest in zip(("stdout", "stderr"), output[:2], output[2:], strict=True):
            for offset, data in records.pieces(kept, digest):
                for start in range(max(0, seen[stream] - offset), len(data), PIECE_BYTES):
                    ctx.emit([stream, offset + start, data[start : start + PIECE_BYTES]])
                    await ctx.drain()
                seen[stream] = max(seen[stream], offset + len(data))
            if has_ended and (digest or not kept.endswith(b"\n")) and seen[stream]:
                ctx.emit([stream, seen[stream], b""])
        if has_ended or monotonic() >= until:
            break
        await asyncio.gather(supervisor.wait(args.id, LOOK_SECONDS), asyncio.sleep(LOOK_SECONDS / 10))
    return record
