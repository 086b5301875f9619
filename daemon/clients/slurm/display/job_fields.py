"""The fields of squeue, and the texts that sacct and scontrol share with it."""

import math
import re
import time
from collections.abc import Callable
from typing import Literal

from allotd.daemon.clients.slurm import amounts, times
from allotd.daemon.clients.slurm.arguments import CLUSTER
from allotd.daemon.clients.slurm.display import users
from allotd.daemon.clients.slurm.display.formats import Field, Fields
from allotd.daemon.clients.slurm.jobs.records import Record
from allotd.daemon.clients.slurm.jobs.states import CODES
from allotd.events import hostlists
from allotd.events.file_patterns import expand

NULL = "(null)"

# What Slurm prints for a job that has none. Each field has its names, and perhaps a title.
_CONSTANTS = {
    NULL: """Y,schednodes v,reservation W,licenses admin_comment burstbuffer=BURST_BUFFER container
        burstbufferstate=BURST_BUFFER_STATE clusterfeature=CLUSTER_FEATURES mcslabel network prefer
        allocnodes=ALLOC_NODES""",
    "*": "H,sockets=SOCKETS_PER_NODE I,cores=CORES_PER_SOCKET J,threads=THREADS_PER_CORE",
    "*:*:*": "z,sct=S:C:T",
    "0": """O,contiguous allocsid=ALLOC_SID associd=ASSOC_ID boardspernode=BOARDS_PER_NODE reboot
        ntperboard=NTASKS_PER_BOARD reqswitch=REQ_SWITCH sperboard=SOCKETS_PER_BOARD""",
    "0:00": "delayboot=DELAY_BOOT mintime=TIME_MIN wait4switch",
    "N/A": """X,corespec=CORE_SPEC cpus-per-tres=CPUS_PER_TRES deadline hetjobid=HET_JOB_ID
        hetjoboffset=HET_JOB_OFFSET hetjobidset=HET_JOB_ID_SET mem-per-tres=MEM_PER_TRES
        ntpercore=NTASKS_PER_CORE ntpersocket=NTASKS_PER_SOCKET preempttime=PREEMPT_TIME
        resizetime=RESIZE_TIME tres-bind=TRES_BIND tres-freq=TRES_FREQ
        tres-per-socket=TRES_PER_SOCKET""",
    "NA": """origin originraw=ORIGIN_RAW siblingsactive=ACTIVE_SIBLINGS
        siblingsviable=VIABLE_SIBLINGS
        siblingsactiveraw=ACTIVE_SIBLINGS_RAW siblingsviableraw=VIABLE_SIBLINGS_RAW""",
    "NotSet": "profile",
    "/dev/null": "stdin",
    "": "selectjobinfo",
}


def noted(name: str, missing: str = NULL) -> Callable[[Record], str]:
    return lambda record: record.note(name) or missing


def node_list(record: Record) -> str:
    return hostlists.compress(record.nodes)


def first_task(record: Record, field: Literal["nodes", "exclude"]) -> list[str]:
    return list(record.job["tasks"][0].get(field) or ())


def per_node(record: Record, resource: str) -> float:
    return float(record.job["tasks"][0]["resources"].get(resource, 0))


def gres(record: Record) -> str:
    counts = amounts.generic(record.job["tasks"][0]["resources"])
    given = record.note("gres") or ",".join(f"{name}:{count}" for name, count in counts.items())
    return re.sub(r"(^|,)(?!gres)(?=\w)", r"\1gres:", given) or "N/A"


def tres(record: Record) -> str:
    return ",".join(amounts.tres(record.allocated or record.requested, record.node_count))


def memory(record: Record, unit: str | None) -> str:
    share = per_node(record, "cpu") if record.note("mem-per-cpu") else 1
    return amounts.size(per_node(record, "memory") / (share or 1), unit)


def output_path(record: Record, field: Literal["output", "error"], user: str) -> str:
    task = record.job["tasks"][0]
    fields = {"j": record.job["id"], "u": user, "N": next(iter(record.nodes), "%N")}
    fields |= {"number": str(record.job["number"]), "task_number": str(record.number)}
    fields |= dict.fromkeys(("a", "index"), str(next(iter(record.indices), 0)))
    return expand(task.get(field) or task.get("output") or "", fields)


def _where_or_why(record: Record) -> str:
    explained = record.state in ("PENDING", "FAILED", "TIMEOUT", "OUT_OF_MEMORY")
    return f"({record.reason})" if explained else node_list(record)


def _order(record: Record) -> tuple[int, int]:
    return record.array or record.number, next(iter(record.indices), 0)


def _time(names: str, title: str, value: Callable[[Record], float | None]) -> Field[Record]:
    return Field(
        names, title, lambda r: times.stamp(value(r), "N/A"), lambda r: value(r) or math.inf
    )


def _span(names: str, title: str, value: Callable[[Record], float]) -> Field[Record]:
    return Field(names, title, lambda record: times.duration(value(record), short=True), value)


def _gpus(option: str) -> Callable[[Record], str]:
    return lambda record: f"gres:gpu:{record.note(option)}" if record.note(option) else "N/A"


def _constant(word: str, text: str) -> Field[Record]:
    names, _, title = word.partition("=")
    return Field(names.replace(",", " "), title or names.rpartition(",")[2].upper(), lambda _: text)


