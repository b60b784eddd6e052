"""The commands that call a pool."""

import contextlib
import signal
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from p2pmr.cli import options
from p2pmr.errors import BadInput

if TYPE_CHECKING:
    from p2pmr.client import Client
    from p2pmr.net.asking import Stopper


class _KeepsSeparator(click.Command):
    """Click drops `--`, but the task's own parser needs it too."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "--" in args:
            args.insert(args.index("--"), "--")
        return super().parse_args(ctx, args)


@click.command(cls=_KeepsSeparator, add_help_option=False, context_settings={"ignore_unknown_options": True})
@options.peers
@click.option("--local", type=int, metavar="N", help="Start N peers for this command alone.")
@options.tasks
@click.option("--on", metavar="TARGET", help="Only these peers: web[01-20],db1 or role=web.")
@click.option("--alive", is_flag=True, help="Leave out peers that are known to be dead.")
@click.option(
    "--timeout", default=60.0, show_default=True, metavar="SECONDS", help="The reply comes by then."
)
@options.as_json
@click.option("--map-arg", metavar="JSON", help="The argument of map, in place of or beside ARGs.")
@click.option("--gen-arg", metavar="JSON", help="The argument of generate_tree.")
@click.option("--reduce-arg", metavar="JSON", help="The argument of reduce.")
@options.insecure
@click.option("--help", "wants_help", is_flag=True, help="Show this message, or after TASK the task's own.")
@click.argument("words", metavar="TASK [ARG]...", nargs=-1, type=click.UNPROCESSED)
def run(
    peers: tuple[str, ...],
    local: int | None,
    tasks: tuple[str, ...],
    as_json: bool,
    insecure: bool,
    wants_help: bool,
    words: tuple[str, ...],
    **given: Any,
) -> int:
    """Run TASK on every peer and print the folded answer. Ctrl-C prints what is folded so far."""
    context = click.get_current_context()
    if words[:1] == ("--",):
        words = words[1:]
    if words[:1] == ("-h",) or (wants_help and not words):
        click.echo(context.get_help())
        return 0
    if not words:
        raise BadInput("run needs a TASK; `p2pmr run --help` says more")
    if words[0].startswith("-"):
        raise click.NoSuchOption(words[0])
    if local is not None and (peers or insecure):
        raise BadInput("--local starts a pool of its own, so it takes neither --peer nor --insecure")

    from p2pmr.cli import output, task_arguments

    task, words = words[0], words[1:]
    for name in ("map_arg", "gen_arg", "reduce_arg"):
        given[name] = task_arguments.from_json(f"--{name.replace('_', '-')}", given[name])
    if wants_help:
        click.echo(task_arguments.help_for(_describe(task, tasks, None if local else peers, insecure)))
        return 0
    with contextlib.ExitStack() as stack:
        if local is not None:
            from p2pmr.pool import LocalPool

            peers = (stack.enter_context(LocalPool(local, tasks=tasks)).peers[0].address,)
        elif tasks:
            given["version"] = _describe(task, tasks, peers, insecure).version
        client = stack.enter_context(_client(peers, insecure))
        if words:
            given["map_arg"] = task_arguments.parse(client.tasks(task)[0], words, given["map_arg"])
        with _stop_on_signals() as stopper, output.progress_bar() as progress:
            form: Any = "json" if as_json else "rendered"
            result = client.run(task, partial=True, form=form, progress=progress, stopper=stopper, **given)
    output.show_result(result, as_json)
    return 0 if result.complete else 1


@click.command()
@options.peers
@options.insecure
@options.as_json
def members(peers: tuple[str, ...], insecure: bool, as_json: bool) -> None:
    """List the peers that a query expects."""
    from p2pmr.cli import output

    with _client(peers, insecure) as client:
        found = sorted(client.members(), key=lambda member: output.natural(member.name))
    if as_json:
        output.show_records([member._asdict() for member in found], as_json)
    else:
        rows = [[m.name, m.address, m.status, " ".join(map("=".join, m.tags.items()))] for m in found]
        output.show_table(["name", "address", "status", "tags"], rows)


@click.command()
@options.peers
@options.insecure
@options.as_json
def tasks(peers: tuple[str, ...], insecure: bool, as_json: bool) -> None:
    """List the tasks that the peer has."""
    from p2pmr.cli import output

    with _client(peers, insecure) as client:
        found = client.tasks()
    rows = [
        {"name": task.name, "version": task.version, "summary": task.help.partition("\n")[0]}
        for task in found
    ]
    output.show_records(rows, as_json)


@click.command()
@options.peers
@options.insecure
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
def forget(peers: tuple[str, ...], insecure: bool, names: tuple[str, ...]) -> None:
    """Stop expecting dead peers. One that comes back is a member again."""
    with _client(peers, insecure) as client:
        client.forget(*names)
    click.echo(f"forgot {', '.join(names)}", err=True)


def _client(peers: tuple[str, ...], insecure: bool) -> "Client":
    from p2pmr.client import Client

    return Client(peers or None, insecure=insecure)


def _describe(task: str, files: tuple[str, ...], peers: tuple[str, ...] | None, insecure: bool) -> Any:
    """The task as this machine has it, or else as the pool does. With `peers` None there is no pool."""
    from p2pmr.running import catalog

    known = catalog.discover(files) if files or not peers else {}
    if task in known:
        return known[task]
    if peers is None:
        raise catalog.unknown_task(task, known)
    with _client(peers, insecure) as client:
        return client.tasks(task)[0]


@contextlib.contextmanager
def _stop_on_signals() -> Iterator["Stopper"]:
    """The first signal stops the query and lets its answer come. A second one ends the command."""
    from p2pmr.net.asking import Stopper

    stopper = Stopper()

    def stop(*_: object) -> None:
        if stopper.stopped:
            raise KeyboardInterrupt
        stopper.stop()

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stopper
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
