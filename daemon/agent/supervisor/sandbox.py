"""Where a task's processes run: its user, variables, folder, cgroup and container."""

import fcntl
import os
import shutil
import subprocess
import termios
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import msgspec

from allotd.daemon.agent.linux import cgroups, device_filter, orphans, processes
from allotd.daemon.agent.runs.folder import Container, Plan
from allotd.daemon.agent.supervisor import containers, mounts, passthrough, scratch
from allotd.daemon.agent.supervisor.account import Account, CannotStart
from allotd.daemon.agent.supervisor.out_of_memory import OomKills
from allotd.projections.views.streams import Open, StepImage

Stdio = tuple[int, int, int]

_DEVICES = "CUDA_VISIBLE_DEVICES"
_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class Sandbox:
    def __init__(self, plan: Plan, home: Path) -> None:
        self.plan, self.home = plan, home
        self.account = Account(plan.user, as_root=plan.as_root, signed_in=plan.signed_in)
        self.cgroup = Path(plan.cgroup) if plan.cgroup else None
        self._scratch = Path(plan.scratch) if plan.scratch else None
        self._temporary = "/tmp" if plan.container else f"{plan.scratch}/{scratch.TEMPORARY}"
        """A container's /tmp is its own already."""
        self._env: dict[str, str] = {}
        self._command, self._workdir = plan.command, plan.workdir
        self.oom_kills = OomKills(home, self.cgroup)
        self._step = Open()
        self._inherited: Sequence[int] = ()
        self._step_folder: Path | None = None

    def prepare(self, stops: int) -> str | None:
        """Returns what the job's owner should know about how it will run. `stops` cuts it short."""
        plan, account = self.plan, self.account
        os.chdir("/")
        exported = self._exported()
        remark = self._enter_default_folder(plan.env.get("PWD") or exported.get("PWD"))
        if self._scratch:
            self._fill_scratch(self._scratch, stops)
        if self._workdir and not plan.container:
            account.enter(self._workdir)
            remark = None
        secrets = account.read_env_file(plan.env_file) if plan.env_file else {}
        if plan.container:
            exported = containers.passable(exported)
        exported |= {"TMPDIR": self._temporary}
        self._env = {**plan.default_env, **exported, **plan.env, **secrets, **plan.fixed_env}
        if self.cgroup:
            cgroups.create(self.cgroup, plan.cores, plan.memory, plan.cpus, as_one=not plan.slurm)
            if not plan.memory:
                cgroups.limit_memory(self.cgroup, plan.spare_memory)
            if plan.closed_gpus:
                device_filter.forbid(self.cgroup, plan.closed_gpus)
        return remark

    def start(self, stdio: Stdio, env: Mapping[str, str], *, terminal: bool = False) -> int:
        """Start the task's own command, and return its process id."""
        plan, env = self.plan, {**self._env, **env}
        if not plan.container:
            return self._spawn(self._command, self._on_host(env), stdio, terminal)
        engine = plan.container.engine
        options = containers.stdio_options(stdin=plan.interactive, terminal=terminal)
        options += containers.task_options(plan.memory)
        options += mounts.options(plan.container, self.account, self._scratch)
        plan = msgspec.structs.replace(plan, command=self._command, workdir=self._workdir)
        command = containers.command(plan, self.account, env, self.home / "env", options)
        own = containers.run_environment(engine, self.home / "env.config")
        return self._spawn_engine(command, own, stdio, terminal)

    def start_step(
        self, request: Open, stdio: Stdio, env: Mapping[str, str], inherited: Sequence[int]
    ) -> int:
        """A step may have variables of its own, but no devices beyond the task's.

        Only the step's parent calls it, whose copy of the sandbox then stands for that step.
        """
        self._step, self._inherited = request, inherited
        command, workdir, terminal = request.command or (), request.workdir, bool(request.terminal)
        env = {**(self._env if request.inherit else {}), **env, **self.plan.fixed_env}
        # A step's variables may come from a task on another node, whose folder is not here.
        if scratch.is_temporary(env.get("TMPDIR")):
            env["TMPDIR"] = self._temporary
        if request.devices is not None:
            own = enumerate(env[_DEVICES].split(","))
            env[_DEVICES] = ",".join(each for position, each in own if position in request.devices)
        if request.container:
            return self._start_in_image(request, request.container, stdio, env)
        if container := self.plan.container:
            env_file = self.home / f"env.{os.getpid()}"
            options = containers.stdio_options(stdin=True, terminal=terminal)
            whole = containers.step_command(container, command, env, env_file, workdir, options)
            return self._spawn_engine(whole, dict(os.environ), stdio, terminal)
        if workdir:
            self.account.enter(workdir)
        return self._spawn(command, self._on_host(env), stdio, terminal)

    def _start_in_image(
        self, request: Open, wanted: StepImage, stdio: Stdio, env: dict[str, str]
    ) -> int:
        plan, engine = self.plan, self.plan.engine
        if plan.container:
            raise CannotStart("a task in a container can't start another")
        if engine is None:
            raise CannotStart("this node has neither podman nor docker", 1)
        chosen = request.devices
        gpus = [gpu for at, gpu in enumerate(engine.gpus) if chosen is None or at in chosen]
        hidden = containers.variables_of(engine.path, wanted.image) - plan.fixed_env.keys()
        kept = {
            name: value for name, value in containers.passable(env).items() if name not in hidden
        }
        kept |= {name: env[name] for name in wanted.forced if name in env}
        env = {
            "HOME": "/tmp",
            **kept,
            "TMPDIR": "/tmp",
            _DEVICES: ",".join(map(str, range(len(gpus)))),
        }
        program, *arguments = request.command or ()
        options = passthrough.gpu_options(engine.path, gpus)
        options.append(containers.entrypoint_option(engine.path, program))
        self._step_folder, name = containers.step_folder(self.home)
        container = Container(
            engine.path, name, wanted.image, options, wanted.mounts, engine.allowed_mounts
        )
        changes = {"container": container, "command": arguments, "workdir": request.workdir}
        self.plan, self.cgroup = msgspec.structs.replace(plan, **changes), None
        options = containers.stdio_options(stdin=True, terminal=bool(request.terminal))
        options += containers.step_options(engine.path, request.umask, self._inherited)
        options += mounts.options(container, self.account, self._scratch)
        command = containers.command(
            self.plan, self.account, env, self._step_folder / "env", options
        )
        own = containers.run_environment(engine.path, self._step_folder / "config")
        return self._spawn_engine(command, own, stdio, bool(request.terminal))

    def end_step(self, code: int | None) -> bool:
        """Remove the step's own container, if it has one. Returns whether it ran out of memory."""
        if not (self._step_folder and (container := self.plan.container)):
            return False
        ran_out = bool(code) and containers.ran_out_of_memory(
            container.engine, container.name, self._step_folder
        )
        containers.remove(container.engine, container.name)
        shutil.rmtree(self._step_folder, ignore_errors=True)
        return ran_out

    def clean_up(self) -> None:
        if self.cgroup:
            cgroups.remove(self.cgroup)
        if container := self.plan.container:
            containers.remove(container.engine, container.name)
        if self._scratch:
            scratch.remove(self._scratch)

    def _exported(self) -> dict[str, str]:
        if not (path := self.plan.attachments.get("environment")):
            return {}
        try:
            exported = msgspec.json.decode(Path(path).read_bytes(), type=dict[str, str])
        except (msgspec.DecodeError, UnicodeError):
            raise CannotStart("the `environment` is not a JSON object of strings") from None
        if any(not name or "=" in name or "\0" in name + value for name, value in exported.items()):
            raise CannotStart("the `environment` has a variable that can't be set")
        return {name: value for name, value in exported.items() if name != "ALLOTD_TOKEN"}

    def _fill_scratch(self, folder: Path, stops: int) -> None:
        scratch.fill(folder, self.plan, self.account, stops)
        if "script" in self.plan.attachments:
            self._command = [str(folder / scratch.SCRIPT), *self._command]
        if "upload" in self.plan.attachments:
            self._workdir = str(folder / scratch.WORK / (self._workdir or ""))

    def _enter_default_folder(self, wanted: str | None) -> str | None:
        """PWD is where the job was submitted, which this node may lack."""
        account = self.account
        for candidate in filter(None, (wanted, account.home, "/tmp")):
            with suppress(CannotStart):
                account.enter(candidate)
                if wanted in (None, candidate):
                    return None
                return f"it runs in {candidate}, as user {account.name} can't enter {wanted}"
        return None

    def _on_host(self, env: Mapping[str, str]) -> dict[str, str]:
        account = self.account
        names = dict.fromkeys(("USER", "LOGNAME"), account.name)
        defaults = {"PATH": _DEFAULT_PATH, "HOME": account.home, "LANG": "C.UTF-8", **names}
        return {**defaults, **env, "PWD": str(Path.cwd())}

    def _spawn_engine(
        self, command: Sequence[str], env: dict[str, str], stdio: Stdio, terminal: bool
    ) -> int:
        os.chdir(self._step_folder or self.home)
        return self._spawn(command, env, stdio, terminal)

    def _spawn(
        self, command: Sequence[str], env: dict[str, str], stdio: Stdio, terminal: bool
    ) -> int:
        """Python code in the child takes a fork of the interpreter, which most tasks spare."""
        account, step = self.account, self._step
        needs_code = terminal or self.cgroup or self.plan.container or step.limits
        switches = account.is_another and not needs_code
        try:
            with self._inheritance():
                child = subprocess.Popen(
                    command,
                    env=env,
                    stdin=stdio[0],
                    stdout=stdio[1],
                    stderr=stdio[2],
                    start_new_session=True,
                    pass_fds=self._inherited,
                    umask=-1 if step.umask is None or self.plan.container else step.umask,
                    user=account.uid if switches else None,
                    group=account.gid if switches else None,
                    preexec_fn=partial(self._prepare_child, terminal) if needs_code else None,
                )
        except ValueError as error:
            raise CannotStart(f"it can't be run: {error}") from None
        except OSError as error:
            if error.filename is None or self.plan.container:
                raise
            raise self._cannot_run(command[0], env, error) from None
        child.returncode = 0  # Its parent reaps it, so `Popen` must not.
        return child.pid

    @contextmanager
    def _inheritance(self) -> Iterator[None]:
        """For a moment, this process has what its child is to inherit."""
        with ExitStack() as stack:
            if not self.plan.container:
                stack.enter_context(orphans.marked(self.home.name))
                if not self.plan.memory:
                    stack.enter_context(processes.killed_first())
            yield

    def _prepare_child(self, terminal: bool) -> None:
        if terminal:
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        if self.cgroup:
            cgroups.join(self.cgroup)
        if not self.plan.container:
            self.account.become()
            processes.set_limits(self._step.limits or {})
        processes.die_with_parent()

    def _cannot_run(self, program: str, env: dict[str, str], error: OSError) -> CannotStart:
        """With a shell's exit codes. A folder on the PATH that is closed is not the cause."""
        with self.account.acting():
            places = [Path(each, program) for each in os.get_exec_path(env)]
            missing = "/" not in program and not any(map(os.path.exists, places))
        cause = "it is not on the PATH" if missing else error.strerror
        code = 127 if missing or isinstance(error, FileNotFoundError) else 126
        return CannotStart(f"user {self.account.name} can't run {program!r}: {cause}", code)
