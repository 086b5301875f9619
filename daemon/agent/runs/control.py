"""The sockets in a run's folder, over which its agent sends signals and starts steps."""

import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from allotd.events import codec
from allotd.events.signals import SignalOrder
from allotd.projections.views.streams import AnyMessage

_MESSAGE_BYTES = 2**16

_decode = msgspec.json.Decoder(AnyMessage, dec_hook=codec.decode_hook).decode
decode_order = codec.decoder(SignalOrder).decode


def step_socket(step: str) -> str:
    return f"step.{step}"


def listen(home: Path, name: str) -> socket.socket:
    with _new_socket(home, name) as (listener, address):
        listener.bind(address)
        listener.listen(4096)
        return listener


def connect(home: Path, name: str) -> socket.socket:
    with _new_socket(home, name) as (connection, address):
        connection.setblocking(False)
        connection.connect(address)
        return connection


def send(connection: socket.socket, message: object, descriptors: Sequence[int] = ()) -> None:
    socket.send_fds(connection, [codec.encode(message)], descriptors)


def receive(connection: socket.socket) -> tuple[bytes, list[int]]:
    """Empty once the other end has gone."""
    try:
        text, descriptors, _, _ = socket.recv_fds(connection, _MESSAGE_BYTES, 3)
    except ConnectionResetError:
        # The other end left something unread. What it had sent is still to be read.
        text, descriptors, _, _ = socket.recv_fds(connection, _MESSAGE_BYTES, 3)
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return text, descriptors


def send_large(connection: socket.socket, message: AnyMessage) -> None:
    with in_memory_file(message) as file:
        send(connection, None, [file])


def receive_message(connection: socket.socket) -> tuple[AnyMessage | None, list[int]]:
    text, descriptors = receive(connection)
    if text == b"null":
        with os.fdopen(descriptors.pop(), "rb") as file:
            text = file.read()
    return _decode(text) if text else None, descriptors


@contextmanager
def in_memory_file(value: object) -> Iterator[int]:
    """For what may be too large for one message, and too secret for the disk."""
    with os.fdopen(os.memfd_create("allotd"), "wb") as file:
        file.write(codec.encode(value))
        file.seek(0)
        yield file.fileno()


@contextmanager
def _new_socket(home: Path, name: str) -> Iterator[tuple[socket.socket, str]]:
    """A socket's address holds 107 bytes, so the folder is named by a descriptor."""
    folder = os.open(home, os.O_PATH)
    made = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    try:
        yield made, f"/proc/self/fd/{folder}/{name}"
    except OSError:
        made.close()
        raise
    finally:
        os.close(folder)
