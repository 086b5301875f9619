"""One seed: a storm of faults and commands, then calm, in which all work must finish."""

import asyncio
from itertools import count
from unittest import mock

from allotd.api.auth.callers import Caller
from allotd.daemon.server.writer import clock, loop
from allotd.events import codec
from allotd.events.errors import Conflict
from tests.faults import workload
from tests.faults.broken import Broken
from tests.faults.machines import Machine
from tests.faults.referee import Referee
from tests.faults.server import FlakyStore, Server
from tests.faults.world import LONGEST_DELAY, World

STORM_SECONDS = 80
_LONGEST_OUTAGE = 50
_RECOVERY_SECONDS = 60
_PATIENCE_SECONDS = 1800
_RESEND_SECONDS = 3

# These strike at a time of their own. Those of `world.RATES` strike in a message or a step.
FAULTS = {
    "daemon crashed": lambda server, machine, seconds: server.crash(),
    "clock stepped ahead": lambda server, machine, seconds: server.step_clock(seconds),
    "clock stepped back": lambda server, machine, seconds: server.step_clock(-seconds),
    "clock jumped by hours": lambda server, machine, seconds: server.step_clock(
        (seconds - 25) * 900
    ),
    "clock jumped by years": lambda server, machine, seconds: server.step_clock(
        (seconds - 25) * 3e6
    ),
    "clock was followed": lambda server, machine, seconds: server.follow_clock(),
    "log was restored": lambda server, machine, seconds: server.restore(seconds / _LONGEST_OUTAGE),
    "agent crashed": lambda server, machine, seconds: machine.crash_agent(seconds),
    "node rebooted": lambda server, machine, seconds: machine.reboot(seconds),
    "node partitioned": lambda server, machine, seconds: machine.partition(seconds),
    "stray ran": lambda server, machine, seconds: machine.run_stray(seconds),
}


class _Log:
    """The writer logs a scheduler's exception and goes on. Here it ends the run."""

    def exception(self, message):
        raise Broken(message)

    def error(self, message, **details):
        if "can't be written" not in message:  # The simulation made that commit fail.
            raise Broken(f"{message}: {details}")

    def warning(self, *_, **__):
        """The simulation made the clock step."""

    info = warning


