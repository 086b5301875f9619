"""How a command finds its daemon, and its token."""

import os
from pathlib import Path

from allotd.api.client.credentials import DEFAULT_URL, Credentials, parse_urls
from allotd.api.client.sessions import SOCKET_VARIABLE, find_session
from allotd.events.errors import Invalid


def find_credentials(
    urls: str | None, token: str | None, token_file: Path | str | None, ca_file: Path | str | None
) -> Credentials:
    """What is not given is taken from the folder of a daemon of one's own, or from a session."""
    if token_file:
        token = Path(token_file).read_text("utf-8-sig").strip().partition("\n")[0]
    if urls and token:
        return Credentials.of(urls, token, ca_file)
    if not token and os.environ.get(SOCKET_VARIABLE) and (session := find_session(urls, ca_file)):
        return session
    from allotd.daemon.common.local import default_data_folder, find_local_daemon

    local = find_local_daemon()
    # The local admin token is never sent to another daemon.
    if local and (not urls or parse_urls(urls) == parse_urls(local.url)):
        return Credentials.of(local.url, token or local.token, ca_file)
    if token:
        return Credentials.of(DEFAULT_URL, token, ca_file)
    if session := find_session(urls, ca_file):
        return session
    if urls:
        raise Invalid(
            f"no token for {urls}. Set ALLOTD_TOKEN to one from `allotd token`, or "
            "ALLOTD_TOKEN_FILE to its file; or sign in with `allotd login`"
        )
    raise Invalid(
        f"found no daemon's files in {default_data_folder()}. Start one with `allotd up`, or set "
        "ALLOTD_URL and ALLOTD_TOKEN. For a daemon that was started with --data, set ALLOTD_DATA"
    )
