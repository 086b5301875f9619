"""Refusals: the ways a request can be turned down. A refused request changes nothing."""

from typing import ClassVar


class Refusal(Exception):
    """`detail` names the cause, and `index` is the position in its batch of the event at fault."""

    status: ClassVar[int]

    def __init__(self, detail: str, index: int | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.index = index


class Invalid(Refusal, ValueError):
    """Malformed, whatever the cluster's state."""

    status = 400


class Unauthenticated(Refusal):
    status = 401


class Forbidden(Refusal):
    status = 403


class NotFound(Refusal):
    status = 404


class Conflict(Refusal):
    status = 409


class TooLarge(Refusal):
    status = 413


class Unprocessable(Refusal):
    """Well formed, but it makes no sense in the cluster's present state."""

    status = 422


class Overloaded(Refusal):
    status = 429


class Unavailable(Refusal):
    """The log can't be written now. The write may have taken effect: retry with the same ids."""

    status = 503


def refusal_for(status: int) -> type[Refusal]:
    """What an answer with this HTTP status means."""
    known = {kind.status: kind for kind in Refusal.__subclasses__()}
    return known.get(status, Unavailable if status >= 500 or status == 408 else Invalid)


class StoreError(Exception):
    """The store failed, or can't be used. The message says what to do."""
