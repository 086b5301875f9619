"""Folds of the config, of tokens and of the rules."""

from allotd.events.config import Config
from allotd.events.data import DAEMON
from allotd.events.decisions import RulesAdopted, TokenIssued, TokenRevoked
from allotd.events.record import Outcome, Record
from allotd.projections.state.cluster import Books
from allotd.projections.state.queues import build_queues, carry_totals, keeps_totals


def config_changed(books: Books, record: Record[Config]) -> Outcome:
    if record.data.queues != books.config.queues:
        former, books.queues = books.queues, build_queues(record.data)
        if keeps_totals(former, books.queues, books.dropped_queues):
            carry_totals(former, books.queues)
        else:
            for job in books.jobs.values():
                books.charge_job(job, 1)
        books.dropped_queues |= former.keys() - books.queues.keys()
    books.config = record.data
    if record.source == DAEMON:
        books.file_config = record.data
    return "applied"


def token_issued(books: Books, record: Record[TokenIssued]) -> Outcome:
    _forget(books, record.subject)
    books.tokens[record.subject] = books.tokens_by_hash[record.data.sha256] = record
    return "applied"


def token_revoked(books: Books, record: Record[TokenRevoked]) -> Outcome:
    _forget(books, record.subject)
    return "applied"


def rules_adopted(books: Books, record: Record[RulesAdopted]) -> Outcome:
    books.rules = record.data.edition
    return "applied"


def _forget(books: Books, name: str) -> None:
    if token := books.tokens.pop(name, None):
        books.tokens_by_hash.pop(token.data.sha256, None)
