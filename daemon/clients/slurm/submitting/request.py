"""A job with a task on each node. The first leads it, and the others hold room for its steps."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from pathlib import Path

from allotd.daemon.clients.job_ids import id_after
from allotd.daemon.clients.slurm import times
from allotd.daemon.clients.slurm.api import Daemon, Json
from allotd.daemon.clients.slurm.jobs.records import NOTE
from allotd.daemon.clients.slurm.messages import Failure
from allotd.daemon.clients.slurm.submitting import environment
from allotd.daemon.clients.slurm.submitting.dependencies import dependencies
from allotd.daemon.clients.slurm.submitting.nodes import INVALID_ACCOUNT, Candidates, read_hosts
from allotd.daemon.clients.slurm.submitting.sizing import fits, most_nodes, shares_for
from allotd.events import hostlists
from allotd.events.errors import Forbidden, Invalid, Refusal
from allotd.events.signal_names import SignalName
from allotd.events.slurm import values
from allotd.events.slurm.options import BadOption, Options
from allotd.events.slurm.shape import Shape

GRACE_SECONDS = 30
"""Slurm's KillWait."""
_MAIL_TYPES = {
    **{"BEGIN": "started", "END": "succeeded failed cancelled", "REQUEUE": "requeued"},
    **dict.fromkeys(("FAIL", "TIME_LIMIT"), "failed"),
    **{"ALL": "started succeeded failed cancelled requeued", "INVALID_DEPEND": "cancelled"},
    **dict.fromkeys(("NONE", "STAGE_OUT", "ARRAY_TASKS"), ""),
    **dict.fromkeys(("TIME_LIMIT_90", "TIME_LIMIT_80", "TIME_LIMIT_50"), ""),
}
SHAPING = """account constraint cpus-per-gpu cpus-per-task exclude exclusive gpus gpus-per-node
    gpus-per-task gres mem mem-per-cpu mem-per-gpu mincpus nodelist nodes ntasks ntasks-per-gpu
    ntasks-per-node overcommit tmp"""
"""These options are kept in annotations, so that `scontrol update` can shape the job again."""
_SWITCH = {"exclusive": "yes", "overcommit": "yes"}
_NOTED = f"{SHAPING} comment dependency qos wckey"


@contextmanager
def refused_as(what: str) -> Iterator[None]:
    """Tools look for Slurm's words at the start of the error."""
    try:
        yield
    except BadOption:
        raise
    except Forbidden as error:
        is_about_queue = "submitters of" in error.detail or "not open to queue" in error.detail
        raise Failure(f"{what}: {f'{INVALID_ACCOUNT}: ' * is_about_queue}{error}") from None
    except Refusal as error:
        raise Failure(f"{what}: {error}") from None


