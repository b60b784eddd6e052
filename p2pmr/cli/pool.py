"""`p2pmr pool`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from p2pmr.cli import options, peer_options, suggestions
from p2pmr.errors import BadInput, Unreachable

if TYPE_CHECKING:
    from p2pmr.queries.local_pool.detached import Record

_timeout = click.option(
    "--timeout",
    type=click.FloatRange(0, 1e6, min_open=True),
    metavar="SECONDS",
    help="How long a host may be silent. [default: 30]",
)
_hostfile = click.option("--hostfile", type=Path, metavar="FILE", help="Hosts as for --ssh, one to a line.")


@click.group()
def pool() -> None:
    """Keep a pool of peers, on this machine or on hosts. Other commands then use it."""


@pool.command()
@click.argument("size", metavar="[N]", type=int, required=False)
@click.option("--ssh", metavar="HOSTS", multiple=True, help="Such as 'web[01-20],admin@db1'. May repeat.")
@_hostfile
@click.option("--slurm", is_flag=True, help="A peer on each node of this allocation, until it ends.")
@click.option("--install", metavar="WHEEL", help="Install this wheel of p2pmr for your user on the hosts.")
@click.option("--python", metavar="PATH", help="The hosts' Python that has, or gets, p2pmr.")
@click.option("--ssh-command", metavar="COMMAND", help="Such as 'ssh -F lab.conf'. [default: ssh]")
@click.option(
    "--port", type=click.IntRange(1, 65535), metavar="N", help="[default: the first free one from 7470]"
)
@click.option("--network", metavar="CIDR", help="The hosts' network for the pool, such as 10.1.0.0/16.")
@peer_options.declare("tags", "data_dirs", "shared_dirs", "tasks", "config", from_environment=False)
@click.option(
    "--allow-exec/--no-allow-exec", default=None, help="Let operators run commands and jobs. [default: yes]"
)
@click.option("--confined", is_flag=True, help="Give the peers keys on which limited operators may run code.")
@_timeout
@options.as_json
def up(size: int | None, as_json: bool, **given: Any) -> int:
    """Start N peers on this machine, or one on each of several hosts.

    On hosts, running it again starts the peers that do not run, and adds hosts. With no N and no hosts it
    mends the whole pool.
    """
    if size is None:
        from p2pmr.cli import host_pool

        return host_pool.up(as_json, **given)
    from p2pmr.queries.host_pool import record
    from p2pmr.queries.local_pool import detached, local

    plan = local.plan_for(size, given.pop("tasks"), given.pop("data_dirs"))
    context = click.get_current_context()
    for option in (each for each in context.command.params if each.name in given):
        if context.get_parameter_source(option.name or "") is not click.core.ParameterSource.DEFAULT:
            raise BadInput(f"{option.opts[0]} is for a pool on hosts, so it cannot go with N")
    if (hosts := record.current()) and hosts.members and hosts.allocation == record.this_allocation():
        raise BadInput("a pool on hosts is up already; `p2pmr pool down` ends it")
    return _show(detached.up(plan), as_json)


@pool.command()
@options.as_json
def status(as_json: bool) -> int:
    """Show the peers, and which of them are running."""
    from p2pmr.cli import host_pool
    from p2pmr.queries.host_pool import record
    from p2pmr.queries.local_pool import detached

    if local := detached.current():
        return _show(local, as_json)
    if (hosts := record.current()) and hosts.hosts:
        return host_pool.status(hosts, as_json)
    raise Unreachable("no local pool is up, and none on hosts; `p2pmr pool up` starts one")


@pool.command()
@click.option(
    "--ssh",
    metavar="HOSTS",
    multiple=True,
    shell_complete=suggestions.host,
    help="Take only these hosts out of the pool.",
)
@_hostfile
@click.option("--force", is_flag=True, help="Forget the hosts that cannot be reached.")
@_timeout
def down(ssh: tuple[str, ...], hostfile: Path | None, force: bool, timeout: float | None) -> int:
    """End the peers."""
    from p2pmr.cli import host_pool
    from p2pmr.queries.host_pool import record
    from p2pmr.queries.local_pool import detached

    if not (ssh or hostfile) and (local := detached.down()):
        click.echo(f"ended the pool of {len(local.peers)}", err=True)
    elif (hosts := record.current()) and hosts.hosts:
        return host_pool.down(hosts.allocation, ssh, hostfile, force, timeout)
    else:
        click.echo("no pool on hosts is up" if ssh or hostfile else "no local pool is up", err=True)
    return 0


@pool.command(hidden=True)
def agent() -> None:
    """Start or stop this host's peer, as `pool up` or `pool down` asks on stdin."""
    from p2pmr.cli import peer
    from p2pmr.queries.host_pool import agent

    agent.main(lambda bundle, joined: peer.run({"bundle": bundle, "config": None}, joined=joined))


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
