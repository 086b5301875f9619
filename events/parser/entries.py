"""What every dialect reads into: entries of events, with notes on what did not carry over."""

import hashlib
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import datetime, tzinfo

import msgspec

from allotd.events import codec
from allotd.events.config import Config
from allotd.events.envelope import Event
from allotd.events.parser.errors import ParseError, place
from allotd.events.quoting import printable

IN_SEQUENCE = ""
"""The version of a message that differs from an identical one only by its place in the stream."""

BAD = "bad records"
_REMEMBERED_WARNINGS = 10_000


class Timing(msgspec.Struct, frozen=True, gc=False):
    """When a job arrived, and for how many seconds it ran. None: it outlived the trace."""

    arrival: float
    run_time: float | None


class LatestRun(msgspec.Struct, frozen=True, gc=False):
    """A job's newest run in another scheduler. Its earlier ones were over by `since`."""

    since: datetime
    queue: str
    user: str | None


class Entry(msgspec.Struct, gc=False):
    """The events made from one row or object, which are posted together or not at all.

    `version` tells it from earlier entries about the same subject. It is None in a snapshot, which
    says how things are now.
    """

    events: list[Event]
    file: str
    line: int
    version: str | None = None
    timing: Timing | None = None

    def error(self, cause: str) -> ParseError:
        return ParseError(cause, self.file, self.line)


def digest(value: object) -> str:
    """A short name for a value, the same for equal values."""
    return hashlib.blake2b(_canonical(value), digest_size=12).hexdigest()


_canonical = msgspec.json.Encoder(enc_hook=codec.encode_hook, order="deterministic").encode


@dataclass(kw_only=True)
class Reading:
    """What readers are told, and what they leave behind besides entries."""

    config: Config = field(default_factory=Config)
    """The cluster's config, into which settings are merged."""
    other_queues: Collection[str] = ()
    """Paths of queues that a name may mean too, as those of the configs that a simulation tries."""
    on_warning: Callable[[str], None] = lambda message: None
    is_live: bool = False
    """A live stream reports a bad record and goes on. Otherwise it ends the reading."""
    expects_jobs: bool = False
    """What has no known format is read as a job file, so that its faults are named as such."""
    suffix: Callable[[object], str] = lambda content: digest(content)[:8]
    """Makes the id of a job unique, where its file gives it none."""
    zone: tzinfo | None = None
    """Of times that name none. By default, this machine's."""
    message: str | None = None
    """Which of Kudo's messages to expect, where the fields leave a doubt."""
    node_of: Callable[[str], str | None] = lambda instance: None
    """Where one of Kudo's instances runs, which its messages do not say."""
    is_node: Callable[[str], bool] = lambda name: False
    latest_runs: dict[str, LatestRun] = field(default_factory=dict)
    """Each job's latest run, by Slurm's id of the job."""
    node_labels: dict[str, dict[str, str]] = field(default_factory=dict)
    """By node, labels to add to those that it has."""
    gpu_models: dict[str, str] = field(default_factory=dict)
    """By node, from a gres.conf."""
    root_users: tuple[str, ...] | None = None
    """Those of Slurm's root account, once its accounts have been read."""
    passed_over: Counter[str] = field(default_factory=Counter)
    _queues: tuple[Config, set[str], dict[str, str | None]] | None = None
    _warned: set[str] = field(default_factory=set)

    def warn(self, cause: str, file: str, line: int | None = None) -> None:
        """Each cause is reported once, where it first arose."""
        if self.is_news(cause):
            if len(self._warned) == _REMEMBERED_WARNINGS:
                self._warned.clear()
            self._warned.add(cause)
            self.on_warning(printable(f"{place(file, line)}: {cause[:600]}"))

    def reject(self, error: ParseError) -> None:
        if not self.is_live:
            raise error
        self.on_warning(error.detail)
        self.pass_over(BAD)

    def is_news(self, cause: str) -> bool:
        return cause not in self._warned

    def pass_over(self, what: str) -> None:
        self.passed_over[what] += 1

    def queue_named(self, name: str) -> str | None:
        """The path of the configured queue with this path, or of the only one with this name."""
        if self._queues is None or self._queues[0] is not self.config:
            paths = {"default", *self.other_queues, *(path for path, _ in self.config.walk())}
            self._queues = self.config, paths, {}
        _, paths, found = self._queues
        if name not in found:
            ending = [path for path in paths if path.endswith(f".{name}")]
            found[name] = name if name in paths else ending[0] if len(ending) == 1 else None
        return found[name]
