"""The index's tables, and what each record does to them. These calls block."""

import hashlib
import math
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from allotd.events import codec
from allotd.events.commands import JobSubmitted, JobUpdated
from allotd.events.config import Config
from allotd.events.data import Data
from allotd.events.decisions import JobArchived, JobPlaced, TokenIssued
from allotd.events.facts import NodeRegistered, NodeUpdated
from allotd.events.log.reading import decode_stored
from allotd.events.record import Record
from allotd.projections.history import node_histories
from allotd.projections.state.outages import Life, Outages
from allotd.projections.state.stays import (
    OF_TIMELINES,
    Stay,
    Timeline,
    allocations_in,
    measured,
    microseconds,
)

TYPES: tuple[type[Data], ...] = (
    *(JobSubmitted, JobUpdated, JobPlaced, JobArchived, TokenIssued, *OF_TIMELINES),
    *(NodeUpdated, Config, *Outages.TYPES),
    *node_histories.TYPES,
)

# Raise it with any change to the tables or to what goes into them. The index is then rebuilt.
_VERSION = 6
_SCHEMA = f"""
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE position (seq, digest);
INSERT INTO position VALUES (0, NULL);
CREATE TABLE tokens (name PRIMARY KEY, user) WITHOUT ROWID;
CREATE TABLE lives (node PRIMARY KEY, life) WITHOUT ROWID;
CREATE TABLE jobs (
    number INTEGER PRIMARY KEY, id UNIQUE, name, words, owner, user, queue, submitted,
    status, finished, archived, pool
);
CREATE TABLE looks (node, time, labels, PRIMARY KEY (node, time)) WITHOUT ROWID;
CREATE TABLE configs (seq INTEGER PRIMARY KEY, config);
CREATE INDEX jobs_by_user ON jobs (user);
CREATE INDEX jobs_by_name ON jobs (name);
-- A timeline's reports are rows of their own, since a service may have sent millions.
CREATE TABLE timelines (id INTEGER PRIMARY KEY, allocation UNIQUE, timeline);
CREATE TABLE reports (
    timeline, start, seq, report, PRIMARY KEY (timeline, start, seq)
) WITHOUT ROWID;
-- `following` is when the stay gave way, and `stop` is that or its node's outage, in microseconds.
CREATE TABLE stays (
    timeline, seq, node, time, following, start, stop, job, queue, user,
    cpu, memory, gpu, idle_cpu, idle_memory, idle_gpu, lost_from,
    PRIMARY KEY (timeline, start, seq)
) WITHOUT ROWID;
CREATE INDEX stays_by_node ON stays (node, following);
CREATE INDEX stays_with_loss ON stays (stop) WHERE lost_from IS NOT NULL;
CREATE INDEX stays_without_owner ON stays (job) WHERE job IS NOT NULL AND queue IS NULL;
CREATE TABLE residents (allocation PRIMARY KEY, nodes) WITHOUT ROWID;
CREATE TABLE node_histories (node, seq, time, PRIMARY KEY (node, seq)) WITHOUT ROWID;
PRAGMA user_version = {_VERSION};
COMMIT;
"""
_SETTINGS = "PRAGMA synchronous = NORMAL; PRAGMA cache_size = -16000"
_IN = "IN (SELECT value FROM json_each(?))"
_PAIRS = """(SELECT json_extract(value, '$[0]') AS id, json_extract(value, '$[1]') AS since
    FROM json_each(?))"""
_ALWAYS = -1

_WANTED = frozenset(kind.TYPE for kind in TYPES)


class _Outline(msgspec.Struct, gc=False):
    type: str


_outline = msgspec.json.Decoder(_Outline).decode
_pack = msgspec.msgpack.Encoder().encode
_unpack_timeline = msgspec.msgpack.Decoder(Timeline).decode
_unpack_report = msgspec.msgpack.Decoder(Stay).decode
_unpack_nodes = msgspec.msgpack.Decoder(dict[str, float]).decode
_unpack_life = msgspec.msgpack.Decoder(Life).decode


def records_in(lines: Iterable[bytes]) -> list[Record[Any]]:
    """Those that the tables need. The others are passed over without being decoded."""
    return decode_stored([line for line in lines if _outline(line).type in _WANTED])


def digest_of(line: bytes) -> bytes:
    return hashlib.sha256(line).digest()


def words_of(id: str, job: JobSubmitted) -> str:
    """What a search for text looks through."""
    pods = job.pods and (f"{job.pods.namespace}/{name}" for each in job.pods.names for name in each)
    return "\n".join([id, job.name or "", *(pods or ())]).lower()


def is_of_this_version(path: Path) -> bool:
    """It only reads, so another daemon may have the file open."""
    address = f"{path.absolute().as_uri()}?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as db:
        return bool(db.execute("PRAGMA user_version").fetchone() == (_VERSION,))
    return False


