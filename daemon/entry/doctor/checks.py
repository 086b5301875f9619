"""Each check, with what to do if it fails. Probes are real jobs, on a daemon of their own."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator
from importlib.resources import files
from itertools import count
from typing import Any, NamedTuple

from allotd.api.auth.callers import Caller
from allotd.api.client import Client, Unreachable, route
from allotd.daemon.agent.hardware import engines
from allotd.daemon.agent.hardware.gpus import Gpus
from allotd.daemon.agent.service.plans import TaskSettings
from allotd.events.errors import Refusal
from allotd.projections.views import AllocationView

NO_DAEMON = "Set ALLOTD_URL and ALLOTD_TOKEN as `allotd token --node` prints them."

_CLOSE_SECONDS = 5
_WAIT_SECONDS, _RUN_SECONDS, _PULL_SECONDS = 5, 60, 600
_HOLDS_MEMORY = "head -c 256M /dev/zero | tail -c 256M | (sleep 15; cat > /dev/null)"
_IN_ANY_PYTHON = 'if "$0" -c "" 2> /dev/null; then exec "$0" -c "$1"; else exec python3 -c "$1"; fi'


class Finding(NamedTuple):
    """It has failed if it has `advice`."""

    check: str
    seen: str
    advice: str | None = None


class Probed(NamedTuple):
    """`task` is None if it never got its turn, and `said` is then why."""

    task: AllocationView | None
    said: str

    @property
    def succeeded(self) -> bool:
        return bool(self.task and self.task.status == "succeeded")

    @property
    def cause(self) -> str:
        last = self.said.strip().rpartition("\n")[2]
        how = self.task.message or self.task.status if self.task else ""
        return ": ".join(filter(None, (how, last)))


async def of_the_daemon(client: Client, node: str) -> AsyncIterator[Finding]:
    try:
        caller = await client.get(Caller, route("whoami"))
        clock = await client.clock()
    except (Refusal, Unreachable) as error:
        yield Finding(
            "daemon",
            str(error),
            NO_DAEMON,
        )
        return
    may_join = caller.role in ("agent", "admin") and caller.node in (None, node)
    seen = f"{client.transport.url} takes the token {caller.name}"
    yield Finding(
        "daemon",
        seen,
        None if may_join else f"It is not for this node. Run: allotd token --node {node}",
    )
    skew = abs(time.time() - clock.time.timestamp() + clock.lead)
    advice = "Synchronise both with NTP, or certificates and tasks' own times may be wrong."
    yield Finding(
        "clock", f"{skew:.1f} s from the daemon's", advice if skew > _CLOSE_SECONDS else None
    )


class Probes:
    def __init__(self, client: Client, node: str, settings: TaskSettings, gpus: Gpus) -> None:
        self._client, self._node, self._settings, self._gpus = client, node, settings, gpus
        self._numbers = count()

    async def run(self, image: str | None) -> AsyncIterator[Finding]:
        [plain] = await self._probe({}, ["sh", "-c", 'touch "$TMPDIR/file" && id -un'])
        if not plain.succeeded:
            yield Finding(
                "task",
                plain.cause,
                "Mend that, or give the agent another --user, --scratch or --prolog.",
            )
            return
        yield Finding("task", f"it runs as {plain.said.strip()}")
        yield await self._memory()
        node = await self._client.node(self._node)
        offered = int(node.capacity.get("gpu", 0))
        problems = {n: cause for n, cause in self._gpus.problems.items() if n < offered}
        for number, cause in problems.items():
            yield Finding(
                f"GPU {number}",
                cause,
                "It gets no work for now. See `nvidia-smi -q` and `dmesg`.",
            )
        free = max(min(offered - len(problems), int(node.available.get("gpu", 0))), 0)
        if free < offered - len(problems):
            yield Finding(
                "GPUs",
                f"{offered - len(problems) - free} are in use",
                "Try again when the node is idle.",
            )
        for finding in await self._own_gpus(free) if free else ():
            yield finding
        if self._settings.engine and image:
            yield await self._container(self._settings.engine, image, min(free, 1))

    async def _memory(self) -> Finding:
        [greedy] = await self._probe({"memory": "64Mi"}, ["sh", "-c", _HOLDS_MEMORY])
        if not (greedy.task and "out of memory" in (greedy.task.message or "")):
            seen = f"a task of 64 MiB was not stopped at 256: {greedy.cause}"
            return Finding("memory", seen, "Give the agent a --cgroup with the memory controller.")
        by_agent = "the agent, within about a second; with --cgroup, the kernel would at once"
        killer = "the kernel" if self._settings.cgroup else by_agent
        return Finding(
            "memory",
            f"a task over its limit is killed by {killer}",
        )

    async def _own_gpus(self, free: int) -> list[Finding]:
        """They are placed together, so that each GPU gets one."""
        source = files(__package__).joinpath("cuda_probe.py").read_text()
        command = ["sh", "-c", _IN_ANY_PYTHON, sys.executable, source]
        advice = "Check that `nvidia-smi` works for that user, and that nvidia_uvm is loaded."
        probed = await self._probe({"gpu": 1}, command, free)
        return [self._judged("", each, advice) for each in probed]

    async def _container(self, engine: str, image: str, gpus: int) -> Finding:
        listing = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        [probed] = await self._probe(
            {"gpu": gpus}, listing if gpus else ["sh", "-c", ":"], image=image
        )
        advice = f"Check that `{engine} run --rm {image} sh` works."
        if gpus:
            return self._judged("container with ", probed, engines.why_no_gpus(engine) or advice)
        seen = f"{engine} runs {image}" if probed.succeeded else probed.cause
        return Finding("container", seen, None if probed.succeeded else advice)

    def _judged(self, prefix: str, probed: Probed, advice: str) -> Finding:
        numbers = probed.task.devices if probed.task else ()
        check = f"{prefix}GPU {numbers[0] if numbers else ''}".strip()
        if not probed.succeeded:
            return Finding(check, probed.cause, advice)
        own = [each.uuid for n, each in enumerate(self._gpus.devices) if n in numbers]
        if (found := [line for line in probed.said.split() if line.startswith("GPU-")]) != own:
            seen = f"a task sees {found or 'none'}, and was given {own or 'none'}"
            return Finding(
                check,
                seen,
                "Offer no more --gpu than there are, and make the engine's CDI file anew.",
            )
        return Finding(check, f"a task sees it alone, as {own[0]}")

    async def _probe(
        self,
        resources: dict[str, Any],
        command: list[str],
        tasks: int = 1,
        image: str | None = None,
    ) -> list[Probed]:
        client, id = self._client, f"probe-{next(self._numbers)}"
        task = {"resources": resources, "command": command, "count": tasks, "image": image}
        limit = _PULL_SECONDS if image else _RUN_SECONDS
        await client.submit(id, {"tasks": [task], "on_failure": "continue", "time_limit": limit})
        give_up = time.monotonic() + _WAIT_SECONDS
        while True:
            await asyncio.sleep(0.1)
            firsts = {
                each.index: each for each in reversed([a async for a in client.allocations(job=id)])
            }
            if all(each.ended for each in firsts.values()) and (
                len(firsts) == tasks or time.monotonic() > give_up
            ):
                break
        probed = [
            Probed(each, (await client.output(each.id)).data.decode(errors="replace"))
            for each in firsts.values()
        ]
        why = (await client.why(id)).message if len(probed) < tasks else None
        await client.cancel(id)
        probed.sort(key=lambda each: each.task.devices if each.task else ())
        return [*probed, Probed(None, why)] if why else probed
