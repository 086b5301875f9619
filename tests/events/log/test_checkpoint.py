from base64 import b64decode, b64encode
from hashlib import sha256

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from allotd.events.errors import Invalid, StoreError
from allotd.events.log.checkpoint import Signer, Verifier, load_signer

ROOT = bytes(range(32))


def test_a_checkpoint_checks_out_by_the_specification_alone(tmp_path):
    text, signature_line = load_signer(tmp_path).sign(7, ROOT).split("\n\n")
    name, key_id, encoded = (tmp_path / "checkpoint.pub").read_text().strip().split("+", 2)
    key = b64decode(encoded)
    assert text.split("\n") == [name, "7", b64encode(ROOT).decode()]
    dash, signer, signed = signature_line.removesuffix("\n").split(" ")
    assert (dash, signer, key[0]) == ("\u2014", name, 1)
    assert (
        b64decode(signed)[:4].hex() == key_id == sha256(f"{name}\n".encode() + key).hexdigest()[:8]
    )
    Ed25519PublicKey.from_public_bytes(key[1:]).verify(b64decode(signed)[4:], f"{text}\n".encode())


def test_reads_the_example_key_of_the_specification():
    key = "example.com/foo+530d903a+AekyeRrm56hApGFkyQR4ZCbV54Id2LKaANYcrnKv3U2k"
    assert str(Verifier.parse(key)) == key
    with pytest.raises(Invalid, match="damaged"):
        Verifier.parse(key.replace("foo", "bar"))


def test_a_witness_may_add_its_signature_and_a_shell_drop_the_newline():
    signer = Signer.generate()
    witnessed = signer.sign(7, ROOT) + Signer.generate().sign(7, ROOT).splitlines()[-1]
    assert signer.verifier.open(witnessed) == (signer.verifier.name, 7, ROOT)


@pytest.mark.parametrize(
    ("forge", "cause"),
    [
        (lambda note: note.replace("\n7\n", "\n6\n"), "was changed"),
        (lambda note: note.replace("\n\n", "\nmore\n\n"), "was changed"),
        (lambda note: Signer.generate().sign(7, ROOT), "not signed by the key"),
        (lambda note: note[:-3] + "\n", "not signed by the key"),
        (lambda note: note.partition("—")[0], "not a checkpoint"),
        (lambda note: '{"detail": "no token"}', "not a checkpoint"),
    ],
)
def test_a_forged_checkpoint_is_refused(forge, cause):
    signer = Signer.generate()
    with pytest.raises(Invalid, match=cause):
        signer.verifier.open(forge(signer.sign(7, ROOT)))


def test_the_key_lasts_and_stays_private(tmp_path):
    first = str(load_signer(tmp_path).verifier)
    (tmp_path / "checkpoint.pub").unlink()
    assert str(load_signer(tmp_path).verifier) == first
    assert (tmp_path / "checkpoint.pub").read_text() == f"{first}\n"
    assert (tmp_path / "checkpoint.key").stat().st_mode & 0o777 == 0o600
    with pytest.raises(Invalid, match="this is the private key"):
        Verifier.parse((tmp_path / "checkpoint.key").read_text())


@pytest.mark.parametrize("lose", [lambda key: key.unlink(), lambda key: key.write_text("x")])
def test_a_lost_key_is_not_silently_replaced(tmp_path, lose):
    load_signer(tmp_path)
    lose(tmp_path / "checkpoint.key")
    with pytest.raises(StoreError, match="Put it back from a copy"):
        load_signer(tmp_path)
