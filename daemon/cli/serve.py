"""`allotd serve`."""

from pathlib import Path
from typing import Annotated

import uvloop
from cyclopts import Parameter

from allotd.daemon import serve as daemon
from allotd.daemon.cli.errors import Failure
from allotd.daemon.listening import DEFAULT_ADDRESS
from allotd.daemon.local import default_data_folder
from allotd.daemon.logs import LogFormat, LogLevel, configure_logs
from allotd.events.log import StoreError


def serve(
    *,
    data: Path | None = None,
    listen: str = DEFAULT_ADDRESS,
    config: Path | None = None,
    store: Annotated[str | None, Parameter(env_var="ALLOTD_STORE")] = None,
    tls_cert: Path | None = None,
    tls_key: Path | None = None,
    new_admin_token: bool = False,
    access_log: bool = False,
    log_level: LogLevel = "info",
    log_format: LogFormat = "auto",
) -> None:
    """Run the daemon: the log, the scheduler, the API and the dashboard.

    Parameters
    ----------
    data
        The folder for the log and admin.token. By default ALLOTD_DATA, or your user's data folder.
    listen
        HOST:PORT. Port 0 takes a free one. The file `url` in the data folder says which.
    config
        A YAML or JSON config, which is logged if it differs from the last one loaded from a file.
    store
        The URL of a database to keep the log in, in place of the data folder.
    tls_cert
        Serve https with this PEM certificate chain.
    tls_key
        The certificate's private key, in PEM.
    new_admin_token
        Revoke the token named admin, and write a new one to admin.token.
    access_log
        Log every request.
    log_level
        The least that is worth a line.
    log_format
        `auto` is text on a terminal, and JSON elsewhere.
    """
    configure_logs(log_level, log_format)
    settings = daemon.Settings(
        data=data or default_data_folder(),
        listen=listen,
        config=config,
        store=store,
        tls_cert=tls_cert,
        tls_key=tls_key,
        new_admin_token=new_admin_token,
        access_log=access_log,
    )
    try:
        uvloop.run(daemon.serve(settings))
    except StoreError as error:
        raise Failure(str(error)) from None
