"""The `copy` task. Its caller's side is `queries/client/copying.py`."""

import contextlib
import os
import signal
import stat
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, cast

import msgspec

import p2pmr
from p2pmr.files.copying import manifest, receiving
from p2pmr.files.copying.receiving import Step
from p2pmr.files.copying.tree import TOP, Tree, is_inside

if TYPE_CHECKING:
    from p2pmr.queries.execution.payload_file import PayloadFile

MAX_LISTED = 1000
MAX_NOTES = 5
COUNTS = ("created", "updated", "mode", "same", "bytes")

Outcomes = dict[tuple[tuple[int, ...], tuple[tuple[str, str], ...]], list[str]]
"""The peers for each outcome, which is the `COUNTS` and the first changes."""


class Copy(p2pmr.Task):
    """Put the files of the payload in place, and group the peers on which the same changed.

    Only peers that were started with --allow-exec run it. `p2pmr copy` is the command for this task.
    """

    name = "copy"
    runs_code = True

    class Args(msgspec.Struct):
        dest: str
        manifest_bytes: int
        shape: Literal["file", "into"]
        """With "file", the one file is called `dest` unless that is a folder."""
        sources: list[str] = msgspec.field(default_factory=list)
        """For the audit file."""
        top_mode: int = 0o777
        dry_run: bool = False

    def map(self, ctx: p2pmr.Context) -> Outcomes:
        args, payload = ctx.map_arg, cast("PayloadFile", ctx.payload.raw)
        payload.expect([(0, args.manifest_bytes)])
        entries = manifest.decode(ctx.payload.read(args.manifest_bytes))
        top, shown = _path_of(args.dest, ctx), args.dest
        is_renamed = args.shape == "file" and not os.path.isdir(top)
        if is_renamed:
            top, entries[0].path = os.path.split(top)

        def show(path: bytes) -> str:
            return shown if is_renamed or path == TOP else os.path.join(shown, os.fsdecode(path))

        def outcomes(steps: list[Step]) -> Outcomes:
            counts = Counter[str](step.change for step in steps)
            counts["bytes"] = sum(step.bytes_needed for step in steps)
            changed = [step for step in steps if step.change != "same"][:MAX_LISTED]
            changes = tuple((step.change, show(step.entry.path)) for step in changed)
            return {(tuple(counts[name] for name in COUNTS), changes): [ctx.peer.name]}

        done: list[Step] = []
        try:
            with _deferring_stop() as check, Tree(top) as tree:
                steps = receiving.plan(tree, entries, args.manifest_bytes, check)
                if not args.dry_run:
                    payload.expect((step.offset, step.bytes_needed) for step in steps)
                    receiving.apply(tree, steps, args.top_mode, payload.read_at, done, check)
        except receiving.CannotCopy as error:
            has_changed = any(step.change != "same" and step.entry.kind != "folder" for step in done)
            why = f"cannot copy to {show(error.path)}: {error.why}"
            raise p2pmr.Failed(why, outcomes(done) if has_changed else None) from None
        for step in islice(filter(_surprise, steps), MAX_NOTES):
            ctx.note(f"{show(step.entry.path)}: {_surprise(step)}")
        return outcomes(steps)

    def reduce(self, ctx: p2pmr.Context, acc: Outcomes, value: Outcomes) -> Outcomes:
        for outcome, peers in value.items():
            acc.setdefault(outcome, []).extend(peers)
        return acc

    def finish(self, ctx: p2pmr.Context, acc: Outcomes) -> list[dict[str, Any]]:
        """Return the groups of peers with equal outcomes, the largest first."""
        groups = [(p2pmr.names.in_order(peers), *outcome) for outcome, peers in acc.items()]
        groups.sort(key=lambda group: (-len(group[0]), p2pmr.names.order_key(group[0][0])))
        return [
            {"peers": peers, **dict(zip(COUNTS, counts, strict=True)), "changes": changes}
            for peers, counts, changes in groups
        ]


def _surprise(step: Step) -> str:
    """Return what an update changes beside a file's bytes, or nothing."""
    if not (step.change == "updated" and step.entry.kind == "file" and step.old):
        return ""
    if stat.S_ISLNK(step.old.st_mode):
        return "the file takes the place of a link"
    mode = stat.S_IMODE(step.old.st_mode)
    return (
        "" if mode == step.entry.mode else f"its mode goes from {mode:o} to the source's {step.entry.mode:o}"
    )


def _path_of(dest: str, ctx: p2pmr.Context) -> bytes:
    """Return the absolute path that DEST stands for on this peer."""
    if "{peer}" in dest and not is_inside(ctx.peer.name.encode()):
        raise p2pmr.Failed("its name cannot stand for {peer}, since that would lead to another folder")
    path = os.path.expanduser(dest.replace("{peer}", ctx.peer.name))
    return os.fsencode(path if os.path.isabs(path) else os.path.join(ctx.cwd or os.getcwd(), path))


@contextlib.contextmanager
def _deferring_stop() -> Iterator[Callable[[], None]]:
    """Hold back the SIGTERM of a stop or a deadline, and yield a function that raises once it has come.

    So the block is never interrupted while it cleans up.
    """
    came: list[int] = []

    def check() -> None:
        if came:
            raise SystemExit

    before = signal.signal(signal.SIGTERM, lambda number, _: came.append(number))
    try:
        yield check
    finally:
        signal.signal(signal.SIGTERM, before)
        if came:
            signal.raise_signal(signal.SIGTERM)
