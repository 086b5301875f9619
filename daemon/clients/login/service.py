"""Vouches for whoever connects to its socket, as the kernel knows them."""

import asyncio
import grp
import os
import pwd
import socket
import struct
import time
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

import msgspec
import structlog

from allotd.api.client import Client
from allotd.api.client.sessions import RENEW
from allotd.api.client.transport import route
from allotd.events import limits
from allotd.events.errors import Forbidden, Refusal, Unauthenticated, Unavailable
from allotd.events.users import is_system_account
from allotd.projections.views import SessionView

_SO_PEERGROUPS = 59
_PEER = struct.Struct("iII")
_REQUEST_SECONDS = 5
# One user's idle connections must not use up the descriptors that all share.
_CONNECTIONS_PER_USER = 256

log = structlog.get_logger()


class Person(NamedTuple):
    user: str
    groups: tuple[str, ...]


class LoginService:
    """A session is given out again for half its life, so that commands add nothing to the log."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._sessions: dict[Person, tuple[float, SessionView]] = {}
        self._turns: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._connections: defaultdict[int, int] = defaultdict(int)

    async def answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = writer.get_extra_info("socket")
        _, uid, gid = _PEER.unpack(
            connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER.size)
        )
        self._connections[uid] += 1
        try:
            if self._connections[uid] <= _CONNECTIONS_PER_USER:
                with suppress(OSError, ValueError):
                    request = await asyncio.wait_for(reader.readline(), _REQUEST_SECONDS)
                    async with self._turns[uid]:
                        answer = await self._answer(uid, gid, connection, request == RENEW)
                    writer.write(msgspec.json.encode(answer) + b"\n")
        finally:
            self._connections[uid] -= 1
            writer.close()

    async def _answer(self, uid: int, gid: int, connection: socket.socket, doubts: bool) -> object:
        try:
            person = await asyncio.to_thread(_person, uid, gid, connection)
            session = await self._session_of(person, doubts)
        except Unauthenticated as error:
            log.error("the daemon refuses this service's token", cause=error.detail)
            detail = f"the daemon refuses the login service's own token: {error.detail}"
            return {"status": Unavailable.status, "detail": detail}
        except Refusal as error:
            return {"status": error.status, "detail": error.detail}
        except ConnectionError as error:
            return {"status": Unavailable.status, "detail": f"the login service has {error}"}
        credentials = self._client.transport.credentials
        where = {
            "urls": credentials.urls,
            "ca_file": credentials.ca_file and str(credentials.ca_file),
        }
        return {"token": session.token, "seq": session.seq, **where}

    async def _session_of(self, person: Person, doubts: bool) -> SessionView:
        fresh_until, session = self._sessions.get(person, (0, None))
        if session and time.time() < fresh_until and not (doubts and await self._is_over(session)):
            return session
        body = msgspec.json.encode(person._asdict())
        answer = await self._client.transport.request("POST", route("sessions"), body=body)
        session = msgspec.json.decode(answer, type=SessionView)
        self._client.transport.written = session.seq
        self._sessions[person] = time.time() + session.seconds / 2, session
        log.info("signed in", user=person.user)
        return session

    async def _is_over(self, session: SessionView) -> bool:
        headers = {"Authorization": f"Bearer {session.token}"}
        with suppress(Unauthenticated):
            await self._client.transport.request("GET", route("whoami"), headers=headers)
            return False
        return True


def _person(uid: int, gid: int, connection: socket.socket) -> Person:
    """Looking a name up may ask a directory server, and so may block."""
    try:
        user = pwd.getpwuid(uid).pw_name
    except KeyError:
        raise Forbidden(f"this machine has no user with the uid {uid}") from None
    if is_system_account(user, uid):
        raise Forbidden(
            f"nothing vouches for {user}, which is root or a system account. "
            "Use a token, or a person's account"
        )
    try:
        # Python reads at most 1,024 bytes of an option, which is 256 groups.
        packed = connection.getsockopt(socket.SOL_SOCKET, _SO_PEERGROUPS, 1024)
        gids = [gid, *memoryview(packed).cast("I")]
    except OSError:
        gids = os.getgrouplist(user, gid)
    groups = set()
    for each in gids[: limits.GROUPS_PER_USER]:
        with suppress(KeyError):
            groups.add(grp.getgrgid(each).gr_name)
    return Person(user, tuple(sorted(groups)))
