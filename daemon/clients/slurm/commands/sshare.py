"""`sshare`. It lists no accounts, as allotd has none. `allotd queues` shows shares."""

from allotd.daemon.clients.slurm.arguments import Command
from allotd.events.slurm.options import flags

COMMAND = Command(
    "sshare [OPTIONS]",
    flags(
        "h,help",
        ignored="""A,accounts= a,all M,clusters= o,format= l,long n,noheader p,parsable P,parsable2
        m,partition u,users= U,Users""",
    ),
    anywhere=True,
)


def run(words: list[str]) -> int:
    COMMAND.read(words)
    return 0
