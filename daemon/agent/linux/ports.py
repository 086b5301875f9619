"""Which ports a task's own processes listen on."""

from contextlib import suppress
from pathlib import Path

import psutil

from allotd.daemon.agent.linux import processes
from allotd.daemon.agent.runs.folder import RUN_VARIABLE

_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def address_of(port: int, supervisor: int, home: Path) -> str | None:
    """Another program may have the same port at another address, so only this one will do."""
    in_container = (home / "env").exists()
    own = processes.marked(RUN_VARIABLE, home.name) if in_container else processes.below(supervisor)
    for process in own:
        with suppress(psutil.Error):
            for each in process.net_connections("tcp"):
                if each.status == psutil.CONN_LISTEN and each.laddr and each.laddr.port == port:
                    return _LOOPBACK_FOR.get(each.laddr.ip, each.laddr.ip)
    return None
