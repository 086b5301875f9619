"""The command tree. Commands are named by import path, so that only the one that runs is loaded."""

import gc
import os
import signal
import sys
from collections.abc import Coroutine

from cyclopts import App, Group, Parameter

from allotd.daemon.clients.cli import brief

WORK = Group("Run work", sort_key=1)
LOOK = Group("Look", sort_key=2)
OPERATE = Group("Operate", sort_key=3)
DATA = Group("Import and audit", sort_key=4)

RUN_SWITCHES = {"--detach", "-d", "--no-preempt", "--help", "-h", "--version"} | {
    *("--interactive", "-i", "--tty", "-t", "--exclusive", "--upload", "--job-token"),
    *("--export-env", "--export", "--dry-run"),
}

SSH_SWITCHES = {"--proxy", "--config", "--tty", "--help"}

_HERE = ("agent", "demo", "doctor.command", "log", "serve", "simulate", "slurm", "up")
_OF_CLIENTS = "allotd.daemon.clients.cli.commands"

app = App(
    name="allotd",
    help="A batch and GPU cluster scheduler whose history can be proved.",
    help_format="plaintext",  # Markdown takes longer to import than all the rest
    default_parameter=Parameter(negative=()),
)


def _command(group: Group, name: str, target: str, summary: str) -> None:
    """`target` is `module:function`. The function may be async, or an `App`."""
    package = __package__ if target.partition(":")[0] in _HERE else _OF_CLIENTS
    app.command(f"{package}.{target}", name=name, help=summary, group=group)


_command(OPERATE, "up", "up:up", "Run the daemon, and an agent for this machine.")
_command(OPERATE, "serve", "serve:serve", "Run the daemon.")
_command(DATA, "import", "importing:import_files", "Import nodes, jobs, history and queues.")
_command(DATA, "convert", "convert:convert", "Print messages in another dialect.")
_command(OPERATE, "demo", "demo:demo", "Show the dashboard on a made-up cluster.")
_command(WORK, "run", "run:run", "Run a command on the cluster, and show its output.")
_command(WORK, "submit", "work:submit", "Submit the jobs in a YAML, JSON or #SBATCH file.")
_command(WORK, "logs", "logs:logs", "Show a job's output.")
_command(WORK, "update", "work:update", "Change a job's priority or time limit, or hold it.")
_command(WORK, "cancel", "work:cancel", "Cancel jobs, and stop their tasks.")
_command(WORK, "wait", "work:wait", "Wait for jobs to end, and exit with their code.")
_command(WORK, "exec", "enter:execute", "Run a command inside a running job.")
_command(WORK, "forward", "enter:forward", "Reach a port of a running job.")
_command(WORK, "signal", "work:send_signal", "Send a signal to a job's tasks.")
_command(WORK, "requeue", "work:requeue", "Stop a job's tasks, and run them again.")
_command(WORK, "checkpointed", "checkpointed:checkpointed", "Say that this task has saved.")
_command(WORK, "slurm", "slurm:app", "Use the cluster through Slurm's commands.")
_command(OPERATE, "notify", "notify:notify", "Tell people of ended jobs and lost nodes.")
_command(LOOK, "jobs", "listings:jobs", "List jobs, or show one.")
_command(LOOK, "why", "listings:why", "Say why a job waits.")
_command(LOOK, "nodes", "listings:nodes", "List nodes, or show one.")
_command(LOOK, "queues", "listings:queues", "List queues and their shares.")
_command(LOOK, "allocations", "listings:allocations", "List what runs, and ran, where.")
_command(LOOK, "top", "top:top", "Watch the cluster.")
_command(LOOK, "history", "history:history", "Show the history of a job, node or allocation.")
_command(OPERATE, "agent", "agent:agent", "Make this machine a node, and run its tasks.")
_command(OPERATE, "doctor", "doctor.command:doctor", "Try this machine as a node, with real tasks.")
_command(OPERATE, "kubernetes", "kubernetes:kubernetes", "Schedule a Kubernetes cluster's pods.")
_command(OPERATE, "token", "tokens:token", "Make a token for a machine or a program.")
_command(OPERATE, "user", "users:user", "List people, or disable or enable one.")
_command(OPERATE, "login-service", "login_service:login_service", "Sign in this machine's users.")
_command(WORK, "login", "login:login", "Sign in through a browser.")
_command(WORK, "logout", "login:logout", "Forget that sign-in.")
_command(WORK, "ssh", "ssh:ssh", "Reach a running job with ssh, scp, rsync or an editor.")
_command(LOOK, "pools", "users:pools", "List pools and their nodes.")
_command(OPERATE, "config", "operate:config", "Show or replace the queues and scheduling config.")
_command(OPERATE, "cordon", "operate:cordon", "Place nothing new on nodes.")
_command(OPERATE, "drain", "operate:drain", "Cordon nodes, and empty them.")
_command(OPERATE, "uncordon", "operate:uncordon", "End a cordon or a drain.")
_command(OPERATE, "window", "windows:window", "Keep nodes for maintenance, or book them.")
_command(OPERATE, "clock", "operate:clock", "Show or correct the time that events are dated by.")
_command(DATA, "usage", "usage:usage", "Sum CPU, memory and GPU hours by queue, user and job.")
_command(DATA, "simulate", "simulate:simulate", "Replay work against other configs or nodes.")
_command(
    DATA, "log", "log:app", "Export, verify, replay and back up the log, or prepare an upgrade."
)


def mark_command(words: list[str]) -> list[str]:
    """`run`'s flags end where its command begins, so that it never takes one of the command's."""
    if words[:1] == ["ssh"]:
        return _mark_ssh_command(words)
    if words[:1] != ["run"]:
        return words
    at = 1
    while at < len(words) and (word := words[at]) != "--":
        if not word.startswith("-"):
            return [*words[:at], "--", *words[at:]]
        has_its_value = "=" in word if word.startswith("--") else len(word) > 2
        at += 1 if has_its_value or word in RUN_SWITCHES else 2
    return words


def _mark_ssh_command(words: list[str]) -> list[str]:
    """As for ssh itself, the command starts with the second word that is no flag."""
    at, has_job = 1, False
    while at < len(words) and (word := words[at]) != "--":
        if not word.startswith("-") and has_job:
            return [*words[:at], "--", *words[at:]]
        has_job |= not word.startswith("-")
        at += 2 if word.startswith("--") and "=" not in word and word not in SSH_SWITCHES else 1
    return words


def _run(words: list[str]) -> None:
    if not (words and words[0] in app) or words[0].startswith("-"):
        app.register_install_completion_command()  # No other command should wait for it to load.
    command, bound, _ = app.parse_args(words)
    gc.freeze()
    gc.enable()
    work = command(*bound.args, **bound.kwargs)
    if brief.is_brief(command):
        brief.run(work)
    elif isinstance(work, Coroutine):
        import asyncio

        asyncio.run(work)


def main() -> None:
    try:
        _run(mark_command(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        # The reader has gone, as `head` does. This keeps the last flush from complaining too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except Exception as error:
        from allotd.daemon.clients.cli.display.output import note
        from allotd.daemon.clients.cli.errors import explain

        if (failure := explain(error)) is None:
            raise
        note(f"allotd: {failure}")
        if failure.hint:
            note(failure.hint)
        sys.exit(failure.code)
