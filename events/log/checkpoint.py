"""Checkpoints (c2sp.org/tlog-checkpoint), as notes signed with Ed25519 (c2sp.org/signed-note)."""

import re
import secrets
from base64 import b64decode, b64encode
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple, Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from allotd.events.errors import Invalid, StoreError, Unavailable
from allotd.events.log.folder import write_whole

PUBLIC_KEY_FILE = "checkpoint.pub"
PRIVATE_KEY_FILE = "checkpoint.key"

_ED25519 = b"\1"
_PRIVATE = "PRIVATE+KEY+"
_KEY = re.compile(r"([^\s+]+)\+([0-9a-f]{8})\+([A-Za-z0-9+/]{44})")
_NOTE = re.compile(
    r"(?P<text>(?P<origin>.+)\n(?P<size>0|[1-9][0-9]{0,18})\n(?P<root>[A-Za-z0-9+/]{43}=)\n(?:.+\n)*)"
    r"\n(?P<signatures>(?:— \S+ \S+\n)+)"
)


class Checkpoint(NamedTuple):
    """The log named `origin` had this Merkle root when it held `size` records."""

    origin: str
    size: int
    root: bytes

    @classmethod
    def unverified(cls, note: str) -> Self:
        """What a note claims, whoever signed it."""
        parts = _parts(note)
        return cls(parts["origin"], int(parts["size"]), b64decode(parts["root"]))


class Verifier:
    """A log's public key. As text, it is `name+id+key`."""

    def __init__(self, name: str, key: Ed25519PublicKey) -> None:
        self.name = name
        self._key = key
        self.id = sha256(name.encode() + b"\n" + _ED25519 + key.public_bytes_raw()).digest()[:4]

    @classmethod
    def parse(cls, text: str) -> Self:
        if text.startswith(_PRIVATE):
            raise Invalid(f"this is the private key; use {PUBLIC_KEY_FILE}, and keep this secret")
        name, key_id, key = _read_key(text)
        verifier = cls(name, Ed25519PublicKey.from_public_bytes(key))
        if verifier.id != key_id:
            raise Invalid("the key is damaged: it does not match its own id")
        return verifier

    def __str__(self) -> str:
        return _write_key(self, self._key.public_bytes_raw())

    def open(self, note: str) -> Checkpoint:
        """The checkpoint, if this key signed it. Witnesses' signatures are ignored."""
        parts = _parts(note)
        signatures = []
        for line in parts["signatures"].splitlines():
            _, name, encoded = line.split(" ")
            with suppress(ValueError):
                signature = b64decode(encoded, validate=True)
                if name == self.name and signature[:4] == self.id:
                    signatures.append(signature[4:])
        if not signatures or parts["origin"] != self.name:
            raise Invalid(f"the checkpoint is not signed by the key of the log {self.name}")
        try:
            for signature in signatures:
                self._key.verify(signature, parts["text"].encode())
        except InvalidSignature:
            raise Invalid("the checkpoint was changed: its signature does not match") from None
        return Checkpoint.unverified(note)


class Signer:
    """A log's private key. Its name is the log's origin."""

    def __init__(self, name: str, key: Ed25519PrivateKey) -> None:
        self._key = key
        self.verifier = Verifier(name, key.public_key())

    @classmethod
    def generate(cls) -> Self:
        return cls(f"allotd/{secrets.token_hex(8)}", Ed25519PrivateKey.generate())

    @classmethod
    def parse(cls, text: str) -> Self:
        name, key_id, seed = _read_key(text.removeprefix(_PRIVATE))
        signer = cls(name, Ed25519PrivateKey.from_private_bytes(seed))
        if signer.verifier.id != key_id:
            raise Invalid("the key does not match its own id")
        return signer

    def secret(self) -> str:
        return _PRIVATE + _write_key(self.verifier, self._key.private_bytes_raw())

    def sign(self, size: int, root: bytes) -> str:
        name = self.verifier.name
        text = f"{name}\n{size}\n{b64encode(root).decode()}\n"
        signature = b64encode(self.verifier.id + self._key.sign(text.encode())).decode()
        return f"{text}\n— {name} {signature}\n"


def load_signer(folder: Path) -> Signer:
    """The folder's key, made on the first start. Auditors trust it, so it is never replaced."""
    private, public = folder / PRIVATE_KEY_FILE, folder / PUBLIC_KEY_FILE
    if not private.exists() and not public.exists():
        write_whole(private, f"{Signer.generate().secret()}\n".encode())
    try:
        signer = Signer.parse(private.read_text("utf-8"))
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise StoreError(
            f"can't use {private}: {cause}. Put it back from a copy, or delete both it and "
            f"{PUBLIC_KEY_FILE} to sign with a new key."
        ) from None
    published = f"{signer.verifier}\n".encode()
    if not public.exists() or public.read_bytes() != published:
        write_whole(public, published, mode=0o644)
    return signer


class Keyring:
    """A daemon's hold on the log's key. `public` is the one agreed on by daemons that share a log.

    Such a daemon runs without the private key, and takes it up once it is copied to its folder.
    """

    def __init__(self, folder: Path, public: str | None = None) -> None:
        self._folder = folder
        self._signer = None if public else load_signer(folder)
        self.public = str(self._signer.verifier if self._signer else public)

    def signer(self) -> Signer:
        if self._signer is None:
            lacking = "is missing"
            if (self._folder / PRIVATE_KEY_FILE).exists():
                try:
                    found, lacking = load_signer(self._folder), "is another log's"
                    self._signer = found if str(found.verifier) == self.public else None
                except StoreError:
                    lacking = "can't be read"
            if self._signer is None:
                raise Unavailable(
                    f"this daemon signs no checkpoints, as its {PRIVATE_KEY_FILE} {lacking}. Copy "
                    "that file to its data folder from the daemon that started first"
                )
        return self._signer


def _parts(note: str) -> re.Match[str]:
    if parts := _NOTE.fullmatch(note.rstrip("\n") + "\n"):
        return parts
    raise Invalid("this is not a checkpoint, as `allotd log checkpoint` prints one")


def _read_key(text: str) -> tuple[str, bytes, bytes]:
    parts = _KEY.fullmatch(text.strip())
    if not parts or not (key := b64decode(parts[3])).startswith(_ED25519):
        raise Invalid(f"this is not an Ed25519 key in the form of {PUBLIC_KEY_FILE}: name+id+key")
    return parts[1], bytes.fromhex(parts[2]), key[1:]


def _write_key(verifier: Verifier, key: bytes) -> str:
    return f"{verifier.name}+{verifier.id.hex()}+{b64encode(_ED25519 + key).decode()}"
