"""What Kudo's controller speaks."""

from allotd.events.parser.dialects.kudo import messages
from allotd.events.parser.dialects.kudo.dialect import INSTANCE_KEYS, Dialect, Enum, Shape
from allotd.events.parser.dialects.kudo.scheduler import INSTANCE_STATUS

_NODE_STATE = Enum(
    {
        "REGISTERING": "registering",
        "REGISTERED": "registered",
        "UNREGISTERING": "unregistering",
        "UNREGISTERED": "unregistered",
        "FAILING": "failing",
    }
)

CONTROLLER = Dialect(
    "kudo-controller",
    shapes=(
        Shape(
            "NodeStatus",
            messages.NodeStatus,
            {
                "id": "id",
                "status": "state",
                "description": "statusDescription",
                "resource": "resource",
                "instances": "instances",
            },
            _NODE_STATE,
        ),
        Shape(
            "Instance",
            messages.Instance,
            INSTANCE_KEYS | {"status": "state", "env": "environnement"},
            INSTANCE_STATUS,
        ),
    ),
    destination="dest",
)
