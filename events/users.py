"""Events about people, who are known by their Unix names however they sign in."""

import re
from datetime import datetime

from allotd.events.data import Command, Decision
from allotd.events.errors import Invalid

PRINCIPAL = "user:"
"""What someone who has signed in posts has this and their name as its `principal`."""
GROUP = "@"
"""In a list of users, this starts the name of a group."""
NOBODY = "nobody"

_UNIX_USER = re.compile(r"\w[\w.@-]{0,63}\$?", re.ASCII)
_FIRST_PERSON_UID = 1000


class UserSignedIn(Decision, frozen=True):
    """A session of the user began. Only the SHA-256 of its secret is kept.

    The record's `principal` is the login service that vouched for them, unless an OpenID provider
    did: that is the `issuer`, which knows them as `subject`.
    """

    TYPE = "user.signed_in"
    ABOUT = "user"

    sha256: str
    expires: datetime
    groups: tuple[str, ...] = ()
    issuer: str | None = None
    subject: str | None = None


class UserDisabled(Command, frozen=True):
    """Ends each of the user's ways in, and puts their unfinished jobs on hold."""

    TYPE = "user.disabled"
    ABOUT = "user"

    reason: str | None = None


class UserEnabled(Command, frozen=True):
    """Undoes `user.disabled`."""

    TYPE = "user.enabled"
    ABOUT = "user"


def check_user(field: str, name: str) -> None:
    if not _UNIX_USER.fullmatch(name):
        raise Invalid(f"`{field}` {name[:80]!r} is not a Unix user's name")


def is_system_account(name: str, uid: int) -> bool:
    """Nothing vouches for one, since services run under them."""
    return uid == 0 or (uid < _FIRST_PERSON_UID and name != NOBODY)
