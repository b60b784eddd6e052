"""`p2pmr peer`."""

from collections.abc import Callable
from typing import Any

import click

from p2pmr.cli import peer_options
from p2pmr.process import collector


@click.command()
@peer_options.declare()
@click.option(
    "--check", is_flag=True, help="Only load the settings and the tasks, and exit with 0 if they are good."
)
def peer(check: bool, **given: Any) -> None:
    """Run a peer until SIGTERM or Ctrl-C. The pool then expects it back, unless it is --ephemeral.

    Each setting comes from its flag, else a variable such as P2PMR_JOIN, else --config, else --bundle.
    """
    run(given, check)


def run(given: dict[str, Any], check: bool = False, joined: Callable[[str], None] | None = None) -> None:
    """Run a peer with these options. `joined` is given its address once it takes queries."""
    import asyncio
    import signal
    import sys

    import uvloop

    from p2pmr.common import logs
    from p2pmr.queries.peer import Peer, restarting
    from p2pmr.queries.peer.peer import RestartablePeer
    from p2pmr.queries.peer.settings import with_bundle

    async def serve(peer: Peer) -> None:
        await peer.__aenter__()
        logs.info(f"{peer.name} listens on {peer.address}")
        await peer.joined()
        logs.info(f"{peer.name} is ready")
        if joined:
            joined(peer.address)
        await peer.serve_forever()

    async def serve_until_told(peer: Peer) -> bool:
        """Serve until the peer ends, and return whether a signal told it to."""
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
        return stop.is_set()

    restarter = restarting.Restarter([sys.executable, *sys.orig_argv[1:]])
    collector.stay_small()
    options = with_bundle(peer_options.with_config(given))
    logs.configure(options.pop("log_format", "text"), options.pop("log_level", "info"))
    options.setdefault("ephemeral", "bundle" in options and options["bundle"].is_invitation)
    own = RestartablePeer(restarter, **options)
    if options.get("allow_exec"):
        restarting.load_what_a_restart_needs()
    if check:
        click.echo(restarting.CHECKED)
    elif not uvloop.run(serve_until_told(own)):
        restarter.restart_if_asked()
