"""The routes that Slurm's commands use."""

import getpass
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, cast

from allotd.api.client.blocking import BlockingTransport
from allotd.api.client.credentials import Credentials
from allotd.api.client.transport import Attempts, route
from allotd.daemon.clients.finding import find_credentials
from allotd.daemon.clients.slurm import answers
from allotd.events.errors import Invalid

Json = dict[str, Any]
"""An event's data, as it is built."""
Event = tuple[str, str, Json]
"""An event's type, subject and data."""

_PATIENCE_SECONDS = 15
_ANSWER_SECONDS = 60
_PAGE_ITEMS = 1000


class Daemon:
    """Every request is safe to repeat, so it outlasts a restart or a failover."""

    def __init__(self, credentials: Credentials | None = None) -> None:
        given = (
            os.environ.get(f"ALLOTD_{name}") for name in ("URL", "TOKEN", "TOKEN_FILE", "CA_FILE")
        )
        found = credentials or find_credentials(*given)
        self.transport = BlockingTransport(found, _ANSWER_SECONDS, _PATIENCE_SECONDS)

    @property
    def credentials(self) -> Credentials:
        return self.transport.credentials

    @cached_property
    def caller(self) -> answers.Caller:
        return cast(answers.Caller, self._get("whoami"))

    @property
    def account(self) -> str:
        """Whom the caller's jobs are listed under."""
        return self.caller["user"] or self.caller["name"]

    @cached_property
    def aliases(self) -> dict[str, str]:
        """Tools ask for jobs by login name. That stands for the token, if it names no user."""
        with suppress(KeyError, OSError):
            return {} if self.caller["user"] else {self.caller["name"]: getpass.getuser()}
        return {}

    def may_change(self, job: answers.Job) -> bool:
        return self.caller["role"] == "admin" or self.caller["identity"] == job["identity"]

    def jobs(self, **query: object) -> Iterator[answers.Job]:
        return self._items("jobs", **{"details": True, **query})

    def allocations(self, job: str) -> Iterator[answers.Allocation]:
        return self._items("allocations", job=job)

    def nodes(self) -> Iterator[answers.Node]:
        """Their devices are dropped, as those would be most of the memory."""
        return (node | {"devices": ()} for node in self._items("nodes"))

    def queues(self) -> Iterator[answers.Queue]:
        return self._items("queues")

    def pools(self) -> Iterator[answers.Pool]:
        return self._items("pools")

    def job(self, id: str) -> answers.Job:
        """The answer has no `details`."""
        return cast(answers.Job, self._get("jobs", id))

    def allocation(self, id: str) -> answers.Allocation:
        return cast(answers.Allocation, self._get("allocations", id))

    def node(self, id: str) -> answers.Node:
        return cast(answers.Node, self._get("nodes", id))

    def node_types(self, labels: str, *, ids: bool) -> list[answers.NodeType]:
        return list(self._get("summary", "node-types", labels=labels, ids=ids))

    @cached_property
    def _config(self) -> Any:
        return self._get("config")

    def config(self) -> answers.QueueConfig:
        """The config's `queues` are the top-level ones."""
        return {"queues": self._config.get("queues", [])}

    def configured_pools(self) -> list[answers.PoolConfig]:
        return list(self._config.get("pools", ()))

    @property
    def default_pool(self) -> str | None:
        return next((pool["name"] for pool in self.configured_pools() if pool.get("default")), None)

    def groups(self) -> dict[str, list[str]]:
        return dict(self._config.get("groups") or {})

    def admins(self) -> list[str]:
        return list(self._config.get("admins", ()))

    def users(self) -> Iterator[answers.User]:
        return self._items("users")

    def usage(self) -> list[Json]:
        """The hours of each user in each queue."""
        return list(self._get("usage")["items"])

    def steps(self, allocation: str) -> Iterator[answers.Step]:
        lines = self._items("events", subject=allocation, type="allocation.step")
        return (line["data"] for line in lines)

    def download(self, digest: str) -> bytes:
        attempts = Attempts(self.transport, route("attachments", digest), None, repeatable=True)
        return self.transport.fetch(attempts, "GET")

    def post(self, events: list[Event]) -> list[answers.Result]:
        """All or none."""
        batch = [
            {"id": os.urandom(16).hex(), "type": type, "subject": subject, "data": data}
            for type, subject, data in events
        ]
        try:
            body = json.dumps(batch, ensure_ascii=False).encode()
        except UnicodeEncodeError:
            raise Invalid("a name, a path or an argument is not UTF-8") from None
        receipt = self._post("events", body)
        self.transport.written = receipt["seq"]
        return list(receipt["results"])

    def submit(self, events: list[Event]) -> int:
        """Gives the number of the first job."""
        first = self.post(events)[0]
        return first.get("number") or first["seq"]

    def rehearse(self, job: Json) -> answers.Rehearsal:
        return cast(answers.Rehearsal, self._post("forecast", json.dumps(job).encode()))

    def upload(self, content: bytes) -> str:
        return str(self._post("attachments", content)["digest"])

    def _items(self, kind: str, **query: object) -> Iterator[Any]:
        query["limit"] = _PAGE_ITEMS
        while True:
            page: answers.Page[Any] = self._get(kind, **query)
            yield from page["items"]
            if page["next"] is None:
                return
            query["after"] = page["next"]

    def _get(self, *segments: str, **query: object) -> Any:
        attempts = Attempts(self.transport, route(*segments), query, repeatable=True)
        return json.loads(self.transport.fetch(attempts, "GET"))

    def _post(self, kind: str, body: bytes) -> Any:
        attempts = Attempts(self.transport, route(kind), None, repeatable=True)
        return json.loads(self.transport.fetch(attempts, "POST", body))
