"""The ledger of use: what each queue and each user has held, by the events' own times.

Each allocation is booked as the spans in which it held its resources. A late event changes those,
and the difference is posted, so the sums never depend on the order in which events arrived. The
usage report works out its spans with the same `Timeline` and `Outages`.
"""

import math
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from msgspec import Struct

from allotd.events.record import Record
from allotd.projections.state.allocations import Allocation, Span
from allotd.projections.state.jobs import Job
from allotd.projections.state.outages import Outages
from allotd.projections.state.stays import Timeline, microseconds, stay_of
from allotd.projections.state.totals import Totals, dominant_share

# Earlier reports of one allocation are settled, and a late event no longer corrects them.
REPORTS_KEPT = 256
_FOREIGN_REPORTS_KEPT = 8
_DAY = 86_400


class Account(Struct, gc=False):
    """The use of one queue, with those below it, or of one user."""

    at: float
    holding: Totals = {}
    lag: dict[str, float] = {}
    """How far the fading average of `holding` was behind it, `at` that time."""
    months: dict[tuple[float, str], list[int]] | None = None
    """For a queue, by a month's start and a resource: the sum of that month's changes of
    `holding`, and the sum of each change times its microsecond.
    """

    def change(self, size: Totals, sign: int, time: float, half_life: float) -> None:
        holding, lag, weight = self.holding, self.lag, 1.0
        if time > self.at:
            kept, self.at = 0.5 ** ((time - self.at) / half_life), time
            for name in lag:
                lag[name] *= kept
        else:
            weight = 0.5 ** ((self.at - time) / half_life)
        for name, units in size.items():
            if name not in holding:
                holding[name] = lag[name] = 0
            holding[name] += sign * units
            lag[name] += sign * units * weight
        if (months := self.months) is not None:
            month, instant = month_start(time // _DAY), microseconds(time)
            for name, units in size.items():
                if (month, name) not in months:
                    months[month, name] = [0, 0]
                sums = months[month, name]
                sums[0] += sign * units
                sums[1] += sign * units * instant

    def average(self, now: float, half_life: float) -> dict[str, float]:
        """What it has held lately, with each moment counting half as much as a half-life later."""
        kept = 0.5 ** (max(now - self.at, 0) / half_life)
        return {name: max(units - self.lag[name] * kept, 0) for name, units in self.holding.items()}

    def used(self, since: float, now: float) -> Totals:
        """Unit microseconds from `since`, which is the start of a month, until now."""
        used, start, end = dict[str, int](), microseconds(max(since, 0)), microseconds(now)
        for (month, name), (change, moment) in (self.months or {}).items():
            held = change * (end - start) if month < since else change * end - moment
            used[name] = used.get(name, 0) + held
        return used


class Ledger:
    def __init__(self, half_life: float) -> None:
        self.half_life = half_life
        self.queues: dict[str, Account] = {}
        self.users: dict[str, Account] = {}
        self.outages = Outages()
        self.by_node: dict[str, dict[str, Allocation]] = {}
        """The booked allocations that have ever been on each node."""

    def share(self, account: Account | None, capacity: Mapping[str, int], now: float) -> float:
        """The largest part of any resource that the account has held lately."""
        if account is None:
            return 0
        return dominant_share(account.average(now, self.half_life), capacity)

    def hours(self, share: float) -> float:
        """The hours of the whole cluster that a fading share stands for."""
        return share * self.half_life / math.log(2) / 3600

    def book(self, allocation: Allocation, job: Job) -> None:
        """Bring the job's accounts in step with all that is known of the allocation."""
        stays, placed, placement = allocation.stays, allocation.placed, allocation.placement
        first = None
        if placed and placement and placed.time >= allocation.settled_until:
            first = stay_of(placed, placement.node, placement.resources)
        for stay in (first, *stays) if first else stays:
            self.by_node.setdefault(stay.node, {})[allocation.id] = allocation
        timeline = Timeline(first, [*stays], allocation.ended_at)
        spans = tuple(
            (stay.rank[0], stop, stay.size)
            for stay, following in timeline.stays()
            if (stop := self.outages.cut(stay, following)) > stay.rank[0]
        )
        former, allocation.booked = allocation.booked, spans
        if former != spans:
            self._post(job, (each for each in former if each not in spans), -1)
            self._post(job, (each for each in spans if each not in former), 1)
        if len(stays) > REPORTS_KEPT:
            allocation.stays = tuple(sorted(stays)[REPORTS_KEPT // 2 :])
            allocation.settled_until = until = allocation.stays[0].rank[0]
            allocation.booked = tuple(each for each in spans if each[0] >= until)

    def unbook(self, allocation: Allocation, job: Job) -> None:
        """Take it off the accounts of a job that it turns out not to belong to."""
        self._post(job, allocation.booked, -1)
        allocation.booked = ()

    def settle(self, allocation: Allocation, job: Job | None, now: float) -> None:
        """Keep what it has used, as it leaves memory."""
        for _, stop, size in allocation.booked:
            if job and stop == math.inf:
                self._post(job, [(now, stop, size)], -1)
        placed_on = [allocation.placement.node] if allocation.placement else []
        for node in {*placed_on, *(stay.node for stay in allocation.stays)} & self.by_node.keys():
            self.by_node[node].pop(allocation.id, None)
            if not self.by_node[node]:
                del self.by_node[node]

    def note_outage(self, record: Record[Any], jobs: Mapping[str, Job]) -> None:
        """Follow a node's registration, removal or loss, however late it comes."""
        since = self.outages.apply(record)
        for each in list(self.by_node.get(record.subject, {}).values()) if since < math.inf else ():
            if each.ended_at > since and (job := jobs.get(each.job or "")):
                self.book(each, job)

    def forget_node(self, id: str) -> None:
        if id not in self.by_node:
            self.outages.lives.pop(id, None)

    def step_clock(self, seconds: float) -> None:
        """Past use neither fades nor stands still for a step of the clock."""
        for account in (*self.queues.values(), *self.users.values()):
            account.at += seconds

    def _post(self, job: Job, spans: Iterable[Span], sign: int) -> None:
        for start, stop, size in spans:
            for account in self._accounts_of(job, start):
                account.change(size, sign, start, self.half_life)
                if stop < math.inf:
                    account.change(size, -sign, stop, self.half_life)

    def _accounts_of(self, job: Job, now: float) -> list[Account]:
        """A queue is known by its path, so its use outlasts any change of the config."""
        user, path = job.account, job.queue
        accounts = [self.users.get(user) or self.users.setdefault(user, Account(now))]
        while path:
            queues = self.queues
            accounts.append(queues.get(path) or queues.setdefault(path, Account(now, months={})))
            path = path.rpartition(".")[0]
        return accounts


def note_report(allocation: Allocation, report: Record[Any]) -> None:
    """Keep a report that is not yet the allocation's own. Foreign work has no account, but a later
    report may name a job. Its first report needs no keeping, and of many it keeps a few.
    """
    stays, former = allocation.stays, allocation.report
    if former and not (stays or allocation.placed or allocation.job):
        stays = (stay_of(former, former.data.node, former.data.resources),)
    if report.time >= allocation.settled_until:
        stays += (stay_of(report, report.data.node, report.data.resources),)
    if len(stays) > _FOREIGN_REPORTS_KEPT and not (allocation.job or report.data.job):
        first, _, *later = sorted(stays)
        stays = (first, *later)
    allocation.stays = stays


@lru_cache(maxsize=1024)
def month_start(day: float) -> float:
    """The start, in UTC, of the month that has this day of the Unix epoch."""
    return datetime.fromtimestamp(day * _DAY, UTC).replace(day=1).timestamp()
