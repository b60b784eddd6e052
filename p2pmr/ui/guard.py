"""Who may ask the dashboard anything, and what a browser may do with the answer."""

import re
import secrets
from collections.abc import Mapping

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from p2pmr.common.addresses import Address

MAX_BODY_BYTES = 1 << 20
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With these two, the browser refuses to turn any string into markup.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_HOST = re.compile(r"(?:\[([0-9a-f:]+)\]|([0-9a-z.]+))(?::[0-9]{1,5})?")


def refusal(path: str, headers: Mapping[str, str], token: str) -> tuple[int, str] | None:
    """Return the HTTP status and the reason for refusing a request, or None if it may go on."""
    # Any port will do, for a tunnel may change it. Any other name could be rebound to this machine.
    host = headers.get("host", "").lower()
    if not ((match := _HOST.fullmatch(host)) and Address(match[1] or match[2], 0).is_loopback):
        return 403, "the dashboard answers only to a loopback address or localhost"
    is_api = path.startswith("/api/")
    follows_a_link = not is_api and headers.get("sec-fetch-dest") == "document"
    if headers.get("origin", f"http://{host}") != f"http://{host}" or not (
        follows_a_link or headers.get("sec-fetch-site", "none") in ("none", "same-origin")
    ):
        return 403, "the dashboard answers only its own page"
    if not is_api:  # the page itself holds no data
        return None
    if not secrets.compare_digest(headers.get("authorization", "").encode(), f"Bearer {token}".encode()):
        return 401, "open the link that `p2pmr ui` printed; each start has a new one"
    if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
        return 413, f"a request must state its length, of at most {MAX_BODY_BYTES >> 20} MiB"
    return None


def guarded(app: ASGIApp, token: str) -> ASGIApp:
    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        refused = refusal(scope["path"], Headers(scope=scope), token)
        respond = JSONResponse({"error": refused[1]}, refused[0]) if refused else app
        await respond(scope, receive, send_with_headers)

    return guard
