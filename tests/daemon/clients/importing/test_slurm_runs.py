"""Slurm runs a job again under its id, and each import may see a different run."""

import pytest

from tests.daemon.clients.importing.test_import import run  # noqa: F401
from tests.support.builders import node

HEADER = "JobID|User|State|AllocTRES|NodeList|Submit|Start|End\n"
ROW = "72|ada|{}|cpu=1|g|2026-01-01T0{}:00:00|2026-01-01T0{}:00:00|2026-01-01T0{}:00:00\n"
LAST = ROW.format("COMPLETED", 2, 4, 6)


@pytest.mark.parametrize("state", ["PREEMPTED", "NODE_FAIL", "FAILED", "TIMEOUT", "REQUEUED"])
@pytest.mark.parametrize("files", ["1 2 2 12", "2 1 12", "2 12 1", "12 2 1"])
async def test_each_run_is_charged_once_whichever_imports_have_it(cluster, run, state, files):  # noqa: F811
    rows = {"1": ROW.format(state, 0, 1, 2), "2": LAST}
    await cluster.post(node("g", cpu=8) | {"time": "2025-01-01T00:00:00Z"})
    seen = set()
    for file in files.split():
        await run(HEADER + "".join(rows[each] for each in file))
        await cluster.settle()
        seen |= set(file)
        usage = await cluster.get("/v1/usage", by="job")
        assert sorted(row["cpu_hours"] for row in usage["items"]) == sorted(map(int, seen))
        assert [bool(job.outcome) for job in cluster.state.jobs.values()] == [True] * len(seen)
