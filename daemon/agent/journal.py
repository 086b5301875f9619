"""The state machine's disk: keys and values in SQLite."""

import secrets
import sqlite3
from pathlib import Path

from allotd.daemon.agent.messages import Writes

_AGENT_ID = "agent_id"


class Journal:
    def __init__(self, path: Path) -> None:
        self._database = sqlite3.connect(path)
        self._database.executescript(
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
        if not writes:
            return
        with self._database:
            for key, value in writes.items():
                if value is None:
                    self._database.execute("DELETE FROM journal WHERE key = ?", (key,))
                else:
                    self._database.execute("REPLACE INTO journal VALUES (?, ?)", (key, value))

    def close(self) -> None:
        self._database.close()
