"""Why a job waits, worked out by the filters and limits that place it."""

from collections.abc import Mapping

import numpy as np
from msgspec import structs

from allotd.events.quantities import WHOLE_GPU, describe, to_number, to_numbers
from allotd.events.times import describe_duration, to_datetime
from allotd.projections.fit import quotas
from allotd.projections.fit.gate import Gate
from allotd.projections.fit.labels import Mask
from allotd.projections.fit.seating import Member, Party, best_fit, seat_now
from allotd.projections.fit.shapes import Shape
from allotd.projections.fit.table import GPU, LARGEST, TASKS, UNKNOWN, WHOLE, Ints, NodeTable
from allotd.projections.fit.waiting import asks, has_reservation, yielding_to
from allotd.projections.jobs import Job
from allotd.projections.lifecycles import JobStatus
from allotd.projections.queues import copy_queues
from allotd.projections.reads import eviction_view
from allotd.projections.views import NearestMiss, Reason, WhyView

_LIMIT_WORDS = {
    "max": "its max",
    "user_max": "its max for one user",
    "non_preemptible_max": "its max for non-preemptible work",
}
_RULE_WORDS = {
    "priority": "which has a higher priority",
    "guarantee": "whose queue took back its guarantee",
    "fair_share": "whose queue took back its fair share",
}


def why(table: NodeTable, job: Job, now: float) -> WhyView:
    table.sync()
    try:
        view = _Inquiry(table, job, now).answer()
    finally:
        table.rollback()
    evicted = eviction_view(job.eviction)
    if evicted and not job.outcome and (job.waiting or job.counts["leaving"]):
        cause = f"It was evicted to make room for {evicted.by}, {_RULE_WORDS[evicted.rule]}."
        view.message = f"{view.message} {cause}"
    starts = job.hold.starts if job.hold else None
    expected = to_datetime(starts) if starts else None
    return structs.replace(view, evicted=evicted, expected_start=expected)


def why_over(job: str, status: JobStatus, message: str | None) -> WhyView:
    outcome = "It was cancelled" if status == "cancelled" else f"It {status}"
    return WhyView(job, status, None, f"{outcome}: {message}." if message else f"{outcome}.")


