"""What the machine's processes use, and whose they are."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from allotd.daemon.agent.core.memory import promised
from allotd.daemon.agent.core.messages import Measured, Run, Stray
from allotd.daemon.agent.core.strays import is_heavy
from allotd.daemon.agent.hardware.gpus import Gpus
from allotd.daemon.agent.linux import cgroups
from allotd.daemon.agent.linux.orphans import run_of
from allotd.events.quantities import Resources

_KERNEL_THREADS = 2
_CONTAINER_ID = re.compile(r"(?<!conmon-)[0-9a-f]{64}")
_SHARED_MEMORY = re.compile(rb"^RssShmem:\s+(\d+)", re.MULTILINE)
_SHORTEST_STRAY_SECONDS = 5
# An adopted task's supervisor was started by an earlier release, from another module.
_LAUNCHER = re.compile(r"allotd\.daemon\.agent\.[\w.]*launcher")


class _Sample(NamedTuple):
    """`memory` leaves out mapped files, which the kernel can take back."""

    process: psutil.Process
    parent: int
    cpu_seconds: float
    memory: int
    time: float
    name: str


class Sensor:
    def __init__(self, gpus: Gpus, devices: int, *, strays: bool) -> None:
        self._gpus = gpus
        self.devices = devices
        """How many of the GPUs the node offers."""
        self._strays = strays
        self._baseline: dict[psutil.Process, _Sample] = {}
        psutil.cpu_percent()

    def measure(
        self,
        tasks: Mapping[int, Run],
        containers: Mapping[int, str] = {},
        *,
        whole: bool,
        spare: int | None = None,
    ) -> Measured:
        """Tasks, and their containers' ids, are by supervisor. An id is empty until the engine
        gives one. CPU use is the mean since the last `whole` measurement. `spare` is the memory
        that tasks which name none may share.
        """
        samples = {each.process.pid: each for each in _sample()} if tasks or self._strays else {}
        children = defaultdict(list)
        for sample in samples.values():
            children[sample.parent].append(sample)
        trees = {pid: _descendants(pid, children) for pid in tasks}
        inside = _in_containers(samples.values(), containers)
        helpers = [sample for tree in trees.values() for sample in tree]
        for pid, tree in trees.items():
            if pid in containers:
                # The engine's own processes lack the run's variable.
                key = tasks[pid].key
                trees[pid] = inside.get(pid) or [s for s in tree if run_of(s.process) == key]
            else:
                trees[pid] = [each for each in tree if not _is_copy(each, samples.get(pid))]
        measured = Measured(self._task_use(tasks, trees, spare))
        if whole:
            busy = self._gpus.busy() if self.devices else {}
            measured.node = self._node_use(sum(busy.values()))
            measured.gpus = self._gpu_use(tasks, trees, busy)
            if self._strays:
                ours = [
                    *_descendants(os.getpid(), children),
                    *helpers,
                    *(s for t in trees.values() for s in t),
                ]
                known = {os.getpid(), *tasks, *(sample.process.pid for sample in ours)}
                measured.strays = self._find_strays(samples, known, tasks.values())
            self._baseline = {sample.process: sample for sample in samples.values()}
        return measured

    def _task_use(
        self, tasks: Mapping[int, Run], trees: Mapping[int, list[_Sample]], spare: int | None
    ) -> dict[str, Resources]:
        trees = {pid: [*map(_with_shared_memory, tree)] for pid, tree in trees.items()}
        rough = {pid: sum(sample.memory for sample in tree) for pid, tree in trees.items()}
        unpromised = sum(rough[pid] for pid, run in tasks.items() if not promised(run))
        crowded, use = spare is not None and unpromised > spare, {}
        for pid, run in tasks.items():
            # Forked workers share pages. Counting each once is slow, so it is done only to be sure.
            looks_over = rough[pid] > promised(run) if promised(run) else crowded
            memory = sum(map(_fair_memory, trees[pid])) if looks_over else rough[pid]
            use[run.id] = Resources({"cpu": self._millicores(trees[pid]), "memory": memory})
        return use

    def _gpu_use(
        self,
        tasks: Mapping[int, Run],
        trees: Mapping[int, list[_Sample]],
        busy: Mapping[int, float],
    ) -> dict[str, tuple[float, int]]:
        """NVML tells how busy a device is, so a task counts for no more than its share of one."""
        told = {p: r for p, r in tasks.items() if r.devices and busy.keys() >= set(r.devices)}
        memory = self._gpus.memory() if told else {}
        return {
            run.id: (
                min(sum(busy[device] for device in run.devices), run.resources.gpu / 1000),
                sum(memory.get(sample.process.pid, 0) for sample in trees[pid]),
            )
            for pid, run in told.items()
        }

    def _node_use(self, busy_gpus: float) -> Resources:
        memory = psutil.virtual_memory()
        use = {
            "cpu": round(psutil.cpu_percent() * 10 * (psutil.cpu_count() or 1)),
            "memory": memory.total - memory.available,
        }
        return Resources({**use, "gpu": round(busy_gpus * 1000)} if self.devices else use)

    def _find_strays(
        self, samples: dict[int, _Sample], known: set[int], runs: Collection[Run]
    ) -> dict[str, Stray]:
        """One stray is one process group: a shell's command, with its workers."""
        gpu_users = {
            pid: offered
            for pid, devices in self._gpus.users().items()
            if (offered := {device for device in devices if device < self.devices})
        }
        groups = defaultdict(list)
        for pid, sample in samples.items():
            if pid not in known and _KERNEL_THREADS not in (pid, sample.parent):
                with suppress(ProcessLookupError):
                    groups[os.getpgid(pid)].append(sample)
        strays, keys = {}, {run.key for run in runs}
        for group, members in groups.items():
            devices = {d for member in members for d in gpu_users.get(member.process.pid, ())}
            use = {"cpu": self._millicores(members), "memory": sum(m.memory for m in members)}
            stray = _stray(use, devices)
            eldest = min((member.process for member in members), key=psutil.Process.create_time)
            old_enough = devices or time.time() - eldest.create_time() >= _SHORTEST_STRAY_SECONDS
            # One of a container that has only just started is known by its run's key.
            if is_heavy(stray.resources, 0.5) and old_enough and run_of(eldest) not in keys:
                with suppress(psutil.Error):
                    strays[f"{_word(eldest.username())}/{_word(eldest.name())}.{group}"] = stray
        # In a container of its own, the agent can't tell whose the GPUs' processes are.
        hidden = {d for pid, devices in gpu_users.items() if pid not in samples for d in devices}
        if hidden := hidden - {device for run in runs for device in run.devices}:
            strays["unknown"] = _stray({}, hidden)
        return strays

    def _millicores(self, samples: Iterable[_Sample]) -> int:
        cores = 0.0
        for sample in samples:
            last = self._baseline.get(sample.process)
            used = sample.cpu_seconds - (last.cpu_seconds if last else 0)
            elapsed = sample.time - (last.time if last else sample.process.create_time())
            cores += max(used, 0) / max(elapsed, 1)
        return round(cores * 10) * 100


