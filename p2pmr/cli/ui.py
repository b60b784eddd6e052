"""`p2pmr ui`."""

import contextlib

import click

from p2pmr.cli import job
from p2pmr.cli.calling import Calling, calls_pool
from p2pmr.errors import BadInput


@click.command()
@calls_pool("local", "tasks")
@job.store
@click.option(
    "--listen", default="127.0.0.1:0", metavar="HOST:PORT", help="On loopback only. [default: a free port]"
)
def ui(calling: Calling, store: str | None, listen: str) -> None:
    """Serve the dashboard, and print its link. Whoever has the link acts with your credentials."""
    try:
        from p2pmr.ui import server
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in ("starlette", "uvicorn"):
            raise
        raise BadInput("the dashboard is an extra; install it with: pip install 'p2pmr[ui]'") from None

    if calling.local is None and calling.tasks:
        raise BadInput("--tasks is for the pool that --local starts")
    if calling.local is not None and (calling.peers or calling.insecure):
        raise BadInput("--local starts a pool of its own, so it takes neither --peer nor --insecure")
    with contextlib.ExitStack() as stack:
        listener, peers = stack.enter_context(server.listen(listen)), list(calling.peers)
        if calling.local is not None:
            from p2pmr.pool import LocalPool

            peers = stack.enter_context(LocalPool(calling.local, tasks=calling.tasks)).addresses
        server.serve(listener, peers, calling.insecure, store, _announce)


def _announce(link: str) -> None:
    click.echo("The dashboard is at this link until Ctrl-C. Keep it to yourself.", err=True)
    click.echo(link)
