"""A set of indices costs what its ranges do, however many tasks they stand for."""

import pytest

from allotd.api.queries.details import add_details
from allotd.daemon.clients.slurm.jobs import lookup
from allotd.daemon.clients.slurm.jobs.records import records_of
from allotd.events import codec
from allotd.events.indices import parse_indices
from allotd.projections.explain.why import Explainer
from allotd.projections.fit.live_table import LiveTable
from allotd.projections.views.attempts import TasksRequest, tasks_view
from allotd.projections.views.entities import job_view
from tests.stalls.inputs import submit
from tests.stalls.meter import Meter
from tests.support.builders import event, node
from tests.support.rig import Rig

# The array's indices, and those of them that are cancelled.
SHAPES = {
    "nearly all": lambda n: (f"0-{n - 1}", f"2-{n - 3}"),
    "every other": lambda n: (f"0-{n - 1}", f"2-{n - 1}:2"),
    "of a stepped array": lambda n: (f"0-{7 * n - 1}:7", f"14-{7 * n - 1}:14"),
    "one": lambda n: (f"0-{n - 1}", str(n // 2)),
}


def array(indices):
    task = {"resources": {"cpu": 1}, "indices": indices}
    return submit("j", [task], on_failure="continue")


async def listed(rig):
    view, table = job_view(rig.state, rig.state.jobs["j"]), LiveTable(rig.state)
    table.sync()
    await add_details(None, Explainer(table, rig.now), rig.state, [view])
    return view


async def cancel(rig, indices, cancelled):
    rig.step(event("job.requeue_requested", "j", {"indices": cancelled}))
    rig.step(event("job.cancelled", "j", {"indices": cancelled}))


async def requeue_one_and_place_it(rig, indices, cancelled):
    one = cancelled.partition("-")[0]
    rig.step(event("job.requeue_requested", "j", {"indices": one}), node("n2", cpu=4))


async def listing(rig, indices, cancelled):
    await listed(rig)


async def grid(rig, indices, cancelled):
    request = TasksRequest(None, None, None)
    tasks_view(await listed(rig), rig.state.attempts_of("j"), request, lambda each: each)


async def slurms_records(rig, indices, cancelled):
    job = codec.to_plain(await listed(rig))
    (id,) = lookup.read_ids([f"{job['number']}_[{indices}]"])
    for record in records_of(job, []):
        assert record.among(id.indices).id


async def archiving(rig, indices, cancelled):
    rig.step(event("job.cancelled", "j"))
    rig.stop_victims()
    rig.advance(90_000)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "act", [cancel, requeue_one_and_place_it, listing, grid, slurms_records, archiving]
)
async def test_a_larger_range_costs_no_more(act, shape):
    async def work(tasks):
        rig, (indices, cancelled) = Rig(checked=False), SHAPES[shape](tasks)
        rig.step(node("n1", cpu=1), array(indices))
        rig.step(event("job.cancelled", "j", {"indices": cancelled}))
        with Meter() as meter:
            await act(rig, indices, cancelled)
        return meter.calls.total()

    assert await work(100_000) < 1.5 * await work(2000)


@pytest.mark.parametrize("shape", SHAPES)
async def test_the_listing_and_the_grid_account_for_every_task(shape):
    rig, (indices, cancelled) = Rig(), SHAPES[shape](2500)
    rig.step(node("n1", cpu=1), array(indices))
    rig.step(event("job.cancelled", "j", {"indices": cancelled}))
    view, gone = await listed(rig), set(parse_indices(cancelled))
    waiting = set(parse_indices(indices)) - gone - {0}
    assert (set(parse_indices(view.cancelled)), set(parse_indices(view.details.waiting))) == (
        gone,
        waiting,
    )
    found = tasks_view(view, rig.state.attempts_of("j"), TasksRequest(None, None, None), id)
    assert found.counts == {"placed": 1, "waiting": len(waiting), "cancelled": len(gone)}
    every = list(parse_indices(indices))
    cells = [every[start : start + 3] for start in range(0, 2500, 3)]
    assert [(cell.first, cell.last, cell.status) for cell in found.cells[1:]] == [
        (some[0], some[-1], "cancelled" if gone.issuperset(some) else "waiting")
        for some in cells[1:]
    ]
