"""The objects of one kind, as a watch shows them."""

from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from allotd.events.kubernetes.objects import Metadata

V = TypeVar("V")
Revisit = Callable[[Iterable[str]], None]


class Kind(Generic[V]):
    """The objects at one path of the API. `keep` gives what is kept of each, if anything.

    An `optional` one that the server lacks, or that may not be read, counts as having no objects.
    """

    def __init__(
        self,
        path: str,
        type: type,
        keep: Callable[[Any], V | None],
        changed: Callable[[str, V | None, V | None], None] = lambda *_: None,
        key: Callable[[Metadata], str] = lambda about: about.name,
        optional: bool = False,
    ) -> None:
        self.path, self.type, self.key, self.optional = path, type, key, optional
        self.items: dict[str, V] = {}
        self.is_listed = self.is_served = False
        self._keep, self._changed = keep, changed

    def put(self, found: Any) -> None:
        self._set(self.key(found.metadata), self._keep(found))

    def remove(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._set(key, None)

    def path_of(self, key: str) -> str:
        """Where one object is, for a kind whose keys are names or `namespaced`."""
        api, _, plural = self.path.rpartition("/")
        namespace, _, name = key.rpartition("/")
        return (
            f"{api}/namespaces/{namespace}/{plural}/{name}" if namespace else f"{self.path}/{key}"
        )

    def _set(self, key: str, value: V | None) -> None:
        if (former := self.items.get(key)) != value:
            if value is None:
                del self.items[key]
            else:
                self.items[key] = value
            self._changed(key, former, value)


def namespaced(about: Metadata) -> str:
    return f"{about.namespace}/{about.name}"


def index(sets: dict[Any, set[str]], key: object, member: str, is_there: bool) -> None:
    if is_there:
        sets.setdefault(key, set()).add(member)
    elif key in sets:
        sets[key].discard(member)
        if not sets[key]:
            del sets[key]
