"""Where an allocation was over time, and how large, by the events' own times."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec import Struct

from allotd.events.decisions import (
    AllocationDismissed,
    AllocationMoved,
    AllocationPreempted,
    AllocationRestored,
    JobPlaced,
)
from allotd.events.facts import AllocationCheckpointed, AllocationEnded, AllocationReported
from allotd.events.quantities import GPU, WHOLE_GPU, Resources
from allotd.events.record import Record
from allotd.projections.state.totals import Totals

Size = tuple[int, int, int]
"""CPU, memory and GPU, in internal units."""

Rank = tuple[float, str, str]

OF_TIMELINES = (
    *(AllocationReported, AllocationEnded, AllocationCheckpointed, AllocationPreempted),
    *(AllocationMoved, AllocationDismissed, AllocationRestored),
)

_FIRST: Rank = (-math.inf, "", "")
_BY_PLACEMENT: Rank = (math.inf, "", "")


class Stay(NamedTuple):
    """From this record's time on, the allocation was here and this large."""

    rank: Rank
    seq: int
    node: str
    size: Totals


class Timeline(Struct, array_like=True, gc=False):
    placement: Stay | None = None
    reports: list[Stay] = []
    end: float = math.inf
    job: str | None = None
    tied_by: Rank = _FIRST
    used: tuple[float | None, float | None, float | None] | None = None
    """Its CPU seconds, peak memory and GPU seconds, as the first end that has any gives them."""
    saved: float = 0
    is_evicted: bool = False
    """It was evicted, moved or drained."""
    has_succeeded: bool = False

    @property
    def lost_from(self) -> float:
        """From when its work was thrown away."""
        return self.saved if self.is_evicted and not self.has_succeeded else math.inf

    @property
    def frame(self) -> object:
        """What bears on all its stays. While it holds, a report changes only the one before."""
        return self.placement, self.end, self.job, self.used, self.lost_from

    def apply(self, record: Record[Any], position: int) -> None:
        """`position` is that of its placement in a `job.placed`."""
        match record.data:
            case AllocationEnded() as end:
                self.end = min(self.end, record.time)
                self.has_succeeded |= end.outcome == "succeeded"
                used = end.cpu_seconds, end.peak_memory, end.gpu_seconds
                self.used = self.used or (None if used == (None, None, None) else used)
            case AllocationReported() as report:
                self.reports.append(stay_of(record, report.node, report.resources))
                if report.job and rank(record) > self.tied_by:
                    self.job, self.tied_by = report.job, rank(record)
            case AllocationCheckpointed():
                self.saved = max(self.saved, record.time)
            case AllocationPreempted() | AllocationMoved() | AllocationDismissed(reason="drain"):
                self.is_evicted = True
            case AllocationRestored():
                self.is_evicted = False
            case JobPlaced(allocations=placements):
                placement = placements[position]
                self.placement = stay_of(record, placement.node, placement.resources)
                if self.tied_by < _BY_PLACEMENT:
                    self.job, self.tied_by = record.subject, _BY_PLACEMENT

    def stays(self) -> Iterator[tuple[Stay, float]]:
        """Each with when it gave way. A placement counts only until the first report."""
        stays, following = sorted(self.reports), self.end
        if self.placement and (not stays or self.placement.rank < stays[0].rank):
            stays.insert(0, self.placement)
        for stay in reversed(stays):
            if following > stay.rank[0]:
                yield stay, following
                following = stay.rank[0]

    def idle(self, size: Size) -> Size:
        """How much of `size` it left unused on average, with memory in MiB and judged by its peak.

        What was not measured counts as used.
        """
        if self.used is None or self.placement is None:
            return 0, 0, 0
        seconds = max(self.end - self.placement.rank[0], 1e-3)
        cpu, memory, gpu = self.used
        used = cpu and cpu * 1000 / seconds, memory, gpu and gpu * WHOLE_GPU / seconds
        left = [0 if u is None else max(s - u, 0) for s, u in zip(size, used, strict=True)]
        return round(left[0]), round(left[1] / 2**20), round(left[2])


def rank(record: Record[Any]) -> Rank:
    """The order of `Record.newer_than`, as a key."""
    return record.time, record.source, record.id


def allocations_in(record: Record[Any]) -> list[str]:
    """The allocations whose timelines the record belongs to."""
    if isinstance(record.data, JobPlaced):
        return [each.id for each in record.data.allocations]
    return [record.subject] if isinstance(record.data, OF_TIMELINES) else []


def microseconds(time: float) -> int:
    return round(min(time, 2**42) * 1_000_000)


def stay_of(record: Record[Any], node: str, resources: Resources) -> Stay:
    return Stay((record.time, record.source, record.id), record.seq, node, resources.units)


def measured(size: Totals) -> Size:
    """The resources that usage is reported in."""
    return size.get("cpu", 0), size.get("memory", 0), size.get(GPU, 0)
