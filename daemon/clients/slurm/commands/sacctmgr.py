"""`sacctmgr`. allotd has no accounts, so every list is empty, which tools take for no check."""

from allotd.daemon.clients.slurm.arguments import CLUSTER, Command
from allotd.daemon.clients.slurm.messages import unsupported
from allotd.events.slurm.options import flags

COMMAND = Command(
    "sacctmgr [OPTIONS] show ENTITY",
    flags(
        "h,help n,noheader",
        ignored="s,associations i,immediate p,parsable P,parsable2 Q,quiet r,readonly",
    ),
    anywhere=True,
)


def run(words: list[str]) -> int:
    _, others = COMMAND.read(words)
    verb, entity, *_ = [*(word.lower() for word in others), "", ""]
    if verb not in ("list", "show"):
        raise unsupported(f"sacctmgr {verb}".strip(), "queues and limits are in `allotd config`")
    if entity.startswith("cluster"):
        print(CLUSTER)
    return 0
