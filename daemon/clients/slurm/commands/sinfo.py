"""`sinfo`."""

from collections.abc import Iterator

from allotd.daemon.clients.slurm.answers import Node
from allotd.daemon.clients.slurm.api import Daemon
from allotd.daemon.clients.slurm.arguments import Command, layered
from allotd.daemon.clients.slurm.display import listing, node_fields
from allotd.daemon.clients.slurm.display.formats import Format
from allotd.daemon.clients.slurm.display.node_fields import FIELDS, NodeLine, state_of
from allotd.daemon.clients.slurm.messages import Failure
from allotd.daemon.clients.slurm.partitions import Partition, all_nodes, all_partitions
from allotd.events import hostlists
from allotd.events.quoting import quoted
from allotd.events.slurm.options import Options, flags

COMMAND = Command(
    "sinfo [OPTIONS]",
    flags(
        """M,cluster,clusters= d,dead e,exact o,format= O,Format= i,iterate= R,list-reasons l,long
        N,Node n,nodes= h,noheader p,partition= r,responding S,sort= t,state,states= s,summarize""",
        ignored="a,all federation hide local noconvert",
        refused="json? T,reservation yaml?",
    ),
    anywhere=True,
)

_VARIABLES = {"SINFO_FORMAT": "format", "SINFO_PARTITION": "partition", "SINFO_SORT": "sort"}
_FORMATS = {
    ("list-reasons",): "%20E %9u %19H %N",
    ("summarize",): "%#P %.5a %.10l %.16F %N",
    ("Node", "long"): "%#N %.6D %.#P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E",
    ("Node",): "%#N %.6D %.#P %6t",
    ("long",): "%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N",
    (): "%#P %.5a %.10l %.6D %.6t %N",
}
_DRAINS = {"drained", "draining"}
_STATES = {
    **{short: {state} for state, short in node_fields.SHORT_STATES.items()},
    **{state: {state} for state in node_fields.SHORT_STATES},
    **{"drain": _DRAINS, "down": {"down*"}, "no_respond": {"down*"}},
    **{"alloc": {"allocated", "mixed"}, "allocated": {"allocated", "mixed"}},
    **{unused: set() for unused in ("comp", "completing", "fail", "maint", "resv", "reserved")},
    "all": set(node_fields.SHORT_STATES),
}


def run(words: list[str]) -> int:
    found, others = COMMAND.read(words)
    options, daemon = layered(COMMAND.variables(_VARIABLES), found), Daemon()
    if others:
        raise Failure(f"Unrecognized option: {others[0]}")
    # A width of # is that of the longest name.
    nodes = all_nodes(daemon)
    partitions = all_partitions(daemon, nodes)
    widths = {
        "N": max([8, *(len(node["id"]) for node in nodes)]),
        "P": max([9, *(len(each.name) + 1 for each in partitions)]),
    }
    default = next(text for needs, text in _FORMATS.items() if all(n in options for n in needs))
    text = options.values.get("format", default)
    for letter, width in widths.items():
        text = text.replace(f"#{letter}", f"{width}{letter}")
    options.values["format"] = text
    form = listing.chosen_format(FIELDS, options, text)
    unshown = [partitions]

    def rows() -> Iterator[NodeLine]:
        latest = unshown.pop() if unshown else all_partitions(daemon, all_nodes(daemon))
        return _rows(options, form, latest)

    listing.show(options, FIELDS, form, "N" if "Node" in options else "", rows)
    return 0


def _rows(
    options: Options, form: Format[NodeLine], partitions: list[Partition]
) -> Iterator[NodeLine]:
    shown = {column.field for column in form.columns}
    apart = [*node_fields.SEPARATING, *node_fields.OF_PARTITION]
    apart += node_fields.SIZES if "exact" in options else ()
    apart = [field for field in apart if field in shown]
    nodes = {node["id"]: node for partition in partitions for node in partition.nodes}
    chosen, names = _chosen(options, list(nodes.values())), options.listed("partition")
    groups: dict[object, tuple[NodeLine, set[str]]] = {}
    for partition in partitions:
        for node in partition.nodes if not names or partition.name in names else ():
            if node["id"] in chosen:
                own = (partition.name, node["id"]) if "Node" in options else ()
                key = own or tuple(field.text(NodeLine(partition, [node])) for field in apart)
                row, members = groups.setdefault(key, (NodeLine(partition, []), set()))
                if node["id"] not in members:
                    members.add(node["id"])
                    row.nodes.append(node)
    return (row for row, _ in groups.values())


def _chosen(options: Options, nodes: list[Node]) -> set[str]:
    default = ["down", "drain"] if "list-reasons" in options else ["all"]
    wanted = set[str]()
    for name in options.listed("states") or default:
        if name.lower() not in _STATES:
            raise Failure(f"Invalid node state specified: {quoted(name)}")
        wanted |= _STATES[name.lower()]
    wanted &= {"down*"} if "dead" in options else wanted
    wanted -= {"down*"} if "responding" in options else set()
    ids = {node["id"] for node in nodes if state_of(node) in wanted}
    return ids.intersection(options.get("nodes", hostlists.expand) or ids)
