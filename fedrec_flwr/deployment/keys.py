"""The server's certificate, the authority that vouches for it, and the nodes' keys."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_CLOCK_SLACK = timedelta(hours=1)


@dataclass(frozen=True)
class Certificates:
    """In PEM form. The authority's key is not kept, so nobody can sign a second server."""

    authority: bytes
    server: bytes
    server_key: bytes


def new_certificates(host: str, days: int) -> Certificates:
    """Valid for `host`, which the nodes call, and for loopback, where the SuperLink listens."""
    authority_key, server_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    now, issuer = datetime.now(UTC), _name("fedrec federation authority")

    def unsigned(
        subject: x509.Name, key: ec.EllipticCurvePrivateKey, signs: bool
    ) -> x509.CertificateBuilder:
        usage = x509.KeyUsage(not signs, False, False, False, False, signs, signs, False, False)
        signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key())
        return (
            x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
            .not_valid_before(now - _CLOCK_SLACK)
            .not_valid_after(now + timedelta(days=days))
            .add_extension(x509.BasicConstraints(signs, 0 if signs else None), critical=True)
            .add_extension(usage, critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
            .add_extension(signer, critical=False)
        )

    names = map(_address, dict.fromkeys([host, "localhost", "127.0.0.1"]))
    server = (
        unsigned(_name("fedrec server"), server_key, signs=False)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    )
    authority = unsigned(issuer, authority_key, signs=True)
    return Certificates(
        authority.sign(authority_key, hashes.SHA256()).public_bytes(Encoding.PEM),
        server.sign(authority_key, hashes.SHA256()).public_bytes(Encoding.PEM),
        server_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
    )


def new_node_key() -> tuple[bytes, bytes]:
    """The private and the public key, in the OpenSSH form that Flower reads."""
    key = ec.generate_private_key(ec.SECP384R1())
    return (
        key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()),
        key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH) + b"\n",
    )


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _address(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)