class Tables:
    def __init__(self, path: Path | None) -> None:
        """Without a path they are in a temporary file, which goes with the process."""
        if path:
            path.touch(0o600)
        self._db = sqlite3.connect(path or "", check_same_thread=False, cached_statements=16)
        try:
            version = self._db.execute("PRAGMA user_version").fetchone()[0]
            if version not in (0, _VERSION):
                raise sqlite3.DatabaseError("it is of another version")
            self._db.executescript(_SETTINGS if version else _SCHEMA + _SETTINGS)
            self.seq, self.digest = self._db.execute("SELECT * FROM position").fetchone()
            self._users = dict(self._db.execute("SELECT * FROM tokens"))
            self._outages = Outages()
            lives = self._db.execute("SELECT * FROM lives")
            self._outages.lives = {node: _unpack_life(life) for node, life in lives}
        except BaseException:
            self._db.close()
            raise

    def close(self) -> None:
        self._db.close()

    def select(self, sql: str, values: Any) -> list[Any]:
        with closing(self._db.execute(sql, values)) as rows:
            return rows.fetchall()

    def apply(self, records: Sequence[Record[Any]], seq: int, line: bytes) -> None:
        """In one transaction, which ends at the record with this `seq` and line."""
        with self._db:
            self._jobs(records)
            self._lives([record for record in records if isinstance(record.data, Outages.TYPES)])
            self._hardware(records)
            self._timelines(records)
            self._node_histories(records)
            self._db.execute("UPDATE position SET seq = ?, digest = ?", (seq, digest_of(line)))
        self.seq, self.digest = seq, digest_of(line)

    def _jobs(self, records: Iterable[Record[Any]]) -> None:
        submitted, revised, archived = [], [], []
        for record in records:
            id, data, owner = record.subject, record.data, record.principal
            if isinstance(data, JobSubmitted):
                names = id, data.name or id, words_of(id, data)
                user = data.user or record.as_user or self._users.get(owner) or owner
                row = record.seq, *names, owner, user, data.queue, record.time
                submitted.append((*row, None, None, None, data.pool))
            elif isinstance(data, JobUpdated) and data.revisions:
                words = data.name and f"{id}\n{data.name}".lower()
                revised.append((data.name, words, data.queue, data.pool, id))
            elif isinstance(data, JobArchived):
                archived.append((data.status, data.finished.timestamp(), record.seq, id))
            elif isinstance(data, TokenIssued):
                self._users[id] = data.user
                self._db.execute("REPLACE INTO tokens VALUES (?, ?)", (id, data.user))
        self._insert("INSERT OR IGNORE INTO jobs", submitted)
        self._db.executemany(
            """UPDATE jobs SET name = coalesce(?, name), words = coalesce(?, words),
                queue = coalesce(?, queue), pool = nullif(coalesce(?, pool), '') WHERE id = ?""",
            revised,
        )
        self._db.execute(
            f"""UPDATE stays INDEXED BY stays_without_owner
            SET (queue, user) = (SELECT queue, user FROM jobs WHERE id = job)
            WHERE job IS NOT NULL AND queue IS NULL AND job {_IN}""",
            (_json([row[1] for row in submitted]),),
        )
        self._db.execute(
            """UPDATE jobs SET status = json_extract(value, '$[0]'),
                finished = json_extract(value, '$[1]'), archived = json_extract(value, '$[2]')
            FROM json_each(?) WHERE jobs.id = json_extract(value, '$[3]')""",
            (_json(archived),),
        )

    def _hardware(self, records: Iterable[Record[Any]]) -> None:
        """What a node's pools and GPU model were at any time follows from these."""
        looks, configs = [], []
        for record in records:
            data = record.data
            if isinstance(data, Config):
                configs.append((record.seq, codec.encode(Config(pools=data.pools))))
            elif isinstance(data, NodeRegistered | NodeUpdated) and data.labels is not None:
                looks.append((record.subject, record.time, _json(data.labels)))
        self._insert("REPLACE INTO looks", looks)
        self._insert("INSERT INTO configs", configs)

    def _lives(self, records: Sequence[Record[Any]]) -> None:
        """Cut short, or restore, the stays on each node that went on past its events."""
        since: dict[str, float] = {}
        for record in records:
            time = max(self._outages.apply(record), 0)
            since[record.subject] = min(time, since.get(record.subject, 2**42))
        self._insert("REPLACE INTO lives", [(id, _pack(self._outages.lives[id])) for id in since])
        select = f"""SELECT node, timeline, seq, time, following FROM {_PAIRS}
            CROSS JOIN stays INDEXED BY stays_by_node ON node = id AND following > since"""
        stays = self.select(select, (_json(list(since.items())),))
        self._db.executemany(
            "UPDATE stays SET stop = ? WHERE timeline = ? AND start = ? AND seq = ?",
            [
                (self._stop(node, time, seq, following), timeline, microseconds(time), seq)
                for node, timeline, seq, time, following in stays
            ],
        )

    def _stop(self, node: str, time: float, seq: int, following: float) -> int:
        return microseconds(min(following, self._outages.holds_until(node, time, seq)))

    def _timelines(self, records: Sequence[Record[Any]]) -> None:
        changes = [(id, r, n) for r in records for n, id in enumerate(allocations_in(r))]
        select = f"SELECT allocation, id, timeline FROM timelines WHERE allocation {_IN}"
        stored = self.select(select, (_json([id for id, _, _ in changes]),))
        ids = {name: id for name, id, _ in stored}
        timelines = {id: _unpack_timeline(packed) for _, id, packed in stored}
        before = {id: timeline.frame for id, timeline in timelines.items()}
        ((last,),) = self.select("SELECT coalesce(max(id), 0) FROM timelines", ())
        for name, record, position in changes:
            if name not in ids:
                ids[name] = last = last + 1
                timelines[last] = Timeline()
            timelines[ids[name]].apply(record, position)
        rows = [(id, name, _pack(replace(timelines[id], reports=[]))) for name, id in ids.items()]
        self._insert("REPLACE INTO timelines", rows)
        since = self._reopen(timelines, before)
        self._add_stays(timelines, since)

    def _reopen(self, timelines: dict[int, Timeline], before: dict[int, object]) -> dict[int, int]:
        """Delete the stays that may have changed, and say from when, by timeline.

        Each comes with its new reports, and is left with all its reports from then on.
        """
        new = [(id, _start(r), r.seq, _pack(r)) for id, t in timelines.items() for r in t.reports]
        earliest = [
            (id, min(map(_start, timelines[id].reports), default=2**62))
            for id, frame in before.items()
            if timelines[id].frame == frame
        ]
        previous = "SELECT max(start) FROM reports WHERE timeline = id AND start < since"
        select = f"SELECT id, coalesce(({previous}), {_ALWAYS}) FROM {_PAIRS}"
        since = dict.fromkeys(before, _ALWAYS) | dict(self.select(select, (_json(earliest),)))
        pairs, later = (_json(list(since.items())),), "ON timeline = id AND start >= since"
        select = f"SELECT id, report FROM {_PAIRS} CROSS JOIN reports {later}"
        for id, packed in self.select(select, pairs):
            timelines[id].reports.append(_unpack_report(packed))
        select = f"SELECT timeline, start FROM {_PAIRS} CROSS JOIN stays {later}"
        self._db.execute(f"DELETE FROM stays WHERE (timeline, start) IN ({select})", pairs)
        self._insert("INSERT INTO reports", new)
        return since

    def _add_stays(self, timelines: dict[int, Timeline], since: dict[int, int]) -> None:
        jobs = _json(list({timeline.job for timeline in timelines.values()}))
        found = self.select(f"SELECT id, queue, user FROM jobs WHERE id {_IN}", (jobs,))
        accounts = {job: (queue, user) for job, queue, user in found}
        self._insert(
            "INSERT INTO stays",
            [
                (
                    *(id, stay.seq, stay.node, stay.rank[0], following, _start(stay)),
                    self._stop(stay.node, stay.rank[0], stay.seq, following),
                    *(timeline.job, *accounts.get(timeline.job, (None, None))),
                    *(*measured(stay.size), *timeline.idle(measured(stay.size))),
                    microseconds(timeline.lost_from) if timeline.lost_from < math.inf else None,
                )
                for id, timeline in timelines.items()
                for stay, following in timeline.stays()
                if _start(stay) >= since.get(id, _ALWAYS)
            ],
        )

    def _node_histories(self, records: Sequence[Record[Any]]) -> None:
        subjects = {record.subject for record in records if record.data.ABOUT == "allocation"}
        ids = (_json([*subjects, *(id for record in records for id in allocations_in(record))]),)
        stored = self.select(f"SELECT * FROM residents WHERE allocation {_IN}", ids)
        residents = {id: _unpack_nodes(nodes) for id, nodes in stored}
        rows = [
            (node, record.seq, record.time)
            for record in records
            for node in node_histories.nodes_of(record, residents)
        ]
        self._insert("INSERT INTO node_histories", rows)
        self._db.execute(f"DELETE FROM residents WHERE allocation {_IN}", ids)
        self._insert("INSERT INTO residents", [(id, _pack(each)) for id, each in residents.items()])

    def _insert(self, into: str, rows: Sequence[Sequence[object]]) -> None:
        """Many rows in a statement, since `executemany` waits for the GIL after each."""
        for start in range(0, len(rows), 1000):
            part = rows[start : start + 1000]
            marks = ",".join([f"({','.join('?' * len(part[0]))})"] * len(part))
            self._db.execute(f"{into} VALUES {marks}", [value for row in part for value in row])


def _start(stay: Stay) -> int:
    return microseconds(stay.rank[0])


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
