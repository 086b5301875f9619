"""What went wrong and what to do next, in place of a traceback."""

from allotd.events.errors import Refusal, StoreError

_HINTS = {
    401: "Run `allotd login`, or set ALLOTD_TOKEN to a token that works. An admin makes one with "
    "`allotd token`, or gets a new admin.token by starting the daemon with --new-admin-token.",
    403: "Ask an admin for a token that may do this.",
    404: "`allotd jobs`, `allotd nodes` and `allotd queues` list what exists.",
    413: "Send it in smaller parts.",
    429: "The daemon is busy. Try again in a moment.",
    503: "Try again soon; if it lasts, read the daemon's log. A write may have taken effect.",
}
_UNREACHABLE = (
    "Start the daemon with `allotd up`, or point ALLOTD_URL at one that runs. "
    "For https, use a token made since it began to serve TLS, or set ALLOTD_CA_FILE."
)


class Failure(Exception):
    """Raise this from a command to end it with a message, and a `hint` on what to do next."""

    def __init__(self, message: str, hint: str | None = None, *, code: int = 1) -> None:
        super().__init__(message)
        self.hint = hint
        self.code = code


def explain(error: Exception) -> Failure | None:
    """None for a bug, which deserves its traceback."""
    match error:
        case Failure():
            return error
        case Refusal():
            return Failure(error.detail, _HINTS.get(error.status))
        case StoreError():
            return Failure(str(error))
        case ConnectionError():
            return Failure(str(error), _UNREACHABLE)
        case OSError(filename=None):
            return Failure(error.strerror or str(error))
        case OSError():
            return Failure(f"{error.filename}: {error.strerror}")
        case UnicodeEncodeError(encoding="utf-8"):
            return Failure(f"{error.object[:80]!a} is not UTF-8 text")
        case ExceptionGroup():
            return explain(error.exceptions[0])
    return None
