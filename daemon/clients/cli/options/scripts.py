"""A batch script for `allotd submit`, which `sbatch`'s code makes into jobs."""

import hashlib
from pathlib import Path

from allotd.api.client.credentials import Credentials
from allotd.daemon.clients.cli.display.output import warn
from allotd.daemon.clients.slurm.api import Daemon
from allotd.daemon.clients.slurm.commands import sbatch
from allotd.daemon.clients.slurm.messages import Failure
from allotd.daemon.clients.slurm.submitting import scripts
from allotd.daemon.clients.slurm.submitting.batch import Batch
from allotd.daemon.clients.slurm.submitting.request import Request
from allotd.events import codec
from allotd.events.commands import JobSubmitted
from allotd.events.envelope import Event
from allotd.events.errors import Invalid
from allotd.events.parser.text.source import Source


class _OnlyAsked(Daemon):
    def upload(self, content: bytes) -> str:
        return hashlib.sha256(content).hexdigest()


def jobs_of_script(source: Source, credentials: Credentials, *, uploads: bool) -> list[Event]:
    """It blocks. The daemon is asked for its nodes, since those decide a job's shape."""
    script = b""
    while len(script) <= scripts.LONGEST and (piece := source.read()):
        script += piece.encode()
    daemon = (Daemon if uploads else _OnlyAsked)(credentials)
    path = Path(source.name)
    try:
        options = sbatch.options_for(scripts.checked(script))
        if "test-only" in options:
            raise Invalid("in place of --test-only, use `allotd submit --check`")
        request = Request(daemon, options, path.name)
        batch = Batch(request, str(path.absolute()) if path.is_file() else "", [])
        events = batch.events(daemon, script)
    except (Failure, Invalid) as error:
        raise source.error(str(error)) from None
    for warning in sbatch.output_warnings(events):
        warn(warning)
    return [Event(id, codec.convert(spec, JobSubmitted)) for _, id, spec in events]
