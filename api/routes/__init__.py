"""Every route under /v1. A module adds its own to the table here."""

from allotd.api.routes import (
    assignments,
    attachments,
    audit,
    bridges,
    clock,
    events,
    history,
    jobs,
    metrics,
    outlooks,
    people,
    state,
    streams,
    summaries,
    tokens,
    usage,
)

TABLE = (
    *state.routes,
    *jobs.routes,
    *summaries.routes,
    *outlooks.routes,
    *metrics.routes,
    *events.routes,
    *tokens.routes,
    *people.routes,
    *assignments.routes,
    *streams.routes,
    *bridges.routes,
    *attachments.routes,
    *audit.routes,
    *history.routes,
    *usage.routes,
    *clock.routes,
)
