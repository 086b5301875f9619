"""What Kudo's scheduler speaks. It has one enum for instances and nodes."""

from allotd.events.parser.dialects.kudo import messages
from allotd.events.parser.dialects.kudo.dialect import INSTANCE_KEYS, Dialect, Enum, Shape

INSTANCE_STATUS = Enum(
    {
        "RUNNING": "running",
        "STARTING": "starting",
        "STOPPED": "stopped",
        "STOPPING": "stopping",
        "DESTROYING": "destroying",
        "TERMINATED": "terminated",
        "FAILED": "failed",
        "SCHEDULING": "scheduling",
        "SCHEDULED": "scheduled",
    },
    stand_ins={"crashed": "FAILED"},
)
_NODE_STATUS = Enum(
    {
        "RUNNING": "registered",
        "STARTING": "registering",
        "STOPPED": "unregistered",
        "STOPPING": "unregistering",
        "DESTROYING": "failing",
        "TERMINATED": "unregistered",
        "FAILED": "failing",
        "SCHEDULING": "failing",
        "SCHEDULED": "failing",
    },
    stand_ins={"unregistered": "STOPPED", "failing": "FAILED"},
)
_STATUS_KEYS = {
    "id": "id",
    "status": "status",
    "description": "statusDescription",
    "resource": "resource",
}
_REPLY_KEYS = {"code": "code", "description": "description"}

SCHEDULER = Dialect(
    "kudo-scheduler",
    shapes=(
        Shape("InstanceStatus", messages.InstanceStatus, _STATUS_KEYS, INSTANCE_STATUS),
        Shape("NodeStatus", messages.NodeStatus, _STATUS_KEYS, _NODE_STATUS),
        Shape(
            "Instance", messages.Instance, INSTANCE_KEYS | {"env": "environnement"}, INSTANCE_STATUS
        ),
        Shape("NodeRegisterRequest", messages.NodeRegistration, {"id": "certificate"}),
        Shape("NodeUnregisterRequest", messages.NodeUnregistration, {"id": "id"}),
        Shape("NodeRegisterResponse", messages.Reply, _REPLY_KEYS | {"subnet": "subnet"}),
        Shape("NodeUnregisterResponse", messages.Reply, _REPLY_KEYS),
    ),
)
