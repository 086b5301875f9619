"""A stream of Kudo's messages. JSON does not say which message it is, so that is worked out."""

from collections.abc import Iterator

from allotd.events.parser.dialects.kudo import DIALECTS, messages
from allotd.events.parser.dialects.kudo.dialect import Dialect, Shape
from allotd.events.parser.dialects.kudo.messages import Message, NodeRegistration, NodeStatus
from allotd.events.parser.entries import IN_SEQUENCE, Entry, Reading
from allotd.events.parser.text.documents import Document


def dialects_of(document: Document) -> list[Dialect]:
    """Those that have a message with the document's keys."""
    if not document.fields.keys() & {"id", "certificate", "instance"}:
        return []
    return [d for d in DIALECTS.values() if any(s.fits(document.fields) for s in d.shapes)]


class KudoReader:
    """With no `dialect`, a message must mean the same in all that the stream has fitted so far."""

    def __init__(
        self, reading: Reading, dialect: Dialect | None, target: Dialect | None = None
    ) -> None:
        self._reading = reading
        self._dialects = [dialect] if dialect else list(DIALECTS.values())
        self._target = target
        self._registered: set[str] = set()

    def entries(self, document: Document) -> Iterator[Entry]:
        def report(cause: str) -> None:
            self._reading.warn(cause, document.file, document.line)

        name = str(document.fields.get("id"))
        is_known, message = self._is_node(name), self.message(document)
        with document.blamed():
            events = messages.to_events(message, self._reading.node_of(name), is_known, report)
        for event in events:
            if event.type == "node.registered":
                self._registered.add(event.subject)
            elif event.type == "node.removed":
                self._registered.discard(event.subject)
        if events:
            yield Entry(events, document.file, document.line, IN_SEQUENCE)

    def message(self, document: Document) -> Message:
        if len(self._dialects) > 1:
            fitting = dialects_of(document)
            self._dialects = [each for each in self._dialects if each in fitting] or fitting
        dialects = self._dialects
        message, *others = (each.read(document, self._shape(each, document)) for each in dialects)
        if any(other != message for other in others):
            names = " and ".join(dialect.name for dialect in dialects)
            raise document.error(f"this message means different things in {names}; give --from")
        if isinstance(message, NodeRegistration):
            self._registered.add(message.id)
        return message

    def _shape(self, dialect: Dialect, document: Document) -> Shape:
        fields = document.fields
        if named := fields.get("@type") or self._reading.message:
            with document.blamed("@type"):
                return dialect.shape_named(str(named))
        fitting = [shape for shape in dialect.shapes if shape.fits(fields)]
        if not fitting:  # reading it as the nearest will say what is wrong
            return max(dialect.shapes, key=lambda shape: len(fields.keys() & shape.keys.values()))
        nodes = [shape for shape in fitting if shape.is_about_a_node]
        instances = [shape for shape in fitting if not shape.is_about_a_node]
        if not (nodes and instances):
            return fitting[0]
        if self._is_node(str(fields.get("id"))):
            return nodes[0]
        target = self._target
        if self._reading.node_of(str(fields.get("id"))) or (
            target and not target.shape_for(NodeStatus)
        ):
            return instances[0]
        # Of two statuses that look alike, the one that the target has is the one meant.
        chosen = nodes[0] if target and not target.shape_for(fitting[0].kind) else fitting[0]
        other = nodes[0] if chosen in instances else instances[0]
        cause = f"read as {chosen.name}; if it is {other.name}, say so with `@type` or --message"
        self._reading.warn(cause, document.file, document.line)
        return chosen

    def _is_node(self, name: str) -> bool:
        return name in self._registered or self._reading.is_node(name)
