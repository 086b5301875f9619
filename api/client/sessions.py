"""The credentials of a person, who holds no token: from a login service, or `allotd login`."""

import json
import os
import socket
from collections.abc import Sequence
from pathlib import Path

from allotd.api.client.credentials import Credentials, parse_urls
from allotd.events.errors import Invalid, Unavailable, refusal_for

SOCKET_VARIABLE = "ALLOTD_SOCKET"
DEFAULT_SOCKET = "/run/allotd/login.sock"
ASK, RENEW = b"ask\n", b"renew\n"

_ANSWER_SECONDS = 30


def find_session(
    urls: str | Sequence[str] | None, ca_file: Path | str | None
) -> Credentials | None:
    """A session is only ever sent to the daemons that it is for."""
    named = os.environ.get(SOCKET_VARIABLE)
    found = None if named else _saved()
    if not (found and _is_for(found, urls)) and (named or Path(DEFAULT_SOCKET).exists()):
        found = ask(named or DEFAULT_SOCKET, ASK)
    if found and _is_for(found, urls):
        return found._replace(ca_file=ca_file or found.ca_file)
    return None


def ask(path: str, request: bytes) -> Credentials:
    """The service learns who asks from the kernel, so the request says nothing of that."""
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_ANSWER_SECONDS)
            connection.connect(path)
            connection.sendall(request)
            with connection.makefile("rb") as file:
                answer = json.loads(file.readline())
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "it gave no answer"
        raise Unavailable(
            f"the login service at {path} is down ({cause}). Running jobs go on. "
            "An admin starts it with `allotd login-service`"
        ) from None
    if "detail" in answer:
        raise refusal_for(answer["status"])(answer["detail"])
    return Credentials(answer["urls"], answer["token"], answer["ca_file"], path, answer["seq"])


def session_file() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or Path("~/.local/state").expanduser()
    return Path(os.environ.get("ALLOTD_DATA") or Path(state, "allotd"), "session.json")


def _saved() -> Credentials | None:
    try:
        saved = json.loads(session_file().read_bytes())
        return Credentials(saved["urls"], saved["token"], saved["ca_file"], seq=saved["seq"])
    except (OSError, RuntimeError):
        return None
    except (ValueError, LookupError, TypeError):
        raise Invalid(f"{session_file()} is damaged; run `allotd login` again") from None


def _is_for(session: Credentials, urls: str | Sequence[str] | None) -> bool:
    return not urls or set(parse_urls(urls)) <= set(session.urls)
