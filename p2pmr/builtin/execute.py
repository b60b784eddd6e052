"""The `exec` task."""

from typing import Annotated, Any

import msgspec

import p2pmr

OUTPUT_BYTES = 1 << 20
POOL_OUTPUT_BYTES = 32 << 20
"""Shared among the peers by default, so that the fold stays a legal value even if all differ."""
_DIGESTS = ("stdout_sha256", "stderr_sha256")

Outcomes = dict[tuple[int, bytes, bytes, str, str], list[str]]
"""The peers for each exit code, stdout, stderr, and digest of either stream if it was cut."""


class Exec(p2pmr.Task):
    """Run a command, and group the peers whose output and exit code are equal.

    Only peers that were started with --allow-exec run it. `p2pmr exec` is the command for this task.
    """

    name = "exec"
    runs_code = True

    class Args(msgspec.Struct):
        command: Annotated[
            list[str], msgspec.Meta(min_length=1, description="The program and its arguments.")
        ]
        shell: Annotated[bool, msgspec.Meta(description="Join the words, and give them to /bin/sh.")] = False
        stdin: Annotated[Any, msgspec.Meta(description="The program's input, as text or bytes.")] = b""
        max_output: Annotated[
            Annotated[int, msgspec.Meta(ge=0, le=POOL_OUTPUT_BYTES)] | None,
            msgspec.Meta(description="The bytes to keep of each of a peer's two streams."),
        ] = None
        live: Annotated[bool, msgspec.Meta(description="Emit the output as it comes.")] = False

        def __post_init__(self) -> None:
            self.stdin = _to_bytes(self.stdin) if isinstance(self.stdin, str) else self.stdin
            if not isinstance(self.stdin, bytes):
                raise ValueError("stdin must be text or bytes")
            if any(b"\0" in _to_bytes(word) for word in self.command):
                raise ValueError("a command cannot hold a NUL byte")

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
        ran = await p2pmr.run_command(
            ["/bin/sh", "-c", " ".join(args.command)] if args.shell else args.command,
            timeout=ctx.time_left - spare,
            linger=min(spare / 2, 0.125),
            return_on_cancel=True,
            max_output=default_max_output(ctx.pool_size) if args.max_output is None else args.max_output,
            stdin=args.stdin,
            env={"P2PMR_PEER_NAME": ctx.peer.name},
            cwd=ctx.cwd,
            on_output=emit if args.live else None,
            drain=ctx.drain if args.live else None,
        )
        for stream in sorted(unended):
            ctx.emit([stream, b""])  # no more of its last line will come
        outcomes = {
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
        """Return the groups of peers with equal outcomes, the largest first."""
        return [
            {
                "peers": p2pmr.names.in_order(peers),
                "exit_code": exit_code,
                "stdout": stdout.decode(errors="surrogateescape"),
                "stderr": stderr.decode(errors="surrogateescape"),
                "truncated": any(digests),
                **{key: digest for key, digest in zip(_DIGESTS, digests, strict=True) if digest},
            }
            for (exit_code, stdout, stderr, *digests), peers in sorted(acc.items(), key=_largest_first)
        ]


def default_max_output(peers: int) -> int:
    return min(OUTPUT_BYTES, POOL_OUTPUT_BYTES // peers)


def _largest_first(group: tuple[Any, list[str]]) -> Any:
    return -len(group[1]), min(map(p2pmr.names.order_key, group[1]))


def _to_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
