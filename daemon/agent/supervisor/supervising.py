"""The parent of one task. It outlives the agent, keeps the output, and records the exit code.

Orphans of the task become its children, so it knows when the last of them is gone.
"""

import math
import os
import select
import signal
import socket
import subprocess
import time
import traceback
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from allotd.daemon.agent.linux import cgroups, processes
from allotd.daemon.agent.runs import control, folder
from allotd.daemon.agent.runs.folder import Plan, Result
from allotd.daemon.agent.runs.reports import Reporter
from allotd.daemon.agent.supervisor import containers
from allotd.daemon.agent.supervisor.account import CannotStart
from allotd.daemon.agent.supervisor.capture import Capture
from allotd.daemon.agent.supervisor.hooks import run_hook
from allotd.daemon.agent.supervisor.last_lines import last_lines
from allotd.daemon.agent.supervisor.sandbox import Sandbox
from allotd.daemon.agent.supervisor.steps import StepParent
from allotd.daemon.agent.supervisor.uploads import Withdrawn
from allotd.events import codec
from allotd.events.signals import Audience
from allotd.projections.views.streams import Closed, Open, Use

ATTACH_SECONDS = 60
_KILL_AGAIN_SECONDS = 0.1
_READER_CHECK_SECONDS = 0.05
_MOST_STEPS = 1024
# An order may rest on a measurement from before the last kill.
_BETWEEN_OOM_KILLS_SECONDS = 1

_decode_open = codec.decoder(Open).decode


