"""Whom jobs, attachments and job tokens belong to.

They belong to a token's user, so that a token can be replaced. A token that names no user stands
for itself, under its role and name.
"""

from bisect import bisect_right
from typing import NewType

from allotd.events.commands import JobSubmitted
from allotd.events.decisions import TokenIssued
from allotd.events.record import Record

Identity = NewType("Identity", str)
"""`user/NAME`, or a token's `ROLE/NAME`. No role is called `user`."""


class Identities:
    """It remembers who had each token's name when, since a name can be issued again."""

    def __init__(self) -> None:
        self._bearers: dict[str, list[tuple[int, Identity]]] = {}
        """By a token's name, each `seq` from which it stood for someone else."""
        self._tokens: dict[Identity, int] = {}
        self._holding_since: dict[Identity, int] = {}

    def issued(self, token: Record[TokenIssued]) -> None:
        issue, bearers = token.data, self._bearers.setdefault(token.subject, [])
        identity = of_user(issue.user) if issue.user else Identity(f"{issue.role}/{token.subject}")
        if not bearers or bearers[-1][1] != identity:
            bearers.append((token.seq, identity))
        self._tokens[identity] = self._tokens.get(identity, 0) + 1
        self._holding_since.setdefault(identity, token.seq)

    def revoked(self, token: Record[TokenIssued]) -> None:
        identity = self.of_token(token)
        self._tokens[identity] -= 1
        if not self._tokens[identity]:
            del self._tokens[identity], self._holding_since[identity]

    def of_token(self, token: Record[TokenIssued]) -> Identity:
        return self.of(token.subject, token.seq, token.data.user)

    def of_job(self, submission: Record[JobSubmitted]) -> Identity:
        user = submission.data.user or submission.as_user
        return self.of(submission.principal, submission.seq, user)

    def of(self, name: str, seq: int, user: str | None = None) -> Identity:
        """Whom the token of this name stood for at `seq`, unless the `user` is known."""
        if user:
            return of_user(user)
        bearers = self._bearers.get(name, ())
        if earlier := bisect_right(bearers, seq, key=lambda bearer: bearer[0]):
            return bearers[earlier - 1][1]
        return Identity(f"nobody/{name}")

    def of_stored(self, owner: str) -> str:
        """An attachment of 0.2.0 has a token's name, which is nobody's once two have had it."""
        bearers = self._bearers.get(owner, ())
        return bearers[0][1] if len(bearers) == 1 else owner

    def is_anothers(self, name: str) -> bool:
        """Whether the last token of this name did not stand for the user of this name."""
        bearers = self._bearers.get(name)
        return bool(bearers and bearers[-1][1] != of_user(name))

    def tokens_of(self, identity: Identity) -> int:
        return self._tokens.get(identity, 0)

    def has_held_since(self, identity: Identity, seq: int) -> bool:
        """Whether it has had some token at every moment from `seq` on."""
        return self._holding_since.get(identity, seq + 1) <= seq


def user_in(identity: Identity) -> str | None:
    kind, _, name = identity.partition("/")
    return name if kind == "user" else None


def name_of(identity: str) -> str:
    return identity.partition("/")[2]


def of_user(user: str) -> Identity:
    return Identity(f"user/{user}")
