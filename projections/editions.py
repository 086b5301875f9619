"""The edition of the rules from which each audit, and each difference between folds, holds.

A log is folded and verified by the rules that it was written under. So a row never changes once
it is released: a change of behaviour is a new row, under the next edition.
"""

from collections.abc import Callable
from typing import TypeVar

Audit = TypeVar("Audit", bound=Callable[..., object])

AUDITS_BY_EDITION: dict[int, tuple[str, ...]] = {
    1: (
        "constraints.of_placements",
        "constraints.selector",
        "constraints.taints",
        "evictions.is_entitled",
        "jobs.has_finished",
        "jobs.is_pending",
        "jobs.success_is_whole",
        "placements.quotas",
        "placements.room",
        "placements.tasks_wait",
    ),
    2: (
        "cluster.allocation_is_over",
        "cluster.edition_rises",
        "cluster.node_is_faulty",
        "cluster.node_is_gone",
        "cluster.node_is_lost",
        "cluster.node_promised_heartbeats",
        "cluster.step_is_in_the_log",
        "cluster.token_may_change",
        "constraints.affinity",
        "constraints.agent_version",
        "constraints.cluster",
        "constraints.container_engine",
        "constraints.job_max_per_node",
        "constraints.max_per_node",
        "constraints.node_names",
        "constraints.runs_as",
        "constraints.within",
        "evictions.dismissal_has_a_cause",
        "evictions.was_refused",
        "fleet.devices_are_grouped",
        "fleet.gang_is_close",
        "fleet.move_is_allowed",
        "fleet.outside_windows",
        "fleet.window_has_ended",
        "jobs.failure_has_a_cause",
        "jobs.gang_is_broken",
        "jobs.has_a_retry",
        "jobs.has_reserved_room",
        "jobs.is_disrupted",
        "jobs.may_be_admitted",
        "jobs.may_be_nominated",
        "jobs.may_reserve",
        "jobs.pods_have_ended",
        "jobs.summary_is_true",
        "neighbours.of_placements",
        "placements.indexes",
        "placements.loan_ends_in_time",
        "placements.retry_is_due",
        "placements.slots",
        "tasks.has_a_retry",
        "tasks.has_no_retry",
        "tasks.warning_is_due",
    ),
    3: (
        "cluster.numbers_rise",
        "constraints.pool",
        "idleness.mark_is_due",
        "people.may_submit",
        "people.was_vouched_for",
        "people.within_budget",
    ),
}
"""Each audit is named by its module in `audit/` and its function."""


class Since:
    """The first edition with each rule that a fold or an audit asks about."""

    JOB_WITHOUT_TOKEN_IS_NO_ADMINS = 2
    STOP_OF_FINISHED_JOB_IS_NO_FAILURE = 2
    NODE_FAULT_IS_NO_FAILURE = 2
    LOSS_IS_A_DISRUPTION = 2

    OLDER_AGENT_GETS_NO_TASKS = 3
    SUCCESS_NEEDS_EVERY_TASK = 3
    CORRECTED_END_COUNTS_ONCE = 3
    EVICTION_IS_ASKED_FOR = 3
    RAISED_PRIORITY_NEEDS_A_GRANT = 3
    NON_PREEMPTIBLE_WORK_LEAVES_GUARANTEES = 3
    CORDON_AND_DRAIN_BOTH_STAND = 3
    TRUE_OUTCOMES = 3
    RULES_SEE_A_USERS_TASKS = 3
    REQUEUE_OUTLASTS_AN_END = 3


class Bounds:
    """The numbers that audits hold decisions to. They are apart from the daemon's own limits, so
    that a change of those can't make an old log illegal.
    """

    AGENT_PROTOCOL = 3
    DISRUPTIONS = 5
    FAILED_STARTS = 3
    RETRY_BACKOFF_SECONDS = 300
    SPARED_SECONDS = 300


def audit_name(audit: Callable[..., object]) -> str:
    return f"{audit.__module__.rpartition('.')[2]}.{audit.__name__}"


def in_force(audits: tuple[Audit, ...], edition: int) -> tuple[Audit, ...]:
    """Those of the audits that a record of this edition is held to."""
    return tuple(audit for audit in audits if _AUDITED_SINCE[audit_name(audit)] <= edition)


_AUDITED_SINCE = {name: edition for edition, names in AUDITS_BY_EDITION.items() for name in names}
