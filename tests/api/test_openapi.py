"""The OpenAPI document is true: requests made from it get no 5xx, and answers match it."""

import asyncio
import subprocess
import sys
from pathlib import Path

from allotd.api.routes import TABLE
from tests.support.builders import job, node, report

SCHEMATHESIS = Path(sys.executable).with_name("schemathesis")
CHECKS = (
    "not_a_server_error,status_code_conformance,"
    "content_type_conformance,response_schema_conformance"
)
ENDLESS = "/v1/events/stream"


async def test_every_route_is_described(cluster):
    paths = (await cluster.get("/openapi.json", token=""))["paths"]
    for route in TABLE:
        assert paths[route.path][route.method.lower()]["summary"]


async def test_schemathesis_finds_no_fault(server, tmp_path):
    await server.post(node("0", cpu=1, gpu=1), job("0", {"cpu": 2}), report("0", "0", {"gpu": 0.5}))
    # A name that it will not guess, and so can't revoke.
    token = await server.issue("schemathesis-7f3a9c", "admin")
    command = [
        *(SCHEMATHESIS, "run", f"{server.url}/openapi.json", "--checks", CHECKS),
        *("--header", f"Authorization: Bearer {token}", "--exclude-path", ENDLESS),
        *("--phases", "fuzzing", "--seed", "1", "--max-examples", "12"),
        *("--suppress-health-check", "all"),
    ]
    done = await asyncio.to_thread(
        subprocess.run, command, cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "error" not in server.log
    await server.get("/v1/cluster", token=token)
