"""The fields of `squeue --steps`."""

from allotd.daemon.clients.slurm import times
from allotd.daemon.clients.slurm.display import users
from allotd.daemon.clients.slurm.display.accounting_fields import AccountingLine
from allotd.daemon.clients.slurm.display.formats import Field, Fields

PLAIN = "%.15i %.8j %.9P %.8u %.9M %N"
FIELDS = Fields[AccountingLine](
    Field("i stepid", "STEPID", lambda row: row.record.id + row.suffix),
    Field("A numtasks", "TASKS", lambda row: row.step and row.step.tasks),
    Field("j stepname", "NAME", lambda row: row.run.name),
    Field("P partition", "PARTITION", lambda row: row.record.partition),
    Field("u username", "USER", lambda row: row.user),
    Field("U userid", "UID", lambda row: users.uid_of(row.user)),
    Field("M timeused", "TIME", lambda row: times.duration(row.run.elapsed, short=True)),
    Field("N nodes", "NODELIST", lambda row: row.node_list),
    Field("S starttime", "START_TIME", lambda row: times.stamp(row.run.started)),
    Field("l timelimit", "TIME_LIMIT", lambda _: "UNLIMITED"),
)
