"""The one way for a command to reach the daemon."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from allotd.api.client import Client
from allotd.api.client.blocking import BlockingTransport
from allotd.daemon.clients.cli import brief
from allotd.daemon.clients.cli.errors import Failure
from allotd.daemon.clients.finding import find_credentials

# A person is waiting, so one daemon that is down is reported soon. Several get time to fail over.
_PATIENCE_SECONDS = 2
_FAILOVER_SECONDS = 15
_ANSWER_SECONDS = 10


@Parameter(name="*", group="Connection")
@dataclass(frozen=True, kw_only=True)
class Connection:
    """A command takes `connection: Connection = LOCAL`, and uses `connection.open()`.

    Parameters
    ----------
    url
        The daemon's URL, or several with commas. By default, the daemon on this machine.
    token
        A token from `allotd token`. Other users can see a flag, so prefer the variable or a file.
    token_file
        A file whose first line is the token, as `allotd token > FILE` writes it.
    ca_file
        The certificate authority to trust for https, in PEM.
    """

    url: Annotated[str | None, Parameter(env_var="ALLOTD_URL")] = None
    token: Annotated[str | None, Parameter(env_var="ALLOTD_TOKEN")] = None
    token_file: Annotated[Path | None, Parameter(env_var="ALLOTD_TOKEN_FILE")] = None
    ca_file: Annotated[Path | None, Parameter(env_var="ALLOTD_CA_FILE")] = None

    def open(self, *, patience: float | None = None) -> Client:
        found = find_credentials(self.url, self.token, self.token_file, self.ca_file)
        if patience is None:
            patience = _PATIENCE_SECONDS if len(found.urls) == 1 else _FAILOVER_SECONDS
        if brief.is_running():
            return Client.over(BlockingTransport(found, _ANSWER_SECONDS, patience))
        from allotd.api.client.concurrent import ConcurrentTransport

        try:
            return Client.over(ConcurrentTransport(found, _ANSWER_SECONDS, patience))
        except OSError as error:
            raise Failure(f"can't use the CA file {self.ca_file}: {error.strerror}") from None


LOCAL = Connection()
