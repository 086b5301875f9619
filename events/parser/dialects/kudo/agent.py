"""What Kudo's node agent speaks."""

from allotd.events.parser.dialects.kudo import messages
from allotd.events.parser.dialects.kudo.dialect import INSTANCE_KEYS, Dialect, Enum, Shape

_STATUS = Enum(
    {
        "RUNNING": "running",
        "STARTING": "starting",
        "STOPPING": "stopping",
        "DESTROYING": "destroying",
        "TERMINATED": "terminated",
        "CRASHED": "crashed",
        "FAILED": "failed",
        "SCHEDULING": "scheduling",
        "SCHEDULED": "scheduled",
    },
    stand_ins={"stopped": "TERMINATED"},
)

AGENT = Dialect(
    "kudo-agent",
    shapes=(
        Shape(
            "InstanceStatus",
            messages.InstanceStatus,
            {"id": "id", "status": "status", "description": "description", "resource": "resource"},
            _STATUS,
        ),
        Shape("Instance", messages.Instance, INSTANCE_KEYS, _STATUS),
        Shape(
            "SignalInstruction",
            messages.SignalInstruction,
            {"instance": "instance", "signal": "signal"},
        ),
    ),
)
