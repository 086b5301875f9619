"""The node's GPUs. They are first numbered in PCI bus order, and each then keeps its number."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import pynvml
import structlog

from allotd.daemon.agent.hardware import nvml
from allotd.daemon.agent.hardware.nvml import Device, Sighting
from allotd.daemon.agent.runs import folder

log = structlog.get_logger()

NUMBERS_FILE = "gpus.json"

Groups = tuple[tuple[int, ...], ...]


class Gpus:
    """All but `refresh` answers from the last look. `home` is where the numbers are kept."""

    def __init__(self, home: Path | None = None) -> None:
        self._file = home and home / NUMBERS_FILE
        self.devices: list[Device] = (self._file and folder.read(self._file, list[Device])) or []
        self.problems: dict[int, str] = {}
        """Why each unhealthy device gets no work."""
        self._seen: dict[int, Sighting] = {}
        self._saved = self.devices
        self._warned: set[object] = set()
        self.refresh()

    def refresh(self) -> None:
        seen = _numbered(self.devices, self._look())
        count = max(len(self.devices), max(seen, default=-1) + 1)
        kept = dict(enumerate(self.devices))
        devices = [
            seen[n].device if n in seen and (seen[n].device.uuid or n not in kept) else kept[n]
            for n in range(count)
        ]
        causes = {
            n: seen[n].problem if n in seen else "the driver no longer lists it"
            for n in range(count)
        }
        problems = {number: cause for number, cause in causes.items() if cause}
        for number, problem in sorted(problems.items() - self.problems.items()):
            log.warning("a GPU gets no work", device=number, cause=problem)
        for number, each in seen.items():
            if each.hides_users:
                self._warn_once(
                    number, "can't see who uses a GPU", device=number, cause=each.hides_users
                )
        self.devices, self.problems, self._seen = devices, problems, seen
        if self._file and devices != self._saved:
            with suppress(OSError):
                folder.write(self._file, devices)
                folder.sync(self._file)
                self._saved = devices

    @property
    def model(self) -> str:
        """`NVIDIA H100 80GB HBM3` is `H100-80GB-HBM3`, which needs no quoting in a selector."""
        names = {"-".join(d.model.removeprefix("NVIDIA ").split()) for d in self.devices if d.model}
        return "+".join(sorted(names))

    def groups(self, offered: int) -> Groups:
        """The first so many, by NVLink where there is any, or else by NUMA node."""
        devices = self.devices[:offered]
        for together in (
            lambda one, other: other.uuid in one.links,
            lambda one, other: one.cpus == other.cpus,
        ):
            groups: list[list[int]] = []
            for number, device in enumerate(devices):
                fits = (g for g in groups if all(together(device, devices[each]) for each in g))
                if (group := next(fits, None)) is None:
                    groups.append(group := [])
                group.append(number)
            if len(groups) < len(devices):
                break
        return tuple(map(tuple, groups)) if 1 < len(groups) < len(devices) else ()

    def for_cuda(self, own: Sequence[int], among: Collection[int] | None = None) -> list[int | str]:
        """What CUDA calls these, for a task that can open only those `among`, or else all.

        It counts in bus order. vLLM and others take only numbers, so a UUID is given only where
        a GPU before one of these may leave the count or come back, or where any has MIG on.
        """
        numbers = sorted(range(len(self.devices)) if among is None else among)
        if not own or max((*own, *numbers), default=0) >= len(self.devices):
            return [*own] if among is None else [numbers.index(each) for each in own]
        if all(self.devices[each].slot for each in numbers):
            numbers.sort(key=lambda each: self.devices[each].slot or ())
        positions = [numbers.index(each) for each in own]
        before = (self._seen.get(each) for each in numbers[: max(positions)])
        has_mig = any(self._seen[each].has_mig for each in numbers if each in self._seen)
        if has_mig or any(each is None or each.is_lost for each in before):
            return [self.devices[each].uuid or each for each in own]
        return [*positions]

    def users(self) -> dict[int, set[int]]:
        """The devices that each process id uses."""
        devices = defaultdict(set)
        for number, each in self._seen.items():
            for pid in each.users:
                devices[pid].add(number)
        return dict(devices)

    def busy(self) -> dict[int, float]:
        """The part of the time that each device spent computing lately, where NVML tells."""
        return {number: each.busy for number, each in self._seen.items() if each.busy is not None}

    def memory(self) -> dict[int, int]:
        """The bytes that each process id has on all devices."""
        return sum((Counter(dict(each.memory)) for each in self._seen.values()), Counter())

    def _look(self) -> list[Sighting]:
        """The driver may load late."""
        try:
            return nvml.look()
        except pynvml.NVMLError as error:
            if error.value != pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
                self._warn_once(str(error), "no GPU can be used for now", cause=str(error))
            return []

    def _warn_once(self, key: object, event: str, **details: object) -> None:
        if key not in self._warned:
            self._warned.add(key)
            log.warning(event, **details)


def _numbered(known: list[Device], found: list[Sighting]) -> dict[int, Sighting]:
    """A new GPU takes the number of one that has gone, from the same slot if it can."""
    # NVML promises no order. A lost GPU tells no slot, so it keeps its place in NVML's.
    by_slot = iter(sorted((s for s in found if s.device.uuid), key=lambda s: s.device.slot or ()))
    in_order = [next(by_slot) if each.device.uuid else each for each in found]
    numbers = {each.uuid: number for number, each in enumerate(known) if each.uuid}
    seen = {numbers[each.device.uuid]: each for each in in_order if each.device.uuid in numbers}
    new = [each for each in in_order if each.device.uuid not in numbers]
    for each in sorted(new, key=lambda each: not each.device.uuid) if known else new:
        vacant = [number for number in range(len(known)) if number not in seen]
        if each.device.uuid:
            vacant.sort(key=lambda n: (known[n].slot != each.device.slot, bool(known[n].uuid)))
        seen[vacant[0] if vacant else len(seen)] = each
    return seen
