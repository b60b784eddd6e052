"""The `exec` task."""

from typing import Annotated, Any

import msgspec

import p2pmr
from p2pmr.queries.execution.command import Command, Outcomes, groups_of


class Exec(p2pmr.Task):
    """Run a command, and group the peers whose output and exit code are equal.

    Only peers that were started with --allow-exec run it. `p2pmr exec` is the command for this task.
    """

    name = "exec"
    runs_code = True

    class Args(Command):
        live: Annotated[bool, msgspec.Meta(description="Emit the output as it comes.")] = False

    async def map(self, ctx: p2pmr.Context) -> Outcomes:
        args = ctx.map_arg
        # The time to report what it printed. The peers of a local pool all do so on the same cores.
        spare = min(0.1 * ctx.time_left, 0.25 + (0.01 * ctx.pool_size if ctx.cwd else 0))
        unended: set[str] = set()

        def emit(stream: str, data: bytes) -> None:
            ctx.emit([stream, data])
            unended.discard(stream) if data.endswith(b"\n") else unended.add(stream)

        if args.live and not ctx.streaming:
            raise p2pmr.BadInput("`live` needs a caller that takes items, such as `client.stream`")
        ran = await args.run(
            ctx.peer.name,
            timeout=ctx.time_left - spare,
            linger=min(spare / 2, 0.125),
            max_output=args.output_limit(ctx.pool_size),
            cwd=ctx.cwd,
            on_output=emit if args.live else None,
            drain=ctx.drain if args.live else None,
        )
        for stream in sorted(unended):
            ctx.emit([stream, b""])  # no more of its last line will come
        outcomes: Outcomes = {
            (ran.exit_code, ran.stdout, ran.stderr, ran.stdout_sha256, ran.stderr_sha256): [ctx.peer.name]
        }
        if ran.left_open:
            ctx.note("the command left a process running; what that prints later is not shown")
        if ran.timed_out or ran.cancelled:
            why = "the command timed out, and was killed" if ran.timed_out else "the command was stopped"
            raise p2pmr.Failed(why, outcomes if ran.stdout or ran.stderr else None)
        return outcomes

    def reduce(self, ctx: p2pmr.Context, acc: Outcomes, value: Outcomes) -> Outcomes:
        for outcome, peers in value.items():
            acc.setdefault(outcome, []).extend(peers)
        return acc

    def finish(self, ctx: p2pmr.Context, acc: Outcomes) -> list[dict[str, Any]]:
        return groups_of(acc)
