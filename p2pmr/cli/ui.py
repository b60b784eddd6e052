"""`p2pmr ui`."""

import os

import click

from p2pmr.cli import job_options
from p2pmr.cli.query_options import QueryOptions, query_options
from p2pmr.errors import BadInput, needing


@click.command()
@query_options("local", "tasks")
@job_options.store
@click.option(
    "--listen", default="127.0.0.1:0", metavar="HOST:PORT", help="On loopback only. [default: a free port]"
)
def ui(opts: QueryOptions, store: str | None, listen: str) -> None:
    """Serve the dashboard, and print its link. Whoever has the link acts with your credentials."""
    from p2pmr.queries.client import AsyncClient

    with needing("ui", "the dashboard"):
        from p2pmr.ui import server

    if opts.local is None and opts.tasks:
        raise BadInput("--tasks is for the pool that --local starts")
    with server.listen(listen) as listener, opts.addresses() as entries:
        server.serve(
            listener,
            lambda: AsyncClient(entries, bundle=opts.bundle, insecure=opts.insecure),
            _pool_options(opts),
            store,
            _announce,
        )


def _pool_options(opts: QueryOptions) -> list[str]:
    """Return the options by which another command reaches the same pool, or starts one like it."""
    pairs = [
        *(("--peer", address) for address in opts.peers),
        *([("--bundle", os.path.abspath(opts.bundle))] if opts.bundle else []),
        *([("--local", str(opts.local))] if opts.local else []),
        *(("--tasks", os.path.abspath(path)) for path in opts.tasks),
    ]
    return [word for pair in pairs for word in pair] + ["--insecure"] * opts.insecure


def _announce(link: str) -> None:
    click.echo("The dashboard is at this link until Ctrl-C. Keep it to yourself.", err=True)
    click.echo(link)
