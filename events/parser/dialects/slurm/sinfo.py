"""`sinfo -N`, which has a row for each node and partition."""

import re
from collections.abc import Iterator

from allotd.events import hostlists
from allotd.events.errors import Invalid
from allotd.events.parser.text.source import Source
from allotd.events.quoting import quoted

START = re.compile(r"^(?=.*\bSTATE\b).*\b(NODELIST|HOSTNAMES)\b", re.IGNORECASE | re.MULTILINE)
_COMMAND = 'sinfo -N -o "%N %P %c %m %G %T"'
_NEEDED = {"CPUS": "cputot", "MEMORY": "realmemory", "GRES": "gres", "STATE": "state"}
_KEYS = _NEEDED | {"TMP_DISK": "tmpdisk", "ACTIVE_FEATURES": "activefeatures"}

Record = tuple[int, dict[str, str]]


def records(source: Source) -> Iterator[Record]:
    """Each node's first line, and its fields under the keys that `scontrol` has for them."""
    nodes: dict[str, Record] = {}
    for line, row in _rows(source):
        fields = {key: row.get(column, "").replace("(null)", "") for column, key in _KEYS.items()}
        if fields["cputot"].endswith("+") or fields["realmemory"].endswith("+"):
            raise source.error(f"the row stands for nodes of several sizes; run {_COMMAND}", line)
        try:
            names = hostlists.expand(row.get("NODELIST") or row.get("HOSTNAMES", ""))
        except Invalid as error:
            raise source.error(error.detail, line) from None
        if len(names) > 1:
            raise source.error(f"the row stands for several nodes; run {_COMMAND}", line)
        first, known = nodes.setdefault(names[0], (line, {"nodename": names[0], **fields}))
        if not fields.items() <= known.items():
            raise source.error(f"{quoted(names[0])} is described otherwise on line {first}", line)
        partition = row.get("PARTITION", "").removesuffix("*")
        known["partitions"] = f"{known.get('partitions', '')},{partition}"
    return iter(nodes.values())


def _rows(source: Source) -> Iterator[Record]:
    header: list[str] = []
    separator = None
    for line, text in enumerate(source.lines(), start=1):
        if START.match(text):
            separator = "|" if "|" in text else None
            header = [cell.strip() for cell in text.upper().split(separator)]
            if lacks := [column for column in _NEEDED if column not in header]:
                raise source.error(f"it lacks {', '.join(lacks)}; run {_COMMAND}", line)
        elif header and text.strip():
            # Only the last column, where a reason goes, may hold spaces.
            cells = text.split(separator, len(header) - 1 if header[-1] == "REASON" else -1)
            if len(cells) != len(header):
                cause = f"the row has {len(cells)} cells, and the header has {len(header)}"
                raise source.error(cause, line)
            yield line, dict(zip(header, map(str.strip, cells), strict=True))
