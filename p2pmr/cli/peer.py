"""`p2pmr peer`."""

from typing import Any

import click

from p2pmr.cli import peer_options
from p2pmr.process import collector


@click.command()
@peer_options.declare()
def peer(**given: Any) -> None:
    """Run a peer until SIGTERM or Ctrl-C. The pool then expects it back, unless it is --ephemeral.

    Each setting comes from its flag, else a variable such as P2PMR_JOIN, else --config, else --bundle.
    """
    import asyncio
    import signal

    import uvloop

    from p2pmr.common import logs
    from p2pmr.queries.peer import Peer
    from p2pmr.queries.peer.settings import with_bundle

    async def serve(peer: Peer) -> None:
        await peer.__aenter__()
        logs.info(f"{peer.name} listens on {peer.address}")
        await peer.joined()
        logs.info(f"{peer.name} is ready")
        await peer.serve_forever()

    async def serve_until_told(peer: Peer) -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        serving, stopping = asyncio.create_task(serve(peer)), asyncio.create_task(stop.wait())
        await asyncio.wait([serving, stopping], return_when=asyncio.FIRST_COMPLETED)
        serving.cancel()
        await asyncio.wait([serving])
        await peer.__aexit__()
        if not serving.cancelled():
            serving.result()

    collector.stay_small()
    options = with_bundle(peer_options.with_config(given))
    logs.configure(options.pop("log_format", "text"), options.pop("log_level", "info"))
    options.setdefault("ephemeral", "bundle" in options and options["bundle"].is_invitation)
    uvloop.run(serve_until_told(Peer(join_timeout=None, **options)))
