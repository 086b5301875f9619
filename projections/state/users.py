"""People: their sessions, their groups, and whether they are disabled."""

from collections.abc import Iterable

from msgspec import Struct

from allotd.events.config import Config
from allotd.events.record import Record
from allotd.events.users import GROUP, UserDisabled, UserSignedIn

Session = Record[UserSignedIn]

# A session is remembered for a while after its end, so that a request in flight can still name it.
_KEPT_SECONDS = 600


class User(Struct, gc=False):
    last_session: Session | None = None
    known_as: tuple[str, str] | None = None
    """The provider and the subject that first signed in under this name. No other may."""
    disabling: Record[UserDisabled] | None = None
    void_before: int = 0
    """The `seq` of the last disabling. Sessions and job tokens from before it stay ended."""


class Users:
    def __init__(self) -> None:
        self.by_name: dict[str, User] = {}
        self.sessions: dict[int, Session] = {}
        self.sessions_by_hash: dict[str, Session] = {}
        self._tidy_at = 0

    def of(self, name: str) -> User:
        return self.by_name.get(name) or self.by_name.setdefault(name, User())

    def is_disabled(self, name: str | None) -> bool:
        return name in self.by_name and self.by_name[name].disabling is not None

    def has_ended(self, name: str | None, seq: int) -> bool:
        """Whether the user is disabled, or has been since this `seq`."""
        user = self.by_name.get(name or "")
        return user is not None and (user.disabling is not None or user.void_before > seq)

    def begin(self, session: Session) -> None:
        if len(self.sessions) >= self._tidy_at:
            for each in list(self.sessions.values()):
                if each.data.expires.timestamp() + _KEPT_SECONDS < session.recorded:
                    del self.sessions[each.seq], self.sessions_by_hash[each.data.sha256]
            self._tidy_at = 2 * len(self.sessions) + 16
        self.sessions[session.seq] = self.sessions_by_hash[session.data.sha256] = session
        user, data = self.of(session.subject), session.data
        user.last_session = session
        if data.issuer and data.subject:
            user.known_as = data.issuer, data.subject

    def groups_in(self, session: int | None) -> tuple[str, ...]:
        return self.sessions[session].data.groups if session in self.sessions else ()


class Directory:
    """What a config says of people, arranged to be looked up."""

    def __init__(self, config: Config) -> None:
        self._admins = frozenset(config.admins)
        self._groups: dict[str, list[str]] = {}
        for group, members in (config.groups or {}).items():
            for member in members:
                self._groups.setdefault(member, []).append(group)
        self.submitters: dict[str, frozenset[str]] = {}
        """By the path of each queue that is not open to all."""
        self._of_members: set[str] = set()
        self._listings: dict[str, list[tuple[int, str]]] = {}
        for position, (path, queue) in enumerate(config.walk()):
            if queue.listed is not None and "*" not in queue.listed:
                self.submitters[path] = frozenset(queue.listed)
            if queue.members is not None:
                self._of_members.add(path)
            for names, rank in ((queue.listed or (), position), (queue.default_for, -1)):
                for name in names:
                    self._listings.setdefault(name, []).append((rank, path))

    @property
    def lists_anyone(self) -> bool:
        return bool(self._listings)

    def names_of(self, user: str, groups: Iterable[str]) -> set[str]:
        """Each entry of a list that stands for the user, who is known to be in these groups too."""
        return {user, *(GROUP + group for group in (*groups, *self._groups.get(user, ())))}

    def is_admin(self, user: str, groups: Iterable[str]) -> bool:
        return bool(self._admins) and not self._admins.isdisjoint(self.names_of(user, groups))

    def closed_to(self, names: set[str], path: str) -> str | None:
        """The nearest queue, of this one and those above it, that lists none of the names."""
        own = path
        while path and self.submitters:
            binds = path in self.submitters and (path == own or path not in self._of_members)
            if binds and names.isdisjoint(self.submitters[path]):
                return path
            path = path.rpartition(".")[0]
        return None

    def queues_of(self, names: set[str]) -> list[str]:
        """The queues that list one of the names and are open to them. Their default comes first."""
        listed = sorted({each for name in names for each in self._listings.get(name, ())})
        return list({path: None for _, path in listed if not self.closed_to(names, path)})
