"""Posts entries in batches as large as the daemon takes, and counts what became of them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from allotd.api.client import Client
from allotd.daemon.clients.importing.identity import KNOWN
from allotd.daemon.clients.importing.requeues import as_further_run
from allotd.events import codec, limits
from allotd.events.commands import JobSubmitted
from allotd.events.errors import Conflict, Refusal
from allotd.events.parser.entries import Entry, Reading
from allotd.events.quoting import quoted


class Poster:
    def __init__(self, client: Client, reading: Reading, taken: Counter[str]) -> None:
        self._client = client
        self._reading = reading
        self._taken = taken
        self.parked = 0

    async def post(
        self, entries: Sequence[Entry], advance: Callable[[int], None] = lambda count: None
    ) -> None:
        waiting = list(_batches(entries))[::-1]
        while waiting:
            batch = waiting.pop()
            try:
                await self._post(batch)
                advance(len(batch))
            except Refusal as refusal:
                if refusal.index is None:
                    raise
                owners = [position for position, entry in enumerate(batch) for _ in entry.events]
                at = owners[refusal.index]
                is_taken = isinstance(refusal, Conflict)
                if is_taken and (further := await as_further_run(batch[at], self._client)):
                    waiting.append([further])
                else:
                    self._refused(batch[at], refusal)
                    advance(1)
                # Halving keeps a file that is refused row after row from being sent over and over.
                middle = (at + len(batch) + 1) // 2
                waiting += filter(None, (batch[middle:], batch[:at] + batch[at + 1 : middle]))

    async def _post(self, batch: list[Entry]) -> None:
        receipt = await self._client.post([event for entry in batch for event in entry.events])
        results = iter(receipt.results)
        for entry in batch:
            outcomes = [result.outcome for result in islice(results, len(entry.events))]
            if set(outcomes) == {"duplicate"}:
                self._reading.pass_over(KNOWN)
                continue
            about = entry.events[0].data.ABOUT
            self._taken[about] += 1
            self.parked += about != "job" and "parked" in outcomes

    def _refused(self, entry: Entry, refusal: Refusal) -> None:
        first = entry.events[0]
        if isinstance(refusal, Conflict) and isinstance(first.data, JobSubmitted):
            what = "jobs whose id is in use by a job that differs"
            self._reading.pass_over(what)
            if self._reading.passed_over[what] <= 10:
                cause = f"the job {quoted(first.subject)} already exists, and is left as it is"
                self._reading.warn(cause, entry.file, entry.line)
        else:
            self._reading.reject(entry.error(refusal.detail))


def _batches(entries: Sequence[Entry]) -> Iterator[list[Entry]]:
    batch: list[Entry] = []
    events = size = 0
    for entry in entries:
        length = len(codec.encode([event.envelope() for event in entry.events]))
        events, size = events + len(entry.events), size + length
        if batch and (events > limits.BATCH_EVENTS or size > limits.BODY_BYTES):
            yield batch
            batch, events, size = [], len(entry.events), length
        batch.append(entry)
    if batch:
        yield batch
