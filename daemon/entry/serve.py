"""`allotd serve`."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated

import uvloop
from cyclopts import Parameter

from allotd.daemon.clients.cli.errors import Failure
from allotd.daemon.common.addresses import DEFAULT_ADDRESS
from allotd.daemon.common.local import default_data_folder
from allotd.daemon.common.logs import LogFormat, LogLevel, configure_logs
from allotd.daemon.server import serve as daemon
from allotd.daemon.server.settings import DEFAULT_LEASE_SECONDS, Settings
from allotd.events.errors import StoreError


@Parameter(name="*", group="Daemon")
@dataclass(frozen=True, kw_only=True)
class DaemonOptions:
    """The flags of `serve`, which `up` takes too.

    Parameters
    ----------
    data
        The folder for the log and admin.token. By default ALLOTD_DATA, or your user's data folder.
    listen
        HOST:PORT. Other machines are served over TLS. Port 0 takes a free one, and the file `url`
        in the data folder says which.
    config
        A YAML or JSON config, which is logged if it differs from the last one loaded from a file.
    store
        The URL of a database to keep the log in, in place of the data folder.
    advertise
        The URL at which other daemons reach this one, which its own certificate names. By default,
        from --listen.
    lease
        With --store: for how many seconds a leader may be silent before another takes over.
    peer_ca
        With --store: the authority that signed the other daemons' certificates.
    tls_cert
        Serve only https, with this PEM certificate chain in place of the cluster's own.
    tls_key
        The certificate's private key, in PEM.
    tls
        Switch a cluster that has served in another way to TLS under its own authority.
    plain_http
        Serve other machines without TLS, as behind a proxy that adds it.
    new_admin_token
        Revoke the token named admin, and write a new one to admin.token.
    bridge_token_file
        Make the secret in this file that of the token named bridge, as the Helm chart does.
    access_log
        Log every request.
    log_level
        The least that is worth a line.
    log_format
        `auto` is text on a terminal, and JSON elsewhere.
    """

    data: Path | None = None
    listen: str = DEFAULT_ADDRESS
    config: Path | None = None
    store: Annotated[str | None, Parameter(env_var="ALLOTD_STORE")] = None
    advertise: str | None = None
    lease: float = DEFAULT_LEASE_SECONDS
    peer_ca: Annotated[Path | None, Parameter(env_var="ALLOTD_CA_FILE")] = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls: bool = False
    plain_http: bool = False
    new_admin_token: bool = False
    bridge_token_file: Path | None = None
    access_log: bool = False
    log_level: LogLevel = "info"
    log_format: LogFormat = "auto"

    def settings(self) -> Settings:
        given = {field.name: getattr(self, field.name) for field in fields(Settings)}
        return Settings(**{**given, "data": self.data or default_data_folder()})


DEFAULTS = DaemonOptions()


def serve(*, options: DaemonOptions = DEFAULTS) -> None:
    """Run the daemon: the log, the scheduler, the API and the dashboard."""
    configure_logs(options.log_level, options.log_format)
    try:
        uvloop.run(daemon.serve(options.settings()))
    except StoreError as error:
        raise Failure(str(error)) from None
