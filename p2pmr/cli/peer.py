"""`p2pmr peer`."""

from typing import Any

import click

from p2pmr import addresses
from p2pmr.cli import options
from p2pmr.errors import BadInput


@click.command()
@click.option(
    "--listen", default=addresses.DEFAULT, show_default=True, metavar="HOST:PORT", help="Port 0 picks one."
)
@click.option(
    "--advertise", metavar="HOST:PORT", help="Where other peers reach this one, if not at --listen."
)
@click.option("--join", metavar="HOST:PORT", multiple=True, help="Any peer of the pool. May repeat.")
@click.option("--name", help="Unique in the pool. [default: the host name, and the port unless it is 7470]")
@click.option("--tag", "tags", metavar="K=V", multiple=True, help="For --on to select by. May repeat.")
@options.data_dirs
@options.tasks
@click.option("--allow-exec", is_flag=True, help="Let operators run commands and ship code here.")
@click.option("--fanout", type=int, default=4, show_default=True, help="Children per peer in a query's tree.")
@click.option(
    "--patience", default=1.0, show_default=True, help="Wait this many times longer for silent peers."
)
@click.option("--forget-after", type=float, metavar="SECONDS", help="Forget dead peers. [default: never]")
@options.insecure
def peer(tags: tuple[str, ...], **settings: Any) -> None:
    """Run a peer until SIGTERM or Ctrl-C, on which it leaves the pool cleanly."""
    import asyncio
    import gc
    import logging
    import signal

    import uvloop

    from p2pmr.peer import Peer

    async def serve(peer: Peer) -> None:
        async def announce() -> None:
            click.echo(f"{peer.name} listens on {peer.address}", err=True)
            await peer.joined()
            click.echo(f"{peer.name} is ready", err=True)
            await peer.serve_forever()

        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with peer:
            gc.collect()
            gc.freeze()
            gc.set_threshold(2000)
            serving, stopping = asyncio.create_task(announce()), asyncio.create_task(stop.wait())
            await asyncio.wait([serving, stopping], return_when=asyncio.FIRST_COMPLETED)
            serving.result() if serving.done() else serving.cancel()

    logging.basicConfig(format="p2pmr: %(message)s")
    uvloop.run(serve(Peer(tags=_parse_tags(tags), join_timeout=None, **settings)))


def _parse_tags(given: tuple[str, ...]) -> dict[str, str]:
    tags: dict[str, str] = {}
    for text in given:
        key, has_value, value = text.partition("=")
        if not has_value:
            raise BadInput(f"bad tag {text!r}: expected K=V")
        if tags.setdefault(key, value) != value:
            raise BadInput(f"the tag {key!r} is given twice, with different values")
    return tags