class Supervisor:
    def __init__(
        self, sandbox: Sandbox, reporter: Reporter, stops: int, signals: int, held: ExitStack
    ) -> None:
        """The files that the supervisor opens here are closed with `held`."""
        self._sandbox, self._plan, self._held = sandbox, sandbox.plan, held
        self._reporter, self._stops, self._signals = reporter, stops, signals
        self._listener = held.enter_context(control.listen(sandbox.home, folder.SOCKET))
        self._cpu_seconds, self._peak_memory = 0.0, 0
        self._main: int | None = None
        """The process whose exit code is the task's."""
        self._steps: dict[int, int | None] = {}
        """The number of each step, by its parent."""
        self._in_images: set[int] = set()
        """The parents of the steps that have, or had, a container of their own."""
        self._stopped = self._oom_killed_at = 0.0
        self._code: int | None = None
        self._interrupted: str | None = None
        self._message: str | None = None
        self._attach_by = self._stop_at = self._kill_at = math.inf

    def start(self) -> str | None:
        """Start the task, and return what its owner should know about how."""
        remark = self._sandbox.prepare(self._stops)
        for path in self._plan.attachments.values():
            Path(path).unlink(missing_ok=True)
        self._capture = capture = Capture(self._sandbox, self._held)
        try:
            if self._plan.interactive:
                self._attach_by = time.monotonic() + ATTACH_SECONDS
            elif not self._plan.idle:
                stdio = subprocess.DEVNULL, capture.stdout, capture.stderr
                self._main = self._sandbox.start(stdio, {})
        finally:
            capture.close_tasks_ends()
        return remark

    def wait(self) -> Result:
        pipes = set(self._capture.pipes)
        while self._reap() or self._code is None:
            if self._code is not None:
                self._stop(None)
            ready = self._await_any(pipes, self._act_on_timers())
            pipes -= {pipe for pipe in ready & pipes if not self._capture.take(pipe)}
            if self._signals in ready and set(os.read(self._signals, 512)) - {signal.SIGCHLD}:
                self._stop("system")
            if self._stops in ready:
                self._obey(os.read(self._stops, 2**16))
            if self._listener.fileno() in ready:
                self._answer()
        self._capture.drain()
        if self._in_images and self._plan.engine:
            containers.remove_steps(self._plan.engine.path, self._sandbox.home)
        if self._plan.slurm and not (self._plan.idle or self._plan.interactive):
            self._add_last_lines()
        return self._result()

    def _obey(self, orders: bytes) -> None:
        if stops := orders.replace(folder.KILL_LARGEST, b""):
            self._stop("agent", stops)
        elif time.monotonic() > self._oom_killed_at + _BETWEEN_OOM_KILLS_SECONDS:
            self._oom_killed_at = time.monotonic()
            self._sandbox.oom_kills.kill_largest(self._all()[0])

    def _add_last_lines(self) -> None:
        kills, stop = self._sandbox.oom_kills, None
        if by := self._interrupted:
            stop = folder.read(self._sandbox.home / folder.CAUSE, str) or by, self._stopped
        for line in last_lines(self._plan.fixed_env, stop, max(kills.count - kills.in_steps, 0)):
            self._capture.remark(line)

    def _await_any(self, pipes: set[int], seconds: float | None) -> set[int]:
        # A task that is being stopped needs its grace to save, so it waits for no reader.
        if self._kill_at == math.inf and self._capture.must_wait():
            pipes, seconds = set(), _READER_CHECK_SECONDS
        poll = select.poll()
        for each in (*pipes, self._stops, self._signals, self._listener.fileno()):
            poll.register(each, select.POLLIN)
        return {each for each, _ in poll.poll(None if seconds is None else max(seconds, 0) * 1000)}

    def _result(self) -> Result:
        container, cgroup = self._plan.container, self._sandbox.cgroup
        if container and (
            fault := containers.node_fault(self._plan, self._sandbox.home, self._code)
        ):
            cause = f"the node could not start it: {fault}"
            return Result(time.time(), None, message=cause, node_fault=True)
        if self._ran_out_of_memory():
            self._interrupted = "memory"
        message = self._capture.problem or self._message
        result = Result(time.time(), self._code, self._interrupted, message)
        # What a container uses is not counted for the command that started it.
        if not container:
            result.cpu_seconds = round(self._cpu_seconds, 3)
            result.peak_memory = (cgroup and cgroups.peak_memory(cgroup)) or processes.own_peak(
                self._peak_memory
            )
        return result

    def _measure(self) -> tuple[Use, ...]:
        steps, others = [], set(self._all()[0])
        for pid, number in self._steps.items():
            others.difference_update(own := self._of_step(pid))
            cpu_seconds, peak = processes.usage_of(own)
            steps.append(Use(number, cpu_seconds + processes.childrens_cpu_seconds(pid), peak))
        cpu_seconds, peak = processes.usage_of(others)
        cpu_seconds += self._cpu_seconds + sum(each.cpu_seconds for each in steps)
        return Use(None, cpu_seconds, peak), *(each for each in steps if each.step is not None)

    def _answer(self) -> None:
        with suppress(OSError), self._listener.accept()[0] as connection:
            connection.settimeout(1)
            text, files = control.receive(connection)
            connection.settimeout(None)
            if files:
                with os.fdopen(files[0], "rb") as file:
                    self._open(_decode_open(file.read()), connection)
            elif text:
                order = control.decode_order(text)
                self._send(order.signal, order.to, order.step)

    def _open(self, request: Open, connection: socket.socket) -> None:
        if request.measure:
            control.send(connection, Closed(0, used=self._measure()))
            return
        if refusal := self._refusal(request):
            control.send(connection, Closed(error=refusal))
            return
        if pid := os.fork():
            self._steps[pid] = request.number
            (self._in_images.add if request.container else self._in_images.discard)(pid)
            if not request.command:
                self._main, self._attach_by = pid, math.inf
            return
        code = 1
        try:
            signal.set_wakeup_fd(-1)
            processes.die_with_parent()
            # The agent takes the task for alive while anyone holds its FIFO.
            self._listener.close()
            os.closerange(3, connection.fileno())
            os.closerange(connection.fileno() + 1, 2**20)
            code = StepParent(self._sandbox, request, connection).run()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(code)

    def _refusal(self, request: Open) -> str | None:
        if self._code is not None or (self._kill_at < math.inf and self._stop_at == math.inf):
            return "the task is stopping"
        if len(self._steps) >= _MOST_STEPS:
            return f"a task runs at most {_MOST_STEPS} steps at once"
        if not request.command and self._attach_by == math.inf:
            return "the task is not `interactive`, or someone has attached to it already"
        return None

    def _reap(self) -> bool:
        """Whether any of the task's processes is left."""
        ended, (cpu_seconds, peak_memory), left = processes.reap(ours=self._steps)
        self._cpu_seconds += cpu_seconds
        self._peak_memory = max(self._peak_memory, peak_memory)
        for pid in ended:
            self._steps.pop(pid, None)
        if self._main in ended and self._code is None:
            code = ended[self._main or 0]
            self._code = processes.as_a_shell_gives(code)
            if code < 0:
                self._message = f"ended by signal {-code} ({signal.strsignal(-code)})"
        return left

    def _stop(self, by: str | None, orders: bytes = b"") -> None:
        # At shutdown the task may be signalled just before we are.
        if by == "agent":
            self._reap()
        if self._code is None:
            self._interrupted, self._stopped = self._interrupted or by, self._stopped or time.time()
            self._code = None if self._main else 0
        now, warning = time.monotonic(), self._plan.warning
        if folder.KILL in orders:
            self._stop_at = self._kill_at = 0
        elif self._kill_at == math.inf:
            self._stop_at, self._kill_at = now, now + self._plan.grace
            if warning and folder.WARN in orders:
                self._send(*warning[:2])
                self._stop_at += warning[2]
        elif by is None and self._stop_at < math.inf and not self._steps:
            self._stop_at = now

    def _act_on_timers(self) -> float | None:
        """Returns how long until it is to be called again."""
        now = time.monotonic()
        if now >= self._reporter.due:
            self._reporter.flush()
        if now >= self._attach_by:
            self._code, self._attach_by = 1, math.inf
            self._message = f"nobody attached to it within {ATTACH_SECONDS} s"
            return 0
        if now >= self._stop_at:
            self._stop_at = math.inf
            self._send(self._plan.stop_signal, "all")
            for step in self._steps:
                os.kill(step, signal.SIGTERM)
        if now >= self._kill_at:
            if self._sandbox.cgroup:
                cgroups.kill(self._sandbox.cgroup)
            processes.send(signal.SIGKILL, *self._all())
            for step in self._in_images.intersection(self._steps):
                processes.send(signal.SIGKILL, processes.below(step))
            return _KILL_AGAIN_SECONDS
        if self._code is not None and not self._reap():
            return 0
        due = min(self._attach_by, self._stop_at, self._kill_at, self._reporter.due)
        return None if due == math.inf else min(due - now, 86_400)

    def _send(self, name: str, to: Audience, step: int | None = None) -> None:
        number, container = processes.number_of(name), self._plan.container
        steps = [
            pid for pid, known in self._steps.items() if pid != self._main and step in (None, known)
        ]
        if to == "steps" or step is not None:
            processes.send(number, (each for pid in steps for each in self._of_step(pid)))
        elif container:
            if not containers.send_signal(container, name) and self._kill_at < math.inf:
                processes.send(signal.SIGTERM, *self._all())  # Its image may still be on the way.
            if to == "all":
                self._send(name, "steps")
        elif to == "all":
            processes.send(number, *self._all())
        elif self._main in self._steps:
            processes.send(number, psutil.Process(self._main).children())
        elif self._main and self._code is None:
            os.kill(self._main, number)

    def _of_step(self, parent: int) -> list[psutil.Process]:
        """An engine's processes are left out, as they would die of a signal or repeat it."""
        if self._plan.container or parent in self._in_images:
            return processes.marked(folder.STEP_VARIABLE, f"{self._sandbox.home.name}.{parent}")
        return processes.below(parent)

    def _all(self) -> tuple[list[psutil.Process], int | None]:
        """The task's processes without its steps' parents, and the group of its first."""
        leads = self._code is None and self._main not in self._steps
        found = [each for each in processes.below(os.getpid()) if each.pid not in self._steps]
        for step in self._in_images.intersection(self._steps):
            found = [*set(found).difference(processes.below(step)), *self._of_step(step)]
        return found, self._main if leads else None

    def _ran_out_of_memory(self) -> bool:
        """A `slurm` task may go on after a kill. It fails unless one of its steps has said so."""
        kills = self._sandbox.oom_kills
        if self._plan.slurm:
            return not self._interrupted and kills.count > (0 if self._code else kills.in_steps)
        if self._code == 0:
            return False
        if container := self._plan.container:
            return containers.ran_out_of_memory(
                container.engine, container.name, self._sandbox.home
            )
        return kills.count > 0


