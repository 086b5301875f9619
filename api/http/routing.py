"""The route table. The router, the role checks and the OpenAPI document all come from it.

A route is a function whose signature says what it takes and gives:

    @routes.get("/v1/jobs/{id}", READERS)
    async def get_job(call: Call, id: str, query: AtQuery) -> JobView:
        '''The first line is its summary.'''

`query` and `body` are optional structs, and other parameters are parts of the path. Whatever it
returns is sent as JSON. One that returns an aiohttp response names its `media` type or `answer`.
"""

from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, get_type_hints

import msgspec

from allotd.events import codec
from allotd.events.decisions import Role
from allotd.events.errors import Invalid

JSON = "application/json"

Handler = Callable[..., Awaitable[Any]]
H = TypeVar("H", bound=Handler)


class Query(msgspec.Struct, frozen=True, kw_only=True):
    """A route's query parameters. Any other is refused, so that a typo is never ignored."""


@dataclass(frozen=True, slots=True, eq=False)
class Route:
    method: str
    path: str
    roles: Collection[Role]
    """With none, the route needs no token."""
    handler: Handler
    query: type[Query] | None
    body: Any
    answer: Any
    media: str
    accepts: Mapping[str, Any] = field(default_factory=dict)
    """For a handler that reads its own body: the type that each media type carries."""
    urgent: bool = False
    """It is cheap and can't be late, so it does not wait for its token's turn."""

    def read_query(self, given: Mapping[str, str]) -> Query:
        kind = self.query or Query
        known = kind.__struct_encode_fields__
        values: dict[str, str] = {}
        for name, value in given.items():
            if name not in known:
                takes = ", ".join(known) or "none"
                raise Invalid(f"unknown query parameter {name[:60]!r}; this route takes {takes}")
            if name in values:
                raise Invalid(f"the query parameter `{name}` is given twice")
            if "\0" in value:
                raise Invalid(f"the query parameter `{name}` holds a NUL character")
            values[name] = value
        try:
            return msgspec.convert(values, kind, strict=False, dec_hook=codec.decode_hook)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise Invalid(f"bad query parameter: {str(error)[:300].replace('`$.', '`')}") from None


class Routes:
    """One module's part of the table."""

    def __init__(self) -> None:
        self._routes: list[Route] = []

    def __iter__(self) -> Iterator[Route]:
        return iter(self._routes)

    def get(self, path: str, roles: Collection[Role], **options: Any) -> Callable[[H], H]:
        return self.add("GET", path, roles, **options)

    def post(self, path: str, roles: Collection[Role], **options: Any) -> Callable[[H], H]:
        return self.add("POST", path, roles, **options)

    def add(
        self,
        method: str,
        path: str,
        roles: Collection[Role],
        *,
        media: str = JSON,
        answer: Any = None,
        accepts: Mapping[str, Any] | None = None,
        urgent: bool = False,
    ) -> Callable[[H], H]:
        def register(handler: H) -> H:
            hints = get_type_hints(handler, include_extras=True)
            gives = answer or (hints["return"] if media == JSON else str)
            query, body = hints.get("query"), hints.get("body")
            takes = accepts or {}
            self._routes.append(
                Route(method, path, roles, handler, query, body, gives, media, takes, urgent)
            )
            return handler

        return register
