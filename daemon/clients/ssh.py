"""An SSH server for one connection, which runs each session as a step of a task.

It runs beside the `ssh` that it serves, so the node needs no sshd and opens no port. The daemon
checks the right to each stream, so SSH's own authentication has nothing left to check.
"""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from functools import partial
from typing import cast

import asyncssh
from asyncssh import SSHReader, SSHWriter
from asyncssh.channel import SSHChannel
from asyncssh.stream import SSHServerStreamSession

from allotd.api.client import Client
from allotd.api.client.streams import DATA, PIECE_BYTES, Stream
from allotd.daemon.clients import stdio
from allotd.events.errors import Refusal
from allotd.events.signal_names import SignalName
from allotd.projections.views.streams import Closed, Eof, Open, Resize, Signal

_BROKEN = 255
_LOOPBACK = "localhost", "127.0.0.1", "::1"
# A system account's shell may be `nologin`, and an image may have no bash.
_SHELL = """SHELL=$(getent passwd "$(id -u)" 2>/dev/null | cut -d: -f7)
case $SHELL in ""|*/nologin|*/false) SHELL=$(command -v bash || echo /bin/sh);; esac
export SHELL; exec "$SHELL" "$@" """
_SFTP = """for server in /usr/lib/openssh /usr/libexec/openssh /usr/lib/ssh /usr/libexec; do
[ -x $server/sftp-server ] && exec $server/sftp-server; done
echo "allotd: the task has no sftp-server; install that, or use scp -O or rsync" >&2; exit 127"""


async def serve_on_stdio(client: Client, allocation: str) -> None:
    ours, theirs = socket.socketpair()
    reader, writer = await asyncio.open_connection(sock=ours)
    server = _Server(client, allocation)

    async def pass_in(data: bytes) -> None:
        writer.write(data) if data else writer.write_eof()
        await writer.drain()

    async def pass_out() -> None:
        with suppress(ConnectionError):
            while data := await reader.read(PIECE_BYTES):
                await stdio.show(1, data)

    stdio.pass_input(pass_in)
    passing = asyncio.create_task(pass_out())
    with suppress(asyncssh.Error, ConnectionError):
        await asyncssh.run_server(
            theirs,
            server_factory=lambda: server,
            server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
            encoding=None,
            line_editor=False,
            agent_forwarding=False,
            gss_host=None,
            config=None,
        )
    await passing
    writer.close()


class _Server(asyncssh.SSHServer):
    def __init__(self, client: Client, allocation: str) -> None:
        self._client, self._allocation = client, allocation

    def begin_auth(self, username: str) -> bool:
        return False

    def session_requested(self) -> "_Session":
        return _Session(self._client, self._allocation)

    def connection_requested(
        self, dest_host: str, dest_port: int, orig_host: str, orig_port: int
    ) -> bool | Callable[[SSHReader[bytes], SSHWriter[bytes]], Awaitable[None]]:
        async def forward(reader: SSHReader[bytes], writer: SSHWriter[bytes]) -> None:
            with suppress(Refusal, OSError, asyncssh.Error), closing(writer):
                async with await self._client.enter(
                    self._allocation, Open(port=dest_port)
                ) as stream:
                    await _carry(stream, reader, writer, writer)

        return forward if dest_host in _LOOPBACK and 0 < dest_port < 2**16 else False


class _Session(SSHServerStreamSession[bytes]):
    """The subsystem `sftp` is a step too, where asyncssh would serve this machine's files."""

    def __init__(self, client: Client, allocation: str) -> None:
        super().__init__(lambda *_: None)
        self._enter = partial(client.enter, allocation)

    def connection_made(self, chan: SSHChannel[bytes]) -> None:
        super().connection_made(chan)
        self._channel = cast(asyncssh.SSHServerChannel[bytes], chan)

    def subsystem_requested(self, subsystem: str) -> bool:
        return subsystem == "sftp"

    def session_started(self) -> None:
        self._running = asyncio.create_task(self._run(self._channel))

    async def _run(self, channel: asyncssh.SSHServerChannel[bytes]) -> None:
        output, errors = (
            SSHWriter(self, channel),
            SSHWriter(self, channel, asyncssh.EXTENDED_DATA_STDERR),
        )
        try:
            async with await self._enter(_opening(channel)) as stream:
                closed = await _carry(stream, SSHReader(self, channel), output, errors)
        except (Refusal, OSError, asyncssh.Error) as error:
            closed = Closed(error=str(error))
        with suppress(OSError):
            if closed.error:
                errors.write(f"allotd: {closed.error}\r\n".encode())
            channel.exit(_BROKEN if closed.code is None else closed.code)


def _opening(channel: asyncssh.SSHServerChannel[bytes]) -> Open:
    given, env = channel.get_command(), dict(channel.get_environment())
    command = "sh", "-c", _SHELL, "sh", *(() if given is None else ("-c", given))
    if channel.get_subsystem():
        command = "sh", "-c", _SFTP, "sh"
    if (terminal := channel.get_terminal_type()) is None:
        return Open(command, env=env)
    columns, rows, *_ = channel.get_terminal_size()
    return Open(command, terminal=_size(rows, columns), env=env | {"TERM": terminal})


def _size(rows: int, columns: int) -> Resize:
    return Resize(min(rows, 2**15), min(columns, 2**15))


async def _carry(
    stream: Stream,
    source: SSHReader[bytes],
    output: SSHWriter[bytes],
    errors: SSHWriter[bytes],
) -> Closed:
    """Until the task's end of the stream has closed, or ssh has closed the channel."""

    async def inward() -> None:
        while True:
            try:
                if not (data := await source.read(PIECE_BYTES)):
                    await stream.send(Eof())
                    await output.channel.wait_closed()
                    return
                await stream.write(data)
            except asyncssh.TerminalSizeChanged as size:
                await stream.send(_size(size.height, size.width))
            except asyncssh.SignalReceived as received:
                await stream.send(Signal(SignalName.of(received.signal)))

    async def outward() -> Closed:
        while not isinstance(item := await stream.read(), Closed):
            if isinstance(item, tuple):
                (writer := output if item[0] == DATA else errors).write(item[1])
                await writer.drain()
            elif isinstance(item, Eof):
                output.write_eof()
        return item

    feeding, showing = asyncio.create_task(inward()), asyncio.create_task(outward())
    try:
        await asyncio.wait([feeding, showing], return_when=asyncio.FIRST_COMPLETED)
        if feeding.done() and not feeding.exception() and not showing.done():
            return Closed()
        return await showing
    finally:
        feeding.cancel()
        showing.cancel()
        await asyncio.gather(feeding, showing, return_exceptions=True)
