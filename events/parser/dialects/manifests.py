"""Sends each object of a list, a manifest or a watch to the reader of its kind."""

from collections.abc import Callable, Iterator

from allotd.events.parser.dialects import volcano, yunikorn
from allotd.events.parser.dialects.kubernetes import jobs, kueue
from allotd.events.parser.dialects.kubernetes.mirror import Mirror
from allotd.events.parser.entries import Entry, Reading
from allotd.events.parser.text.documents import Document, read_documents
from allotd.events.parser.text.source import Source
from allotd.events.quoting import quoted

_JobReader = Callable[[Document, dict[str, str], Reading], Iterator[Entry]]

_CHANGES = ("ADDED", "MODIFIED", "DELETED")
_EMBEDDED = {
    "queues.yaml": yunikorn.read_queues,
    "volcano-scheduler.conf": volcano.read_scheduler_config,
}


def is_manifest(document: Document) -> bool:
    fields = document.fields
    return "kind" in fields or "metadata" in fields or {"type", "object"} <= fields.keys()


class Manifests:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._mirror = Mirror(reading)
        self._queues: list[Document] = []
        self._kueues: list[tuple[str, Document]] = []
        self._jobs: list[tuple[_JobReader, Document]] = []

    def entries(self, document: Document) -> Iterator[Entry]:
        change = None
        if "kind" not in document.fields and "object" in document.fields:
            change, document = document.fields.get("type"), document.part("object")
            if change == "BOOKMARK":
                return
            if change == "ERROR":
                raise document.error(f"the watch failed: {document.fields.get('message')}")
            if change not in _CHANGES:
                raise document.error(f"a watch event can't have the type {quoted(change)}")
        group, kind = _kind(document)
        if kind.endswith("List") and "items" in document.fields:
            document.read(tuple[()] | None, "items")  # type: ignore[arg-type]
        elif kind == "Node":
            yield from self._mirror.node(document, change)
        elif kind == "Pod":
            yield from self._mirror.pod(document, change)
        elif kind == "Status":
            raise document.error(f"the server answered: {document.fields.get('message')}")
        elif change == "DELETED":
            self._reading.pass_over(f"deletions of the kind {kind[:60]}")
        elif (group, kind) == ("batch.volcano.sh", "Job"):
            self._jobs.append((volcano.read_job, document))
        elif (group, kind) == ("scheduling.volcano.sh", "Queue"):
            self._queues.append(document)
        elif group == "kueue.x-k8s.io" and kind in kueue.KINDS:
            self._kueues.append((kind, document))
        elif kind == "Job" and group in ("batch", ""):
            self._jobs.append((jobs.read_job, document))
        elif kind != "ConfigMap" or not self._read_embedded(document):
            self._reading.pass_over(f"objects of the kind {kind[:60]}")

    def finish(self) -> Iterator[Entry]:
        """Jobs and queues wait until here, as one may name a queue that comes after it."""
        queues, waiting, self._queues, self._jobs = self._queues, self._jobs, [], []
        kueues, self._kueues = self._kueues, []
        kueue.read_queues(kueues, self._reading)
        paths = volcano.read_queues(queues, self._reading)
        for read_job, document in waiting:
            yield from read_job(document, paths, self._reading)

    def _read_embedded(self, document: Document) -> bool:
        files = document.read(dict[str, str], "data") if document.fields.get("data") else {}
        for name in filter(files.get, _EMBEDDED):
            # The blank lines make a fault's line count from the top of the outer file.
            text = "\n" * document.line_of("data", name) + files[name]
            for inner in read_documents(Source.of(text, document.file)):
                _EMBEDDED[name](inner, self._reading)
        return not files.keys().isdisjoint(_EMBEDDED)


def _kind(document: Document) -> tuple[str, str]:
    """In the API's own lists, only the list says what its items are."""
    fields, within = document.fields, document.within or {}
    kind = fields.get("kind") or str(within.get("kind", "")).removesuffix("List")
    if not (isinstance(kind, str) and kind.isascii() and kind.isalnum()):
        raise document.error("the object needs a `kind`, such as Pod", "kind")
    if kind not in ("Node", "Pod", "Job") and kind.capitalize() in ("Node", "Pod", "Job"):
        raise document.error(f"write the kind {kind} as {kind.capitalize()}", "kind")
    version = fields.get("apiVersion") or within.get("apiVersion", "")
    return str(version).rpartition("/")[0], kind
