"""A task's true outcome decides its job's, however late the daemon learns of it."""

from allotd.events.data import Decision
from allotd.events.decisions import JobFinished, JobPlaced
from tests.faults.broken import Broken


def check_outcome(record, state, exit_codes):
    """`exit_codes` are those of the processes that have really ended, by id and placement."""

    def has_succeeded(attempt):
        """Its node was never given up, and nobody asked for it to run again or be cancelled."""
        was_lost = attempt.status == "lost" or attempt.lost_on
        by_command = attempt.dismissal and not isinstance(attempt.dismissal.data, Decision)
        is_void = was_lost or by_command or attempt.verdict == "withdrawn"
        return exit_codes.get((attempt.id, attempt.placed.time)) == 0 and not is_void

    if not isinstance(record.data, JobPlaced | JobFinished):
        return
    job = state.jobs[record.subject]
    last = {(each.task, each.index): each for each in state.attempts_of(job.id) if each.placed}
    done = {task: attempt for task, attempt in last.items() if has_succeeded(attempt)}
    match record.data:
        case JobPlaced(allocations=placements) if not job.is_gang:
            for placement in placements:
                if attempt := done.get((placement.task, placement.index)):
                    raise Broken(f"{attempt.id} had succeeded, and its task runs again")
        case JobPlaced() if len(done) == job.total and not job.launched:
            raise Broken(f"all of the gang {job.id} had succeeded, and it runs again")
        case JobFinished(status="failed", message=message):
            is_blamed = any(attempt.attempt_state == "given_up" for attempt in done.values())
            if is_blamed or (len(done) == job.total and job.counts["failed"] <= job.spec.retries):
                raise Broken(f"job {job.id} fails for a task that had succeeded: {message}")
