"""A small, warm process that forks the supervisors, since Python is slow to start.

Each message carries a new supervisor's connection to the agent. The launcher ends when its agent
does.
"""

import gc
import os
import select
import signal
import socket
import sys
import traceback
from contextlib import suppress
from pathlib import Path

import msgspec

from allotd.daemon.agent.linux import processes
from allotd.daemon.agent.runs import control, folder
from allotd.daemon.agent.supervisor.supervising import supervise

_UNSYNCED_MILLISECONDS = 500

_decode_plan = msgspec.json.Decoder(folder.Plan).decode


def main() -> None:
    agent = socket.socket(fileno=int(sys.argv[1]))
    # Tasks would inherit what is ignored here. `Popen` restores the two that Python ignores.
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    # This loads the name service's libraries once, where each supervisor would have its own copy.
    os.getgrouplist("nobody", os.getgid())
    # A collection would write to the pages that all supervisors share.
    gc.freeze()
    while descriptors := control.receive(agent)[1]:
        # If this fails, the agent finds the run's FIFOs closed and reports a fault of the node.
        with socket.socket(fileno=descriptors[0]) as connection, suppress(OSError):
            if not os.fork():
                try:
                    agent.close()
                    _be_supervisor(connection)
                finally:
                    os._exit(0)


def _be_supervisor(agent: socket.socket) -> None:
    """Serves one run after another, since a fork costs more than a short task does.

    Each message names a run's folder, and carries its plan and its two FIFOs.
    """
    os.setsid()
    signals = processes.signals_as_pipe(
        signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP
    )
    processes.adopt_orphans()
    news, (name, descriptors) = select.poll(), control.receive(agent)
    news.register(agent, select.POLLIN)
    while name:
        home, (plan_file, alive, stops) = Path(os.fsdecode(name)), descriptors
        if not _serve(home, plan_file, alive, stops, signals):
            # Before the agent learns of the end, so that it sends nothing more.
            agent.shutdown(socket.SHUT_RDWR)
        os.close(stops)
        os.close(alive)
        # The agent sends the next run only once its journal has this result, with one sync for
        # many. Failing that, the result is synced here.
        if news.poll(_UNSYNCED_MILLISECONDS) != [(agent.fileno(), select.POLLIN)]:
            folder.sync(home / folder.RESULT)
        name, descriptors = control.receive(agent)


def _serve(home: Path, plan_file: int, alive: int, stops: int, signals: int) -> bool:
    """Whether this process is left as it was, and so can serve another."""
    try:
        with os.fdopen(plan_file, "rb", buffering=0) as file:
            plan = _decode_plan(file.read())
        with suppress(BlockingIOError):
            os.read(signals, 2**16)  # These were not meant for this task.
        supervise(plan, home, alive, stops, signals)
    except BaseException:
        with suppress(OSError), (home / "supervisor.log").open("w") as log:
            traceback.print_exc(file=log)
        return False
    os.chdir("/")
    return not (plan.container or processes.reap().any_left)


if __name__ == "__main__":
    main()
