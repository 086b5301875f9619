"""`allotd submit` takes a batch script as `sbatch` does."""

import json

import pytest

from tests.lab.commands import slurm, started
from tests.support.builders import node, path

SCRIPT = "#!/bin/sh\n#SBATCH -c 2 -o out\n# hunter2\necho $SLURM_CPUS_PER_TASK $WORD\n"


async def test_a_script_is_an_attachment_that_stays_out_of_the_log(lab, public):
    await lab.agent()
    (public / "job.sh").write_text(SCRIPT)
    out = await lab("submit", "job.sh", "--export-env", cwd=public, env={"WORD": "sesame"})
    await lab("wait", job := out.strip())
    assert (public / "out").read_text() == "2 sesame\n"
    assert (await lab.cluster.get(path("jobs", job)))["name"] == "job.sh"
    logged = json.dumps(await lab.cluster.items("/v1/events"))
    assert "hunter2" not in logged
    assert "sesame" not in logged


async def test_checking_a_script_stores_nothing(lab, public):
    await lab.cluster.post(node("n", cpu=4))
    (public / "job.sh").write_text(SCRIPT)
    [event] = json.loads(await lab("submit", "--check", "job.sh", cwd=public))
    [task] = event["data"]["tasks"]
    assert task["resources"] == {"cpu": 2}
    assert (await lab.cluster.request("GET", path("attachments", task["script"]))).status == 404
    assert not await lab.cluster.items("/v1/jobs")


@pytest.mark.parametrize(
    ("line", "cause"),
    [("--time=1h", "not a time"), ("--licenses=a", "--licenses"), ("--test-only", "--check")],
)
async def test_a_bad_script_is_named_and_nothing_is_submitted(lab, public, line, cause):
    await lab.cluster.post(node("n", cpu=4))
    (public / "good.sh").write_text(SCRIPT)
    (public / "bad.sh").write_text(f"#!/bin/sh\n#SBATCH {line}\ntrue\n")
    code, _, errors = await lab.attempt("submit", "good.sh", "bad.sh", cwd=public)
    assert (code, "bad.sh" in errors, cause in errors) == (1, True, True), errors
    assert not await lab.cluster.items("/v1/jobs")


@pytest.mark.parametrize(
    ("file", "said"),
    [
        ("/no/such/out", ["warning: you can't write in /no/such", "can't open the `output`"]),
    ],
)
async def test_a_batch_job_that_cannot_write_its_output_says_so(lab, file, said):
    await lab.agent()
    command = *slurm("sbatch"), "--wait", "-o", file, "--wrap", "echo hello"
    async with started(lab.cluster, *command) as sbatch:
        _, errors = await sbatch.communicate()
    assert sbatch.returncode == 1
    assert all(text in errors.decode() for text in said), errors
