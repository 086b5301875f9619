"""Commands that only ask and print. They run with no event loop, which is slow to load."""

from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeVar

Command = TypeVar("Command", bound=Callable[..., Coroutine[Any, Any, None]])

_commands: set[object] = set()
_running = ContextVar("running", default=False)

is_running = _running.get
is_brief = _commands.__contains__


def brief(command: Command) -> Command:
    """Such a command awaits nothing but its client, which then blocks."""
    _commands.add(command)
    return command


def run(work: Coroutine[Any, Any, None]) -> None:
    _running.set(True)
    with suppress(StopIteration):
        work.send(None)
        raise RuntimeError("a brief command waited for an event loop")
