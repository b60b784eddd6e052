"""What `exec` and detached commands share: the arguments, the way to run them, and the groups of outcomes."""

import contextlib
import os
import re
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import msgspec

from p2pmr.common import names
from p2pmr.errors import BadInput
from p2pmr.queries.node.query import MAX_TIMEOUT

if TYPE_CHECKING:
    from p2pmr.process.commands import Completed

OUTPUT_BYTES = 1 << 20
POOL_OUTPUT_BYTES = 32 << 20
"""Shared among the peers by default, so that the fold stays a legal value even if all differ."""
MAX_INPUT_BYTES = 15 << 20
"""The most of a script and its input together, since they travel in one argument with the command."""
_DIGESTS = ("stdout_sha256", "stderr_sha256")

Outcomes = dict[tuple[Any, ...], list[str]]
"""The peers for each exit code, stdout, stderr, and digest of either stream if it was cut."""


class Command(msgspec.Struct):
    command: Annotated[list[str], msgspec.Meta(min_length=1, description="The program and its arguments.")]
    shell: Annotated[bool, msgspec.Meta(description="Join the words, and give them to /bin/sh.")] = False
    stdin: Annotated[Any, msgspec.Meta(description="The program's input, as text or bytes.")] = b""
    max_output: Annotated[
        Annotated[int, msgspec.Meta(ge=0, le=POOL_OUTPUT_BYTES)] | None,
        msgspec.Meta(description="The bytes to keep of each of a peer's two streams."),
    ] = None
    script: Annotated[
        Any, msgspec.Meta(description="The program itself, as text or bytes. The first word is its name.")
    ] = None

    def __post_init__(self) -> None:
        self.stdin, self.script = as_bytes(self.stdin), as_bytes(self.script)
        if not isinstance(self.stdin, bytes):
            raise ValueError("stdin must be text or bytes")
        if not isinstance(self.script, bytes | None):
            raise ValueError("script must be text or bytes")
        if self.shell and self.script is not None:
            raise ValueError("a script runs by its #! line or by sh, so it takes no `shell`")
        if any(b"\0" in as_bytes(word) for word in self.command):
            raise ValueError("a command cannot hold a NUL byte")

    def output_limit(self, peers: int) -> int:
        return default_max_output(peers) if self.max_output is None else self.max_output

    async def run(self, peer: str, **options: Any) -> "Completed":
        """Run the command on this peer, and return also if cancelled. `options` are for `run_command`."""
        from p2pmr.process.commands import run_command

        words = ["/bin/sh", "-c", " ".join(self.command)] if self.shell else self.command
        with contextlib.ExitStack() as cleanup:
            folder = b""
            if self.script is not None:
                from p2pmr.process import scripts

                start = cleanup.enter_context(scripts.command_for(self.script, words[0]))
                words, folder = [*start, *words[1:]], os.fsencode(os.path.dirname(start[-1]) + "/")
            env = {"P2PMR_PEER_NAME": peer, "P2PMR_PYTHON": sys.executable}
            ran = await run_command(words, return_on_cancel=True, stdin=self.stdin, env=env, **options)
        # A script's folder has a random name, which would keep equal errors apart.
        return ran._replace(stderr=ran.stderr.replace(folder, b"")) if folder else ran


class DetachedCommand(Command, kw_only=True):
    id: Annotated[str, msgspec.Meta(description="A new id for it: 24 random hexadecimal digits.")]
    timeout: Annotated[
        float, msgspec.Meta(gt=0, le=MAX_TIMEOUT, description="The seconds after which it is ended.")
    ] = MAX_TIMEOUT

    def __post_init__(self) -> None:
        super().__post_init__()
        check_id(self.id)


def check_size(args: Mapping[str, Any]) -> None:
    """Raise BadInput if the script and the input in these arguments are too large to send."""
    sizes = {key: len(data) for key in ("script", "stdin") if isinstance(data := args.get(key), str | bytes)}
    if sum(sizes.values()) > MAX_INPUT_BYTES:
        what = " with ".join("the input" if key == "stdin" else "the script" for key in sizes)
        raise BadInput(
            f"{what} is past the limit of {MAX_INPUT_BYTES >> 20} MiB; send it with `p2pmr copy` first"
        )


def check_id(text: object) -> None:
    if not (isinstance(text, str) and re.fullmatch("[0-9a-f]{24}", text)):
        raise BadInput(f"{text!r:.60} is not the id of a detached command, which has 24 of 0-9 and a-f")


def default_max_output(peers: int) -> int:
    return min(OUTPUT_BYTES, POOL_OUTPUT_BYTES // peers)


def groups_of(outcomes: Outcomes, more: Sequence[str] = ()) -> list[dict[str, Any]]:
    """Return the groups of peers with equal outcomes, the largest first. `more` names their other items."""
    return [
        {
            "peers": names.in_order(peers),
            **dict(zip(more, rest[2:], strict=True)),
            "exit_code": exit_code,
            "stdout": stdout.decode(errors="surrogateescape"),
            "stderr": stderr.decode(errors="surrogateescape"),
            "truncated": any(rest[:2]),
            **{key: digest for key, digest in zip(_DIGESTS, rest, strict=False) if digest},
        }
        for (exit_code, stdout, stderr, *rest), peers in sorted(outcomes.items(), key=_largest_first)
    ]


def as_bytes(text: Any) -> Any:
    """Return text as bytes, and anything else as it is."""
    return text.encode(errors="surrogateescape") if isinstance(text, str) else text


def _largest_first(group: tuple[Any, list[str]]) -> Any:
    return -len(group[1]), min(map(names.order_key, group[1]))
