"""`p2pmr members` and `p2pmr forget`."""

import click

from p2pmr.cli.calling import Calling, calls_pool


@click.command()
@calls_pool("on", "as_json")
def members(calling: Calling) -> None:
    """List the peers that a query expects."""
    from p2pmr.cli import output
    from p2pmr.common import names

    with calling.client() as client:
        found = sorted(client.members(calling.on), key=lambda member: names.order_key(member.name))
    if calling.as_json:
        output.show_json([member._asdict() for member in found])
    else:
        rows = [[m.name, m.address, m.status, " ".join(map("=".join, m.tags.items()))] for m in found]
        output.show_table(["name", "address", "status", "tags"], rows)


@click.command()
@calls_pool("peers")
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
def forget(calling: Calling, names: tuple[str, ...]) -> None:
    """Stop expecting dead or stopped peers. One that comes back is a member again."""
    with calling.client() as client:
        client.forget(*names)
    click.echo(f"forgot {', '.join(names)}", err=True)
