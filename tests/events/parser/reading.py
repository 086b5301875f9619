"""Short ways to read a text as `allotd import` would."""

from datetime import UTC

import pytest

from allotd.events.codec import to_plain
from allotd.events.parser import ParseError
from allotd.events.parser.entries import Reading
from allotd.events.parser.formats import read_entries
from allotd.events.parser.text.source import Source

GIB = 2**30


class Read:
    def __init__(self, content, format=None, **settings):
        self.warnings = []
        self.reading = Reading(on_warning=self.warnings.append, **{"zone": UTC, **settings})
        source = content if isinstance(content, Source) else Source.of(content, "f")
        self.entries = list(read_entries(source, self.reading, format))
        self.events = [
            (event.type, event.subject, to_plain(event.data))
            for entry in self.entries
            for event in entry.events
        ]

    @property
    def data(self):
        """That of the only event."""
        [(_, _, data)] = self.events
        return data

    @property
    def config(self):
        return to_plain(self.reading.config)

    def warned(self, *words):
        return all(any(word in warning for warning in self.warnings) for word in words)


def refused(content, line, cause, format=None):
    with pytest.raises(ParseError) as caught:
        Read(content, format)
    assert cause in caught.value.cause
    assert (caught.value.file, caught.value.line) == ("f", line)