class Simulation:
    def __init__(self, seed):
        self.seed = seed
        self.world = World(seed)
        self.referee = Referee(self.world)
        self._store = FlakyStore(self.world, self.referee)
        self._commands, self._unanswered = count(), set()
        self._over = self.world.create_future()

    def run(self):
        """Raises what went wrong first, in whichever task or callback."""
        with (
            mock.patch.object(loop, "log", _Log()),
            mock.patch.object(clock, "log", _Log()),
            asyncio.Runner(loop_factory=lambda: self.world) as runner,
        ):
            runner.run(self._run())
        return self

    @property
    def lines(self):
        return [entry.line for entry in self._store.entries]

    async def _run(self):
        self.world.set_exception_handler(self._fail)
        self._plan()
        try:
            await self._over
            self.referee.compare(self._server.writer.state, whole=True)
        except Exception as error:
            error.add_note(f"See it again: python -m tests.faults {self.seed} --log")
            raise
        finally:
            self.world.calm = True
            self._server.close()

    def _fail(self, _loop, context):
        if not self._over.done():
            self._over.set_exception(context.get("exception") or Broken(context["message"]))

    def _plan(self):
        world, random = self.world, self.world.random
        self._server = Server(world, self.referee, self._store)
        self._machines = [
            Machine(world, self.referee, self._server, name, registration)
            for name, registration in workload.nodes(random).items()
        ]
        self._command("config.changed", "cluster", **workload.config(random))
        self._jobs = workload.jobs(random)
        times = sorted(random.uniform(2, STORM_SECONDS * 0.5) for _ in self._jobs)
        for time, job in zip(times, self._jobs, strict=True):
            world.call_later(time, self._submit, job)
        for happening in (self._fault, self._meddle):
            for _ in range(random.randint(0, 8)):
                world.call_later(random.uniform(5, STORM_SECONDS), happening)
        world.call_later(random.uniform(0, STORM_SECONDS), self._server.take_snapshot)
        world.call_later(STORM_SECONDS, self._calm_down)
        self._watch_timers()

    def _watch_timers(self):
        if (writer := self._server.writer) and writer.settled:
            self.referee.timers.check(writer)
        self.world.call_later(5, self._watch_timers)

    def _submit(self, job):
        self._command(
            "job.submitted", job, self.world.random.choice(["ann", "bob"]), **self._jobs[job]
        )

    def _fault(self):
        random = self.world.random
        machine, seconds = random.choice(self._machines), random.uniform(1, _LONGEST_OUTAGE)
        name = random.choice(list(FAULTS))
        self.world.faults[name] += 1
        FAULTS[name](self._server, machine, seconds)

    def _meddle(self):
        """What an operator might do."""
        random = self.world.random
        job, node = random.choice(list(self._jobs)), random.choice(self._machines).name
        allocation = random.choice(list(self.referee.replayed.allocations) or ["none"])
        type, subject, data = random.choice(
            [
                ("job.cancelled", job, {}),
                ("job.requeue_requested", job, {}),
                ("job.signalled", job, {"signal": "USR1"}),
                ("job.updated", job, {"priority": random.randint(-1, 9)}),
                ("job.updated", job, {"held": True}),
                ("allocation.stop_requested", allocation, {"signal": "kill"}),
                ("allocation.stop_requested", allocation, {}),
                ("node.cordoned", node, {}),
                ("node.drained", node, {"deadline": random.choice([None, 1, 10])}),
                ("node.uncordoned", node, {}),
                ("node.removed", node, {}),
                ("config.changed", "cluster", workload.config(random)),
            ]
        )
        self._command(type, subject, **data)

    def _command(self, type, subject, principal="admin", **data):
        """Sent again and again under one id, until it is answered."""
        id = f"c{next(self._commands)}"
        body = codec.encode({"id": id, "type": type, "subject": subject, "data": data})
        self._unanswered.add(id)

        def reply(refusal):
            if isinstance(refusal, Conflict):
                raise Broken(f"a repeat of {type} was taken for another: {refusal.detail}")
            self._unanswered.discard(id)

        def send():
            if id in self._unanswered:
                self.world.send(
                    self._server.post, body, Caller(principal, "admin", None, None), reply
                )
                self.world.call_later(_RESEND_SECONDS, send)

        send()

    def _calm_down(self):
        self.world.calm = True
        self.referee.quiet_from = self.world.time() + _LONGEST_OUTAGE + _RECOVERY_SECONDS
        self.world.call_later(LONGEST_DELAY, self._tidy_up)

    def _tidy_up(self):
        """Undo what keeps work from running on purpose, and see whether all is done."""
        state = self.referee.replayed
        for node in state.nodes.values():
            if node.status in ("cordoned", "draining"):
                self._command("node.uncordoned", node.id)
        for job in state.jobs.values():
            if job.held and not job.outcome:
                self._command("job.updated", job.id, held=False)
        left = list(self._unfinished(state))
        if left and self.world.time() > _PATIENCE_SECONDS:
            raise Broken(f"half an hour after the faults, {'; '.join(left)}")
        if not left and not self._over.done():
            self._over.set_result(None)
        self.world.call_later(10, self._tidy_up)

    def _unfinished(self, state):
        if self._unanswered or self._server.writer is None or not self._server.writer.settled:
            yield "the daemon has not answered or settled"
        for job in state.jobs.values():
            if not job.outcome and job.id != workload.NEVER_FITS:
                yield f"job {job.id} is {job.status}"
            elif job.outcome and state.config.retention < STORM_SECONDS:
                yield f"job {job.id} is not archived"
        for allocation in state.allocations.values():
            if not allocation.end and (allocation.active or allocation.job):
                yield f"{allocation.id} is {allocation.status}"
        for machine in self._machines:
            node = state.nodes.get(machine.name)
            if node is None or node.status != "ready":
                yield f"{machine.name} is not ready"
            if machine.alive or not machine.agent or machine.agent.spool or machine.agent.running:
                yield f"{machine.name} is not idle"