def supervise(plan: Plan, home: Path, alive: int, stops: int, signals: int) -> None:
    reporter, result = Reporter(home, alive), None
    try:
        with ExitStack() as held:
            held.callback(folder.drop_inputs, home)
            result = _run(plan, home, reporter, stops, signals, held)
        if plan.epilog:
            code = {} if result.code is None else {"ALLOTD_EXIT_CODE": str(result.code)}
            problem = run_hook("epilog", plan.epilog, plan, code)
            result.node_problem = result.node_problem or problem
    finally:
        # A failure to clean up must not lose it.
        if result:
            reporter.ended(result)


def _run(
    plan: Plan, home: Path, reporter: Reporter, stops: int, signals: int, held: ExitStack
) -> Result:
    try:
        (home / folder.BEGAN).touch()
        if plan.prolog and (problem := run_hook("prolog", plan.prolog, plan, {})):
            return Result(time.time(), None, message=problem, node_fault=True, node_problem=problem)
        sandbox = Sandbox(plan, home)
        held.callback(sandbox.clean_up)
        supervisor = Supervisor(sandbox, reporter, stops, signals, held)
        remark = supervisor.start()
    except Withdrawn:
        return Result(time.time(), None, interrupted="agent")
    except CannotStart as error:
        return Result(time.time(), error.exit_code, message=str(error))
    except (OSError, subprocess.SubprocessError) as error:
        message = f"the node could not start it: {error}"
        return Result(time.time(), None, message=message, node_fault=True)
    reporter.started(folder.Start(time.time(), os.getpid(), remark))
    return supervisor.wait()
