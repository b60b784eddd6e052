"""`p2pmr tasks` and `p2pmr task`."""

from collections import Counter
from typing import TYPE_CHECKING

import click

from p2pmr.cli import suggestions
from p2pmr.cli.query_options import QueryOptions, query_options
from p2pmr.common import names
from p2pmr.errors import UnknownTask

if TYPE_CHECKING:
    from p2pmr.queries.result import Result

_install_options = query_options("on", "alive", "timeout")


@click.command()
@query_options("on", "alive", "timeout", "as_json")
def tasks(opts: QueryOptions) -> int:
    """List the pool's tasks, and which peers have which version."""
    from p2pmr.cli import output
    from p2pmr.queries.execution import catalog

    with opts.client() as client:
        result = opts.run(client, catalog.LIST)
    rows = [
        {"name": name, "version": version, "peers": names.in_order(peers), "summary": summary}
        for (name, version, summary), peers in sorted((result.value or {}).items())
    ]
    if not opts.as_json:
        rows = [
            {**row, "peers": "all" if len(row["peers"]) == result.answered else names.as_target(row["peers"])}
            for row in rows
        ]
    output.show_records(rows, opts.as_json)
    if differing := [name for name, versions in Counter(row["name"] for row in rows).items() if versions > 1]:
        output.say(f"versions differ: {', '.join(differing)}", err=True)
    return 0 if result.complete else output.show_summary(result)


@click.group()
def task() -> None:
    """Keep tasks on the peers that allow exec, with no restart."""


@task.command()
@_install_options
@click.argument("file", metavar="FILE.py[:NAME]")
def install(opts: QueryOptions, file: str) -> int:
    """Install the file's tasks, in place of any earlier version. Peers that join later get them too."""
    from p2pmr.cli import output
    from p2pmr.queries.execution import shipping

    found = shipping.tasks_in(file)
    result = _send_records(opts, {each.name: shipping.pack(each) for each in found})
    for each in found if result.value else ():
        output.say(f"installed {each.name}, version {each.version}, on {names.as_target(result.value[True])}")
    return output.show_summary(result)


@task.command()
@_install_options
@click.argument("name", shell_complete=suggestions.task)
def remove(opts: QueryOptions, name: str) -> int:
    """Remove an installed task. Queries that have begun go on."""
    from p2pmr.cli import output

    result = _send_records(opts, {name: b""})
    if removed := (result.value or {}).get(True):
        output.say(f"removed {name} from {names.as_target(removed)}")
    elif result.complete:
        raise UnknownTask(f"no peer has a task named {name!r}")
    return output.show_summary(result)


def _send_records(opts: QueryOptions, codes: dict[str, bytes]) -> "Result":
    from p2pmr.queries.execution import catalog, shipping

    with opts.client() as client:
        latest = client.run(catalog.LATEST_INSTALL, alive=True, timeout=opts.timeout, partial=True).value
        given = shipping.time_after(latest or 0.0)
        records = [shipping.InstallRecord(name, code, opts.on, given) for name, code in codes.items()]
        return opts.run(client, catalog.INSTALL, [shipping.signed(client.credentials, r) for r in records])
