"""The start of each waiting job, as of one moment."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from msgspec import Struct

from allotd.projections.fit.node_table import NodeTable
from allotd.projections.fit.quotas import never_allowed
from allotd.projections.fit.scratch_table import ScratchTable
from allotd.projections.forecast.lengths import Lengths
from allotd.projections.forecast.lines import Line, weight_of
from allotd.projections.forecast.play import Play
from allotd.projections.state.jobs import Job
from allotd.projections.state.queues import Queue
from allotd.projections.state.totals import Totals, dominant_share

MOST_EFFORT = 20_000
"""A second or two. What has not started by then is estimated from the work ahead of it."""


class Outlook(Struct):
    """`cautious` has the starts if all tasks use up their limits, and is made only on request.

    It is left out where `likely` could not be played to its end.
    """

    made: float
    seq: int
    likely: dict[str, float] = {}
    cautious: dict[str, float] = {}
    is_exact: bool = True
    """It was played to its end."""


def look_ahead(
    table: NodeTable,
    now: float,
    jobs: Iterable[Job],
    *,
    only: Collection[str] | None = None,
    cautious: bool = False,
    most_effort: float = MOST_EFFORT,
) -> Outlook:
    """`jobs` must have all that wait, in the order of submission. With `only`, it stops once those
    have started.
    """
    state, outlook = table.state, Outlook(now, table.state.seq)
    waiting = playable(jobs)
    if "allocate" not in state.config.actions:
        return outlook
    scratch = scratch_for(table, now)
    awaited = [job.id for job in waiting] if only is None else only
    for starts in (outlook.likely, outlook.cautious)[: 1 + cautious]:
        lengths = Lengths(state.run_times, cautious=starts is outlook.cautious)
        play = Play(scratch, waiting, lengths)
        if not play.run(awaited, most_effort):
            outlook.is_exact = False
            _spread_the_rest(play, scratch, lengths)
        starts.update(play.starts)
        if not outlook.is_exact:
            break
    return outlook


def playable(jobs: Iterable[Job]) -> list[Job]:
    return [job for job in jobs if job.waiting and not obstacle(job)]


def scratch_for(table: NodeTable, now: float) -> ScratchTable:
    """The table to play on, without the room of jobs that will not take it."""
    scratch, state = ScratchTable(table, now), table.state
    scratch.release(id for id in state.reserving if obstacle(state.jobs[id]))
    return scratch


def obstacle(job: Job) -> str | None:
    """Why nothing can be said of a waiting job, whatever else runs."""
    if job.held or job.disruptions.exhausted:
        return "it is on hold"
    if job.failed_dependency:
        return f"its dependency on job {job.failed_dependency[1]} can't be met"
    if other := next((id for kind, id in job.blockers if kind == "after_failed"), None):
        return f"it starts only if job {other} fails"
    return None


def _spread_the_rest(play: Play, table: ScratchTable, lengths: Lengths) -> None:
    """Queues share the cluster by weight, each within its max, and serve their jobs by priority."""
    state, rest = table.state, list[tuple[Job, float]]()
    feasible = {line.index: _is_feasible(table, line) for line in play.lines.all}
    seconds = {line.index: lengths.whole(line.job) for line in play.lines.all}
    shares = {line.index: dominant_share(line.demand, state.capacity) for line in play.lines.all}
    members = {job.id: job for line in play.lines.all for job, _ in line.members}
    for job in (*members.values(), *play.not_due.values(), *(j for j, _ in play.unready.values())):
        own = play.lines.of_job[job.id]
        if any(feasible[line.index] for line, _ in own):
            rest.append((job, sum(n * shares[at.index] * seconds[at.index] for at, n in own)))
    rest.sort(key=lambda each: (-each[0].priority, each[0].seq))
    ahead, turns = defaultdict[str, float](float), []
    weights = {path: weight_of(state.queues[path]) for path in play.lines.queues}
    parts = {path: _most_share(state.queues[path], state.capacity) for path in play.lines.queues}
    for position, (job, work) in enumerate(rest):
        turns.append((ahead[job.queue] / weights[job.queue], position, ahead[job.queue]))
        ahead[job.queue] += work
    done = 0.0
    for _, position, in_queue in sorted(turns):
        job, work = rest[position]
        wait = max(done, in_queue / parts[job.queue])
        play.starts.setdefault(job.id, max(play.now + wait, job.not_before))
        done += work
    for job, awaited in play.unready.values():
        others = [(only_start, state.jobs.get(id)) for only_start, id in awaited]
        if job.id in play.starts and all(
            o and (o.active or o.id in play.starts) for _, o in others
        ):
            ends = (
                play.starts.get(o.id, play.now) + lengths.whole(o) * (not s) for s, o in others if o
            )
            play.starts[job.id] = max(play.starts[job.id], *ends)
        else:
            play.starts.pop(job.id, None)


def _is_feasible(table: ScratchTable, line: Line) -> bool:
    if never_allowed(table.state.queues[line.job.queue], line.job, line.demand):
        return False
    rooms = ((s, s.room(table.capacity[s.columns].astype(float)) * s.allowed) for s in line.shapes)
    return all(room.sum() >= shape.tasks for shape, room in rooms)


def _most_share(queue: Queue, capacity: Totals) -> float:
    maxima = (each.spec.max.units for each in queue.lineage())
    return min(filter(None, (dominant_share(most, capacity) for most in maxima)), default=1)
