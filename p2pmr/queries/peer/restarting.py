"""Restarts a peer in place: its process runs its command again, and so loads the code that is now on disk.

The process keeps its id, so systemd, a container and a pool's launcher need not know. The old program hands
its port and its table to the new one, which may be of a later release, in a file that has no name.
"""

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import IO, Any

import msgspec

from p2pmr.common import VERSION, installation, logs
from p2pmr.errors import Failed
from p2pmr.process.process_tree import await_stops
from p2pmr.queries.execution import catalog
from p2pmr.queries.net import protocol
from p2pmr.queries.node.table import Member
from p2pmr.queries.peer.registry import AdminTask
from p2pmr.queries.task import Context, Task

CHECK = "--check"
"""Added to a peer's command, this makes it load all that it needs, print `CHECKED`, and exit."""
CHECKED = f"the peer can start, with p2pmr {VERSION} and protocol {protocol.VERSION}"
"""The peer of an earlier release reads the last word."""
_HANDOVER = "P2PMR_HANDOVER"


class Handover(msgspec.Struct, frozen=True):
    port: int
    members: tuple[Member, ...]


class Restarter:
    """Restarts this process, which holds one peer and nothing else. Make it before any child is started."""

    def __init__(self, command: Sequence[str]) -> None:
        self._command = command
        self._file: IO[bytes] | None = None
        self.handover: Handover | None = None
        """What the last program of this process left, and in the end what this one leaves."""
        installation.guard_imports()
        if descriptor := os.environ.pop(_HANDOVER, ""):
            with open(int(descriptor), "rb") as file:
                self.handover = msgspec.msgpack.decode(file.read(), type=Handover)
            with contextlib.suppress(ChildProcessError):  # the children that the last program killed
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass

    def ask(self) -> None:
        """Make `restart_if_asked` restart. Raises OSError if there is no room for the handover."""
        import tempfile

        self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115

    @property
    def is_asked(self) -> bool:
        return self._file is not None

    async def check(self, timeout: float) -> int:
        """Return the protocol that the peer would speak next. Raises Failed if it would not start."""
        from p2pmr.process.commands import run_command

        ran = await run_command([*self._command, CHECK], timeout=timeout, max_output=1 << 20)
        if ran.exit_code:
            said = ran.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"exit {ran.exit_code}"
            why = "its check timed out" if ran.timed_out else f"it would not start again: {said}"
            raise Failed(f"not restarted, since {why}")
        return int(ran.stdout.split()[-1])

    def restart_if_asked(self) -> None:
        """Replace this program, after its peer has left."""
        if self._file:
            logs.info("restarting")
            await_stops()
            self._file.write(msgspec.msgpack.encode(self.handover))
            self._file.seek(0)
            os.set_inheritable(self._file.fileno(), True)
            os.execve(
                self._command[0], list(self._command), {**os.environ, _HANDOVER: str(self._file.fileno())}
            )


def load_what_a_restart_needs() -> None:
    """Import what `count`, `exec` and a restart use, so that they work once p2pmr is replaced on disk."""
    from importlib import import_module

    tasks = "builtin.census", "builtin.execute"
    for name in (*tasks, "process.commands", "process.scripts", "queries.execution.arguments"):
        import_module(f"p2pmr.{name}")


def task(
    restarter: Restarter | None, boot: int, end_peer: Callable[[], None], detached: Callable[[], list[str]]
) -> type[Task]:
    """Return the task that restarts this peer. `detached` gives the ids of its running detached commands."""

    class Restart(AdminTask):
        """Takes one step of a restart. The argument has the boot of each peer that has passed its check.

        A peer that is not named checks. One that is named with its own boot restarts, and so only once.
        """

        name = catalog.RESTART
        runs_code = True

        async def map(self, ctx: Context) -> Any:
            if restarter is None:
                raise Failed("it is a p2pmr.Peer in another program, which only you can restart")
            old_boot, next_protocol = ctx.map_arg.get(ctx.peer.name), protocol.VERSION
            if old_boot is None:
                next_protocol = await restarter.check(0.8 * ctx.time_left)
                if ids := detached():
                    raise Failed(
                        f"not restarted, since that would end the detached command {ids[0]}; "
                        "wait for it, or end it with `p2pmr stop`"
                    )
            elif old_boot == boot:
                restarter.ask()
                end_peer()
            return {(boot, VERSION, next_protocol, ctx.peer.address): [ctx.peer.name]}

    return Restart
