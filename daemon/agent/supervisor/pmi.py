"""Serves PMI-1 to one rank of an MPI program, as MPICH and its relatives speak it.

A rank learns what the others have put at each barrier, where the step's caller merges it.
"""

import socket
from contextlib import suppress

from allotd.projections.views.streams import Abort, Barrier, Rank

_LINE_BYTES = 2**16
_MOST_PUT_BYTES = 2**20


class PmiServer:
    def __init__(self, rank: Rank) -> None:
        self.theirs, ours = socket.socketpair()
        self.connection: socket.socket | None = ours
        self.awaited: Barrier | Abort | None = None
        """What the caller has yet to answer. It is sent again on each new connection."""
        self._rank, self._values = rank, dict(rank.known)
        self._put: dict[str, str] = {}
        self._put_bytes = self._barriers = 0
        self._unread = b""

    @property
    def variables(self) -> dict[str, str]:
        values = {"FD": self.theirs.fileno(), "RANK": self._rank.rank, "SIZE": self._rank.size}
        return {f"PMI_{name}": str(value) for name, value in values.items()}

    def serve(self) -> Barrier | Abort | None:
        """Answer what the rank has sent. Returns what the caller must now be told."""
        assert self.connection is not None
        data, before = b"", self.awaited
        with suppress(OSError):
            data = self.connection.recv(_LINE_BYTES, socket.MSG_DONTWAIT)
        *lines, self._unread = (self._unread + data).split(b"\n")
        for line in lines:
            words, _, value = line.decode(errors="replace").partition(" value=")
            fields = dict(word.split("=", 1) for word in words.split() if "=" in word)
            self._say(self._answer(fields, value))
        if not data or len(self._unread) > _LINE_BYTES:
            self._hang_up()
        return None if self.awaited is before else self.awaited

    def release(self, barrier: Barrier) -> None:
        if isinstance(self.awaited, Barrier) and self.awaited.number == barrier.number:
            self.awaited = None
            self._values |= barrier.values
            self._say("barrier_out")

    def _answer(self, fields: dict[str, str], value: str) -> str | None:
        match fields.get("cmd") or fields.get("mcmd"):
            case "init":
                code = 0 if fields.get("pmi_version") == "1" else -1
                return f"response_to_init pmi_version=1 pmi_subversion=1 rc={code}"
            case "get_maxes":
                return "maxes kvsname_max=256 keylen_max=64 vallen_max=1024"
            case "get_appnum":
                return "appnum appnum=0"
            case "get_my_kvsname":
                return f"my_kvsname kvsname={self._rank.program}"
            case "get_universe_size":
                return f"universe_size size={self._rank.size}"
            case "put":
                return self._take(fields.get("key", ""), value)
            case "get":
                if (found := self._values.get(fields.get("key", ""))) is None:
                    return "get_result rc=-1 msg=key_not_found value=unknown"
                return f"get_result rc=0 msg=success value={found}"
            case "barrier_in":
                self._barriers += 1
                self.awaited, self._put, self._put_bytes = Barrier(self._barriers, self._put), {}, 0
            case "abort":
                given = fields.get("exitcode", "")
                self.awaited = Abort(int(given[:11]) if given.removeprefix("-").isdecimal() else 1)
            case "finalize":
                return "finalize_ack"
            case "spawn" | "publish_name" | "unpublish_name" | "lookup_name" as command:
                return f"{command.removesuffix('_name')}_result rc=-1 msg=not_supported"
        return None

    def _take(self, key: str, value: str) -> str:
        self._put_bytes += len(key) + len(value)
        if self._put_bytes > _MOST_PUT_BYTES:
            return "put_result rc=-1 msg=too_much_between_barriers"
        self._put[key] = self._values[key] = value
        return "put_result rc=0 msg=success"

    def _say(self, answer: str | None) -> None:
        if answer and self.connection:
            try:
                self.connection.send(f"cmd={answer}\n".encode(), socket.MSG_DONTWAIT)
            except OSError:  # A rank that does not read its answers must not hold up its parent.
                self._hang_up()

    def _hang_up(self) -> None:
        if self.connection:
            self.connection.close()
        self.connection = None
