"""`p2pmr pool`."""

from typing import TYPE_CHECKING

import click

from p2pmr.cli import options
from p2pmr.errors import Unreachable

if TYPE_CHECKING:
    from p2pmr.queries.local_pool.detached import Record


@click.group()
def pool() -> None:
    """Keep a pool of peers on this machine. Other commands then use it."""


@pool.command()
@click.argument("size", metavar="N", type=int)
@options.tasks
@options.data_dirs
@options.as_json
def up(size: int, tasks: tuple[str, ...], data_dirs: tuple[str, ...], as_json: bool) -> int:
    """Start N peers in the background."""
    from p2pmr.queries.local_pool import detached, local

    return _show(detached.up(local.plan_for(size, tasks, data_dirs)), as_json)


@pool.command()
@options.as_json
def status(as_json: bool) -> int:
    """Show the peers, and which of them are running."""
    from p2pmr.queries.local_pool import detached

    if record := detached.current():
        return _show(record, as_json)
    raise Unreachable("no local pool is up; `p2pmr pool up N` starts one")


@pool.command()
def down() -> None:
    """End the peers."""
    from p2pmr.queries.local_pool import detached

    record = detached.down()
    click.echo(f"ended the pool of {len(record.peers)}" if record else "no local pool is up", err=True)


def _show(record: "Record", as_json: bool) -> int:
    from p2pmr.cli import output
    from p2pmr.queries.local_pool import detached

    running = detached.running_pids(record)
    rows = [
        {"name": p.name, "address": p.address, "pid": p.pid, "running": p.pid in running}
        for p in record.peers
    ]
    output.show_records(rows, as_json)
    return int(len(running) < len(rows))
