"""Checks that certificates are still valid, and verifies signatures."""

import time
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from p2pmr.errors import Refused, Unsigned
from p2pmr.queries.trust import certificates, keys, signing
from p2pmr.queries.trust.callers import Caller
from p2pmr.queries.trust.certificates import Holder
from p2pmr.queries.trust.revocations import Revocations
from p2pmr.queries.trust.roles import ANYONE_ON_LOOPBACK, Action, Identity, authorize

_decode = msgspec.msgpack.Decoder(signing.Signature).decode


class Signer(NamedTuple):
    identity: Identity
    signed: float
    expires: float
    holder: Holder | None = None

    @property
    def caller(self) -> Caller:
        return self.holder.caller if self.holder else Caller(self.identity)


class Verifier:
    """Checks against one authority and its revocations. Under --insecure, everyone is an operator."""

    def __init__(self, authority: bytes | None, revocations: Revocations) -> None:
        self.authority, self.revocations = authority, revocations
        self.last_used: dict[tuple[Identity, int], float] = {}
        """When each key was last admitted, by its holder and its time of issue."""

    def objection(self, holder: Holder) -> str:
        """Return why the certificate is no longer valid, or "" if it is."""
        return self.lapse(holder) or self.revocations.retirement(holder)

    def lapse(self, holder: Holder) -> str:
        """Return why the work that they have begun must end, or "". A retired key's may go on."""
        if holder.expires < time.time():
            return f"the certificate of {holder.identity} expired at {spell_time(holder.expires)}"
        return self.revocation(holder)

    def revocation(self, who: Holder | Caller) -> str:
        """Return a sentence saying that their certificate is revoked, or "" if it is not."""
        if name := self.revocations.revoked(who):
            by = "" if name == who.identity.name else f", with all that the registrar {name} enrolled"
            return f"the certificate of {str(who.identity)[:200]} is revoked{by}"
        return ""

    def admit(self, holder: Holder, action: Action) -> None:
        """Raise Refused unless the certificate is still valid, and its role may do `action`."""
        if objection := self.objection(holder):
            raise Refused(f"access refused: {objection}")
        authorize(holder.identity, action, holder.claims.scope)
        self.last_used[holder.identity, holder.issued_ms] = time.time()

    def check(
        self, purpose: str, payload: bytes, signature: bytes, action: Action = Action.RUN_CODE
    ) -> Signer:
        """Return who made this signature. Raise Refused unless it holds now, and they may do `action`."""
        now = time.time()
        if self.authority is None:
            return Signer(ANYONE_ON_LOOPBACK, now, now)
        if not signature:
            raise Unsigned(f"access refused: this {purpose} needs an operator's signature")
        try:
            given = _decode(signature)
        except (msgspec.DecodeError, RecursionError):
            raise Refused("access refused: the signature is damaged") from None
        holder = certificates.verified(self.authority, given.certificate)
        self.admit(holder, action)
        data = signing.signed_bytes(purpose, given.signed_ms, given.expires_ms, payload)
        if not keys.verifies(holder.key, given.ecdsa, data):
            raise Refused(f"access refused: {holder.identity} did not sign this {purpose}")
        if given.expires_ms / 1000 < now:
            raise Refused(
                f"access refused: the signature expired at {spell_time(given.expires_ms / 1000)}, "
                f"and this peer's clock says {spell_time(now)}"
            )
        return Signer(holder.identity, given.signed_ms / 1000, given.expires_ms / 1000, holder)


def spell_time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"
