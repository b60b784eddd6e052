"""Checks the caller's certificate and role before every call to a peer's server."""

import inspect
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import grpc

from p2pmr.common import logs
from p2pmr.errors import Error, Refused
from p2pmr.queries.net import status
from p2pmr.queries.trust import certificates
from p2pmr.queries.trust.callers import Caller
from p2pmr.queries.trust.certificates import Holder
from p2pmr.queries.trust.roles import ANYONE_ON_LOOPBACK, Action
from p2pmr.queries.trust.verifier import Verifier

_ACTIONS = {
    "/mapreduce.Overlay/Link": Action.LINK,
    "/mapreduce.MapReduce/Forget": Action.CHANGE_POOL,
    "/mapreduce.MapReduce/AddHandler": Action.CHANGE_POOL,
    "/mapreduce.MapReduce/Examine": Action.EXAMINE,
    "/mapreduce.MapReduce/Enrol": Action.ENROL,
}
_REASONS_COUNTED = 1024


class Guard(grpc.aio.ServerInterceptor):
    """Checks the certificate at each call. TLS checks it only once, when the connection opens."""

    def __init__(self, verifier: Verifier) -> None:
        self._verifier = verifier
        self._guarded: dict[str, Any] = {}
        self._reasons: Counter[str] = Counter()
        self.refusals = 0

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

    def holder(self, context: Any) -> Holder | None:
        """Return the holder of the caller's certificate, or None under --insecure."""
        if self._verifier.authority is None:
            return None
        # TLS finds an issuer by a loose match of names, so the leaf alone does not say who signed it.
        shown = context.auth_context()
        chain = b"".join([*shown["x509_pem_cert"], *shown.get("x509_pem_cert_chain", ())])
        return certificates.verified(self._verifier.authority, chain)

    def identify(self, context: Any) -> Caller:
        """Return the caller. Raise Refused if its certificate has expired or been revoked meanwhile."""
        holder = self._admit(context, Action.EXAMINE)
        return holder.caller if holder else Caller(ANYONE_ON_LOOPBACK)

    def _guard(self, method: Any, action: Action) -> Any:
        async def call(request: Any, context: Any) -> Any:
            try:
                self._admit(context, action)
                outcome = method(request, context)
                return await outcome if inspect.isawaitable(outcome) else outcome
            except Error as error:
                await status.abort(context, error)

        async def generate(request: Any, context: Any) -> AsyncIterator[Any]:
            async for response in await call(request, context):
                yield response
                try:  # the stream may outlast its caller's certificate
                    self._admit(context, action)
                except Refused as error:
                    await status.abort(context, error)

        return generate if inspect.isasyncgenfunction(method) else call

    def _admit(self, context: Any, action: Action) -> Holder | None:
        try:
            if holder := self.holder(context):
                self._verifier.admit(holder, action)
        except Refused as error:
            self.refusals += 1
            if len(self._reasons) >= _REASONS_COUNTED:
                self._reasons.clear()
            self._reasons[str(error)] += 1
            if (times := self._reasons[str(error)]).bit_count() == 1:  # a revoked peer keeps on calling
                logs.warning(str(error), source=context.peer(), times=times)
            raise
        return holder
