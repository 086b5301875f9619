"""The certificate authority that a cluster's daemons share, and that its tokens pin."""

import ipaddress
import ssl
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from allotd.events import pins
from allotd.events.errors import Invalid
from allotd.events.log.folder import write_whole

KEY_FILE = "authority.key"
"""It holds the certificate too, so that it is all there is to back up."""
CERTIFICATE_FILE = "authority.pem"

# Neither a wrong clock nor a long life may cut a node off. The end is RFC 5280's "never".
_FROM, _UNTIL = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)
_PEM = serialization.Encoding.PEM
_SIGNS_CERTIFICATES = x509.KeyUsage(
    key_cert_sign=True,
    crl_sign=False,
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    encipher_only=False,
    decipher_only=False,
)


class Authority:
    def __init__(self, secret: bytes) -> None:
        """`secret` is the key and the certificate, in PEM."""
        key = serialization.load_pem_private_key(secret, None)
        own = x509.load_pem_x509_certificate(secret)
        if not isinstance(key, ec.EllipticCurvePrivateKey) or key.public_key() != own.public_key():
            raise ValueError("the key is not the certificate's")
        self._key, self._name = key, own.subject
        self.secret, self.certificate = secret, own.public_bytes(_PEM)
        self.pin = pins.pin_of(self.certificate)

    @classmethod
    def generate(cls) -> Self:
        key = ec.generate_private_key(ec.SECP256R1())
        name = _named(f"allotd authority {x509.random_serial_number() % 2**32:08x}")
        draft = (
            _draft(name, key, name, key)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_SIGNS_CERTIFICATES, critical=True)
        )
        return cls(_secret(key, draft.sign(key, hashes.SHA256())))

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        file = folder / KEY_FILE
        try:
            return cls(file.read_bytes())
        except FileNotFoundError:
            return None
        except (ValueError, TypeError):
            raise Invalid(f"{file} is damaged: copy it from a backup or another daemon") from None

    def save(self, folder: Path) -> None:
        write_whole(folder / KEY_FILE, self.secret)
        write_whole(folder / CERTIFICATE_FILE, self.certificate, 0o644)

    def server_context(self, hosts: Iterable[str], folder: Path) -> ssl.SSLContext:
        """A new certificate for these names and addresses. Its key lasts as long as the process."""
        key = ec.generate_private_key(ec.SECP256R1())
        draft = (
            _draft(_named("allotd daemon"), key, self._name, self._key)
            .add_extension(x509.SubjectAlternativeName(list(_alternatives(hosts))), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        )
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        with NamedTemporaryFile(dir=folder, buffering=0) as file:  # `ssl` reads only files.
            file.write(_secret(key, draft.sign(self._key, hashes.SHA256())))
            context.load_cert_chain(file.name)
        return context


def _draft(
    subject: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    issuer: x509.Name,
    issuers_key: ec.EllipticCurvePrivateKey,
) -> x509.CertificateBuilder:
    public, serial = key.public_key(), x509.random_serial_number()
    signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(issuers_key.public_key())
    return (
        x509.CertificateBuilder(issuer, subject, public, serial, _FROM, _UNTIL)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
        .add_extension(signer, critical=False)
    )


def _named(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _alternatives(hosts: Iterable[str]) -> Iterator[x509.GeneralName]:
    for host in sorted(set(hosts)):
        try:
            yield x509.IPAddress(ipaddress.ip_address(host.partition("%")[0]))
        except ValueError:
            with suppress(UnicodeError):  # No client can ask for such a name either.
                yield x509.DNSName(host.encode("idna").decode())


def _secret(key: ec.EllipticCurvePrivateKey, certificate: x509.Certificate) -> bytes:
    form = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return key.private_bytes(_PEM, *form) + certificate.public_bytes(_PEM)
