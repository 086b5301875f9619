"""What the `data` of every event has in common."""

import re
from typing import Annotated, ClassVar

import msgspec

from allotd.events import limits
from allotd.events.errors import Invalid

DAEMON = "allotd"
"""The source and principal of the daemon's own events. No token can have this name."""

Name = Annotated[str, msgspec.Meta(min_length=1, max_length=limits.ID_CHARACTERS)]
Priority = Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)]
Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def check_name(field: str, name: str) -> None:
    """Ids go into URLs, SQL and terminals, so they are short and hold no control character."""
    if not 0 < len(name) <= limits.ID_CHARACTERS:
        raise Invalid(f"`{field}` has {len(name)} characters; use 1 to {limits.ID_CHARACTERS}")
    if not name.isprintable() and _CONTROL.search(name):
        raise Invalid(f"`{field}` holds a control character: {name!r}")
    if name in (".", ".."):
        raise Invalid(f"`{field}` can't be {name!r}, which no URL can address")


class Strict(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, frozen=True, gc=False):
    """A struct that refuses unknown fields, and leaves defaults out of its JSON."""


class Data(Strict, frozen=True):
    TYPE: ClassVar[str]
    ABOUT: ClassVar[str]
    """The subject's kind: `node`, `allocation`, `job`, `window`, `token`, `user` or `cluster`."""

    def check(self) -> None:
        """Raise `Invalid` for what the types can't express.

        Only new events are checked, so a stricter rule never stops an old log from opening.
        """


class Fact(Data, frozen=True):
    """What happened out there. Never refused over state."""


class Command(Data, frozen=True):
    """A request, checked against state."""


class Decision(Data, frozen=True):
    """What the daemon chose. Nobody else may post one."""
