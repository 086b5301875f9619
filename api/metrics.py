"""Prometheus metrics. Levels are read from the state at each scrape, and flows are counted here."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, get_args

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from allotd.api.backend import Backend
from allotd.api.queries.forecasting import Forecasts
from allotd.events.data import Fact
from allotd.events.decisions import AllocationPreempted, EvictionRule, JobPlaced
from allotd.events.quantities import to_number
from allotd.events.record import Record
from allotd.events.vocabulary import TYPES
from allotd.projections.projection import Projection
from allotd.projections.views import entities
from allotd.projections.views.queues import queue_views

# Users name queues and resources, so these bound the number of series.
MOST_QUEUES = 200
MOST_RESOURCES = 16

_STEP_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_WAIT_SECONDS = (0.1, 1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 86_400)
_FIRST_RESOURCES = ("cpu", "memory", "gpu", "disk")


class _Histogram:
    """The library's own takes a lock and scans its buckets, which is too much for every event."""

    def __init__(self, name: str, meaning: str, bounds: Sequence[float]) -> None:
        self._name, self._meaning = name, meaning
        self._bounds = (*bounds, math.inf)
        self._counts = [0] * len(self._bounds)
        self._sum = 0.0

    def observe(self, value: float) -> None:
        self._counts[bisect_left(self._bounds, value)] += 1
        self._sum += value

    def family(self) -> Metric:
        bounds = map(floatToGoString, self._bounds)
        buckets = list(zip(bounds, accumulate(self._counts), strict=True))
        return HistogramMetricFamily(self._name, self._meaning, buckets, self._sum)


class Metrics(Collector):
    def __init__(self, backend: Backend, forecasts: Forecasts) -> None:
        self.refusals: Counter[int] = Counter()
        self._backend, self._forecasts = backend, forecasts
        self._events: Counter[str] = Counter()
        self._evictions: Counter[str] = Counter()
        self._lateness = _Histogram(
            "allotd_event_lateness_seconds", "From a fact's time to its record.", _WAIT_SECONDS
        )
        self._waits = _Histogram(
            "allotd_job_wait_seconds", "From submission to first placement.", _WAIT_SECONDS
        )
        self._steps = {
            "commit": _Histogram("allotd_commit_seconds", "One durable append.", _STEP_SECONDS),
            "cycle": _Histogram("allotd_cycle_seconds", "One scheduling cycle.", _STEP_SECONDS),
        }
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        backend.listeners.append(self._committed)
        backend.on_timing = lambda step, seconds: self._steps[step].observe(seconds)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        state = self._backend.state
        yield from _cluster_levels(state, self._backend.now())
        yield from _resource_levels(state)
        events = {kind: self._events[kind] for kind in TYPES}
        yield _counter("allotd_events", "Events logged.", "type", events)
        evictions = {rule: self._evictions[rule] for rule in get_args(EvictionRule)}
        yield _counter("allotd_evictions", "Allocations preempted.", "rule", evictions)
        refusals = {
            str(status): self.refusals[status] for status in {429, 500, 503, *self.refusals}
        }
        yield _counter("allotd_http_errors", "Requests refused or failed.", "status", refusals)
        failures, meaning = self._backend.scheduler_failures, "Errors and illegal decisions."
        yield CounterMetricFamily("allotd_scheduler_failures", meaning, failures)
        lead, meaning = self._backend.clock_lead, "The log's clock less the system's."
        yield GaugeMetricFamily("allotd_clock_lead_seconds", meaning, lead)
        yield from _forecast_figures(self._forecasts, state, self._backend.now())
        for histogram in (self._lateness, self._waits, *self._steps.values()):
            yield histogram.family()

    def _committed(self, records: Sequence[Record[Any]], _: Sequence[bytes]) -> None:
        for record in records:
            data = record.data
            self._events[data.TYPE] += 1
            if isinstance(data, Fact):
                late = record.recorded - record.time
                self._lateness.observe(late if late > 0 else 0)
            elif isinstance(data, JobPlaced):
                self._placed(record)
            elif isinstance(data, AllocationPreempted):
                self._evictions[data.rule] += 1

    def _placed(self, record: Record[JobPlaced]) -> None:
        state = self._backend.state
        job = state.jobs.get(record.subject)
        first = next(iter(state.attempts.get(record.subject, {}).values()), None)
        if job and first and first.placed is record:
            self._waits.observe(record.recorded - job.queued_at)


