"""`python -m tests.release` writes down what this version promises. Other versions' files stay."""

import asyncio
import json
import shutil
import tempfile
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from allotd.events.log.backups import back_up
from allotd.events.log.checkpoint import PUBLIC_KEY_FILE, Signer
from allotd.events.log.sqlite import LOG_FILE
from tests.harness import path, stamp
from tests.release.sample_log import START, sample_log
from tests.release.surfaces import THIS_RELEASE, command_lines, python_lines, serving

# A key of zeros guards nothing, and signs the same each time.
SIGNER = Signer("allotd/sample", Ed25519PrivateKey.from_private_bytes(bytes(32)))


async def state_of(cluster, head):
    """The answers of state routes, by their URL."""
    lists = ("cluster", "config", "nodes", "allocations", "jobs", "queues", "parked", "usage")
    routes = [f"{path(name)}?at={head}" for name in lists]
    for record in await cluster.items("/v1/events"):
        if record["seq"] <= head and record["type"].endswith(".archived"):
            kind = record["type"].partition(".")[0]
            routes.append(f"{path(f'{kind}s', record['subject'])}?at={head}")
    routes.append(f"/v1/allocations?at={head // 2}")
    routes.append(f"/v1/nodes?at={head}&effective={stamp(START + 200).replace('+00:00', 'Z')}")
    return {route: await cluster.get(route) for route in routes}


async def collect(scratch):
    log = await back_up(await sample_log(), THIS_RELEASE / LOG_FILE)
    async with serving(THIS_RELEASE, scratch / "data") as cluster:
        state, api = await state_of(cluster, log.size), await cluster.get("/openapi.json")
    return {
        "checkpoint": SIGNER.sign(log.size, log.root),
        PUBLIC_KEY_FILE: f"{SIGNER.verifier}\n",
        "state.json": json.dumps(state, indent=1) + "\n",
        "openapi.json": json.dumps(api, indent=1) + "\n",
        "commands.txt": "".join(f"{line}\n" for line in sorted(set(command_lines()))),
        "python.txt": "".join(f"{line}\n" for line in sorted(set(python_lines()))),
    }


if __name__ == "__main__":
    shutil.rmtree(THIS_RELEASE, ignore_errors=True)
    THIS_RELEASE.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        for name, text in asyncio.run(collect(Path(scratch))).items():
            (THIS_RELEASE / name).write_text(text, "utf-8")
    print(f"Wrote {THIS_RELEASE}")
