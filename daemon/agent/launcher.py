"""A small, warm process that forks the supervisors, since Python is slow to start.

Each message names a run's folder, and carries its plan and its two FIFOs. The launcher ends when
its agent does.
"""

import gc
import os
import signal
import socket
import sys
import traceback
from contextlib import suppress
from pathlib import Path

import msgspec

from allotd.daemon.agent import control
from allotd.daemon.agent.folder import Plan
from allotd.daemon.agent.supervisor import supervise

_decode_plan = msgspec.json.Decoder(Plan).decode


def main() -> None:
    agent = socket.socket(fileno=int(sys.argv[1]))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    # A collection would write to the pages that all supervisors share.
    gc.freeze()
    while (message := control.receive(agent))[0]:
        home, descriptors = message
        # If this fails, the agent finds the FIFOs closed and reports a fault of the node.
        with suppress(OSError):
            if not os.fork():
                agent.close()
                _become_supervisor(Path(os.fsdecode(home)), *descriptors)
        for descriptor in descriptors:
            os.close(descriptor)


def _become_supervisor(home: Path, plan_file: int, alive: int, stops: int) -> None:
    try:
        os.setsid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        with os.fdopen(plan_file, "rb") as file:
            plan = _decode_plan(file.read())
        supervise(plan, home, alive, stops)
    except BaseException:
        with (home / "supervisor.log").open("w") as log:
            traceback.print_exc(file=log)
    finally:
        os._exit(0)


if __name__ == "__main__":
    main()
