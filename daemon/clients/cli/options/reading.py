"""The flags that `import` and `convert` share."""

from dataclasses import dataclass
from typing import Annotated
from zoneinfo import ZoneInfo

from cyclopts import Parameter

from allotd.daemon.clients.cli.display.output import warn
from allotd.daemon.clients.cli.errors import Failure
from allotd.events.parser.entries import Reading
from allotd.events.parser.formats import Format

From = Annotated[
    Format | None,
    Parameter(name="--from", help="The input's format. By default, it is told from the content."),
]


@Parameter(name="*", group="Reading")
@dataclass(frozen=True, kw_only=True)
class Hints:
    """
    Parameters
    ----------
    timezone
        The zone of times that name none, such as Europe/Paris. By default, this machine's.
    message
        Which of Kudo's messages these are, such as NodeStatus, where two have the same fields.
    node
        The node that Kudo's instances run on.
    """

    timezone: str | None = None
    message: str | None = None
    node: str | None = None

    def reading(self) -> Reading:
        try:
            zone = ZoneInfo(self.timezone) if self.timezone else None
        except (KeyError, ValueError, OSError):
            hint = "Give a name such as UTC or Europe/Paris."
            raise Failure(f"there is no time zone {self.timezone!r}", hint) from None
        return Reading(
            on_warning=warn,
            zone=zone,
            message=self.message,
            node_of=lambda instance: self.node,
        )


NO_HINTS = Hints()


def passed_over(reading: Reading) -> list[str]:
    return [f"Passed over {n:,}: {what}" for what, n in reading.passed_over.most_common() if n]
