"""`enqueue`, for gangs whose controllers make their pods only once the gang is admitted.

What an admitted gang still lacks counts as taken, so that many can't each start a part of itself.
"""

from collections.abc import Iterable

from allotd.events.commands import JobSubmitted, Task
from allotd.events.errors import Refusal
from allotd.events.pods import NAMESPACE_PREFIX, Pods
from allotd.events.quantities import describe
from allotd.events.record import Record
from allotd.projections.checks.submissions import Admission
from allotd.projections.fit.gate import Gate
from allotd.projections.folds.jobs import supposed
from allotd.projections.state.cluster import State
from allotd.projections.state.jobs import Job
from allotd.projections.state.queues import copy_queues
from allotd.projections.state.totals import Totals, minus
from allotd.projections.views.bridges import Applicant, Wait
from allotd.projections.wording import describe_breach


def not_admitted(state: State, cluster: str, applicants: Iterable[Applicant]) -> dict[str, Wait]:
    """Why each gang that is left out waits. One that has waited `reserve_after` need not fit, if
    no other like it is still short of pods: it then waits in line, or brings new nodes.
    """
    gate, admission = Gate(state, copy_queues(state.queues)), Admission(state)
    gate.cluster = room = minus(state.capacity, state.occupied)
    waits, short = dict[str, Wait](), set[bool]()
    for each in sorted(applicants, key=lambda a: (not a.admitted, -a.priority, -a.waited)):
        try:
            job = _job_for(state, admission, cluster, each)
        except Refusal as refusal:
            waits[each.gang] = Wait(None, f"The daemon refuses it: {refusal.detail}.", False)
            continue
        lack = _lack(state, cluster, each)
        too_large = any(units > room.get(name, 0) for name, units in each.resources.items())
        if not each.admitted and "enqueue" in state.config.actions:
            breach, has_room = gate.judge(job, lack)
            is_next = each.waited >= state.config.reserve_after and too_large not in short
            if breach:
                waits[each.gang] = Wait("queue_max", describe_breach(breach), False)
            elif not (has_room or is_next):
                needs = ", ".join(describe(*pair) for pair in each.resources.items())
                message = f"Its gang needs {needs} in all, and waits until the cluster has that."
                waits[each.gang] = Wait("resources", message, False)
        if lack and each.gang not in waits:
            short.add(too_large)
            gate.admit(job, {} if too_large else lack)
    return waits


def _job_for(state: State, admission: Admission, cluster: str, gang: Applicant) -> Job:
    spec = JobSubmitted(
        (Task(gang.resources),),
        gang.queue,
        gang.priority,
        user=NAMESPACE_PREFIX + gang.namespace,
        pods=Pods(cluster, gang.namespace, (), ()),
    )
    now = state.recorded
    record = Record(state.seq + 1, "", "", gang.gang, now, now, "", spec)
    admission.check(record, admission.queue_named(gang.queue))
    return supposed(state, record)


def _lack(state: State, cluster: str, gang: Applicant) -> Totals:
    jobs = state.gangs.get((cluster, gang.gang), {}).values()
    has = (each for job in jobs for each in (job.allocated, job.committed or {}))
    return {name: units for name, units in minus(gang.resources.units, *has).items() if units > 0}
