"""Every event type by its name on the wire."""

from allotd.events import codec, commands, config, decisions, facts, steps, users, windows
from allotd.events.data import Data

TYPES: dict[str, type[Data]] = {
    kind.TYPE: kind
    for module in (facts, commands, steps, config, windows, users, decisions)
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, Data) and hasattr(kind, "TYPE")
}

DECODERS = {name: codec.decoder(kind).decode for name, kind in TYPES.items()}