def _forecast_figures(forecasts: Forecasts, state: Projection, now: float) -> Iterator[Metric]:
    record, outlook = forecasts.track_record, forecasts.outlook
    for name, meaning, count in [
        ("judged", "Jobs that waited with a forecast, and have started.", record.judged),
        ("close", "Those that started within ten minutes of their first `likely`.", record.close),
        ("in_time", "Those that started by their first `latest`.", record.in_time),
    ]:
        yield CounterMetricFamily(f"allotd_forecasts_{name}", meaning, count)
    age = now - outlook.made if outlook and state.waiting_jobs else 0
    yield GaugeMetricFamily("allotd_forecast_age_seconds", "It is 0 while no job waits.", age)


def _cluster_levels(state: Projection, now: float) -> Iterator[Metric]:
    cluster = entities.cluster_view(state, settled=False)
    for name in ("nodes", "jobs", "allocations"):
        counts = (((status,), count) for status, count in getattr(cluster, name).items())
        yield _gauge(f"allotd_{name}", f"{name.title()} in memory.", ["status"], counts)
    overcommitted = sum(node.overcommitted for node in state.nodes.values())
    waiting = (job for job in state.jobs.values() if job.status in ("pending", "admitted"))
    oldest = next((job.queued_at for job in waiting if not job.held), now)
    for name, meaning, value in [
        ("overcommitted_nodes", "Nodes charged past their capacity.", overcommitted),
        ("parked_events", "Facts that wait for a node or an allocation.", cluster.parked),
        (
            "oldest_waiting_job_seconds",
            "Since its submission. Held jobs do not count.",
            now - oldest,
        ),
        ("log_seq", "The last record applied.", state.seq),
    ]:
        yield GaugeMetricFamily(f"allotd_{name}", meaning, value)


def _resource_levels(state: Projection) -> Iterator[Metric]:
    usual = (name for name in _FIRST_RESOURCES if name in state.capacity)
    resources = list(dict.fromkeys((*usual, *sorted(state.capacity))))[:MOST_RESOURCES]
    for kind, meaning in [
        ("capacity", "On all nodes"),
        ("allocated", "Held by jobs"),
        ("occupied", "Held by foreign work"),
    ]:
        totals = getattr(state, kind)
        amounts = (((name,), to_number(name, totals.get(name, 0))) for name in resources)
        meaning += ", in cores, bytes or devices."
        yield _gauge(f"allotd_cluster_{kind}", meaning, ["resource"], amounts)

    queues = sorted(queue_views(state), key=lambda queue: queue.name.count("."))[:MOST_QUEUES]
    for kind in ("allocated", "pending", "guarantee", "max"):
        values = (
            ((queue.name, name), getattr(queue, kind).get(name, 0))
            for queue in queues
            for name in resources
            if name in getattr(queue, kind) or kind in ("allocated", "pending")
        )
        meaning = f"A queue's {kind}, with the queues below it."
        yield _gauge(f"allotd_queue_{kind}", meaning, ["queue", "resource"], values)
    for kind, meaning in [
        ("dominant_share", "The largest part that a queue holds of any resource."),
        ("fair_share", "The part of the cluster that a queue's weight earns."),
    ]:
        shares = (((queue.name,), getattr(queue, kind)) for queue in queues)
        yield _gauge(f"allotd_queue_{kind}", meaning, ["queue"], shares)


def _gauge(
    name: str, meaning: str, labels: list[str], samples: Iterable[tuple[Sequence[str], float]]
) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=labels)
    for values, value in samples:
        family.add_metric(values, value)
    return family


def _counter(name: str, meaning: str, label: str, counts: Mapping[str, int]) -> Metric:
    family = CounterMetricFamily(name, meaning, labels=[label])
    for value, count in sorted(counts.items()):
        family.add_metric([value], count)
    return family
