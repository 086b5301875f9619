"""The admin's file, which alone says where anything is sent."""

import re
from urllib.parse import quote

import apprise
from msgspec import field

from allotd.events.data import Name, Strict
from allotd.events.decisions import JobOutcome
from allotd.events.errors import Invalid

_PLAIN_NAME = re.compile(r"\w[\w.-]*", re.ASCII)


class Destinations(Strict, frozen=True):
    """Each is an Apprise URL. Under `users`, `*` is for all others, and `{user}` is their name."""

    admins: tuple[str, ...] | str = ()
    users: dict[Name, tuple[str, ...] | str] = field(default_factory=dict)
    outcomes: tuple[JobOutcome, ...] = ("succeeded", "failed", "cancelled")

    def for_admins(self) -> tuple[str, ...]:
        return _several(self.admins)

    def key_of(self, user: str | None) -> str | None:
        """The entry of `users` that stands for this one. None is for the admins."""
        return user if user is None or user in self.users else "*"

    def for_user(self, user: str) -> tuple[str, ...]:
        urls = _several(self.users.get(user, self.users.get("*", ())))
        # Another name could add a recipient, or change the URL.
        plain = _PLAIN_NAME.fullmatch(user)
        return tuple(u.replace("{user}", quote(user)) for u in urls if plain or "{user}" not in u)

    def check(self) -> None:
        """An error names no URL, as that may hold a password."""
        given = {"admins": self.admins} | {
            f"users.{name}": urls for name, urls in self.users.items()
        }
        if not any(given.values()):
            raise Invalid("it names no destination, under `admins` or `users`")
        for key, urls in given.items():
            for position, url in enumerate(_several(urls), 1):
                if apprise.Apprise.instantiate(url.replace("{user}", "someone")) is None:
                    kinds = "mailto://, json:// or another that Apprise knows"
                    raise Invalid(f"destination {position} of `{key}` is not a URL such as {kinds}")


def _several(urls: tuple[str, ...] | str) -> tuple[str, ...]:
    return (urls,) if isinstance(urls, str) else urls
