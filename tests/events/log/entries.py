import msgspec

from allotd.events.log import Entry


def entry(seq, *, source="agent", id=None, subject="n1", type="node.removed"):
    at = "2027-01-05T09:30:00Z"
    fields = {"seq": seq, "id": id or str(seq), "source": source, "type": type, "subject": subject}
    rest = {"time": at, "recorded": at, "principal": "admin", "data": {}}
    return Entry.of(msgspec.json.encode(fields | rest))


def entries(first, last):
    return [entry(seq) for seq in range(first, last + 1)]


def lines(some):
    return [each.line for each in some]
