"""A peer's gRPC server. Every call, to any service, passes `authorize` first."""

import errno
import inspect
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from p2pmr.addresses import Address
from p2pmr.errors import BadInput, Error
from p2pmr.net import channels, status
from p2pmr.net import mapreduce_pb2_grpc as stubs
from p2pmr.net.links import Links
from p2pmr.net.service import Backend, MapReduceService
from p2pmr.trust.credentials import Credentials
from p2pmr.trust.roles import ANYONE_ON_LOOPBACK, Action, Identity, authorize

_SERVICE = "mapreduce.MapReduce"
_ACTIONS = {
    "/mapreduce.Overlay/Link": Action.LINK,
    "/mapreduce.MapReduce/Forget": Action.CHANGE_POOL,
    "/mapreduce.MapReduce/AddHandler": Action.CHANGE_POOL,
}


class Server:
    """Binds at once, so that the peer knows its port before it serves."""

    def __init__(self, listen: Address, credentials: Credentials | None) -> None:
        self._guard = _Guard(credentials is None)
        self._server = grpc.aio.server(interceptors=[self._guard], options=channels.SERVER)
        self._health = health.aio.HealthServicer()
        _check_free(listen)
        try:
            if credentials is None:
                self.port = self._server.add_insecure_port(str(listen))
            else:
                pairs = [(credentials.key, credentials.certificate)]
                tls = grpc.ssl_server_credentials(pairs, credentials.authority, require_client_auth=True)
                self.port = self._server.add_secure_port(str(listen), tls)
        except RuntimeError:
            raise BadInput(
                f"cannot listen on {listen}: it is taken, or the credentials are damaged"
            ) from None

    async def start(self, backend: Backend, links: Links) -> None:
        service = MapReduceService(backend, self._guard.identify)
        stubs.add_MapReduceServicer_to_server(service, self._server)  # type: ignore[no-untyped-call]
        stubs.add_OverlayServicer_to_server(_OverlayService(links), self._server)  # type: ignore[no-untyped-call]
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
    def __init__(self, links: Links) -> None:
        self._links = links

    async def Link(self, _batches: Any, context: Any) -> None:
        await self._links.accept(context)


class _Guard(grpc.aio.ServerInterceptor):
    def __init__(self, insecure: bool) -> None:
        self._insecure = insecure
        self._guarded: dict[str, Any] = {}

    async def intercept_service(self, continuation: Callable[[Any], Awaitable[Any]], details: Any) -> Any:
        if details.method not in self._guarded:
            handler = await continuation(details)
            if handler is None:
                return None
            kind = "_".join(
                "stream" if s else "unary" for s in (handler.request_streaming, handler.response_streaming)
            )
            guarded = self._guard(getattr(handler, kind), _ACTIONS.get(details.method, Action.QUERY))
            self._guarded[details.method] = handler._replace(**{kind: guarded})
        return self._guarded[details.method]

    def _guard(self, method: Any, action: Action) -> Any:
        async def call(request: Any, context: Any) -> Any:
            try:
                authorize(self.identify(context), action)
                outcome = method(request, context)
                return await outcome if inspect.isawaitable(outcome) else outcome
            except Error as error:
                await status.abort(context, error)

        async def generate(request: Any, context: Any) -> AsyncIterator[Any]:
            async for response in await call(request, context):
                yield response

        return generate if inspect.isasyncgenfunction(method) else call

    def identify(self, context: Any) -> Identity:
        if self._insecure:
            return ANYONE_ON_LOOPBACK
        names = context.auth_context().get("x509_common_name") or [b""]
        return Identity.of(names[0].decode(errors="replace"))


def _check_free(listen: Address) -> None:
    """gRPC does not say why a bind failed, and with several addresses is content to get one."""
    try:
        for family, kind, _, _, where in socket.getaddrinfo(*listen, type=socket.SOCK_STREAM)[:1]:
            with socket.socket(family, kind) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind(where)
    except (OSError, UnicodeError) as error:
        busy = getattr(error, "errno", None) == errno.EADDRINUSE
        cause = "the port is already in use" if busy else getattr(error, "strerror", "bad host name")
        raise BadInput(f"cannot listen on {listen}: {cause}") from None
