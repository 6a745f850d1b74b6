"""Certificates for a server and a client on loopback."""

import ipaddress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def write_certificates(folder):
    """Write NAME.pem and NAME.key for "ca", and for the "server" and the "client" that it signs."""
    authority = _certificate(folder, "ca")
    for name in ("server", "client"):
        _certificate(folder, name, authority)


def _certificate(folder, name, issuer=None):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    signer, signing_key = issuer or (subject, key)
    address = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    loopback = x509.SubjectAlternativeName([address, x509.DNSName("localhost")])
    made = (
        x509.CertificateBuilder(
            signer, subject, key.public_key(), 1, now - timedelta(1), now + timedelta(1)
        )
        .add_extension(x509.BasicConstraints(ca=not issuer, path_length=None), critical=True)
        .add_extension(loopback, critical=False)
        .sign(signing_key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / f"{name}.pem").write_bytes(made.public_bytes(pem))
    (folder / f"{name}.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    )
    return subject, key
