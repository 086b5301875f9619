"""What is added to the output of a `slurm` task that did not end by itself, in Slurm's words."""

import time
from collections.abc import Iterator, Mapping

_DUE_TO = {
    **dict.fromkeys(("evicted", "moved", "drain"), "PREEMPTION"),
    **dict.fromkeys(("lost", "system"), "NODE FAILURE"),
    **{"time_limit": "TIME LIMIT", "requeued": "JOB REQUEUE"},
}


def last_lines(env: Mapping[str, str], stop: tuple[str, float] | None, kills: int) -> Iterator[str]:
    """`stop` is its cause and its time. `kills` are of processes that ran out of memory."""
    job, node = env["ALLOTD_TASK_NUMBER"], env["ALLOTD_NODE"]
    if kills:
        yield (
            f"slurmstepd: error: Detected {kills} oom-kill event(s) in StepId={job}.batch. "
            "A process was killed, as the job was out of memory.\n"
        )
    if stop:
        at = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(stop[1]))
        why = f" DUE TO {_DUE_TO[stop[0]]}" if stop[0] in _DUE_TO else ""
        yield f"slurmstepd: error: *** JOB {job} ON {node} CANCELLED AT {at}{why} ***\n"
