"""Reads whose a certificate is, and checks that the pool's authority signed it.

A subject has the common name ROLE:NAME and, as its serial number, the time of first issue, which a
renewal keeps. A registrar can write any subject, so the role of what it signed is checked here.
"""

from functools import lru_cache
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.x509.oid import NameOID

from p2pmr.errors import Refused
from p2pmr.queries.trust import keys
from p2pmr.queries.trust.callers import Caller, invitation_in
from p2pmr.queries.trust.roles import Identity, Role

_DAMAGED = (ValueError, TypeError, IndexError, UnsupportedAlgorithm, x509.InvalidVersion)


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

    @property
    def grants(self) -> tuple[Grant, ...]:
        # An enrolled peer's name is its key's own, and its time of issue is from another clock.
        name = self.identity.name
        return (Grant(name, 0), self.registrar) if self.registrar else (Grant(name, self.issued_ms),)

    @property
    def caller(self) -> Caller:
        name = self.identity.name
        return Caller(self.identity, self.grants, (invitation_in(name) or name) if self.registrar else "")


@lru_cache(maxsize=1024)
def verified(authority: bytes, chain: bytes) -> Holder:
    """Return a certificate's holder, or raise Refused. In `chain` a registrar's certificate may follow it."""
    try:
        root, (leaf, *rest) = (
            x509.load_pem_x509_certificate(authority),
            x509.load_pem_x509_certificates(chain),
        )
        by_authority = _signed(leaf, root)
        if by_authority or any(
            _signed(leaf, signer)
            and _signed(signer, root)
            and _identity(signer.subject).role == Role.REGISTRAR
            for signer in rest[:2]  # a TLS stack may show the leaf twice
        ):
            return _holder(leaf, by_authority)
    except _DAMAGED:
        raise Refused("access refused: the certificate is damaged, or is not one of p2pmr's") from None
    raise Refused("access refused: the certificate is from another pool's authority")


def is_renewal(authority: bytes, chain: bytes, of: Holder) -> bool:
    """Return whether the authority itself signed this certificate, and only its expiry differs from `of`.

    A registrar can certify anyone's key, and a peer that used that certificate would be revoked with it.
    """
    holder = verified(authority, chain)
    root, leaf = map(x509.load_pem_x509_certificate, (authority, chain))
    return _signed(leaf, root) and holder._replace(expires=of.expires) == of


@lru_cache(maxsize=8)
def authority_key(authority: bytes) -> keys.PublicKey:
    return verified(authority, authority).key


def subject(identity: Identity, issued_ms: int, registrar: Grant | None = None) -> x509.Name:
    fields = {NameOID.COMMON_NAME: str(identity), NameOID.SERIAL_NUMBER: str(issued_ms)}
    if registrar:
        fields[NameOID.ORGANIZATIONAL_UNIT_NAME] = f"{registrar.issued_ms} {registrar.name}"
    return x509.Name([x509.NameAttribute(oid, text) for oid, text in fields.items()])


def _holder(leaf: x509.Certificate, by_authority: bool) -> Holder:
    identity, key, registrar = _identity(leaf.subject), leaf.public_key(), None
    if not by_authority:
        registrar = Grant(_identity(leaf.issuer).name, _issued(leaf.issuer))
        if identity.role != Role.PEER:
            raise Refused(f"access refused: a registrar can enrol peers only, and signed for {identity}")
    elif leaf.subject.get_attributes_for_oid(NameOID.ORGANIZATIONAL_UNIT_NAME):
        issued, _, name = _field(leaf.subject, NameOID.ORGANIZATIONAL_UNIT_NAME).partition(" ")
        registrar = Grant(name, int(issued))
    if not isinstance(key, keys.PublicKey):
        raise TypeError
    return Holder(identity, _issued(leaf.subject), leaf.not_valid_after_utc.timestamp(), registrar, key)


def _signed(certificate: x509.Certificate, signer: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(signer)
    except (InvalidSignature, ValueError):
        return False
    return True


def _identity(name: x509.Name) -> Identity:
    return Identity.of(_field(name, NameOID.COMMON_NAME))


def _issued(name: x509.Name) -> int:
    return int(_field(name, NameOID.SERIAL_NUMBER))


def _field(name: x509.Name, oid: x509.ObjectIdentifier) -> str:
    return str(name.get_attributes_for_oid(oid)[0].value)
