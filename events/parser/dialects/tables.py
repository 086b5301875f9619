"""allotd's own tables of nodes and jobs, as someone would type them in a spreadsheet."""

import re
import shlex
import string
from functools import partial
from typing import Any

from allotd.events import codec
from allotd.events.commands import JobSubmitted
from allotd.events.envelope import Event
from allotd.events.errors import Invalid
from allotd.events.facts import NodeRegistered
from allotd.events.parser.dialects.lint import BUILT_IN_NAMES
from allotd.events.parser.entries import Entry, Reading, Timing
from allotd.events.parser.text.dates import local_time
from allotd.events.parser.text.documents import TRUTH
from allotd.events.parser.text.rows import Columns, Row
from allotd.events.quantities import FEW_BYTES, Resources, scale, to_units
from allotd.events.quoting import quoted
from allotd.events.selectors import GPU_MODEL_LABEL
from allotd.events.times import NEVER, Duration

_OTHER_RESOURCE = "resource."
_UNITS = {"mib": "Mi", "gib": "Gi", "tib": "Ti", "mb": "M", "gb": "G", "tb": "T"}
_SIZED = {f"{name}_{unit}": name for name in ("memory", "disk") for unit in _UNITS}
_RESOURCES = ("cpu", "gpu", "memory", "disk", *_SIZED)
_ALIASES = {
    **BUILT_IN_NAMES,
    **dict.fromkeys(("gpu_type", "model"), "gpu_model"),
    **{f"{name}_{unit}": f"memory_{unit}" for name in ("mem", "ram") for unit in _UNITS},
}
_CLOCK = re.compile(r"(\d{1,6}):([0-5]\d):([0-5]\d)", re.ASCII)
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_SHELL_ONLY = re.compile(r"[|&;<>()$`\n]")
_AUTOCORRECTED = re.compile(r"(?<![^\s=])[\u2018\u201a\u201c\u201e]|(?<!\S)[\u2013\u2014]\w")


def _node(row: Row, reading: Reading) -> Entry:
    labels = row.get("labels", _pairs) or {}
    if model := row.get("gpu_model", str):
        labels[GPU_MODEL_LABEL] = model
    node = _given(
        capacity=_resources(row, reading),
        labels=labels or None,
        taints=row.get("taints", _words),
        max_tasks=row.get("max_tasks", row.integer),
    )
    return Entry([Event(row.text("node"), codec.convert(node, NodeRegistered))], row.file, row.line)


def _job(row: Row, reading: Reading) -> Entry:
    selector = row.get("selector", _pairs) or {}
    if models := row.get("gpu_model", _alternatives):
        selector[GPU_MODEL_LABEL] = "|".join(models)
    task = _given(
        resources=_resources(row, reading),
        count=row.get("count", row.integer),
        command=row.get("command", _arguments),
        image=row.get("image", str),
        workdir=row.get("workdir", str),
        selector={label: _alternatives(values) for label, values in selector.items()} or None,
        tolerations=row.get("tolerations", _words),
        max_per_node=row.get("max_per_node", row.integer),
    )
    job = _given(
        tasks=[task],
        queue=row.get("queue", str),
        priority=row.get("priority", row.integer),
        min_available=row.get("min_available", partial(_all_or_count, row)),
        preemptible=row.get("preemptible", _truth),
        time_limit=row.get("time_limit", partial(_duration, row)),
        retries=row.get("retries", row.integer),
        after=row.get("after", _words),
    )
    arrival = row.get("submitted", partial(_instant, row, reading))
    run_time = row.get("run_time", partial(_duration, row))
    timing = None
    if arrival is not None or run_time is not None:
        timing = Timing(arrival or 0.0, None if run_time in (None, NEVER) else run_time)
    event = Event(row.text("job"), codec.convert(job, JobSubmitted))
    return Entry([event], row.file, row.line, timing=timing)


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _resources(row: Row, reading: Reading) -> Resources:
    columns = [c for c in row.cells if c in _RESOURCES or c.startswith(_OTHER_RESOURCE)]
    if not any(map(row.cells.get, columns)):
        raise row.error("the row gives no resource; if it is a heading or a note, start it with #")
    amounts: dict[str, int] = {}
    for column in columns:
        name = _SIZED.get(column, column.removeprefix(_OTHER_RESOURCE))
        unit = _UNITS[column.rpartition("_")[2]] if column in _SIZED else ""
        if name in ("cpu", "memory") and not row.cells[column]:
            reading.warn(f"an empty `{column}` is read as 0", row.file, row.line)
        if units := row.get(column, partial(_units, row, name, unit)):
            if name in amounts:
                raise row.error(f"two columns give {name}")
            amounts[name] = units
    return Resources(amounts)


