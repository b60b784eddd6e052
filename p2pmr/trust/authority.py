"""Making certificates. All are ECDSA P-256, which every gRPC stack accepts."""

import os
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from p2pmr.errors import BadInput
from p2pmr.trust.roles import POOL_NAME, Identity, Role

# Long ago, so that a host whose clock is behind still accepts a new certificate.
_VALID_FROM = datetime(2000, 1, 1, tzinfo=UTC)
_AUTHORITY_LIFE = timedelta(days=30 * 365)
_CERTIFICATE_LIFE = timedelta(days=10 * 365)

Pair = tuple[bytes, bytes]
"""A certificate and its key, as PEM."""


def create() -> Pair:
    key = ec.generate_private_key(ec.SECP256R1())
    name = _name(f"p2pmr authority {os.urandom(4).hex()}")
    builder = _builder(name, name, key, _AUTHORITY_LIFE, is_authority=True)
    return _pair(builder.sign(key, hashes.SHA256()), key)


def issue(authority: Pair, identity: Identity) -> Pair:
    """A peer's certificate serves and dials. A caller's only dials."""
    try:
        issuer = x509.load_pem_x509_certificate(authority[0]).subject
        signer = serialization.load_pem_private_key(authority[1], None)
    except (ValueError, TypeError):
        signer = None
    if not isinstance(signer, ec.EllipticCurvePrivateKey):
        raise BadInput("the authority's certificate or key is damaged")
    key = ec.generate_private_key(ec.SECP256R1())
    builder = _builder(_name(identity.common_name), issuer, key, _CERTIFICATE_LIFE, is_authority=False)
    builder = builder.add_extension(
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False
    )
    uses = [ExtendedKeyUsageOID.CLIENT_AUTH]
    if identity.role == Role.PEER:
        uses.append(ExtendedKeyUsageOID.SERVER_AUTH)
        builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(POOL_NAME)]), False)
    return _pair(builder.add_extension(x509.ExtendedKeyUsage(uses), False).sign(signer, hashes.SHA256()), key)


def _builder(
    subject: x509.Name,
    issuer: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    life: timedelta,
    is_authority: bool,
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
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
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(_VALID_FROM)
        .not_valid_after(datetime.now(UTC) + life)
        .add_extension(x509.BasicConstraints(is_authority, 0 if is_authority else None), True)
        .add_extension(usage, True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
    )


def _name(common_name: str) -> x509.Name:
    ascii_name = common_name.encode("ascii", "replace").decode()
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, ascii_name)])


def _pair(certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> Pair:
    pem = serialization.Encoding.PEM
    return (
        certificate.public_bytes(pem),
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    )
