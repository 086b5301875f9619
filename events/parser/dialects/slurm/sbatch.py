"""Batch scripts with `#SBATCH` lines."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from pathlib import Path, PurePosixPath

from allotd.events import limits
from allotd.events.commands import DEFAULT_QUEUE, JobSubmitted, Task
from allotd.events.envelope import Event
from allotd.events.errors import Invalid
from allotd.events.parser.dialects.slurm import amounts
from allotd.events.parser.dialects.slurm.directives import TRY_SBATCH, Directives
from allotd.events.parser.entries import Entry, Reading
from allotd.events.parser.text.source import Source
from allotd.events.quantities import Resources
from allotd.events.quoting import quoted
from allotd.events.selectors import GPU_MODEL_LABEL
from allotd.events.slurm import values
from allotd.events.slurm.labels import FEATURE
from allotd.events.slurm.shape import Shape
from allotd.events.times import Duration

START = re.compile(r"\A\s*#!|^#SBATCH\s", re.MULTILINE)

_SCRIPT_BYTES = 100_000  # Linux takes no longer argument than 128 KiB
_TAKES_A_SCRIPT = re.compile(r"(ba|da|k|z|t?c|fi)?sh|python[\d.]*")


def read_script(source: Source, reading: Reading) -> Iterator[Entry]:
    """One job, or one for each index of an array. The script is copied into it, as Slurm does."""
    text = ""
    while piece := source.read():
        text += piece
        if len(text.encode()) > _SCRIPT_BYTES:
            raise source.error(f"a script holds at most {_SCRIPT_BYTES:,} bytes")
    return _Script(source, reading, text).entries()


class _Script:
    def __init__(self, source: Source, reading: Reading, text: str) -> None:
        self._source, self._reading, self._text = source, reading, text
        self._options = Directives(source, reading, text)

    def entries(self) -> Iterator[Entry]:
        file = PurePosixPath(self._source.name)
        name = self._options.get("job-name", str) or file.stem.replace(" ", "-")
        base = f"{name}-{self._reading.suffix(self._text)}"
        array, at_once = self._options.get("array", _array) or ([], 0)
        indices: list[int | None] = [*array] or [None]
        if 0 < at_once < len(indices):
            cause = f"to keep to {at_once} at once, each task waits for an earlier one to succeed"
            self._options.warn(f"--array: {cause}", "array")
        shape, selector = Shape(self._options), self._selector()
        selector |= {GPU_MODEL_LABEL: shape.gpu_model} if shape.gpu_model else {}
        nodes = shape.nodes[0] if shape.nodes else 1
        shares = self._shares(shape, nodes)
        command, queue, exported = self._command(file.name), self._queue(), self._exported()
        after = self._options.get("dependency", _dependencies) or ()
        workdir = Path(self._options.get("chdir", str) or ".").absolute()
        ids = [base if index is None else f"{base}_{index}" for index in indices]
        for position, (id, index) in enumerate(zip(ids, indices, strict=True)):
            env = {"SLURM_JOB_ID": id, "SLURM_JOB_NAME": name, "SLURM_SUBMIT_DIR": str(Path.cwd())}
            if index is not None:
                env["SLURM_ARRAY_JOB_ID"], env["SLURM_ARRAY_TASK_ID"] = base, str(index)
                env["SLURM_ARRAY_TASK_COUNT"] = str(len(indices))
            names = {"j": id, "A": base, "a": str(index or 0), "x": name, "%": "%"}
            output = self._options.get("output", partial(_file_name, names))
            tasks = tuple(
                Task(
                    size,
                    count=count,
                    command=command,
                    env=exported | _shape_variables(shape, nodes) | env,
                    workdir=str(workdir),
                    output=output and str(workdir / output),
                    selector=selector or None,
                    max_per_node=1 if nodes > 1 else None,
                )
                for size, count in shares
            )
            job = JobSubmitted(
                tasks,
                queue=queue,
                priority=-(self._options.get("nice", values.nice) or 0),
                min_available=nodes,
                max_per_node=1 if len(shares) > 1 else None,
                time_limit=self._options.get("time", _time_limit),
                after=(*after, ids[position - at_once]) if position >= at_once > 0 else after,
                on_lost="fail" if "no-requeue" in self._options else "retry",
                held="hold" in self._options,
            )
            yield Entry([Event(id, job)], self._source.name, 1)

    def _shares(self, shape: Shape, nodes: int) -> list[tuple[Resources, int]]:
        options = self._options
        if shape.all_memory:
            raise options.error(f"--mem=0 asks for all of a node's memory; {TRY_SBATCH}", "mem")
        if nodes > 1:
            options.warn(f"the script runs once on each node; {TRY_SBATCH}", "nodes")
        if re.search(r"^[^#\n]*\bsrun\s", self._text, re.MULTILINE):
            options.warn(f"the script calls srun, which this job will not have; {TRY_SBATCH}", "")
        alike = groupby(share.amounts for share in shape.spread(nodes))
        sizes = [(size, len(list(like))) for size, like in alike]
        try:
            return [(amounts.resources(size), count) for size, count in sizes]
        except Invalid as error:
            raise options.error(error.detail, error.detail.partition(":")[0][:3]) from None

    def _command(self, name: str) -> tuple[str, ...]:
        first = self._text.lstrip().partition("\n")[0]
        interpreter = first[2:].split() if first.startswith("#!") else ["/bin/sh"]
        if any(_TAKES_A_SCRIPT.fullmatch(PurePosixPath(word).name) for word in interpreter):
            return (*interpreter, "-c", self._text, *([] if "python" in first else [name]))
        if not Path(self._source.name).is_file():
            raise self._source.error("only a shell or Python script can come from a pipe", 1)
        self._options.warn(
            "this kind of script is not copied: the node must be able to read the file", ""
        )
        return (*interpreter, str(Path(self._source.name).absolute()))

    def _queue(self) -> str:
        partitions = (self._options.get("partition", str) or DEFAULT_QUEUE).split(",")
        if queue := next(filter(None, map(self._reading.queue_named, partitions)), None):
            return queue
        self._options.warn(
            f"there is no queue {quoted(partitions[0])}, so `default` is used", "partition"
        )
        return DEFAULT_QUEUE

    def _selector(self) -> dict[str, str | tuple[str, ...]]:
        features = self._options.get("constraint", str) or ""
        if features and not re.fullmatch(r"[\w.-]+([&,][\w.-]+)*", features):
            raise self._options.error(
                f"--constraint: only features joined by & are supported; {TRY_SBATCH}", "constraint"
            )
        return {FEATURE + name: "true" for name in re.findall(r"[\w.-]+", features)}

    def _exported(self) -> dict[str, str]:
        items = (self._options.get("export", str) or "NONE").split(",")
        if any("=" not in item and item.upper() not in ("NONE", "NIL") for item in items):
            self._options.warn(
                "--export: a task inherits nothing, and gets only NAME=value", "export"
            )
        return dict(item.split("=", 1) for item in items if "=" in item)


def _shape_variables(shape: Shape, nodes: int) -> dict[str, str]:
    """As in Slurm, a count that was not asked for is not set. Lightning goes by that."""
    counts = {"JOB_NUM_NODES": nodes, "NTASKS": shape.tasks, "CPUS_PER_TASK": shape.cpus_per_task}
    first = {"PROCID": 0, "LOCALID": 0, "NODEID": 0, "NNODES": 1} if nodes == 1 else {}
    given = {name: count for name, count in counts.items() if count}
    return {f"SLURM_{name}": str(value) for name, value in (given | first).items()}


def _array(text: str) -> tuple[list[int], int]:
    return values.array(text, limits.BATCH_EVENTS)


def _dependencies(text: str) -> tuple[str, ...]:
    conditions = [condition.split(":") for condition in text.split(",")]
    if "?" in text or any(kind != "afterok" or not jobs for kind, *jobs in conditions):
        raise Invalid(f"only afterok:JOB is supported, with all of the jobs required; {TRY_SBATCH}")
    return tuple(job for _, *jobs in conditions for job in jobs)


def _time_limit(text: str) -> Duration:
    return Duration.of(values.time_limit(text))


def _file_name(names: dict[str, str], pattern: str) -> str:
    def fill(match: re.Match[str]) -> str:
        if match[2] not in names:
            raise Invalid(f"%{match[2]} is not supported; use %j, %A, %a or %x; {TRY_SBATCH}")
        return names[match[2]].zfill(min(int(match[1] or 0), 10) if match[2] == "a" else 0)

    return re.sub(r"%(\d{0,2})(.?)", fill, pattern)
