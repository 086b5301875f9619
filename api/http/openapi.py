"""The OpenAPI document, made from the route table and the structs."""

import inspect
import re
from functools import cache, reduce
from importlib.metadata import version
from operator import or_
from types import NoneType
from typing import Any, Literal, get_args

import msgspec

from allotd.api.http.problems import PROBLEM_JSON, Problem
from allotd.api.http.routing import JSON, Route
from allotd.events import codec
from allotd.events.config import CLUSTER, Config, QueueConfig
from allotd.events.data import Data, Decision, Name
from allotd.events.quantities import Resources
from allotd.events.times import Duration, Time
from allotd.events.vocabulary import TYPES
from allotd.projections.views.bridges import BridgedQueues

Schema = dict[str, Any]

_SCHEMAS = "#/components/schemas/"
_PROBLEM = {"$ref": "#/components/responses/Problem"}
_OPEN = {
    "/healthz": "The process is alive.",
    "/readyz": "200 once the state is rebuilt, and 503 until then.",
    "/openapi.json": "This document.",
}


def _with_plain_defaults(kind: type[msgspec.Struct]) -> Any:
    """A twin of a part of the config, since msgspec can't describe a default of our own types."""
    fields: list[Any] = []
    for field in msgspec.structs.fields(kind):
        own = isinstance(field.default, Duration | Resources)
        default = codec.to_plain(field.default) if own else field.default
        holds = "list[_QueueConfig]" if field.name in ("queues", "declared") else field.type
        fields.append((field.name, holds, default))
    described = {"__doc__": kind.__doc__}
    return msgspec.defstruct(
        kind.__name__, fields, module=__name__, namespace=described, forbid_unknown_fields=True
    )


_QueueConfig = _with_plain_defaults(QueueConfig)
_TWINS: dict[Any, Any] = {kind: _with_plain_defaults(kind) for kind in (Config, BridgedQueues)}


def _envelope(kind: type[Data]) -> Any:
    data = _TWINS.get(kind, kind)
    needs_data = any(field.required for field in msgspec.structs.fields(kind))
    fields: list[Any] = [
        ("subject", Literal[CLUSTER] if kind.ABOUT == CLUSTER else Name),
        ("data", data) if needs_data else ("data", data | None, None),
        ("id", Name | None, None),
        ("source", Name | None, None),
        ("time", Time | None, None),
        ("specversion", Literal["1.0"], "1.0"),
    ]
    return msgspec.defstruct(f"{kind.__name__}Event", fields, tag=kind.TYPE, tag_field="type")


ENVELOPE: Any = reduce(
    or_, (_envelope(kind) for kind in TYPES.values() if not issubclass(kind, Decision))
)
"""Any event that can be posted. Only for describing: `decode_events` is what reads them."""


class _Schemas:
    """Hands out empty schemas, and fills them all at once so that they share their components."""

    def __init__(self) -> None:
        self._wanted: list[tuple[Any, Schema]] = []

    def of(self, kind: Any) -> Schema:
        self._wanted.append((_TWINS.get(kind, kind), {}))
        return self._wanted[-1][1]

    def fill(self) -> Schema:
        schemas, components = msgspec.json.schema_components(
            [kind for kind, _ in self._wanted],
            schema_hook=codec.schema_hook,
            ref_template=_SCHEMAS + "{name}",
        )
        for (_, empty), schema in zip(self._wanted, schemas, strict=True):
            empty.update(schema)
        return components


@cache
def document(table: tuple[Route, ...]) -> bytes:
    schemas = _Schemas()
    paths: Schema = {
        path: {"get": {"summary": text, "security": [], "responses": _responses({}, JSON)}}
        for path, text in _OPEN.items()
    }
    for route in table:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    for kind in TYPES.values():  # What a stored record's `data` may be.
        schemas.of(kind)
    problem = {"description": "Refused", "content": {PROBLEM_JSON: {"schema": schemas.of(Problem)}}}
    return codec.encode(
        {
            "openapi": "3.1.0",
            "info": {"title": "allotd", "version": version("allotd")},
            "security": [{"token": []}],
            "paths": paths,
            "components": {
                "schemas": {**schemas.fill(), "EventType": {"enum": sorted(TYPES)}},
                "responses": {"Problem": problem},
                "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            },
        }
    )


def _operation(route: Route, schemas: _Schemas) -> Schema:
    summary, _, more = (inspect.getdoc(route.handler) or "").partition("\n")
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": schemas.of(Name)}
        for name in re.findall(r"\{(\w+)\}", route.path)
    ]
    for field in msgspec.structs.fields(route.query) if route.query else ():
        # A query can't spell null: the parameter is left out.
        kinds = get_args(field.type) if field.default is None else (field.type,)
        schema = schemas.of(reduce(or_, (kind for kind in kinds if kind is not NoneType)))
        parameters.append(
            {"name": field.encode_name, "in": "query", "required": field.required, "schema": schema}
        )
    operation = {
        "operationId": route.handler.__name__,
        "summary": summary,
        "description": f"{more}\n\nRoles: {', '.join(sorted(route.roles)) or 'anyone'}.".strip(),
        "parameters": parameters,
        "responses": _responses(schemas.of(route.answer), route.media),
    }
    if not route.roles:
        operation["security"] = []
    if accepts := {JSON: route.body} if route.body else route.accepts:
        content = {media: {"schema": schemas.of(kind)} for media, kind in accepts.items()}
        operation["requestBody"] = {"required": True, "content": content}
    return operation


def _responses(schema: Schema, media: str) -> Schema:
    done = {"description": "Done", "content": {media: {"schema": schema}}}
    return {"200": done, "4XX": _PROBLEM, "503": _PROBLEM}
