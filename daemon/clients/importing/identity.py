"""Event ids made from content, so that the daemon sees a repeated import as duplicates."""

from collections.abc import Iterator

from allotd.events.envelope import Event
from allotd.events.facts import AllocationEnded
from allotd.events.parser.entries import IN_SEQUENCE, Entry, digest

PREFIX = "import-"
KNOWN = "already imported"


def content_id(event: Event, version: str | None) -> str:
    return PREFIX + digest(
        (event.type, event.subject, event.time, event.data, event.extensions, version)
    )


def named(entries: Iterator[Entry]) -> Iterator[Entry]:
    """Names the events of one input. Ids that a file gives are kept."""
    latest: dict[tuple[str, str], str] = {}
    for entry in entries:
        for event in entry.events:
            about = (event.data.ABOUT, event.subject)
            if entry.version != IN_SEQUENCE:
                event.id = content_id(event, entry.version)
                continue
            # Each id depends on the previous one, so a status that recurs is not taken for a
            # duplicate.
            latest[about] = event.id = event.id or content_id(event, latest.get(about))
            if isinstance(event.data, AllocationEnded):
                del latest[about]
        yield entry
