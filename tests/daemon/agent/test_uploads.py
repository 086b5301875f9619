"""An upload costs its node a bounded amount, and a stop ends its unpacking."""

import bz2
import gzip
import io
import os
import tarfile

import pytest

from allotd.daemon.agent.supervisor import uploads
from allotd.daemon.agent.supervisor.account import Account, CannotStart


def tar_of(*members, format=tarfile.PAX_FORMAT):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=format) as tar:
        for name, content in members:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()


@pytest.fixture
def unpack(tmp_path):
    stops, stop = os.pipe()
    groups = os.getgroups()

    def unpack(content, *, stopped=False):
        (tmp_path / "upload").write_bytes(content)
        os.write(stop, b"s" * stopped)
        uploads.unpack(tmp_path / "upload", tmp_path / "work", Account("root", as_root=True), stops)

    yield unpack
    os.close(stops)
    os.close(stop)
    if not os.getuid():
        os.setgroups(groups)


def test_a_plain_one_is_unpacked(unpack, tmp_path):
    unpack(gzip.compress(tar_of(("a/b", b"text"))))
    assert (tmp_path / "work/a/b").read_text() == "text"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (bz2.compress(tar_of(("zeros", bytes(2**20)))), "not a tar.gz"),
        (tar_of(("plain", b"")), "not a tar.gz"),
        (gzip.compress(tar_of(("x" * 2**20, b""))), "header is too long"),
        (
            gzip.compress(tar_of(("x" * 2**20, b""), format=tarfile.GNU_FORMAT)),
            "header is too long",
        ),
    ],
    ids=["bzip2", "tar", "pax header", "gnu header"],
)
def test_what_could_cost_without_bound_is_refused(unpack, content, cause):
    with pytest.raises(CannotStart, match=cause):
        unpack(content)


def test_a_stop_ends_it(unpack):
    with pytest.raises(uploads.Withdrawn):
        unpack(gzip.compress(tar_of(("zeros", bytes(2**24)))), stopped=True)
