"""The pages of the manual that are made from the code, whole or in part."""

from tests.docs import flags, references
from tests.support.outside import CHECKOUT


def pages():
    events, config = CHECKOUT / "docs/events.md", CHECKOUT / "docs/config.md"
    return {
        CHECKOUT / "docs/flags.md": flags.reference(),
        events: references.events(events.read_text("utf-8")),
        config: references.config(config.read_text("utf-8")),
    }
