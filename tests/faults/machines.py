"""A machine with the real agent's logic on it. Its disk and its tasks outlive the agent."""

from dataclasses import dataclass
from functools import partial
from itertools import count

from msgspec.structs import replace

from allotd.api.auth.callers import Caller
from allotd.api.routes.assignments import PollQuery
from allotd.daemon.agent.core import messages
from allotd.daemon.agent.core.machine import Agent
from allotd.daemon.agent.core.messages import Exited, Measured, Run, Started, Stray, Vanished
from allotd.daemon.agent.core.users import Users
from allotd.events.envelope import encode_events
from allotd.events.quantities import Resources
from tests.faults.broken import Broken
from tests.faults.world import EPOCH

_POST_TIMEOUT = 4
_POLL_SLACK = 2


@dataclass
class Process:
    run: Run
    began: float
    ended: float | None = None
    result: Exited | None = None


class Machine:
    def __init__(self, world, referee, server, name, registration):
        self._world, self._referee, self._server = world, referee, server
        self.name, self._registration = name, registration
        self._caller = Caller(name, "agent", name, None)
        self.agent = None
        self._disk = {}
        self._processes = {}
        self._strays = {}
        self._boots, self._incarnations = 0, count()
        self._cut_until = {"in": 0, "out": 0}
        self._asking = {}
        """The number of the one poll, and of the one post, that the agent waits for."""
        self._numbers = count()
        world.call_later(world.random.uniform(0, 5), self._start_agent)

    @property
    def alive(self):
        return [each for each in self._processes.values() if each.ended is None]

    def crash_agent(self, down=None):
        if self.agent:
            self.agent, self._asking = None, {}
            self._world.call_later(
                down or self._world.random.choice([0.5, 3, 15]), self._start_agent
            )

    def reboot(self, down):
        self.crash_agent(down)
        self._boots += 1
        self._strays = {}
        orderly = self._world.chance(0.5)
        for process in self.alive:
            self._exit(process, Exited(process.run.id, 143, 0, "system") if orderly else None)

    def partition(self, seconds):
        for way in self._world.random.choice([["in"], ["out"], ["in", "out"]]):
            self._cut_until[way] = self._world.time() + seconds

    def run_stray(self, seconds):
        """Work that was not placed by the daemon."""
        self._measure({"miner": Stray(Resources.of({"cpu": self._world.random.randint(1, 4)}))})
        self._world.call_later(seconds, self._measure, {})

    def _measure(self, strays):
        self._strays = strays
        self._tell(Measured({}, strays))

    def _start_agent(self):
        random, incarnation = self._world.random, f"{self.name}.{next(self._incarnations)}"
        self._skew = random.choice([0, 0, 2, -2, 400, -400, 1e6, -1e6])
        self._drift = random.uniform(0.99, 1.01)
        disk, users = dict(self._disk), Users("root", root=True)
        self.agent = Agent(
            self.name, self._registration, users, disk, str(self._boots), incarnation
        )
        self._version, self._interval = "", 0
        self._carry_out(self.agent.recover())
        self._measure(self._strays)
        if self.agent:
            self._poll()

    def _tell(self, stimulus):
        if self.agent:
            now = EPOCH + self._skew + self._world.time() * self._drift
            self._carry_out(self.agent.handle(stimulus, now))

    def _tell_soon(self, stimulus):
        agent = self.agent
        self._world.call_later(0.001, lambda: agent is self.agent and self._tell(stimulus))

    def _carry_out(self, step):
        deeds = [partial(self._commit, step.writes), *(partial(self._do, e) for e in step.effects)]
        crashes = (step.writes or step.effects) and self._world.strikes("agent crashed in a step")
        for deed in deeds[: self._world.random.randint(0, len(deeds))] if crashes else deeds:
            deed()
        if crashes:
            self.crash_agent()

    def _commit(self, writes):
        self._disk = {key: value for key, value in (self._disk | writes).items() if value}

    def _do(self, effect):
        match effect:
            case messages.Start(run):
                self._spawn(run)
            case messages.Watch(run):
                self._notice(run)
            case messages.Stop(run, kill) if process := self._processes.get(run.key):
                grace = 0 if kill else self._world.random.choice([0.1, 1, 8])
                self._world.call_later(grace, self._exit, process, Exited(run.id, 143, 0, "agent"))
            case messages.Discard(run):
                self._processes.pop(run.key, None)
            case messages.Post(events):
                request = partial(self._server.post, encode_events(events), self._caller)
                self._ask("post", request, self._posted, _POST_TIMEOUT)
            case messages.SetAside(event, detail) if "ahead of the daemon's" not in detail:
                raise Broken(f"the daemon refused {event.type} of {event.subject}: {detail}")

    def _spawn(self, run):
        world, process = self._world, Process(run, self._world.time())
        self._referee.started(run, [each.run for each in self.alive], self._registration.capacity)
        self._processes[run.key] = process
        if world.strikes("start failed"):
            self._exit(process, Exited(run.id, None, node_fault=True))
            return
        seconds = world.random.choice([0.01, 5, 15, 30, 60]) * world.random.uniform(0.5, 1)
        world.call_later(seconds, self._exit, process, Exited(run.id, int(world.chance(0.1))))
        self._notice(run)

    def _exit(self, process, result):
        if process.ended is None:
            process.ended, process.result = self._world.time(), result
            self._referee.exited(process.run, result and result.code)
            self._notice(process.run)

    def _notice(self, run):
        process, now = self._processes.get(run.key), self._world.time()
        if process is None:
            self._tell_soon(Vanished(run.id, began=False))
            return
        if process.result is None or process.result.code is not None:
            self._tell_soon(Started(run.id, now - process.began))
        if process.result:
            self._tell_soon(replace(process.result, ago=now - process.ended))
        elif process.ended is not None:
            self._tell_soon(Vanished(run.id))

    def _poll(self, wait=0):
        request = partial(
            self._server.poll, self._caller, PollQuery(version=self._version, wait=wait)
        )
        self._ask("poll", request, self._listed, self._interval + _POLL_SLACK)

    def _listed(self, awaited, *listings):
        """A list that comes late or twice is believed like any other."""
        for listing in listings:
            if awaited:
                self._version, self._interval = listing.version, listing.interval
            self._tell(listing)
        if awaited and not listings:
            self._tell(messages.Disconnected())
        if awaited and self.agent:
            self._poll(self._interval if listings else 0)

    def _posted(self, awaited, *refusals):
        if not awaited:
            return
        match refusals:
            case []:
                self._tell(messages.Undelivered())
            case [None]:
                self._tell(messages.Delivered())
            case [refusal]:
                self._tell(messages.Refused(refusal.detail, refusal.index))

    def _ask(self, kind, request, hear, timeout):
        """`hear` is told whether the agent still waits, and the answer unless time ran out."""
        agent, world = self.agent, self._world
        number = self._asking[kind] = next(self._numbers)

        def reply(*answer):
            if agent is self.agent and not (answer and world.time() < self._cut_until["in"]):
                awaited = self._asking.get(kind) == number
                if awaited:
                    del self._asking[kind]
                hear(awaited, *answer)

        if world.time() >= self._cut_until["out"]:
            world.send(request, reply)
        world.call_later(timeout, reply)
