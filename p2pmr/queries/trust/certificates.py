"""Reads whose a certificate is, and checks that the pool's authority signed it.

A subject has the common name ROLE:NAME and, as its serial number, the time of first issue, which a
renewal keeps. A registrar can write any subject, so the role of what it signed is checked here.

An `authority` is the PEM of the trusted roots: one, or while its key is being replaced, the new and the old.
The old key signs a cross certificate for the new, so those who know only the old root accept what both sign.
"""

import json
from functools import lru_cache
from typing import NamedTuple

import msgspec
from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.x509.oid import NameOID

from p2pmr.errors import Refused
from p2pmr.queries.trust import keys
from p2pmr.queries.trust.callers import NO_CLAIMS, Caller, Claims, invitation_in
from p2pmr.queries.trust.roles import Identity, Role

_DAMAGED = (ValueError, TypeError, IndexError, RecursionError, UnsupportedAlgorithm, x509.InvalidVersion)
AUTHORITY = "authority"
_LIMITED_ROLES: dict[str, str] = {
    Role.READER: "only-reader",
    Role.OPERATOR: "only-operator",
    Role.INVITATION: "only-invitation",
    Role.PEER: "only-peer",
}
"""The roles of limited and confined holders. A release that knows no limits gives these no rights."""
_PLAIN_ROLES = {limited: role for role, limited in _LIMITED_ROLES.items()}


class Grant(NamedTuple):
    """A name and its time of issue, which a revocation is matched against."""

    name: str
    issued_ms: int


class Holder(NamedTuple):
    """What a verified certificate says of its owner."""

    identity: Identity
    issued_ms: int
    expires: float
    registrar: Grant | None
    """The registrar that enrolled it, if the authority did not issue it."""
    key: keys.PublicKey
    claims: Claims = NO_CLAIMS
    root: str = ""
    """The fingerprint of the authority's key that signed it, or signed its registrar's certificate."""
    by_authority: bool = True

    @property
    def grants(self) -> tuple[Grant, ...]:
        # An enrolled peer's name is its key's own, and its time of issue is from another clock.
        name = self.identity.name
        return (Grant(name, 0), self.registrar) if self.registrar else (Grant(name, self.issued_ms),)

    @property
    def caller(self) -> Caller:
        name = self.identity.name
        invitation = (invitation_in(name) or name) if self.registrar else ""
        if self.claims.confined:
            invitation = f"={name}"  # no invitation can have this name
        return Caller(
            self.identity, self.grants, invitation, claims=self.claims if any(self.claims) else None
        )


@lru_cache(maxsize=1024)
def verified(authority: bytes, chain: bytes) -> Holder:
    """Return a certificate's holder, or raise Refused. In `chain` its signers' certificates may follow it."""
    try:
        roots, (leaf, *rest) = map(x509.load_pem_x509_certificates, (authority, chain))
        rest = rest[:4]  # a TLS stack may show the leaf twice
        roots += [each for each in rest if _signer(each, roots) and _identity(each.subject).role == AUTHORITY]
        if root := _signer(leaf, roots):
            return _holder(leaf, root, True)
        registrar = _signer(leaf, rest)
        root = registrar and _signer(registrar, roots)
        if registrar and root and _identity(registrar.subject).role == Role.REGISTRAR:
            return _holder(leaf, root, False)
    except _DAMAGED:
        raise Refused("access refused: the certificate is damaged, or is not one of p2pmr's") from None
    raise Refused("access refused: the certificate is from another pool's authority")


def is_renewal(holder: Holder, of: Holder) -> bool:
    """Return whether the authority itself signed this certificate, for the same key and rights as `of`.

    A registrar can certify anyone's key, and a peer that used that certificate would be revoked with it.
    """
    same = holder._replace(expires=of.expires, root=of.root, by_authority=of.by_authority)
    return holder.by_authority and same == of


@lru_cache(maxsize=8)
def roots(authority: bytes) -> dict[str, bytes]:
    """Return the certificate of each of the authority's keys by the key's fingerprint, the newest first."""
    try:
        pems = [root.public_bytes(keys.PEM) for root in x509.load_pem_x509_certificates(authority)]
    except _DAMAGED:
        raise Refused("access refused: the authority's certificate is damaged") from None
    return {verified(pem, pem).root: pem for pem in pems}


def newest_root(authority: bytes) -> str:
    return next(iter(roots(authority)))


def is_same_pool(authority: bytes, other: bytes) -> bool:
    return not roots(authority).keys().isdisjoint(roots(other))


def subject(
    identity: Identity, issued_ms: int, registrar: Grant | None = None, claims: Claims = NO_CLAIMS
) -> x509.Name:
    if claims.scope or claims.confined:
        identity = identity._replace(role=_LIMITED_ROLES[identity.role])
    fields = {NameOID.COMMON_NAME: str(identity), NameOID.SERIAL_NUMBER: str(issued_ms)}
    if registrar:
        fields[NameOID.ORGANIZATIONAL_UNIT_NAME] = f"{registrar.issued_ms} {registrar.name}"
    if any(claims):
        fields[NameOID.BUSINESS_CATEGORY] = json.dumps(claims)
    return x509.Name([x509.NameAttribute(oid, text) for oid, text in fields.items()])


def _holder(leaf: x509.Certificate, root: x509.Certificate, by_authority: bool) -> Holder:
    identity, key, root_key, registrar = _identity(leaf.subject), leaf.public_key(), root.public_key(), None
    if not by_authority:
        registrar = Grant(_identity(leaf.issuer).name, _issued(leaf.issuer))
        if identity.role != Role.PEER:
            raise Refused(f"access refused: a registrar can enrol peers only, and signed for {identity}")
    elif leaf.subject.get_attributes_for_oid(NameOID.ORGANIZATIONAL_UNIT_NAME):
        issued, _, name = _field(leaf.subject, NameOID.ORGANIZATIONAL_UNIT_NAME).partition(" ")
        registrar = Grant(name, int(issued))
    if not (isinstance(key, keys.PublicKey) and isinstance(root_key, keys.PublicKey)):
        raise TypeError
    claims = NO_CLAIMS
    if leaf.subject.get_attributes_for_oid(NameOID.BUSINESS_CATEGORY):
        claims = msgspec.convert(json.loads(_field(leaf.subject, NameOID.BUSINESS_CATEGORY)), Claims)
    issued_ms, expires = _issued(leaf.subject), leaf.not_valid_after_utc.timestamp()
    return Holder(
        identity, issued_ms, expires, registrar, key, claims, keys.fingerprint(root_key), by_authority
    )


def _signer(certificate: x509.Certificate, among: list[x509.Certificate]) -> x509.Certificate | None:
    return next((signer for signer in among if _signed(certificate, signer)), None)


def _signed(certificate: x509.Certificate, signer: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(signer)
    except (InvalidSignature, ValueError):
        return False
    return True


def _identity(name: x509.Name) -> Identity:
    role, who = Identity.of(_field(name, NameOID.COMMON_NAME))
    return Identity(_PLAIN_ROLES.get(role, role), who)


def _issued(name: x509.Name) -> int:
    return int(_field(name, NameOID.SERIAL_NUMBER))


def _field(name: x509.Name, oid: x509.ObjectIdentifier) -> str:
    return str(name.get_attributes_for_oid(oid)[0].value)
