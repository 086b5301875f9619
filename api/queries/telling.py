"""Records in words, with what each is about."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from allotd.api.auth.callers import Caller
from allotd.api.auth.redaction import line_for
from allotd.api.queries.whereabouts import whereabouts
from allotd.events import codec
from allotd.events.commands import RequeueRequested
from allotd.events.decisions import JobPlaced
from allotd.events.log import Store
from allotd.events.log.reading import decode_stored
from allotd.events.record import Record, decode_line
from allotd.events.times import to_datetime
from allotd.projections.checks.lookups import other_jobs_named
from allotd.projections.descriptions import without_effect
from allotd.projections.event_types import EVENT_TYPES
from allotd.projections.history.timelines import (
    LATE_SECONDS,
    NO_EFFECT_AFTER,
    Kind,
    Named,
    StoryLine,
)
from allotd.projections.projection import Projection

_MOST_NAMED = 8


async def tell(
    store: Store, state: Projection, caller: Caller, found: Sequence[tuple[Record[Any], bytes]]
) -> list[StoryLine]:
    places = await whereabouts(store, state, [record for record, _ in found])
    endings, told = _Endings(store), []
    for record, line in found:
        late, named = record.recorded - record.time, list(_named_in(record))
        if its := places.get(record.seq):
            named += ("node", its.node), ("job", its.job)
        # Keep only the gang's members that belong to this history.
        if isinstance(record.data, JobPlaced):
            data = codec.to_plain(record.data)
        else:
            data = msgspec.json.decode(decode_line(line_for(caller, state.identities, line)).data)
        ending, describe = await endings.before(record), EVENT_TYPES[type(record.data)].describe
        story = StoryLine(
            seq=record.seq,
            time=to_datetime(record.time),
            recorded=to_datetime(record.recorded),
            late=round(late, 6) if late >= LATE_SECONDS else None,
            type=record.type,
            subject=record.subject,
            source=record.source,
            principal=record.principal,
            text=without_effect(record, ending) if ending else describe(record),
            data=data,
            about=record.data.ABOUT,
            related=[Named(kind, id) for kind, id in dict.fromkeys(named) if id][:_MOST_NAMED],
        )
        told.append(story)
    return told


def _named_in(record: Record[Any]) -> Iterator[tuple[Kind, str | None]]:
    data = record.data
    yield "node", getattr(data, "node", None)
    yield "job", getattr(data, "by", None)
    yield from (("job", job) for job in other_jobs_named(data)[:_MOST_NAMED])
    for placement in data.allocations[:_MOST_NAMED] if isinstance(data, JobPlaced) else ():
        yield "allocation", placement.id
        yield "node", placement.node


class _Endings:
    """Finds what had ended the subject of a command that came too late. It serves one answer."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._first: dict[tuple[str, str, int], list[Record[Any]]] = {}

    async def before(self, record: Record[Any]) -> Record[Any] | None:
        """A requeue opens a job again, so only what comes after the last one counts."""
        after = 0
        while ending := await self._next(record, NO_EFFECT_AFTER.get(record.type, ()), after):
            if not (requeue := await self._next(record, [RequeueRequested.TYPE], ending.seq)):
                break
            after = requeue.seq
        return ending

    async def _next(
        self, record: Record[Any], types: Iterable[str], after: int
    ) -> Record[Any] | None:
        """The first of these types about its subject, between `after` and the record."""
        endings: list[Record[Any]] = []
        for type in types:
            if (key := (record.subject, type, after)) not in self._first:
                lines = await self._store.read(after, 1, subject=record.subject, type=type)
                self._first[key] = decode_stored(lines)
            endings += (each for each in self._first[key] if each.seq < record.seq)
        return min(endings, key=lambda each: each.seq, default=None)
