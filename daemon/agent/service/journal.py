"""The state machine's disk: keys and values in SQLite."""

import secrets
import sqlite3
from contextlib import suppress
from pathlib import Path

from allotd.daemon.agent.core.messages import Writes

_AGENT_ID = "agent_id"


class Journal:
    """What the disk will not take waits in memory, and `problem` says why."""

    def __init__(self, path: Path) -> None:
        self.problem: str | None = None
        self._unwritten: Writes = {}
        self._path, self._database = path, sqlite3.connect(path)
        # An exclusive lock needs no file of shared memory, which a full disk or NFS can't give.
        self._database.executescript(
            "PRAGMA locking_mode = EXCLUSIVE;"
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
            "CREATE TABLE IF NOT EXISTS journal (key TEXT PRIMARY KEY, value BLOB NOT NULL)"
        )

    def load(self) -> dict[str, bytes]:
        return dict(self._database.execute("SELECT key, value FROM journal"))

    def agent_id(self) -> str:
        """It names this journal, and so every agent that knows of the same tasks."""
        disk = self.load()
        if _AGENT_ID not in disk:
            disk[_AGENT_ID] = secrets.token_hex(6).encode()
            self.commit({_AGENT_ID: disk[_AGENT_ID]})
        return disk[_AGENT_ID].decode()

    def commit(self, writes: Writes) -> None:
        self._unwritten |= writes
        if self._unwritten and not self.problem:
            self.flush()

    def flush(self) -> None:
        """Write all that waits, or none of it."""
        try:
            if self.problem:
                # This frees the room that the write-ahead log takes.
                self._database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            self._write()
        except sqlite3.Error as error:
            self.problem = str(error)
        else:
            self.problem, self._unwritten = None, {}

    def _write(self) -> None:
        with self._database:
            for key, value in self._unwritten.items():
                if value is None:
                    self._database.execute("DELETE FROM journal WHERE key = ?", (key,))
                else:
                    self._database.execute("REPLACE INTO journal VALUES (?, ?)", (key, value))

    def close(self) -> None:
        self._database.close()
        # SQLite deletes this, and the next agent could not make it on a disk that has filled.
        with suppress(OSError):
            Path(f"{self._path}-wal").touch(0o600)
