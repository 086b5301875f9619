"""What a job costs that uses no feature. A new feature must not add to it."""

from allotd.events.codec import encode
from allotd.events.envelope import decode_events
from tests.stalls.meter import Meter
from tests.support.builders import job, node
from tests.support.rig import Rig

JOBS = 1500
MOST_CALLS = 780


def test_a_plain_job_takes_few_calls_from_its_submission_to_its_placement():
    rig = Rig(checked=False)
    rig.step(*(node(f"n{n}", cpu=32, memory="128Gi", gpu=4) for n in range(600)), job("first", {}))
    sizes = [{"cpu": 1 + n % 4, "memory": "4Gi", "gpu": n % 2} for n in range(JOBS)]
    body = encode([job(f"j{n}", size) for n, size in enumerate(sizes)])
    with Meter(counts_cells=False) as meter:
        rig.submit(decode_events(body))
        rig.settle()
    assert len(rig.logged("job.admitted")) == len(rig.active()) == JOBS + 1
    assert meter.calls.total() / JOBS < MOST_CALLS
