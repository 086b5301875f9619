"""`gres.conf`, which may know the model of a GPU where `slurm.conf` does not."""

import re
from collections.abc import Iterator

from allotd.events import hostlists
from allotd.events.parser.dialects.slurm.conf_lines import read_settings
from allotd.events.parser.entries import Entry, Reading
from allotd.events.parser.text.source import Source
from allotd.events.selectors import GPU_MODEL_LABEL

START = re.compile(r"^[ \t]*(NodeName=\S+[ \t]+)?(Name|AutoDetect)=", re.IGNORECASE | re.MULTILINE)
EVERY_NODE = ""

# An agent finds these for itself.
_HARMLESS = re.compile(r"(autodetect|files?|multiplefiles|count|cores|cpus|links|flags)=")


def models_in(source: Source, reading: Reading) -> dict[str, str]:
    """By node. Several on one are joined by a plus."""
    models: dict[str, set[str]] = {}
    for each in read_settings(source, "gres.conf"):
        nodes, name = each.take("nodename", hostlists.expand) or [EVERY_NODE], each.text("name")
        if model := each.text("type") if name.lower() == "gpu" else "":
            for node in nodes:
                models.setdefault(node, set()).add(model)
        each.name_the_rest(reading, f" of {name}", _HARMLESS)
    return {node: "+".join(sorted(names)) for node, names in models.items()}


def read_models(source: Source, reading: Reading) -> Iterator[Entry]:
    reading.gpu_models |= models_in(source, reading)
    for node, model in reading.gpu_models.items():
        if node != EVERY_NODE:
            reading.node_labels.setdefault(node, {})[GPU_MODEL_LABEL] = model
    return iter(())
