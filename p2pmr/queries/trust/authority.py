"""Makes certificates: the authority's own, and those that it or a registrar signs."""

import os
import re
import time
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.x509.oid import ExtendedKeyUsageOID

from p2pmr.errors import BadInput
from p2pmr.queries.trust import certificates, keys
from p2pmr.queries.trust.callers import NO_CLAIMS, Claims
from p2pmr.queries.trust.certificates import AUTHORITY, Holder
from p2pmr.queries.trust.roles import POOL_NAME, Identity, Role

AUTHORITY_LIFE = timedelta(days=30 * 365)
LIFE = timedelta(days=10 * 365)
MAX_NAME_CHARS = 48
MAX_CLAIMS_CHARS = 8000
"""The most text of a target or of tags in a certificate, which every handshake and signature carries."""
# Long ago, so that a host whose clock is behind still accepts a new certificate.
_VALID_FROM = datetime(2000, 1, 1, tzinfo=UTC)
_NAME = re.compile(rf"\w[\w.@-]{{0,{MAX_NAME_CHARS - 1}}}", re.ASCII)


class Pair(NamedTuple):
    """A certificate and its private key, as PEM."""

    certificate: bytes
    key: bytes


def create(name: x509.Name | None = None) -> Pair:
    key = keys.generate()
    name = name or certificates.subject(Identity(AUTHORITY, os.urandom(4).hex()), now_ms())
    builder = _builder(name, name, keys.private(key).public_key(), AUTHORITY_LIFE, levels_below=1)
    return Pair(builder.sign(keys.private(key), hashes.SHA256()).public_bytes(keys.PEM), key)


def successor(old: Pair) -> tuple[Pair, bytes]:
    """Return a new root for this authority, and the cross certificate in which the old key signs for it.

    It keeps the name, since TLS then does not count the cross certificate against the length of a chain.
    """
    name = x509.load_pem_x509_certificate(old.certificate).subject
    new = create(name)
    return new, _certify(old, name, AUTHORITY, keys.private(new.key).public_key(), AUTHORITY_LIFE)


def issue(signer: Pair, identity: Identity, life: timedelta = LIFE) -> Pair:
    key = keys.generate()
    return Pair(certify(signer, identity, keys.private(key).public_key(), life), key)


def certify(
    signer: Pair, identity: Identity, key: keys.PublicKey, life: timedelta, claims: Claims = NO_CLAIMS
) -> bytes:
    if not _NAME.fullmatch(identity.name):
        raise BadInput(
            f"bad name {identity.name!r}: use up to {MAX_NAME_CHARS} ASCII letters, digits and any of _.@-"
        )
    return _certify(signer, certificates.subject(identity, now_ms(), None, claims), identity.role, key, life)


def enrol(registrar: Pair, invitation: str, key: keys.PublicKey, claims: Claims = NO_CLAIMS) -> bytes:
    """Return an invited peer's certificate and the registrar's. Its name comes from its key, so is unique."""
    name = f"{invitation}-{keys.fingerprint(key)[:10]}"
    subject = certificates.subject(Identity(Role.PEER, name), now_ms(), None, claims)
    return _certify(registrar, subject, Role.PEER, key, LIFE) + registrar.certificate


def renew(authority: Pair, holder: Holder, life: timedelta = LIFE) -> bytes:
    """Return a new certificate that says what `holder` does. Whatever revokes the old one revokes it too."""
    subject = certificates.subject(holder.identity, holder.issued_ms, holder.registrar, holder.claims)
    return _certify(authority, subject, holder.identity.role, holder.key, life)


def _certify(signer: Pair, subject: x509.Name, role: str, key: keys.PublicKey, life: timedelta) -> bytes:
    """Return a signed certificate. A peer's is good for TLS servers and clients, a caller's for clients."""
    try:
        issuer = x509.load_pem_x509_certificate(signer.certificate).subject
    except ValueError:
        raise BadInput("the authority's certificate is damaged") from None
    if len(subject.public_bytes()) > MAX_CLAIMS_CHARS:
        raise BadInput(f"a certificate holds at most {MAX_CLAIMS_CHARS:,} characters of a target or of tags")
    signing_key = keys.private(signer.key)
    builder = _builder(subject, issuer, key, life, levels_below={AUTHORITY: 1, Role.REGISTRAR: 0}.get(role))
    builder = builder.add_extension(
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signing_key.public_key()), False
    )
    uses = [ExtendedKeyUsageOID.CLIENT_AUTH]
    if role in (Role.PEER, Role.REGISTRAR, AUTHORITY):
        uses.append(ExtendedKeyUsageOID.SERVER_AUTH)
    if role == Role.PEER:
        builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(POOL_NAME)]), False)
    builder = builder.add_extension(x509.ExtendedKeyUsage(uses), False)
    return builder.sign(signing_key, hashes.SHA256()).public_bytes(keys.PEM)


def _builder(
    subject: x509.Name, issuer: x509.Name, key: keys.PublicKey, life: timedelta, levels_below: int | None
) -> x509.CertificateBuilder:
    """Return an unsigned certificate. With `levels_below`, it may sign others."""
    signs = levels_below is not None
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=signs,
        crl_sign=signs,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(_VALID_FROM)
        .not_valid_after(datetime.now(UTC) + life)
        .add_extension(x509.BasicConstraints(signs, levels_below), True)
        .add_extension(usage, True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), False)
    )


def now_ms() -> int:
    """Return the time for issues and revocations, which must share a clock as they are compared."""
    return time.time_ns() // 1_000_000
