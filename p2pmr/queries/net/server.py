"""A peer's gRPC server."""

import errno
import socket
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from p2pmr.common.addresses import Address
from p2pmr.errors import BadInput
from p2pmr.queries.net import channels
from p2pmr.queries.net import mapreduce_pb2_grpc as stubs
from p2pmr.queries.net.guard import Guard
from p2pmr.queries.net.links import Links
from p2pmr.queries.net.service import Backend, Joining, MapReduceService
from p2pmr.queries.trust.credentials import Credentials
from p2pmr.queries.trust.keyring import Keyring

_SERVICE = "mapreduce.MapReduce"


class Server:
    """A peer's server. It binds when it is made, so that the peer knows its port before it serves."""

    def __init__(self, listen: Address, keyring: Keyring) -> None:
        self.guard = Guard(keyring.verifier)
        self._server = grpc.aio.server(interceptors=[self.guard], options=channels.SERVER)
        self._health = health.aio.HealthServicer()
        _check_free(listen)
        try:
            if keyring.credentials is None:
                self.port = self._server.add_insecure_port(str(listen))
            else:
                tls = _renewable_credentials(keyring, keyring.credentials)
                self.port = self._server.add_secure_port(str(listen), tls)
        except RuntimeError:
            raise BadInput(
                f"cannot listen on {listen}: it is taken, or the credentials are damaged"
            ) from None

    async def start(self, backend: Backend, joining: Joining, links: Links) -> None:
        service = MapReduceService(backend, joining, self.guard.identify, self.guard.holder)
        stubs.add_MapReduceServicer_to_server(service, self._server)  # type: ignore[no-untyped-call]
        stubs.add_OverlayServicer_to_server(_OverlayService(links, self.guard), self._server)  # type: ignore[no-untyped-call]
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        names = (_SERVICE, "mapreduce.Overlay", health.SERVICE_NAME, reflection.SERVICE_NAME)
        reflection.enable_server_reflection(names, self._server)
        await self.set_ready(False)
        await self._server.start()

    async def set_ready(self, ready: bool) -> None:
        states = health_pb2.HealthCheckResponse
        for service in ("", _SERVICE):
            await self._health.set(service, states.SERVING if ready else states.NOT_SERVING)

    async def stop(self, grace: float | None) -> None:
        await self._server.stop(grace)


class _OverlayService:
    def __init__(self, links: Links, guard: Guard) -> None:
        self._links, self._guard = links, guard

    async def Link(self, _batches: Any, context: Any) -> None:
        await self._links.accept(context, self._guard.holder(context))


def _renewable_credentials(keyring: Keyring, served: Credentials) -> grpc.ServerCredentials:
    """Return credentials that give each new handshake the keyring's latest certificate."""

    def configuration(own: Credentials) -> Any:
        return grpc.ssl_server_certificate_configuration([(own.key, own.certificate)], own.authority)

    def changed() -> Any:
        nonlocal served
        earlier, served = served, keyring.credentials or served
        return None if served is earlier else configuration(served)

    return grpc.dynamic_ssl_server_credentials(
        configuration(served), changed, require_client_authentication=True
    )


def _check_free(listen: Address) -> None:
    """Raise BadInput if the address cannot be bound. gRPC gives no reason, and may bind only part of it."""
    try:
        for family, kind, _, _, where in socket.getaddrinfo(*listen, type=socket.SOCK_STREAM)[:1]:
            with socket.socket(family, kind) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind(where)
    except (OSError, UnicodeError) as error:
        busy = getattr(error, "errno", None) == errno.EADDRINUSE
        cause = "the port is already in use" if busy else getattr(error, "strerror", "bad host name")
        raise BadInput(f"cannot listen on {listen}: {cause}") from None
