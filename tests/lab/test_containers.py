"""Data, code and shells in containers, with a real podman."""

import pytest

from tests import podman
from tests.agents import public_folder, reaches

IN_CONTAINER = "--image", podman.IMAGE


@pytest.fixture
async def data(lab, public, monkeypatch):
    """The agent allows `open`, and `kept` for reading. The rest of this folder is not allowed."""
    for name in ("open", "kept", "other"):
        (public / name).mkdir()
        (public / name).chmod(0o777)
        (public / name / "file").write_text(name)
    (public / "open/link").symlink_to(public / "other")
    with public_folder() as storage:
        for name, value in podman.set_up(storage).items():
            monkeypatch.setenv(name, value)
        allowed = "--allow-mount", public / "open", "--allow-mount", f"{public}/kept:ro"
        await lab.agent("n1", "--engine", "podman", *allowed, "--ignore-foreign", quiet=False)
        yield public


async def test_a_container_reads_and_writes_the_folders_that_it_mounts(lab, data):
    mounts = "--mount", f"{data}/open:/out", "--mount", f"{data}/kept:/in"
    script = "cat /in/file > /out/copy; echo x > /in/new || true"
    assert "Read-only file system" in await lab("run", *IN_CONTAINER, *mounts, "sh", "-c", script)
    assert (data / "open/copy").read_text() == "kept"
    assert not (data / "kept/new").exists()


@pytest.mark.parametrize("source", ["other", "open/link", "open/../other"])
async def test_a_mount_that_is_not_allowed_fails_the_task(lab, data, source):
    mount = "--mount", f"{data}/{source}:/in"
    code, out, errors = await lab.attempt("run", *IN_CONTAINER, *mount, "cat", "/in/file")
    assert (code > 0, out) == (True, "")
    assert f"may not be mounted: this node allows {data}/open, {data}/kept" in errors


async def test_uploaded_code_and_steps_are_inside_the_container(lab, data):
    script = "until [ -e done ]; do sleep 0.1; done"
    await lab(
        "run", "-d", "--name=j", "--upload", *IN_CONTAINER, "sh", "-c", script, cwd=data / "other"
    )
    await reaches(lab.cluster, "j", "running")
    inside = "cat file; [ -e /usr ] || echo > done"
    assert await lab("exec", "j", "--", "sh", "-c", inside) == "other"
    await reaches(lab.cluster, "j", "succeeded")