def _sample() -> Iterable[_Sample]:
    for process in psutil.process_iter():
        with suppress(psutil.Error), process.oneshot():
            cpu, memory = process.cpu_times(), process.memory_info()
            process.create_time()  # Read while the process is there. psutil remembers it.
            private = memory.rss - memory.shared
            yield _Sample(
                process, process.ppid(), cpu.user + cpu.system, private, time.time(), process.name()
            )


def _descendants(pid: int, children: Mapping[int, list[_Sample]]) -> list[_Sample]:
    found = {each.process.pid: each for each in children.get(pid, ())}
    waiting = list(found)
    while waiting:
        for child in children.get(waiting.pop(), ()):
            if found.setdefault(child.process.pid, child) is child:
                waiting.append(child.process.pid)
    return list(found.values())


def _in_containers(samples: Iterable[_Sample], ids: Mapping[int, str]) -> dict[int, list[_Sample]]:
    """They may be the engine's children, and may have written over their variables."""
    supervisors, found = {id: pid for pid, id in ids.items()}, defaultdict(list)
    for sample in samples if ids else ():
        named = _CONTAINER_ID.findall(cgroups.of_process(sample.process.pid))
        if pid := next(filter(None, map(supervisors.get, named)), None):
            found[pid].append(sample)
    return dict(found)


def _is_copy(sample: _Sample, supervisor: _Sample | None) -> bool:
    """Whether it is a step's parent, or a fork that has yet to become the task's command."""
    with suppress(psutil.Error):
        if supervisor and sample.name == supervisor.name:
            return any(map(_LAUNCHER.fullmatch, sample.process.cmdline()[2:3]))
    return False


def _with_shared_memory(sample: _Sample) -> _Sample:
    """The kernel counts it among mapped files, but can't take it back."""
    with suppress(OSError):
        if found := _SHARED_MEMORY.search(Path(f"/proc/{sample.process.pid}/status").read_bytes()):
            return sample._replace(memory=sample.memory + int(found[1]) * 1024)
    return sample


def _fair_memory(sample: _Sample) -> int:
    try:
        return min(sample.memory, int(sample.process.memory_full_info().pss))
    except psutil.AccessDenied:
        return sample.memory
    except psutil.Error:
        return 0


def _stray(use: dict[str, int], devices: set[int]) -> Stray:
    units = {**use, "gpu": len(devices) * 1000}
    return Stray(Resources({k: v for k, v in units.items() if v}), tuple(sorted(devices)))


def _word(text: str) -> str:
    return re.sub(r"[^\w.@-]", "_", text, flags=re.ASCII)
