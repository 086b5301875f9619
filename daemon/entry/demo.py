"""`allotd demo`."""

import shlex
import tempfile
from pathlib import Path

import uvloop

from allotd.daemon.clients.cli.display.output import note, say
from allotd.daemon.common.logs import configure_logs
from allotd.daemon.common.signals import until_signalled
from allotd.daemon.server.demo import showing


def demo(*, listen: str = "127.0.0.1:0") -> None:
    """Show the dashboard on a made-up cluster, with gangs, evictions, foreign work and late events.

    Nothing is really run, and nothing is kept.

    Parameters
    ----------
    listen
        HOST:PORT. Port 0 takes a free one.
    """
    configure_logs("warning")
    with tempfile.TemporaryDirectory(prefix="allotd-demo-") as folder:
        uvloop.run(until_signalled(_run(Path(folder), listen)))


async def _run(data: Path, listen: str) -> None:
    note("Making up the last half hour...")
    async with showing(data, listen) as shown:
        say(f"Dashboard: {shown.daemon.url}/#token={shown.token}")
        say(f"In other shells: export ALLOTD_DATA={shlex.quote(str(data))}")
        say("Ctrl-C ends it, and leaves nothing behind.")
        await shown.live()