class Request:
    def __init__(self, daemon: Daemon, options: Options, name: str) -> None:
        self.options, self.name = options, options.values.get("job-name") or name
        self.folder = Path(options.values.get("chdir") or ".").absolute()
        if "nodefile" in options:
            options.values["nodelist"] = str(Path(options.values["nodefile"]).absolute())
        if hosts := options.get("nodelist", read_hosts):
            options.values["nodelist"] = hostlists.compress(hosts)
        self._shape = shape = Shape(options)
        self._fields = self._from_options()
        self._nodes = Candidates(daemon, options, shape.gpu_model)
        self.partition = self._nodes.partition
        self.shares = shares_for(shape, self._nodes.types)
        self._least = len(self.shares)
        if shape.is_moldable and not self._nodes.required and not options.values.get("array"):
            self.shares = self.shares[:1] * most_nodes(shape, self._nodes.types, self.shares)
        self._check_required_nodes()
        self._fields |= dependencies(daemon, options.values.get("dependency", ""), self.name)
        self.exclusive = "exclusive" in options or shape.all_memory

    def new_id(self) -> str:
        return id_after(self.name, 6)

    def variables(self, cpus: list[int] | None = None) -> dict[str, str]:
        """Without the `cpus` that it got on each node, what follows from them is left out."""
        shape, nodes = self._shape, len(cpus or self.shares)
        tasks = [each.tasks for each in self.shares[:nodes]] if shape.tasks else []
        if self._least < len(self.shares) and not cpus:
            tasks = []
        found = environment.as_asked(self.options, self.name, self.partition, nodes, sum(tasks))
        if cpus:
            found["SLURM_JOB_CPUS_PER_NODE"] = environment.per_node(cpus)
        if tasks := tasks or [count // (shape.cpus_per_task or 1) or 1 for count in cpus or ()]:
            found["SLURM_TASKS_PER_NODE"] = environment.per_node(tasks)
        return found

    def job(self, name: str, first: Json, every: Json, notes: dict[str, str]) -> Json:
        """The task on the first node has this `name`, and also the fields in `first`."""
        common = {"token": True, "slurm": True, "exclusive": self.exclusive, **every}
        if "chdir" in self.options:
            common["workdir"] = str(self.folder)
        required = len(self._nodes.required)
        kinds = [(at == 0, at < required, share.amounts) for at, share in enumerate(self.shares)]
        tasks = []
        for at, ((is_first, is_required, amounts), alike) in enumerate(groupby(kinds)):
            own = {"name": f"others-{at}", "idle": True, "count": len(list(alike))}
            if is_first:
                own = {"name": name, "leader": len(kinds) > 1, **first}
                own |= {"min_available": 1} if self._least < len(kinds) else {}
            where = self._nodes.fields(required=is_required)
            tasks.append({"resources": amounts, **where, **common, **own})
        given = self.options.values
        notes = {
            each: given[each] or _SWITCH.get(each, "") for each in _NOTED.split() if each in given
        } | notes
        notes["submit-line"] = environment.submit_line(self.options)
        notes |= {"partition": self.partition, "workdir": str(self.folder)}
        notes["tasks"] = str(sum(share.tasks for share in self.shares[: self._least]))
        gang: Json = {"min_available": "all", "max_per_node": 1} if len(kinds) > 1 else {}
        gang |= {"min_available": self._least, "moldable": True} if self._least < len(kinds) else {}
        return {
            **{"tasks": tasks, "name": self.name},
            **{field: name for field in ("queue", "pool") if (name := getattr(self._nodes, field))},
            **{"annotations": {NOTE + name: text for name, text in notes.items() if text}},
            **gang,
            **self._fields,
        }

    def _from_options(self) -> Json:
        options = self.options
        begin = options.get("begin", partial(times.read_instant, now=time.time(), ahead=True))
        fields = {
            "priority": options.get("priority", values.count),
            "nice": options.get("nice", values.nice),
            "time_limit": options.get("time", values.time_limit),
            "held": "hold" in options,
            "not_before": begin and times.to_api(begin),
            "grace": GRACE_SECONDS,
            "warning": options.get("signal", _warning),
        }
        notify = options.get("mail-type", notices)
        given = {name: value for name, value in fields.items() if value}
        return given if notify is None else given | {"notify": notify}

    def _check_required_nodes(self) -> None:
        required, types = self._nodes.required, self._nodes.types
        able = {id for kind in types if fits(self.shares[-1], kind) for id in kind["ids"]}
        if len(able.intersection(required)) < min(len(required), len(self.shares)):
            unable = hostlists.compress(id for id in required if id not in able)
            raise Invalid(f"Requested node configuration is not available on {unable}")


def _warning(text: str) -> Json:
    match = re.fullmatch(r"(?:([RBrb]{1,2}):)?(\w+)(?:@(\d{1,5}))?", text)
    if not match:
        raise Invalid("write it as USR1@90, or as B:USR1@90 for the script alone")
    to = "main" if "B" in (match[1] or "").upper() else "steps"
    return {"signal": SignalName.of(match[2]), "before": int(match[3] or 60), "to": to}


def notices(text: str) -> list[str]:
    found: list[str] = []
    for kind in text.upper().split(","):
        if kind not in _MAIL_TYPES:
            raise Invalid(f"use any of {', '.join(_MAIL_TYPES)}")
        found += _MAIL_TYPES[kind].split()
    return list(dict.fromkeys(found))
