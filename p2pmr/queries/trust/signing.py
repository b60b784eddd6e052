"""Signs work, so that each peer can check who asked for it. docs/security.md has the format."""

import struct
import time
from typing import Annotated

import msgspec

from p2pmr.queries.trust.credentials import Credentials

QUERY = "query"
ENTRY = "entry"
"""The purpose of an entry peer's signature, which says who called it."""
CLOCK_LEEWAY = 300.0
"""How far a peer's clock may be ahead of the signer's."""

_Milliseconds = Annotated[int, msgspec.Meta(ge=0, lt=1 << 47)]


class Signature(msgspec.Struct, frozen=True, array_like=True):
    certificate: bytes
    signed_ms: _Milliseconds
    expires_ms: _Milliseconds
    ecdsa: bytes


def signed_bytes(purpose: str, signed_ms: int, expires_ms: int, payload: bytes) -> bytes:
    """Return the bytes to sign. They include the purpose, so that a signature serves for nothing else."""
    return b"p2pmr %s 1\n%s%s" % (purpose.encode(), struct.pack(">QQ", signed_ms, expires_ms), payload)


def sign(credentials: Credentials | None, purpose: str, payload: bytes, seconds: float) -> bytes:
    """Return a signature that `Verifier.check` accepts for `seconds`, or an empty one under --insecure."""
    if credentials is None:
        return b""
    from p2pmr.queries.trust import keys

    now = time.time()
    times = int(now * 1000) + 1, int((now + seconds + CLOCK_LEEWAY) * 1000)
    ecdsa = keys.sign(credentials.key, signed_bytes(purpose, *times, payload))
    return msgspec.msgpack.encode(Signature(credentials.certificate, *times, ecdsa))
