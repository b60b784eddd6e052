"""The dashboard's socket and process."""

import os
import secrets
import signal
import socket
from collections.abc import Callable, Sequence

import uvicorn
import uvloop

from p2pmr.common import addresses
from p2pmr.errors import BadInput
from p2pmr.queries.client import AsyncClient
from p2pmr.ui import routes
from p2pmr.ui.jobs import Jobs
from p2pmr.ui.pool import Pool

STOP_SECONDS = 5


def listen(text: str) -> socket.socket:
    address = addresses.parse(text, any_port=True)
    if not address.is_loopback:
        raise BadInput(f"the dashboard listens on loopback only, not on {address}; from afar, use ssh -L")
    host = "127.0.0.1" if address.host == "localhost" else address.host
    try:
        return socket.create_server(
            (host, address.port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise BadInput(f"cannot listen on {address}: {os.strerror(error.errno or 0)}") from None


def serve(
    listener: socket.socket,
    connect: Callable[[], AsyncClient],
    pool_options: Sequence[str],
    store: str | None,
    announce: Callable[[str], None],
) -> None:
    """Serve the dashboard until SIGTERM or Ctrl-C. `announce` gets the link with its token."""
    token, pool, jobs = secrets.token_urlsafe(32), Pool(connect, pool_options), Jobs(store)

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            pool.stop_all()
            jobs.stop_waiting()
            await super().shutdown(sockets)
            await pool.close()

    config = uvicorn.Config(
        routes.application(pool, jobs, token),
        log_level="error",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=STOP_SECONDS,
    )
    server = Server(config)
    for number in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises the signal again once it has stopped
        signal.signal(number, server.handle_exit)
    # A browser keeps what follows the # out of requests and referrers.
    announce(f"http://{addresses.Address(*listener.getsockname()[:2])}/#token={token}")
    uvloop.run(server.serve([listener]))
