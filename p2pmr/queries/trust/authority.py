"""Makes certificates: the authority's own, and those that it or a registrar signs."""

import hashlib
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
from p2pmr.queries.trust.certificates import Holder
from p2pmr.queries.trust.roles import POOL_NAME, Identity, Role

AUTHORITY_LIFE = timedelta(days=30 * 365)
LIFE = timedelta(days=10 * 365)
MAX_NAME_CHARS = 48
# Long ago, so that a host whose clock is behind still accepts a new certificate.
_VALID_FROM = datetime(2000, 1, 1, tzinfo=UTC)
_NAME = re.compile(rf"\w[\w.@-]{{0,{MAX_NAME_CHARS - 1}}}", re.ASCII)


class Pair(NamedTuple):
    """A certificate and its private key, as PEM."""

    certificate: bytes
    key: bytes


def create() -> Pair:
    key, name = keys.generate(), certificates.subject(Identity("authority", os.urandom(4).hex()), now_ms())
    builder = _builder(name, name, keys.private(key).public_key(), AUTHORITY_LIFE, levels_below=1)
    return Pair(builder.sign(keys.private(key), hashes.SHA256()).public_bytes(keys.PEM), key)


def issue(signer: Pair, identity: Identity, life: timedelta = LIFE) -> Pair:
    if not _NAME.fullmatch(identity.name):
        raise BadInput(
            f"bad name {identity.name!r}: use up to {MAX_NAME_CHARS} ASCII letters, digits and any of _.@-"
        )
    key = keys.generate()
    name = certificates.subject(identity, now_ms())
    return Pair(_certify(signer, name, identity.role, keys.private(key).public_key(), life), key)


def enrol(registrar: Pair, invitation: str, key: keys.PublicKey) -> bytes:
    """Return an invited peer's certificate and the registrar's. Its name comes from its key, so is unique."""
    name = f"{invitation}-{hashlib.sha256(keys.public_pem(key)).hexdigest()[:10]}"
    subject = certificates.subject(Identity(Role.PEER, name), now_ms())
    return _certify(registrar, subject, Role.PEER, key, LIFE) + registrar.certificate


def renew(authority: Pair, holder: Holder, life: timedelta = LIFE) -> bytes:
    """Return a new certificate for the same key. Whatever revokes the old one revokes it too."""
    subject = certificates.subject(holder.identity, holder.issued_ms, holder.registrar)
    return _certify(authority, subject, holder.identity.role, holder.key, life)


def _certify(signer: Pair, subject: x509.Name, role: str, key: keys.PublicKey, life: timedelta) -> bytes:
    """Return a signed certificate. A peer's is good for TLS servers and clients, a caller's for clients."""
    try:
        issuer = x509.load_pem_x509_certificate(signer.certificate).subject
    except ValueError:
        raise BadInput("the authority's certificate is damaged") from None
    signing_key = keys.private(signer.key)
    builder = _builder(subject, issuer, key, life, levels_below=0 if role == Role.REGISTRAR else None)
    builder = builder.add_extension(
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signing_key.public_key()), False
    )
    uses = [ExtendedKeyUsageOID.CLIENT_AUTH]
    if role in (Role.PEER, Role.REGISTRAR):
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
