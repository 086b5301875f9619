"""Unix signals for tasks."""

from typing import Literal

from msgspec import Struct

from allotd.events.signal_names import SignalName

Audience = Literal["all", "main", "steps"]
"""Which of a task's processes get a signal: all, its first alone, or those of its steps."""


class SignalOrder(Struct, frozen=True, gc=False):
    """A signal for a task, by the `seq` of the record that sent it."""

    seq: int
    signal: SignalName
    to: Audience
    step: int | None = None
