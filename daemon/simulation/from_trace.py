"""Any importable trace as a workload."""

from allotd.daemon.simulation.workload import BEFORE_ALL, FOR_EVER, Run, Script, Workload, step
from allotd.events.config import CLUSTER, Config
from allotd.events.parser.traces import Trace

# A trace may count its seconds from anywhere. Results count from the first arrival.
_START = 1e9


def from_trace(trace: Trace, config: Config) -> Workload:
    workload = Workload(
        cluster=[step(BEFORE_ALL, id, node) for id, node in trace.nodes.items()],
        configs=[step(BEFORE_ALL, CLUSTER, config)] if config != Config() else [],
    )
    for job in trace.jobs:
        if job.id not in workload.scripts:
            arrival = _START + job.arrival - trace.jobs[0].arrival
            workload.work.append(step(arrival, job.id, job.spec))
            workload.scripts[job.id] = Script(
                FOR_EVER if job.run_time is None else Run(job.run_time)
            )
    endless = sum(script.usual == FOR_EVER for script in workload.scripts.values())
    assumed = {
        "Jobs with no times, which arrive at the start": trace.untimed,
        "Jobs with no end in the trace, which never end": endless,
        "Jobs left out, as an earlier one has their id": len(trace.jobs) - len(workload.scripts),
    }
    workload.notes += [f"{what}: {count:,}." for what, count in assumed.items() if count]
    return workload
