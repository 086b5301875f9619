"""Timers must fire by the time that has really passed, whatever the daemon's clock does."""

from allotd.daemon.server.writer.clock import STEP_SECONDS
from allotd.events.decisions import AllocationDismissed, AllocationGivenUp, JobPlaced, JobRetrying
from tests.faults.broken import Broken
from tests.faults.world import LONGEST_DELAY


class TimerWatch:
    def __init__(self, world):
        self._world = world
        self.checked = 0
        self._placed_at, self._retry_at = {}, {}
        self._offset = None
        # A commit may stall between a decision and its record.
        self._slack = LONGEST_DELAY + 1

    def clock_stepped(self, seconds):
        """A small step is followed, and so moves the timers."""
        self._slack += STEP_SECONDS

    def daemon_started(self, now):
        """A daemon that starts can't know how its clock stepped before."""
        if self._offset is None or abs(now - self._world.time() - self._offset) > STEP_SECONDS:
            self.forget()

    def forget(self):
        self._placed_at, self._retry_at = {}, {}

    def stored(self, record, state):
        now = self._world.time()
        self._offset = record.recorded - now
        match record.data:
            case JobPlaced(allocations=placements):
                self._placed_at |= {each.id: now for each in placements}
            case JobRetrying(not_before=time):
                self._retry_at[record.subject] = now + time.timestamp() - record.recorded
            case AllocationDismissed(reason="time_limit") | AllocationGivenUp(cause="time_limit"):
                if record.subject in self._placed_at:
                    self.checked += 1
                    job = state.jobs[state.allocations[record.subject].job]
                    ran = now - self._placed_at[record.subject]
                    if ran + self._slack < job.time_limit:
                        raise Broken(f"the time limit of {job.id} fired after {ran:.0f} s")

    def check(self, writer):
        """Whenever the daemon says that it has nothing to do."""
        state, late = writer.state, self._world.time() - self._slack
        for id, placed_at in self._placed_at.items():
            allocation = state.allocations.get(id)
            job = state.jobs.get(allocation.job) if allocation and allocation.live else None
            if job and not job.outcome and placed_at + job.time_limit < late:
                raise Broken(f"the time limit of {job.id} did not fire")
        for id, retry_at in self._retry_at.items():
            if id in state.jobs and retry_at < late and state.jobs[id].not_before > writer.now():
                raise Broken(f"the retry of {id} did not fire")
