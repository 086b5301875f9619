"""`salloc`."""

import asyncio
import os
import signal
import tempfile
from pathlib import Path

from allotd.daemon.clients.slurm.api import Daemon
from allotd.daemon.clients.slurm.arguments import Command, layered
from allotd.daemon.clients.slurm.messages import Failure, tell
from allotd.daemon.clients.slurm.steps import claims
from allotd.daemon.clients.slurm.steps.allocations import Job, new_job
from allotd.daemon.clients.slurm.steps.holding import holding
from allotd.daemon.clients.slurm.streaming import client_of
from allotd.daemon.clients.slurm.submitting.environment import outside_any_job
from allotd.daemon.clients.slurm.submitting.flags import JOB_FLAGS, variables_of
from allotd.events.signal_names import SignalName
from allotd.events.slurm.options import Options, flags

COMMAND = Command(
    "salloc [OPTIONS] [PROGRAM [ARGUMENTS]]",
    JOB_FLAGS,
    flags("h,help I,immediate? K,kill-command? no-shell", ignored="bell get-user-env? no-bell"),
)


def run(words: list[str]) -> int:
    found, command = COMMAND.read(words)
    options, daemon = layered(COMMAND.variables(variables_of("SALLOC")), found), Daemon()
    stop = options.get("kill-command", lambda text: SignalName.of(text or "TERM"))
    say = (lambda _: None) if "quiet" in options else tell
    has_shell = "no-shell" not in options
    with new_job(
        daemon, options, "interactive" if has_shell else "no-shell", held=has_shell
    ) as job:
        say(f"Granted job allocation {job.number}")
        if not has_shell:
            return 0
        with tempfile.NamedTemporaryFile(prefix="allotd-steps-") as ledger:
            env = outside_any_job(os.environ) | job.variables | {claims.FILE_VARIABLE: ledger.name}
            shell = _Shell(command or [os.environ.get("SHELL") or "/bin/sh"], env, options)
            code = asyncio.run(shell.run_in(daemon, job, stop))
        say(f"Relinquishing job allocation {job.number}")
        return code


class _Shell:
    """The user's command, which runs on this machine."""

    def __init__(self, command: list[str], env: dict[str, str], options: Options) -> None:
        self._command, self._env = command, env
        self._folder = Path(options.values.get("chdir") or ".")
        self._process: asyncio.subprocess.Process | None = None

    async def run_in(self, daemon: Daemon, job: Job, stop: str | None) -> int:
        """If the job is taken away, the command is sent `stop`."""

        def revoked() -> None:
            tell(f"Job allocation {job.number} has been revoked.")
            if stop:
                self._send(signal.Signals[f"SIG{stop}"])

        loop = asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGQUIT):  # The terminal sends these to it too.
            loop.add_signal_handler(number, lambda: None)
        for number in (signal.SIGTERM, signal.SIGHUP):
            loop.add_signal_handler(number, self._send, signal.SIGHUP)
        async with client_of(daemon) as client:
            return await holding(client, job, self._run, revoked)

    async def _run(self) -> int:
        try:
            self._process = await asyncio.create_subprocess_exec(
                *self._command, env=self._env, cwd=self._folder
            )
        except OSError as error:
            raise Failure(f"Unable to run {error.filename}: {error.strerror}") from None
        code = await self._process.wait()
        return code if code >= 0 else 128 - code

    def _send(self, number: int) -> None:
        if self._process and self._process.returncode is None:
            self._process.send_signal(number)
