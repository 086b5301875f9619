"""The parent of one task. It outlives the agent, keeps the output, and records the exit code.

It is started ahead of need, in what will be the run's folder, and waits for a `Plan` on stdin.
Orphans of the task become its children, so it knows when the last of them is gone.
"""

import ctypes
import os
import selectors
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from allotd.daemon.agent import cgroups, containers, folder
from allotd.daemon.agent.account import Account, CannotStart
from allotd.daemon.agent.folder import OutputWriter, Plan, Result

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_KILL_AGAIN_SECONDS = 0.1
_READ_BYTES = 2**16
_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

_prctl = ctypes.CDLL(None).prctl


class Supervisor:
    def __init__(self, plan: Plan, home: Path, control: int) -> None:
        self._plan = plan
        self._home = home
        self._control = control
        self._account = Account(plan.user)
        self._cgroup = Path(plan.cgroup) if plan.cgroup else None
        self._kept = OutputWriter(home, plan.output_limit)
        self._copy: int | None = None
        self._code: int | None = None
        self._interrupted: str | None = None
        self._message: str | None = None
        self._kill_at: float | None = None
        self._signals, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: None)

    def start(self) -> str | None:
        """Start the task, and return what its owner should know about how."""
        plan, account = self._plan, self._account
        os.chdir("/")
        remark = self._enter_default_folder()
        if plan.workdir and not plan.container:
            account.enter(plan.workdir)
            remark = None
        secrets = account.read_env_file(plan.env_file) if plan.env_file else {}
        env = {**plan.env, **secrets, **plan.fixed_env}
        self._copy = account.open_output(plan.output) if plan.output else None
        if plan.container:
            command = containers.command(plan, plan.container, account, env, self._home / "env")
            env = dict(os.environ)
            os.chdir(self._home)
        else:
            names = dict.fromkeys(("USER", "LOGNAME"), account.name)
            env = {"PATH": _DEFAULT_PATH, "HOME": account.home, "LANG": "C.UTF-8", **names, **env}
            command, env["PWD"] = plan.command, str(Path.cwd())
        if self._cgroup:
            cgroups.create(self._cgroup, plan.cores, plan.memory)
        self._output, theirs = os.pipe()
        # So that the task can open /dev/stdout again.
        os.fchown(theirs, account.uid, -1)
        try:
            self._task = subprocess.Popen(
                command,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=theirs,
                stderr=theirs,
                start_new_session=True,
                preexec_fn=self._prepare_child,
            )
        except OSError as error:
            if error.filename is None or plan.container:
                raise
            raise self._cannot_run(command[0], env, error) from None
        finally:
            os.close(theirs)
        return remark

    def _cannot_run(self, program: str, env: dict[str, str], error: OSError) -> CannotStart:
        """With a shell's exit codes. A folder on the PATH that is closed is not the cause."""
        with self._account.acting():
            places = [Path(each, program) for each in os.get_exec_path(env)]
            missing = "/" not in program and not any(map(os.path.exists, places))
        cause = "it is not on the PATH" if missing else error.strerror
        code = 127 if missing or isinstance(error, FileNotFoundError) else 126
        return CannotStart(f"user {self._account.name} can't run {program!r}: {cause}", code)

    def _enter_default_folder(self) -> str | None:
        """PWD is where the job was submitted, which this node may lack."""
        account, wanted = self._account, self._plan.env.get("PWD")
        for candidate in filter(None, (wanted, account.home, "/tmp")):
            with suppress(CannotStart):
                account.enter(candidate)
                if wanted in (None, candidate):
                    return None
                return f"it runs in {candidate}, as user {account.name} can't enter {wanted}"
        return None

    def _prepare_child(self) -> None:
        for number in signal.valid_signals():
            if signal.getsignal(number) == signal.SIG_IGN:
                signal.signal(number, signal.SIG_DFL)
        if self._cgroup:
            cgroups.join(self._cgroup)
        if not self._plan.container:
            self._account.become()
        _prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)

    def wait(self) -> Result:
        os.set_blocking(self._output, False)
        with selectors.DefaultSelector() as selector:
            for descriptor in (self._output, self._control, self._signals):
                selector.register(descriptor, selectors.EVENT_READ)
            while self._reap():
                if self._code is not None:
                    self._stop(None)
                ready = {key.fd for key, _ in selector.select(self._kill_if_due())}
                if self._output in ready and not self._keep_output():
                    selector.unregister(self._output)
                if self._signals in ready and set(os.read(self._signals, 512)) - {signal.SIGCHLD}:
                    self._stop("system")
                if self._control in ready:
                    self._stop("agent", kill=folder.KILL in os.read(self._control, _READ_BYTES))
        with suppress(BlockingIOError):
            while self._keep_output():
                pass
        container = self._plan.container
        if container and containers.engine_is_down(container.engine, self._code):
            message = f"the node could not start it: {container.engine} does not work"
            return Result(time.time(), None, message=message, node_fault=True)
        if self._ran_out_of_memory():
            self._interrupted = "memory"
        return Result(time.time(), self._code, self._interrupted, self._message)

    def clean_up(self) -> None:
        if self._cgroup:
            cgroups.remove(self._cgroup)
        if container := self._plan.container:
            (self._home / "env").unlink(missing_ok=True)
            containers.remove(container.engine, container.name)

    def _reap(self) -> bool:
        """Whether any of the task's processes is left."""
        try:
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                if reaped[0] == self._task.pid and self._code is None:
                    code = self._task.returncode = os.waitstatus_to_exitcode(reaped[1])
                    self._code = code if code >= 0 else 128 - code
                    if code < 0:
                        self._message = f"ended by signal {-code} ({signal.strsignal(-code)})"
        except ChildProcessError:
            return False
        return True

    def _stop(self, by: str | None, *, kill: bool = False) -> None:
        # At shutdown the task may be signalled just before we are.
        if by == "agent":
            self._reap()
        if self._code is None:
            self._interrupted = self._interrupted or by
        if kill:
            self._kill_at = 0
        elif self._kill_at is None:
            self._kill_at = time.monotonic() + self._plan.grace
            self._signal_all(signal.SIGTERM)

    def _kill_if_due(self) -> float | None:
        """How long until it is to be called again."""
        if self._kill_at is None:
            return None
        if (left := self._kill_at - time.monotonic()) > 0:
            return left
        if self._cgroup:
            cgroups.kill(self._cgroup)
        self._signal_all(signal.SIGKILL)
        return _KILL_AGAIN_SECONDS

    def _signal_all(self, number: int) -> None:
        """The group's id is safe until its leader is reaped, and psutil checks any other id."""
        # Imported late: most tasks end by themselves, and their supervisors then use less memory.
        import psutil

        group = self._task.pid if self._code is None else None
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error, ProcessLookupError):
                if os.getpgid(process.pid) != group:
                    process.send_signal(number)
        if group:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(group, number)

    def _keep_output(self) -> bool:
        """False at its end. A full disk loses output, but never stops the task."""
        data = os.read(self._output, _READ_BYTES)
        with suppress(OSError):
            self._kept.write(data)
        if self._copy is not None:
            try:
                with self._account.acting():
                    rest = data
                    while rest:
                        rest = rest[os.write(self._copy, rest) :]
            except OSError as error:
                self._message = f"some output is missing from {self._plan.output}: {error.strerror}"
        return bool(data)

    def _ran_out_of_memory(self) -> bool:
        if self._code == 0:
            return False
        if container := self._plan.container:
            return containers.ran_out_of_memory(container.engine, container.name)
        return self._cgroup is not None and cgroups.ran_out_of_memory(self._cgroup)


def supervise(plan: Plan, home: Path, alive: int, control: int) -> Result:
    supervisor = None
    try:
        try:
            (home / folder.BEGAN).touch()
            supervisor = Supervisor(plan, home, control)
            remark = supervisor.start()
        except CannotStart as error:
            return Result(time.time(), error.exit_code, message=str(error))
        except (OSError, subprocess.SubprocessError) as error:
            message = f"the node could not start it: {error}"
            return Result(time.time(), None, message=message, node_fault=True)
        with suppress(OSError):
            folder.write(home / folder.STARTED, folder.Start(time.time(), os.getpid(), remark))
        os.write(alive, b".")
        return supervisor.wait()
    finally:
        if supervisor:
            supervisor.clean_up()


def main() -> None:
    alive, control = map(int, sys.argv[1:])
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        plan = msgspec.json.decode(sys.stdin.buffer.read(), type=Plan)
    except msgspec.DecodeError:
        return  # The agent went before it needed us.
    home = Path.cwd()
    result = supervise(plan, home, alive, control)
    while home.exists():
        # On a full disk, hold on to the exit code until there is room.
        with suppress(OSError):
            folder.write(home / folder.RESULT, result, durably=True)
            return
        time.sleep(1)


if __name__ == "__main__":
    main()
