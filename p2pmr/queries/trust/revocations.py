"""The list of revoked names and retired keys. The authority signs it, so any peer may pass it on."""

import base64
import contextlib
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from p2pmr.common import home
from p2pmr.errors import BadInput, Refused
from p2pmr.queries.trust import certificates, keys
from p2pmr.queries.trust.callers import Caller
from p2pmr.queries.trust.certificates import AUTHORITY, Holder
from p2pmr.queries.trust.roles import Identity, Role

FORMAT = 1
_PREFIX = b"p2pmr revocations 1\n"


class Revocations(msgspec.Struct, frozen=True):
    version: int = 0
    """The list's version. It replaces any list with a lower one."""
    names: dict[str, int] = {}
    """What was issued under each name up to this time, in milliseconds, is revoked."""
    retired: dict[str, int] = {}
    """The keys of each ROLE:NAME that were issued before this time are retired. Running work goes on."""
    retired_roots: frozenset[str] = frozenset()
    """The fingerprints of the authority's own retired keys."""
    signed: bytes = b""
    """The encoded list with the authority's signature."""

    def revoked(self, who: Holder | Caller) -> str | None:
        """Return the name whose revocation covers them, if there is one."""
        return next((name for name, issued in who.grants if issued <= self.names.get(name, -1)), None)

    def retirement(self, holder: Holder) -> str:
        """Return a sentence saying which retired key their certificate depends on, or "" if none."""
        if holder.root in self.retired_roots:
            return f"the authority's key that signed for {holder.identity} is retired"
        if not self.retired:
            return ""
        if holder.issued_ms < self.retired.get(str(holder.identity), 0):
            return f"this key of {holder.identity} is retired, and a newer one has been issued"
        by = None if holder.by_authority else holder.registrar
        if by and by.issued_ms < self.retired.get(str(Identity(Role.REGISTRAR, by.name)), 0):
            return f"the key of the registrar {by.name} that signed for {holder.identity} is retired"
        return ""

    def trusted(self, authority: bytes) -> bytes:
        """Return the authority without its retired roots, or whole if it has no other."""
        roots = certificates.roots(authority)
        kept = [pem for root, pem in roots.items() if root not in self.retired_roots]
        return b"".join(kept) if 0 < len(kept) < len(roots) else authority


class _Body(msgspec.Struct, array_like=True, omit_defaults=True):
    version: int
    names: dict[str, int]
    retired: dict[str, int] = {}
    retired_roots: frozenset[str] = frozenset()


class _Signed(msgspec.Struct, array_like=True, omit_defaults=True):
    body: bytes
    signature: bytes
    cross: bytes = b""
    """The cross certificate of the key that signed, for peers that do not have its root."""


def extended(
    lists: Iterable[Revocations], names: Iterable[str], now_ms: int, key: bytes, cross: bytes = b""
) -> Revocations:
    """Return one list that revokes `names` and replaces all of `lists`, signed with the authority's key."""
    merged = _Body(now_ms, dict.fromkeys(names, now_ms))
    for earlier in lists:
        merged = _Body(
            max(merged.version, earlier.version + 1),
            _latest(merged.names, earlier.names),
            _latest(merged.retired, earlier.retired),
            merged.retired_roots | earlier.retired_roots,
        )
    body = msgspec.msgpack.encode(merged)
    return _list(merged, msgspec.msgpack.encode(_Signed(body, keys.sign(key, _PREFIX + body), cross)))


def opened(authority: bytes, signed: bytes) -> Revocations:
    """Decode a signed list. Raise BadInput unless this authority signed it."""
    with contextlib.suppress(msgspec.DecodeError, RecursionError):
        given = msgspec.msgpack.decode(signed, type=_Signed)
        for certificate in (*certificates.roots(authority).values(), given.cross):
            with contextlib.suppress(Refused):
                signer = certificates.verified(authority, certificate)
                holds = keys.verifies(signer.key, given.signature, _PREFIX + given.body)
                if holds and signer.identity.role == AUTHORITY:
                    return _list(msgspec.msgpack.decode(given.body, type=_Body), signed)
    raise BadInput("the list of revocations is not signed by this pool's authority")


def load(authority: bytes) -> Revocations:
    """Return the home's list. One that retires a root wins over whatever was stored under that root."""
    found = Revocations()
    for root in certificates.roots(authority):
        if root not in found.retired_roots:
            found = max(found, _stored(authority, root), key=lambda each: each.version)
    return found


def save(authority: bytes, revocations: Revocations) -> None:
    if revocations.version > load(authority).version:  # several peers may share one home
        record = {"signed": base64.b64encode(revocations.signed).decode()}
        home.write_record(_path(certificates.newest_root(authority)), FORMAT, record)


def _stored(authority: bytes, root: str) -> Revocations:
    record = home.read_record(path := _path(root), FORMAT)
    try:
        return Revocations() if record is None else opened(authority, base64.b64decode(record["signed"]))
    except (KeyError, TypeError, ValueError):
        raise BadInput(f"{path} is damaged; restore or remove it") from None


def _path(root: str) -> Path:
    return home.folder() / "revoked" / f"{root}.json"


def _list(body: _Body, signed: bytes) -> Revocations:
    return Revocations(body.version, body.names, body.retired, body.retired_roots, signed)


def _latest(one: Mapping[str, int], other: Mapping[str, int]) -> dict[str, int]:
    return {**one, **{name: max(until, one.get(name, 0)) for name, until in other.items()}}
