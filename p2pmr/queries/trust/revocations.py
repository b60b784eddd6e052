"""The list of revoked names. The authority signs it, so any peer may pass it on."""

import base64
import hashlib
from collections.abc import Iterable
from pathlib import Path

import msgspec

from p2pmr.common import home
from p2pmr.errors import BadInput
from p2pmr.queries.trust import certificates, keys
from p2pmr.queries.trust.callers import Caller
from p2pmr.queries.trust.certificates import Holder

FORMAT = 1
_PREFIX = b"p2pmr revocations 1\n"


class Revocations(msgspec.Struct, frozen=True):
    version: int = 0
    """The list's version. It replaces any list with a lower one."""
    names: dict[str, int] = {}
    """What was issued under each name up to this time, in milliseconds, is revoked."""
    signed: bytes = b""
    """The encoded list with the authority's signature."""

    def revoked(self, who: Holder | Caller) -> str | None:
        """Return the name whose revocation covers them, if there is one."""
        return next((name for name, issued in who.grants if issued <= self.names.get(name, -1)), None)


def extended(lists: Iterable[Revocations], names: Iterable[str], now_ms: int, key: bytes) -> Revocations:
    """Return one list that revokes `names` and replaces all of `lists`, signed with the authority's key."""
    version, merged = now_ms, dict.fromkeys(names, now_ms)
    for earlier in lists:
        version = max(version, earlier.version + 1)
        merged |= {name: max(until, merged.get(name, 0)) for name, until in earlier.names.items()}
    body = msgspec.msgpack.encode((version, merged))
    return Revocations(version, merged, msgspec.msgpack.encode((body, keys.sign(key, _PREFIX + body))))


def opened(authority: bytes, signed: bytes) -> Revocations:
    """Decode a signed list. Raise BadInput unless this authority signed it."""
    try:
        body, signature = msgspec.msgpack.decode(signed, type=tuple[bytes, bytes])
        if keys.verifies(certificates.authority_key(authority), signature, _PREFIX + body):
            return Revocations(*msgspec.msgpack.decode(body, type=tuple[int, dict[str, int]]), signed)
    except (msgspec.DecodeError, RecursionError):
        pass
    raise BadInput("the list of revocations is not signed by this pool's authority")


def load(authority: bytes) -> Revocations:
    path = _path(authority)
    record = home.read_record(path, FORMAT)
    try:
        return Revocations() if record is None else opened(authority, base64.b64decode(record["signed"]))
    except (KeyError, TypeError, ValueError):
        raise BadInput(f"{path} is damaged; restore or remove it") from None


def save(authority: bytes, revocations: Revocations) -> None:
    if revocations.version > load(authority).version:  # several peers may share one home
        home.write_record(_path(authority), FORMAT, {"signed": base64.b64encode(revocations.signed).decode()})


def _path(authority: bytes) -> Path:
    fingerprint = hashlib.sha256(keys.public_pem(certificates.authority_key(authority))).hexdigest()
    return home.folder() / "revoked" / f"{fingerprint[:32]}.json"
