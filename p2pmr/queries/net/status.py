"""Converts p2pmr's errors to gRPC statuses, and back."""

from typing import Any, NoReturn
from urllib.parse import quote

from grpc import StatusCode

from p2pmr import errors
from p2pmr.queries.net import diagnosis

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
    """Return p2pmr's error for the RpcError of a call to `address`."""
    details = failure.details() or ""
    for key, value in failure.trailing_metadata() or ():
        if key == _KEY:
            return _BY_NAME.get(value, errors.Error)(details)
    if failure.code() is StatusCode.DEADLINE_EXCEEDED:
        return diagnosis.unreachable(address, "it did not reply in time")
    said = " ".join(details.split())[:200] or failure.code().name
    return diagnosis.unreachable(
        address, f"the connection failed, or the credentials were not accepted ({said})"
    )


def is_unexplained(failure: Any) -> bool:
    """Return whether gRPC itself found the peer unavailable, for a reason that `diagnosis` may find."""
    is_ours = any(key == _KEY for key, _ in failure.trailing_metadata() or ())
    return failure.code() is StatusCode.UNAVAILABLE and not is_ours
