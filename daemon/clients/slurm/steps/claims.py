"""Keeps a job's steps out of each other's way, by a file that its `srun` processes share."""

import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from allotd.daemon.clients.slurm.api import Json
from allotd.daemon.clients.slurm.messages import tell
from allotd.daemon.clients.slurm.steps.allocations import Job
from allotd.daemon.clients.slurm.steps.layout import Claim, Layout, Part
from allotd.daemon.clients.slurm.times import pauses

FILE_VARIABLE = "ALLOTD_SLURM_STEPS"
_BUSY = "Requested nodes are busy"


@contextmanager
def claimed(
    layout: Layout, alone: list[Part], job: Job, file: str | None
) -> Iterator[tuple[int, list[Part]]]:
    """The step's number and parts. `alone` are its parts on idle nodes, as without a `file`."""
    own = str(os.getpid())
    if not file:
        yield job.steps, alone
        return
    for turn, pause in enumerate(pauses()):
        with _locked(Path(file)) as ledger:
            parts = layout.beside(_taken(ledger["claims"]))
            if parts or not layout.needs_own:
                number = max(ledger["steps"], job.steps)
                ledger["steps"] = number + 1
                if parts and not layout.shares:
                    ledger["claims"][own] = {part.host.name: part.claim for part in parts}
                break
        if not turn:
            tell(f"Job {job.number} step creation temporarily disabled, retrying ({_BUSY})")
        time.sleep(pause)
    try:
        yield number, parts or alone
    finally:
        with suppress(OSError), _locked(Path(file)) as ledger:
            ledger["claims"].pop(own, None)


def image_named(name: str, image: str | None, file: str | None) -> str | None:
    """The image that a step of this job first gave with this name."""
    if not file:
        return image
    with _locked(Path(file)) as ledger:
        images: dict[str, str] = ledger.setdefault("images", {})
        return images.setdefault(name, image) if image else images.get(name)


@contextmanager
def _locked(path: Path) -> Iterator[Json]:
    with path.open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        before = file.read()
        ledger = json.loads(before or '{"steps": 0, "claims": {}}')
        yield ledger
        if (after := json.dumps(ledger)) != before:
            file.truncate(0)
            file.write(after)


def _taken(claims: Json) -> dict[str, Claim]:
    taken: dict[str, Claim] = {}
    for hosts in (hosts for pid, hosts in claims.items() if _is_alive(int(pid))):
        for name, (cpus, gpus) in hosts.items():
            earlier = taken.get(name, Claim())
            taken[name] = Claim(earlier.cpus + cpus, (*earlier.gpus, *gpus))
    return taken


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True
