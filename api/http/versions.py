"""Which edition of the API a caller reads, and answers cut down to what the first one knows.

The client and the agent of 0.1.0 refuse an unknown field in a task or a config.
"""

import re
from functools import cache
from typing import Any, TypeVar

from aiohttp import web
from msgspec.structs import asdict, fields, replace

from allotd.events.commands import Task
from allotd.events.config import Config, QueueConfig
from allotd.events.errors import Invalid
from allotd.events.versions import API_VERSION, VERSION_HEADER
from allotd.projections.explain.reasons import ReasonCount, Waiting
from allotd.projections.views import JobView, Page, Reason, TokenView, WhyView
from allotd.projections.views.summaries import JobRow

S = TypeVar("S", Task, QueueConfig, Config)

# These lists never grow, so a new field is left out without any change here.
_FIRST_FIELDS: dict[type, str] = {
    Task: """resources name count min_available command image env env_file workdir output
        selector tolerations max_per_node""",
    QueueConfig: """name weight guarantee max user_max non_preemptible_max submitters max_priority
        default_time_limit max_time_limit queues""",
    Config: """actions placement preemption_delay reserve_after node_timeout retry_backoff
        retention queues""",
}
_FIRST_REASONS: dict[Reason | None, Reason | None] = {
    "max_running": "queue_max",
    "not_before": "held",
    "neighbours": "resources",
    "window": "reserved",
    "retrying": "held",
    "lost": None,
}


def caller_version(request: web.Request) -> int:
    said = request.headers.get(VERSION_HEADER, "1")
    if not re.fullmatch("[1-9][0-9]{0,5}", said):
        raise Invalid(f"the header {VERSION_HEADER} takes a whole number, such as {API_VERSION}")
    return int(said)


def first_edition(answer: object) -> object:
    match answer:
        case Page(items=[JobView(), *_]):
            return Page([first_edition(job) for job in answer.items], answer.next)
        case JobView():
            return replace(answer, tasks=tuple(map(first_edition_task, answer.tasks)))
        case Page(items=[JobRow(), *_]):
            return Page([first_edition(row) for row in answer.items], answer.next)
        case WhyView(reason=reason) | JobRow(reason=reason) if reason in _FIRST_REASONS:
            return replace(answer, reason=_FIRST_REASONS[reason])
        case Page(items=[TokenView(), *_]):
            return Page([first_edition(token) for token in answer.items], answer.next)
        case TokenView(role="bridge"):
            return replace(answer, role="agent")
        case Waiting():
            return replace(answer, reasons=_first_edition_counts(answer.reasons))
    return answer


def _first_edition_counts(counts: list[ReasonCount]) -> list[ReasonCount]:
    merged: dict[Reason | None, ReasonCount] = {}
    for count in counts:
        reason = _FIRST_REASONS.get(count.reason, count.reason)
        merged.setdefault(reason, ReasonCount(reason, 0, count.example)).jobs += count.jobs
    return sorted(merged.values(), key=lambda count: -count.jobs)


def first_edition_task(task: Task) -> Task:
    if task.entrypoint is not None and not task.image:
        task = replace(task, command=task.arguments)
    return _without_later_fields(task)


def first_edition_config(config: Config) -> dict[str, Any]:
    """With its defaults spelled out."""
    known = _FIRST_FIELDS[Config].split()
    settings = asdict(config) | {"queues": _first_edition_queues(config.queues)}
    settings["actions"] = [each for each in config.actions if each != "consolidate"]
    return {key: settings[key] for key in known}


def _first_edition_queues(queues: tuple[QueueConfig, ...]) -> tuple[QueueConfig, ...]:
    return tuple(
        replace(_without_later_fields(queue), queues=_first_edition_queues(queue.queues))
        for queue in queues
    )


def _without_later_fields(struct: S) -> S:
    """A field that has its default is not encoded."""
    return replace(struct, **_later_defaults(type(struct)))


@cache
def _later_defaults(kind: type[Task | QueueConfig | Config]) -> dict[str, Any]:
    known = _FIRST_FIELDS[kind].split()
    return {field.name: field.default for field in fields(kind) if field.name not in known}
