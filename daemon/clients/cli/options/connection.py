"""The one way for a command to reach the daemon."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from allotd.api.client import Client
from allotd.api.client.client import DEFAULT_URL
from allotd.api.client.transport import parse_urls
from allotd.daemon.clients.cli.errors import Failure
from allotd.daemon.common.local import default_data_folder, find_local_daemon

# A person is waiting, so one daemon that is down is reported soon. Several get time to fail over.
_PATIENCE_SECONDS = 2
_FAILOVER_SECONDS = 15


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
        local = find_local_daemon()
        urls = parse_urls(self.url or (local.url if local else DEFAULT_URL))
        token = self.token
        if self.token_file:
            token = self.token_file.read_text("utf-8-sig").strip().partition("\n")[0]
        # The local admin token is never sent to another daemon.
        if not token and local and urls == parse_urls(local.url):
            token = local.token
        if not token and self.url:
            hint = "Set ALLOTD_TOKEN to one from `allotd token`, or ALLOTD_TOKEN_FILE to its file."
            raise Failure(f"no token for {self.url}", hint)
        if not token:
            raise Failure(
                f"found no daemon's files in {default_data_folder()}",
                "Start one with `allotd up`, or set ALLOTD_URL and ALLOTD_TOKEN. For a daemon that "
                "was started with --data, set ALLOTD_DATA to that folder.",
            )
        if patience is None:
            patience = _PATIENCE_SECONDS if len(urls) == 1 else _FAILOVER_SECONDS
        try:
            return Client(urls, token, ca_file=self.ca_file, patience=patience)
        except OSError as error:
            raise Failure(f"can't use the CA file {self.ca_file}: {error.strerror}") from None


LOCAL = Connection()
