"""Errors as gRPC statuses, and back."""

import re
from typing import Any, NoReturn
from urllib.parse import quote

from grpc import StatusCode

from p2pmr import errors

_KEY = "p2pmr-error"
_MAX_DETAILS_BYTES = 6000  # past 8 KiB of metadata, gRPC replaces the status
_CODES: dict[type[errors.Error], StatusCode] = {
    errors.BadInput: StatusCode.INVALID_ARGUMENT,
    errors.UnknownTask: StatusCode.NOT_FOUND,
    errors.NoPeerMatched: StatusCode.FAILED_PRECONDITION,
    errors.QueryFailed: StatusCode.ABORTED,
    errors.Unreachable: StatusCode.UNAVAILABLE,
    errors.NotReady: StatusCode.UNAVAILABLE,
    errors.Overloaded: StatusCode.RESOURCE_EXHAUSTED,
    errors.Refused: StatusCode.PERMISSION_DENIED,
    errors.Unsigned: StatusCode.PERMISSION_DENIED,
}
_BY_NAME = {kind.__name__: kind for kind in _CODES}


async def abort(context: Any, error: errors.Error) -> NoReturn:
    text = str(error).encode(errors="backslashreplace").decode()
    while len(quote(text, safe=" \"'(),:=")) > _MAX_DETAILS_BYTES:
        text = f"{text[: len(text) // 3]}\n[cut]\n{text[-len(text) // 3 :]}"
    await context.abort(_CODES.get(type(error), StatusCode.UNKNOWN), text, ((_KEY, type(error).__name__),))
    raise error


def error_from(failure: Any, address: str) -> errors.Error:
    """`failure` is the RpcError of a call to `address`."""
    details = failure.details() or ""
    for key, value in failure.trailing_metadata() or ():
        if key == _KEY:
            return _BY_NAME.get(value, errors.Error)(details)
    if re.search(r"(?i)ssl|tls|certificate", details):
        return errors.Refused(
            f"the TLS handshake with {address} failed: its credentials are from another authority "
            "or have expired, or it runs with --insecure; `p2pmr doctor` can tell"
        )
    if failure.code() is StatusCode.DEADLINE_EXCEEDED:
        cause = "it did not reply in time"
    elif "refused" in details:
        cause = "connection refused"
    elif re.search(r"(?i)resol|DNS|getaddrinfo", details):
        cause = "its name does not resolve"
    elif re.search(r"(?i)timeout|timed out", details):
        cause = "it does not answer"
    elif "failed to connect" in details and re.search(r"(?i)closed|reset", details):
        cause = "it closed the connection; it may not accept these credentials"
    else:
        cause = " ".join(details.split())[:200] or failure.code().name
    return errors.Unreachable(f"cannot reach a peer at {address}: {cause}")