class _Inquiry:
    def __init__(self, table: NodeTable, job: Job, now: float) -> None:
        self._table, self._state, self._job, self._now = table, table.state, job, now

    def _say(self, reason: Reason | None, message: str, **numbers: float | str) -> WhyView:
        return WhyView(self._job.id, self._job.status, reason, f"{message}.", numbers)

    def answer(self) -> WhyView:
        job = self._job
        if job.outcome:
            return why_over(job.id, job.outcome, job.message)
        if stopping := job.counts["leaving"] if not asks(job) and not job.held else 0:
            return self._say(
                "resources", f"It waits for {_count(stopping, 'task')} of its own to stop"
            )
        if not job.waiting:
            lost = job.counts["lost"]
            return self._say(
                None,
                f"It waits for {_count(lost, 'lost task')} to return"
                if lost
                else "It is not waiting",
            )
        if job.held:
            return self._say("held", "It is on hold until someone releases it")
        if job.blockers:
            first = next(iter(job.blockers))
            more = f" and {_count(len(job.blockers) - 1, 'other')}" if len(job.blockers) > 1 else ""
            return self._say("dependency", f"It waits for job {first}{more} to succeed", job=first)
        if job.not_before > self._now:
            left = job.not_before - self._now
            message = f"It failed, and will be retried in {describe_duration(left)}"
            return self._say("held", message, failures=job.counts["failed"], seconds=round(left, 3))
        answers = [self._for_party(Party(self._table, job, group)) for group in asks(job)[:16]]
        return min(answers, key=lambda each: each.reason is not None, default=None) or self._say(
            None, "The scheduler is about to decide on it"
        )

    def _for_party(self, party: Party) -> WhyView:
        job, table = self._job, self._table
        if not party.could_ever_fit():
            return self._never_fits(party)
        if job.hold and job.hold.claim:
            nodes = ", ".join(list(dict.fromkeys(slot.node for slot in job.hold.slots))[:5])
            return self._say("preempting", f"Room is being freed for it on {nodes}")
        reservers = [each for each in self._state.holders.values() if has_reservation(each)]
        usable = yielding_to(job, reservers) + ([job] if job.hold else [])
        if limited := self._limited(party, usable):
            return limited
        savepoint = table.savepoint()
        table.lift(each.id for each in usable)
        try:
            if self._seats(party):
                placing = "allocate" in self._state.config.actions
                return self._say(
                    None,
                    "It fits, and is about to be placed"
                    if placing
                    else "It fits, but the config has no `allocate` action",
                )
            return self._reserved(party, usable) or self._short_of_room(party)
        finally:
            table.rollback(savepoint)

    def _seats(self, party: Party) -> list[int]:
        savepoint = self._table.savepoint()
        seats = seat_now(party, best_fit) or []
        self._table.rollback(savepoint)
        return [seat.spot.row for seat in seats]

    def _limited(self, party: Party, usable: list[Job]) -> WhyView | None:
        job, state, demand = self._job, self._state, party.demand
        queue = state.queues[job.queue]
        found = quotas.never_allowed(queue, job, demand)
        found = found or quotas.breach(queue, job, demand, holds=False)
        if found:
            return self._over(found, "holds")
        if job.status == "pending" and "enqueue" in state.config.actions:
            found, _ = Gate(state, state.queues).judge(job, demand)
            if found:
                return self._over(found, "holds or has promised")
        if any(member.held for member in queue.lineage()):
            queue = copy_queues(state.queues)[job.queue]
            for other in usable:
                if other.hold:
                    queue.hold(other, other.hold.demand, -1, claim=False)
            if found := quotas.breach(queue, job, demand):
                return structs.replace(
                    self._over(found, "holds or has reserved"), reason="reserved"
                )
        return None

    def _over(self, found: quotas.Breach, verb: str) -> WhyView:
        name = found.resource
        return self._say(
            "queue_max",
            f"It wants {describe(name, found.wanted)}, but queue {found.queue} {verb} "
            f"{describe(name, found.used)} and {_LIMIT_WORDS[found.limit]} is "
            f"{describe(name, found.most)}",
            queue=found.queue,
            limit=found.limit,
            resource=name,
            max=to_number(name, found.most),
            used=to_number(name, found.used),
            wanted=to_number(name, found.wanted),
        )

    def _reserved(self, party: Party, usable: list[Job]) -> WhyView | None:
        table, lifted = self._table, {each.id for each in usable}
        others = [id for id in self._state.holders if id not in lifted]
        savepoint = table.savepoint()
        table.lift(others)
        rows = self._seats(party) if others else []
        table.rollback(savepoint)
        holders = [k.job for row in rows for k in table.kept.get(row, ()) if k.job not in lifted]
        if not holders:
            return None
        return self._say(
            "reserved", f"The room that would fit it is held for job {holders[0]}", job=holders[0]
        )

    def _never_fits(self, party: Party) -> WhyView:
        table = self._table
        rooms = [(m, int(table.room_for(m.shape, empty=True).sum())) for m in party.members]
        for member, room in rooms:
            if not room:
                wants = _size(member.shape.resources)
                view = self._say(
                    "no_node_fits", f"No node could run a task of {wants}, even if it were empty"
                )
                return self._with_nodes(view, member.shape, table.capacity, ever=True)
        most = sum(min(room, m.required + m.spare) for m, room in rooms)
        return self._gang(party, "even an empty cluster has no such room", most)

    def _gang(self, party: Party, cause: str, room: int) -> WhyView:
        within = f" within one {party.job.spec.within}" if party.job.spec.within else ""
        fewer = f": at most {room} fit" if room < party.size else ""
        message = (
            f"It needs {_count(party.size, 'task')} placed together{within}, and {cause}{fewer}"
        )
        return self._say("gang", message, wanted=party.size, room=min(room, party.size))

    def _short_of_room(self, party: Party) -> WhyView:
        table = self._table
        rooms = [(m, table.room_for(m.shape)) for m in party.members if m.required or m.spare]
        stuck = [
            member
            for member, room in rooms
            if not room.any() and (member.required or party.size == 1)
        ]
        if not stuck and any(room.any() for _, room in rooms):
            domains = list(party.domains(roomy=False))
            most = max(
                (
                    sum(
                        min(int(room[party.allowed(m, domain, [])].sum()), m.required + m.spare)
                        for m, room in rooms
                    )
                    for domain in domains
                ),
                default=0,
            )
            if party.size > 1:
                view = self._gang(party, "there is no such room now", most)
            else:
                view = self._say(
                    "resources", "Its `within` or `max_per_node` rules out each node with room"
                )
            return self._with_nodes(view, rooms[0][0].shape, table.free)
        member = stuck[0] if stuck else rooms[0][0]
        return self._with_nodes(self._no_node(member), member.shape, table.free)

    def _no_node(self, member: Member) -> WhyView:
        table, wants = self._table, member.shape.resources
        allowed = table.allowed(member.shape.constraint)
        if not allowed.any():
            return self._say(
                "resources", "Every node that it may use is cordoned, draining or lost"
            )
        free = {
            name: table.free[table.columns[name]][allowed].clip(min=0)
            for name in wants
            if wants[name]
        }
        totals = {name: sum(amounts.tolist()) for name, amounts in free.items()}
        scarce = [name for name in free if totals[name] < wants[name]]
        if scarce:
            name = "gpu" if "gpu" in scarce else scarce[0]
            return self._say(
                "resources",
                f"It wants {describe(name, wants[name])}, and the nodes that it may use have "
                f"{describe(name, totals[name])} free",
                resource=name,
                wanted=to_number(name, wants[name]),
                free=to_number(name, totals[name]),
            )
        most = {
            name: int(self._usable(member.shape, name, table.free)[allowed].max()) for name in free
        }
        split = [name for name in free if most[name] < wants[name]]
        if not split:
            if not (table.free[TASKS][allowed] > 0).any():
                return self._say(
                    "resources", "Every node that it may use runs as many tasks as it takes"
                )
            return self._say(
                "fragmentation",
                f"It wants {_size(wants)}: each is free somewhere, but no node has all of them",
            )
        name = "gpu" if "gpu" in split else split[0]
        place = "device" if name == "gpu" and wants.gpu < WHOLE_GPU else "node"
        return self._say(
            "fragmentation",
            f"It wants {describe(name, wants[name])} on one {place}; "
            f"the nodes have {describe(name, totals[name])} free in all, "
            f"but at most {describe(name, max(most[name], 0))} on one {place}",
            resource=name,
            wanted=to_number(name, wants[name]),
            free=to_number(name, totals[name]),
            largest=to_number(name, max(most[name], 0)),
        )

    def _usable(self, shape: Shape, name: str, free: Ints) -> Ints:
        """How much of a resource each node could give this shape."""
        amounts: Ints = free[self._table.columns.get(name, UNKNOWN)]
        if name == "gpu":
            amounts = np.minimum(
                free[GPU], free[WHOLE] * WHOLE_GPU if shape.whole_gpus else free[LARGEST]
            )
        return amounts

    def _with_nodes(
        self, view: WhyView, shape: Shape, free: Ints, *, ever: bool = False
    ) -> WhyView:
        """Count the nodes by the first filter that each fails, and name the nearest miss."""
        table, counts = self._table, dict[str, int]()
        left = table.exists.copy()

        def rule_out(name: str, passing: Mask) -> None:
            if count := int(np.count_nonzero(left & ~passing)):
                counts[name] = counts.get(name, 0) + count
            np.logical_and(left, passing, out=left)

        for name, passing in table.filters(shape.constraint):
            rule_out(name, passing)
        for row in [] if ever else np.flatnonzero(left & ~table.ready).tolist():
            status = self._state.nodes[table.ids[row]].status
            counts[status], left[row] = counts.get(status, 0) + 1, False
        rule_out("max_tasks", free[TASKS] > 0)
        candidates = np.flatnonzero(left)
        short = {}
        for name in sorted(shape.resources, key=lambda each: each != "gpu"):
            if units := shape.resources[name]:
                usable = self._usable(shape, name, free)
                rule_out(f"short_of_{name}", usable >= units)
                short[name] = (units - usable[candidates]).clip(min=0)
        view.nodes = counts
        if len(candidates) and short and not left.any():
            best = int(np.argmin(sum(lack / shape.resources[name] for name, lack in short.items())))
            lacks = {name: int(lack[best]) for name, lack in short.items() if lack[best]}
            view.nearest = NearestMiss(table.ids[candidates[best]], to_numbers(lacks))
        return view


def _size(amounts: Mapping[str, int]) -> str:
    return ", ".join(describe(name, units) for name, units in amounts.items() if units) or "no size"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
