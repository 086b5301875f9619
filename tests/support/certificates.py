"""TLS certificates for tests."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


def self_signed(folder, name="allotd", valid_for="IP:127.0.0.1"):
    """The files of a new certificate and of its key."""
    private, now = Ed25519PrivateKey.generate(), datetime.now(UTC)
    kind, host = valid_for.split(":")
    address = x509.IPAddress(ip_address(host)) if kind == "IP" else x509.DNSName(host)
    subject, day = x509.Name.from_rfc4514_string(f"CN={name}"), timedelta(days=1)
    made = (
        x509.CertificateBuilder(subject, subject, private.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([address]), critical=False)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .sign(private, None)
    )
    cert, key = folder / f"{name}.pem", folder / f"{name}.key"
    cert.write_bytes(made.public_bytes(Encoding.PEM))
    key.write_bytes(private.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    return cert, key
