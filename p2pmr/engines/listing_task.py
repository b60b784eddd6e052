"""The query that lists a job's input on the peers.

It is shipped, so it takes an operator and peers that allow exec, as the job itself does.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import msgspec

import p2pmr
from p2pmr.common.system import IS_MACOS
from p2pmr.files.reader import Exclude
from p2pmr.files.shared.mounts import Mounts
from p2pmr.jobs import inputs, peer_inputs
from p2pmr.jobs.state.records import PoolRequest, dump, load
from p2pmr.process.budget import NICENESS


def _lower_priority() -> None:
    """Lower this thread's priority where threads have their own. The process serves later queries too."""
    if not IS_MACOS:
        os.nice(NICENESS)


class ListJobInput(p2pmr.Task):
    """List each peer's share of a job's input."""

    name = "list-job-input"

    class Args(msgspec.Struct):
        paths: p2pmr.Paths
        exclude: Exclude
        request: bytes

    def map(self, ctx: p2pmr.Context) -> dict[str, bytes]:
        reader, request = ctx.reader, load(ctx.map_arg.request, PoolRequest)
        splits = reader.splits(request.patterns, request.exclude, cut=True)
        if reader.unreadable:
            raise p2pmr.BadInput(reader.unreadable[0])
        inputs.serve(ctx.peer.name, reader.access)
        served = Mounts.here(ctx.peer.name).served(reader.access.tops, reader.access.shared)
        holding = {os.path.dirname(split.file.real) + b"/" for split in splits}
        folders = tuple(each for top, each in served.items() if any(f.startswith(top) for f in holding))
        with ThreadPoolExecutor(1, initializer=_lower_priority) as thread:  # it may read every file through
            part = thread.submit(
                peer_inputs.own_part, request, ctx.peer.name, splits, reader.bases(), folders
            ).result()
        return {ctx.peer.name: dump(msgspec.structs.replace(part, notes=reader.notes + part.notes))}

    def reduce(self, ctx: p2pmr.Context, acc: dict[str, bytes], value: dict[str, bytes]) -> dict[str, bytes]:
        acc.update(value)
        return acc