def squeue_fields(user: Callable[[Record], str], unit: str | None = None) -> Fields[Record]:
    return Fields[Record](
        Field("i jobarrayid", "JOBID", lambda r: r.id, _order),
        Field("A jobid", "JOBID", lambda r: r.number),
        Field("F arrayjobid", "ARRAY_JOB_ID", lambda r: r.array or r.number),
        Field("K arraytaskid", "ARRAY_TASK_ID", lambda r: r.index_text or "N/A", _order),
        Field("j name", "NAME", lambda r: r.name),
        Field("P partition", "PARTITION", lambda r: r.partition),
        Field("u username", "USER", user),
        Field("U userid", "UID", lambda r: users.uid_of(user(r))),
        Field("g groupname", "GROUP", lambda r: users.group_of(user(r))[0] or NULL),
        Field("G groupid", "GROUP", lambda r: users.group_of(user(r))[1]),
        Field("a account", "ACCOUNT", lambda r: r.account or NULL),
        Field("q qos", "QOS", noted("qos", "normal")),
        Field("w wckey", "WCKEY", noted("wckey")),
        Field("k comment", "COMMENT", noted("comment")),
        Field("T state", "STATE", lambda r: r.state),
        Field("t statecompact", "ST", lambda r: CODES[r.state]),
        Field("r reason", "REASON", lambda r: r.reason),
        Field("R reasonlist", "NODELIST(REASON)", _where_or_why),
        Field("E dependency", "DEPENDENCY", lambda r: r.dependency or NULL),
        Field("p priority", "PRIORITY", lambda r: r.job["priority"]),
        Field("Q prioritylong", "PRIORITY", lambda r: r.job["priority"]),
        Field("y nice", "NICE", lambda r: r.job["nice"]),
        _time("V submittime", "SUBMIT_TIME", lambda r: r.submitted),
        _time("eligibletime", "ELIGIBLE_TIME", lambda r: r.eligible),
        _time("S starttime", "START_TIME", lambda r: r.expected_start),
        _time("e endtime", "END_TIME", lambda r: r.expected_end),
        _span("M timeused", "TIME", lambda r: r.elapsed),
        _span("l timelimit", "TIME_LIMIT", lambda r: r.time_limit),
        _span("L timeleft", "TIME_LEFT", lambda r: r.time_limit - r.elapsed),
        Field("D numnodes", "NODES", lambda r: r.node_count),
        Field("C numcpus", "CPUS", lambda r: r.cpus),
        Field("numtasks", "TASKS", lambda r: r.note("tasks") or r.node_count),
        Field("cpus-per-task", "CPUS_PER_TASK", noted("cpus-per-task", "1")),
        Field("c mincpus", "MIN_CPUS", lambda r: math.ceil(per_node(r, "cpu"))),
        Field(
            "m minmemory", "MIN_MEMORY", lambda r: memory(r, unit), lambda r: per_node(r, "memory")
        ),
        Field("d mintmpdisk", "MIN_TMP_DISK", lambda r: amounts.size(per_node(r, "disk"))),
        Field("b tres-per-node gres", "TRES_PER_NODE", gres),
        Field("tres-alloc tres", "TRES_ALLOC", tres),
        Field("f feature", "FEATURES", noted("constraint")),
        Field("N nodelist", "NODELIST", node_list),
        Field("B batchhost", "EXEC_HOST", lambda r: next(iter(r.nodes), "n/a")),
        Field("n reqnodes", "REQ_NODES", lambda r: hostlists.compress(first_task(r, "nodes"))),
        Field("x excnodes", "EXC_NODES", lambda r: hostlists.compress(first_task(r, "exclude"))),
        Field("o command", "COMMAND", noted("command")),
        Field("Z workdir", "WORK_DIR", noted("workdir")),
        Field("stdout", "STDOUT", lambda r: output_path(r, "output", user(r))),
        Field("stderr", "STDERR", lambda r: output_path(r, "error", user(r))),
        Field("exit_code", "EXIT_CODE", lambda r: r.exit[0] << 8 | r.exit[1]),
        Field("restartcnt", "RESTART_COUNT", lambda r: r.restarts),
        Field("requeue", "REQUEUE", lambda r: int(r.job["on_evicted"] == "requeue")),
        Field("cluster", "CLUSTER", lambda _: CLUSTER),
        Field(
            "h oversubscribe",
            "OVER_SUBSCRIBE",
            lambda r: "NO" if r.job["tasks"][0].get("exclusive") else "OK",
        ),
        Field("derivedec", "DERIVED_EC", lambda r: r.derived_exit[0] << 8 | r.derived_exit[1]),
        Field("batchflag", "BATCH_FLAG", lambda r: int(r.is_batch)),
        Field("system_comment", "SYSTEM_COMMENT", lambda r: r.message or NULL),
        Field("maxcpus", "MAX_CPUS", lambda r: r.cpus),
        Field("maxnodes", "MAX_NODES", lambda r: r.node_count),
        Field("ntpernode", "NTASKS_PER_NODE", noted("ntasks-per-node", "0")),
        Field("tres-per-job", "TRES_PER_JOB", _gpus("gpus")),
        Field("tres-per-task", "TRES_PER_TASK", _gpus("gpus-per-task")),
        _time("accruetime", "ACCRUE_TIME", lambda r: r.eligible),
        _time("lastschedeval", "LAST_SCHED_EVAL", lambda r: r.started or time.time()),
        Field(
            "pendingtime",
            "PENDING_TIME",
            lambda r: int((r.started or r.ended or time.time()) - r.submitted),
        ),
        *(_constant(word, text) for text, words in _CONSTANTS.items() for word in words.split()),
    )
