"""Nodes from `scontrol show nodes`, with or without `-o`, and from `sinfo`."""

import re
from collections import Counter
from collections.abc import Iterator

from allotd.events.commands import NodeCordoned
from allotd.events.cordons import IN_SLURM
from allotd.events.envelope import Event
from allotd.events.errors import Invalid
from allotd.events.facts import NodeRegistered
from allotd.events.parser.dialects.slurm import amounts
from allotd.events.parser.entries import Entry
from allotd.events.parser.text.source import Source
from allotd.events.pods import NO_AGENT
from allotd.events.quantities import GPU
from allotd.events.quoting import quoted
from allotd.events.selectors import GPU_MODEL_LABEL
from allotd.events.slurm import values
from allotd.events.slurm.labels import FEATURE, PARTITION

START = re.compile(r"^[ \t]*NodeName=", re.IGNORECASE | re.MULTILINE)
_FIELD = re.compile(r"(?<!\S)([A-Za-z_]+)=(\S*)")
_FREE_TEXT = re.compile(r"(?<!\S)(Reason|Comment|Extra)=(.*)", re.IGNORECASE)
_UNUSABLE = {"DOWN", "DRAIN", "DRAINED", "DRAINING", "FAIL", "FAILING", "FUTURE", "INVALID_REG"}
_UNUSABLE |= {"MAINT", "MAINTENANCE", "NOT_RESPONDING", "UNKNOWN"}
_UNUSABLE |= {"DRNG", "FAILG", "FUTR", "INVAL", "UNK"}  # as sinfo shortens them


def read_nodes(source: Source, records: Iterator[tuple[int, dict[str, str]]]) -> Iterator[Entry]:
    first_lines: dict[str, int] = {}
    for line, fields in records:
        name = fields.get("nodename", "")
        if first_lines.setdefault(name, line) != line:
            raise source.error(f"{quoted(name)} is already on line {first_lines[name]}", line)
        try:
            events = [Event(name, _registration(fields))]
        except Invalid as error:
            raise source.error(f"node {quoted(name)}: {error.detail}", line) from None
        state = fields["state"].upper()
        if "*" in state or "$" in state or _UNUSABLE & set(re.findall(r"\w+", state)):
            reason = " ".join(filter(None, (state, fields.get("reason"))))
            events.append(Event(name, NodeCordoned(IN_SLURM + reason)))
        yield Entry(events, source.name, line)


def records(source: Source) -> Iterator[tuple[int, dict[str, str]]]:
    start, fields = 0, dict[str, str]()
    for line, text in enumerate(source.lines(), start=1):
        if START.match(text):
            if start:
                yield start, fields
            start, fields = line, {}
        if free := _FREE_TEXT.search(text):
            text = text[: free.start()]
            fields.setdefault(free[1].lower(), free[2].strip()[:500])
        for key, value in _FIELD.findall(text):
            if start and key.lower() in fields and key.lower() in ("nodename", "cputot", "state"):
                raise source.error(f"{key} is given twice for one node", line)
            fields.setdefault(key.lower(), "" if value in ("(null)", "N/A") else value)
    if not start:
        raise source.error("no line starts with NodeName=, as in `scontrol show nodes`")
    yield start, fields


def _registration(fields: dict[str, str]) -> NodeRegistered:
    for key in ("CPUTot", "RealMemory", "State"):
        if not fields.get(key.lower()):
            raise Invalid(f"{key} is missing; this should be the output of `scontrol show nodes`")
    capacity = Counter(
        cpu=values.count(fields.get("cpuefctv") or fields["cputot"]),
        memory=values.memory(fields["realmemory"])
        - values.memory(fields.get("memspeclimit") or "0"),
        disk=values.memory(fields.get("tmpdisk") or "0"),
    )
    generic = values.gres(fields.get("gres", ""))
    for each in generic:
        capacity[each.name] += each.amount
    if not capacity[GPU] and fields.get("cfgtres"):
        capacity[GPU] = amounts.tres(fields["cfgtres"])[GPU]
    # An older `scontrol` has one list of features.
    features = fields.get("activefeatures", fields.get("features", ""))
    labels = {
        kind + name: "true"
        for kind, names in ((PARTITION, fields.get("partitions", "")), (FEATURE, features))
        for name in filter(None, names.split(","))
    }
    if models := sorted({each.type for each in generic if each.name == GPU and each.type}):
        labels[GPU_MODEL_LABEL] = "+".join(models)
    elif capacity[GPU] and fields.get("gpumodel"):
        labels[GPU_MODEL_LABEL] = fields["gpumodel"]
    return NodeRegistered(amounts.resources(capacity), labels or None, (f"{NO_AGENT}=slurm",))
