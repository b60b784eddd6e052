"""`p2pmr members` and `p2pmr forget`."""

import click

from p2pmr.cli import suggestions
from p2pmr.cli.query_options import QueryOptions, query_options


@click.command()
@query_options("on", "as_json")
def members(opts: QueryOptions) -> None:
    """List the peers that a query expects, and the version of p2pmr that each runs."""
    from p2pmr.cli import output
    from p2pmr.common import names

    with opts.client() as client:
        listed = client.members(opts.on)
    found = sorted(listed, key=lambda member: names.order_key(member.name))
    if opts.as_json:
        output.show_json([member._asdict() for member in found])
    else:
        rows = [
            [m.name, m.address, m.status, m.version, " ".join(map("=".join, m.tags.items()))] for m in found
        ]
        output.show_table(["name", "address", "status", "version", "tags"], rows)
    if listed.scope:
        output.say(output.limit(listed.scope), err=True)


@click.command()
@query_options("peers")
@click.argument("names", metavar="NAME...", nargs=-1, required=True, shell_complete=suggestions.peer)
def forget(opts: QueryOptions, names: tuple[str, ...]) -> None:
    """Stop expecting dead or stopped peers. One that comes back is a member again."""
    with opts.client() as client:
        client.forget(*names)
    click.echo(f"forgot {', '.join(names)}", err=True)
