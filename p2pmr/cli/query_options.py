"""The options that the query commands share, and the client and the queries that those describe."""

import contextlib
import dataclasses
import signal
import threading
from collections.abc import Callable, Iterator
from functools import wraps
from importlib import import_module
from typing import TYPE_CHECKING, Any

import click

from p2pmr.cli import options
from p2pmr.cli.signals import LOSS_SIGNALS, on_signals
from p2pmr.common import names
from p2pmr.errors import BadInput

if TYPE_CHECKING:
    from p2pmr.cli.items import Show
    from p2pmr.queries.client import Client
    from p2pmr.queries.client.request import Runnable
    from p2pmr.queries.net.stopper import Progress
    from p2pmr.queries.result import MemberInfo, Result

IDLE_SECONDS = 0.1
"""How often `show_items` is called with no items while none come, so that it can print what it held back."""


@dataclasses.dataclass(frozen=True)
class QueryOptions:
    peers: tuple[str, ...] = ()
    bundle: str | None = None
    insecure: bool = False
    as_json: bool = False
    on: str | None = None
    alive: bool = False
    timeout: float = 60.0
    local: int | None = None
    tasks: tuple[str, ...] = ()
    dry_run: bool = False

    @contextlib.contextmanager
    def addresses(self) -> Iterator[tuple[str, ...] | None]:
        """Yield the addresses to call, or None for the default. With --local, start that pool first."""
        if self.local is None:
            yield self.peers or None
            return
        if self.peers or self.insecure or self.bundle:
            raise BadInput("--local starts a pool of its own, so it takes no --peer, --bundle or --insecure")
        from p2pmr.queries.local_pool import LocalPool

        starting = LocalPool(self.local, tasks=self.tasks)
        # gRPC is imported while this thread waits for the peers.
        threading.Thread(target=import_module, args=["p2pmr.queries.client.clients"]).start()
        with starting as pool:
            yield (pool.peers[0].address,)

    @contextlib.contextmanager
    def client(self) -> Iterator["Client"]:
        with self.addresses() as addresses:
            from p2pmr.queries.client import Client

            with Client(addresses, bundle=self.bundle, insecure=self.insecure) as client:
                yield client

    def run(
        self,
        client: "Client",
        task: "Runnable",
        map_arg: Any = None,
        first_signal: Callable[[], None] | None = None,
        stop_if_unread: bool = False,
        show_items: "Show | None" = None,
        new_bar: Callable[[], contextlib.AbstractContextManager["Progress | None"]] | None = None,
        prints_items: bool = True,
        **more: Any,
    ) -> "Result":
        """Run a query with a progress bar. A signal stops it, and lets its answer come.

        A command must not end halfway because its caller is lost, so of the signals only Ctrl-C stops `exec`.
        With `show_items` the query streams, and `more` may have the options of `Client.stream`.
        """
        from p2pmr.cli import output, stdio
        from p2pmr.queries.net.stopper import Stopper

        stopper = Stopper()
        given = {"on": self.on, "alive": self.alive, "timeout": self.timeout, **more}
        steps = [first_signal, stopper.stop] if first_signal else [stopper.stop]
        signals = [signal.SIGINT, *(() if task == "exec" else LOSS_SIGNALS)]
        has_items, drawing = False, threading.Lock()

        def stop_unread() -> None:
            if not stopper.stopped:
                stopper.stop()
                output.say("p2pmr: stopping, since nothing reads the output", err=True)

        def progress(answered: int, expected: int) -> None:
            if (stop_if_unread or has_items) and stdio.output_is_closed():
                stop_unread()
            with drawing:  # a stream calls this from its own thread
                if bar and not has_items:
                    bar(answered, expected)

        given.update(partial=True, progress=progress, stopper=stopper)
        with on_signals(*steps, signals=signals), contextlib.ExitStack() as bar_shown:
            bar = bar_shown.enter_context((new_bar or output.progress_bar)())
            if show_items is None:
                return client.run(task, map_arg, **given)
            stream = client.stream(task, map_arg, **given)
            with contextlib.closing(stream.batches(IDLE_SECONDS)) as batches:
                for batch in batches:
                    if batch and prints_items and not has_items:
                        with drawing:
                            has_items = True
                            bar_shown.close()
                    try:
                        show_items(batch)
                    except BrokenPipeError:
                        stop_unread()
            return stream.result

    def show_who_would_run(self, client: "Client", task: str) -> int:
        from p2pmr.cli import output

        members = client.members(self.on, self.alive, task)
        absent = absentees(members)
        would_run = names.in_order(member.name for member in members if member.name not in absent)
        if self.as_json:
            output.show_json({"peers": would_run, "missing": names.in_order(absent)})
        else:
            output.say(names.as_target(would_run))
            groups = output.grouped(absent)
            notes = (f"; {with_cause(status, task)}: {names.as_target(some)}" for status, some in groups)
            limit = f"; {output.limit(members.scope)}" if members.scope else ""
            output.say(f"{len(would_run)} would run{limit}{''.join(notes)}", err=True)
        return int(bool(absent))


def with_cause(status: str, task: str) -> str:
    """Return a member's status, and if it is unable to run the task, why."""
    cause = (
        "not started with --allow-exec"
        if task in ("exec", "copy")
        else "lacks the task, or --allow-exec for it"
    )
    return f"{status} ({cause})" if status == "unable" else status


def absentees(members: list["MemberInfo"]) -> dict[str, str]:
    return {member.name: member.status for member in members if member.status not in ("alive", "suspect")}


_OPTIONS = {
    "peers": options.peers,
    "bundle": options.bundle,
    "local": click.option("--local", type=int, metavar="N", help="Start N peers for this command alone."),
    "tasks": options.tasks,
    "on": options.target("Only these peers: 'web[01-20],db1', 'role=web and not web0*'."),
    "alive": click.option("--alive", is_flag=True, help="Leave out peers that are dead or stopped."),
    "dry_run": click.option("--dry-run", is_flag=True, help="List who would run, and run nothing."),
    "timeout": options.timeout,
    "as_json": options.as_json,
    "insecure": options.insecure,
}


def query_options(*chosen: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Give a command these options, or all, and pass them to it as one first argument."""
    names = [name for name in _OPTIONS if not chosen or name in (*chosen, "peers", "bundle", "insecure")]

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(command)
        def gather(**given: Any) -> Any:
            opts = QueryOptions(**{name: given.pop(name) for name in names})
            return command(opts, **given)

        decorated: Callable[..., Any] = gather
        for name in reversed(names):
            decorated = _OPTIONS[name](decorated)
        return decorated

    return decorate
