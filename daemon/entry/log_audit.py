"""The commands of `allotd log` that need no daemon."""

from datetime import datetime
from pathlib import Path

from allotd.daemon.clients.cli.display import output
from allotd.daemon.clients.cli.display.output import Json, amounts, note, print_table, say, status
from allotd.daemon.clients.cli.errors import Failure
from allotd.daemon.clients.cli.options.arguments import At, Effective, instant, moment
from allotd.daemon.server.past import offline
from allotd.events.as_of import AsOf
from allotd.events.errors import Invalid
from allotd.events.log.checkpoint import Checkpoint, Verifier
from allotd.projections import views
from allotd.projections.projection import Projection
from allotd.projections.views import entities
from allotd.projections.views.queues import queue_views

_NOTE_CHARACTERS = 2**20


async def verify(file: Path, /, *, checkpoint: Path, key: Path, exact: bool = False) -> None:
    """Check a log against a signed checkpoint, and each decision against the state before it.

    Parameters
    ----------
    file
        An export (- for standard input), a backup or a data folder.
    checkpoint
        A file from `allotd log checkpoint`.
    key
        A copy of the daemon's checkpoint.pub.
    exact
        Also fail if the log goes on past the checkpoint.
    """
    signed = read_checkpoint(checkpoint, read_key(key))
    verdict = await offline.verify(file, signed)
    for fault in verdict.faults:
        note(fault)
    if verdict.more_faults:
        note(f"There are {verdict.more_faults:,} more faults.")
    if verdict.faults:
        raise Failure(f"{file} does not verify")
    unproved = f"lines {signed.size + 1} to {verdict.records} came after the checkpoint"
    if verdict.records > signed.size and exact:
        raise Failure(f"{file} does not verify: {unproved}")
    say(f"Verified: {signed.size:,} records match the checkpoint of {signed.origin}.")
    say(f"All {verdict.decisions:,} decisions obey the rules.")
    if verdict.records > signed.size:
        say(f"Not proved: {unproved}.")


async def replay(
    file: Path, /, *, at: At = None, effective: Effective = None, json: Json = False
) -> None:
    """Print the state that a log folds into.

    Parameters
    ----------
    file
        An export (- for standard input), a backup or a data folder.
    """
    known, true = moment(at), instant(effective)
    known_at = known.timestamp() if isinstance(known, datetime) else known
    state = await offline.replay(file, AsOf(known_at, true.timestamp() if true else None))
    (_print_json if json else _print_tables)(state)


def read_key(path: Path) -> Verifier:
    try:
        return Verifier.parse(_read_text(path))
    except Invalid as error:
        raise Failure(f"{path}: {error}") from None


def read_checkpoint(path: Path, verifier: Verifier) -> Checkpoint:
    try:
        return verifier.open(_read_text(path))
    except Invalid as error:
        raise Failure(f"{path}: {error}") from None


def _read_text(path: Path) -> str:
    with path.open(encoding="utf-8-sig") as file:
        try:
            return file.read(_NOTE_CHARACTERS)
        except UnicodeDecodeError:
            raise Invalid("this is not UTF-8 text") from None


def _print_json(state: Projection) -> None:
    """Each part is what the route of that name gives."""
    output.print_json(
        {
            "cluster": entities.cluster_view(state, settled=False),
            "nodes": _nodes(state),
            "allocations": _allocations(state),
            "jobs": [entities.job_view(state, job) for job in state.jobs.values()],
            "queues": _queues(state),
            "parked": [entities.parked_view(*fact) for fact in entities.parked_facts(state)],
        }
    )


def _print_tables(state: Projection) -> None:
    cluster = entities.cluster_view(state, settled=False)
    say(f"seq {cluster.seq}; {amounts(cluster.capacity) or 'no capacity'}; {cluster.parked} parked")
    tables: dict[tuple[str, ...], list[tuple[object, ...]]] = {
        ("NODE", "STATUS", "ALLOCATED", "OCCUPIED", "AVAILABLE"): [
            (n.id, status(n.status), *map(amounts, (n.allocated, n.occupied, n.available)))
            for n in _nodes(state)
        ],
        ("QUEUE", "ALLOCATED", "PENDING"): [
            (queue.name, amounts(queue.allocated), amounts(queue.pending))
            for queue in _queues(state)
        ],
        ("JOB", "STATUS", "QUEUE", "OWNER"): [
            (job.id, status(job.status), job.queue, job.owner) for job in state.jobs.values()
        ],
        ("ALLOCATION", "STATUS", "NODE", "JOB", "RESOURCES"): [
            (each.id, status(each.status), each.node, each.job, amounts(each.resources))
            for each in _allocations(state)
        ],
    }
    for columns, rows in tables.items():
        if rows:
            say("")
            print_table(columns, rows)


def _nodes(state: Projection) -> list[views.NodeView]:
    return [entities.node_view(node) for _, node in sorted(state.nodes.items()) if node.exists]


def _allocations(state: Projection) -> list[views.AllocationView]:
    return [entities.allocation_view(state, each) for _, each in sorted(state.allocations.items())]


def _queues(state: Projection) -> list[views.QueueView]:
    return sorted(queue_views(state), key=lambda queue: queue.name)
