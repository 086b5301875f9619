"""Folds of the config, of windows, of tokens and of the rules."""

from allotd.events.config import Config
from allotd.events.data import DAEMON
from allotd.events.decisions import LogRestored, RulesAdopted, TokenIssued, TokenRevoked
from allotd.events.record import Applied, Record
from allotd.events.windows import WindowClosed, WindowOpened
from allotd.projections.editions import Since
from allotd.projections.folds.jobs import follow_pools
from allotd.projections.state.cluster import State
from allotd.projections.state.numbering import Restore
from allotd.projections.state.pools import Pools
from allotd.projections.state.queues import (
    build_queues,
    carry_totals,
    keep_guarantees,
    keeps_totals,
)
from allotd.projections.state.users import Directory
from allotd.projections.state.windows import Window


def config_changed(state: State, record: Record[Config]) -> Applied:
    if record.data.queues != state.config.queues:
        former, state.queues = state.queues, build_queues(record.data)
        if keeps_totals(former, state.queues, state.dropped_queues):
            carry_totals(former, state.queues)
        else:
            for job in state.jobs.values():
                state.charge_job(job, 1)
                if job.waiting:  # Other quotas can put it in another equivalence class.
                    state.recompute_job(job)
        state.dropped_queues |= former.keys() - state.queues.keys()
        _keep_guarantees(state)
        state.open_purses()
    if record.data.pools != state.config.pools:
        state.pools = Pools(record.data)
        follow_pools(state)
    state.config, state.directory = record.data, Directory(record.data)
    state.ledger.half_life = record.data.half_life
    if record.source == DAEMON:
        state.file_config = record.data
    return "applied"


def window_opened(state: State, record: Record[WindowOpened]) -> Applied:
    state.windows = state.windows | {record.subject: Window.of(record)}
    return "applied"


def window_closed(state: State, record: Record[WindowClosed]) -> Applied:
    state.windows = {name: each for name, each in state.windows.items() if name != record.subject}
    return "applied"


def token_issued(state: State, record: Record[TokenIssued]) -> Applied:
    state.identities.issued(record)
    _forget(state, record.subject)
    state.tokens[record.subject] = state.tokens_by_hash[record.data.sha256] = record
    return "applied"


def token_revoked(state: State, record: Record[TokenRevoked]) -> Applied:
    _forget(state, record.subject)
    return "applied"


def rules_adopted(state: State, record: Record[RulesAdopted]) -> Applied:
    state.edition = record.data.edition
    _keep_guarantees(state)
    return "applied"


def _keep_guarantees(state: State) -> None:
    if state.edition >= Since.NON_PREEMPTIBLE_WORK_LEAVES_GUARANTEES:
        keep_guarantees(state.queues, state.capacity)


def log_restored(state: State, record: Record[LogRestored]) -> Applied:
    state.numbering.restores += (Restore(record.seq, record.data.number),)
    return "applied"


def _forget(state: State, name: str) -> None:
    if token := state.tokens.pop(name, None):
        state.tokens_by_hash.pop(token.data.sha256, None)
        state.identities.revoked(token)
