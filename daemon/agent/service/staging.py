"""Gets what a task needs from the daemon before it starts: its attachments and its job token."""

import secrets
from hashlib import sha256
from pathlib import Path

import tenacity

from allotd.api.client import Client, Unreachable
from allotd.events import pins
from allotd.events.errors import Overloaded, Unavailable
from allotd.events.facts import JobTokenIssued
from allotd.projections.views.assignments import Assignment

_patiently = tenacity.retry(
    retry=tenacity.retry_if_exception_type((Unreachable, Unavailable, Overloaded)),
    wait=tenacity.wait_random_exponential(multiplier=0.1, max=5),
)


class Stager:
    """It waits for a daemon that is away, until it is cancelled."""

    def __init__(self, client: Client) -> None:
        self._client = client

    async def stage(
        self, assignment: Assignment, home: Path
    ) -> tuple[dict[str, str], dict[str, str]]:
        """The files by the task's field, and the variables for the task."""
        spec = assignment.spec
        assert spec is not None
        files = {field: str(home / field) for field in spec.attachments}
        for field, digest in spec.attachments.items():
            await self._fetch(digest, home / field)
        if not spec.token:
            return files, {}
        urls = ",".join(self._client.transport.credentials.urls)
        return files, {"ALLOTD_URL": urls, "ALLOTD_TOKEN": await self._issue_token(assignment.id)}

    @_patiently
    async def _fetch(self, digest: str, path: Path) -> None:
        with path.open("wb") as file:
            async for part in self._client.download(digest):
                file.write(part)

    @_patiently
    async def _issue_token(self, allocation: str) -> str:
        secret = f"allotd_job_{secrets.token_hex(24)}"
        await self._client.send(allocation, JobTokenIssued(sha256(secret.encode()).hexdigest()))
        return pins.join(secret, self._client.transport.credentials.pin)