def _units(row: Row, resource: str, column_unit: str, text: str) -> int:
    number, unit = _number_and_unit(text)
    if not number[-1:].isdigit():
        raise Invalid(f"{quoted(text)} is not a number or a quantity such as 500m or 1.5Gi")
    in_bytes = scale(resource) == 1
    if in_bytes and unit.lower() != "m":
        unit = _UNITS.get(unit.lower()) or _UNITS.get(f"{unit.lower()}b", unit)
    if not in_bytes and unit not in ("", "m"):
        raise Invalid(f"{quoted(text)} has a unit, and {resource} is a plain count")
    amount = row.amount(number)
    units = to_units(resource, f"{amount:f}{unit or column_unit}")
    if in_bytes and not column_unit and unit in ("", "m") and 0 < units < FEW_BYTES:
        raise Invalid(f"{text} would be {units} bytes; give a unit, as in {amount:f}Gi")
    return units


def _number_and_unit(text: str) -> tuple[str, str]:
    number = text.rstrip(string.ascii_letters)
    return number.strip(), text[len(number) :]


def _words(text: str) -> list[str]:
    return re.findall(r"[^\s,;]+", text)


def _alternatives(text: str) -> list[str]:
    return [value.strip() for value in re.split("[|,]", text)]


def _pairs(text: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for word in _words(text):
        key, equals, value = word.partition("=")
        if not (key and equals) or key in pairs:
            raise Invalid(f"expected key=value, each key once, and found {quoted(word)}")
        pairs[key] = value
    return pairs


def _arguments(text: str) -> list[str]:
    try:
        arguments = shlex.split(text)
    except ValueError:
        raise Invalid("a quotation mark is not closed") from None
    unquoted = _QUOTED.sub("_", text)
    if _SHELL_ONLY.search(unquoted):
        raise Invalid("no shell runs the command; for pipes, $ or several lines, write sh -c '...'")
    if mark := _AUTOCORRECTED.search(unquoted):
        raise Invalid(f"{mark[0][0]} looks autocorrected; type a plain quotation mark or hyphen")
    return arguments


def _truth(text: str) -> bool:
    truth = {**TRUTH, "1": True, "0": False, "y": True, "n": False}.get(text.lower())
    if truth is None:
        raise Invalid(f"{quoted(text)} is neither yes nor no")
    return truth


def _all_or_count(row: Row, text: str) -> str | int:
    return "all" if text.lower() == "all" else row.integer(text)


def _duration(row: Row, text: str) -> Duration:
    if clock := _CLOCK.fullmatch(text):
        return Duration.of("{}h{}m{}s".format(*clock.groups()))
    if ":" in text:
        raise Invalid(f"{quoted(text)} is ambiguous; write 1:30:00 for hours, or 90s, 5m or 2h")
    return Duration.of(text if text[-1].isalpha() else float(row.amount(text)))


def _instant(row: Row, reading: Reading, text: str) -> float:
    if ":" in text or re.fullmatch(r"\d+([-/.])\d+\1\d+|.*[A-Za-z]{3}.*\d{4}", text):
        return local_time(text, reading.zone).timestamp()
    if text[-1].isalpha():
        return Duration.of(text)
    cause = "a bare number in `submitted` is read as seconds, not as a spreadsheet's date"
    reading.warn(cause, row.file, row.line)
    return float(row.amount(text))


_NODES = Columns(
    "a table of nodes",
    "node",
    (),
    _node,
    optional=(*_RESOURCES, "gpu_model", "labels", "taints", "max_tasks"),
    aliases=_ALIASES | dict.fromkeys(("host", "hostname", "machine", "node_name"), "node"),
    one_of=_RESOURCES,
    prefix=_OTHER_RESOURCE,
)
_JOBS = Columns(
    "a table of jobs",
    "job",
    (),
    _job,
    optional=(
        *(*_RESOURCES, "gpu_model", "count", "queue", "priority", "command", "image", "workdir"),
        *("selector", "tolerations", "min_available", "max_per_node", "preemptible"),
        *("time_limit", "retries", "after", "submitted", "run_time"),
    ),
    aliases=_ALIASES
    | {"job_name": "job", "job_id": "job", "duration": "run_time", "arrival": "submitted"},
    one_of=_RESOURCES,
    prefix=_OTHER_RESOURCE,
)
LAYOUTS = (_JOBS, _NODES)
