"""Every bound on input, in one place."""

BODY_BYTES = 16 * 2**20
EVENT_BYTES = 256 * 2**10
BATCH_EVENTS = 10_000
BATCH_EFFECTS = 100_000
"""How many jobs and allocations a batch may revisit by changing one subject several times."""
NESTING = 32
ID_CHARACTERS = 255
JOB_TASKS = 100_000
GANG_TASKS = 10_000
GANG_GROUPS = 512
TASK_RULES = 256
"""The most rules that a task has in each of `near`, `apart` and `spread`."""
GANG_RULES = 4096
"""The most such rules that all of a gang's tasks have together."""
QUANTITY_UNITS = 2**53
RESOURCE_NAMES = 64
RESOURCE_NAMES_IN_USE = 512
"""Among nodes' capacities; and beyond those, among reports and among one queue's jobs."""
NODE_GPUS = 1024
NODE_TASKS = 1_000
WINDOWS = 256
POOLS = 256
POOL_NODES = 200_000
"""How many nodes all pools together may list by name."""
GROUPS_PER_USER = 1024
TOPOLOGY_LEVELS = 8
PARKED_PER_TOKEN = 1_000_000
UNFINISHED_JOBS_PER_TOKEN = 1_000_000
ORDINARY_JOB_BYTES = 4 * 2**10
"""Only what a job has beyond this counts towards the next two limits."""
UNFINISHED_JOB_BYTES_PER_TOKEN = 64 * 2**20
UNARCHIVED_JOB_BYTES_PER_TOKEN = 256 * 2**20
PAGE_ITEMS = 10_000
PAGE_BYTES = 16 * 2**20
FUTURE_SECONDS = 300
DURATION_SECONDS = 100 * 365 * 86_400
RETRY_BACKOFF_SECONDS = 300
USUAL_GRACE_SECONDS = 10
"""An agent's default, which budgets count for a job that names no `grace`."""
GRACE_SECONDS = 3600
"""The longest `grace` in a queue that sets no `max_grace`."""
BATCH_INDICES = 200_000
"""How many tasks the `indices` of one batch's commands may name."""
ATTACHMENT_BYTES = 256 * 2**20
SMALL_ATTACHMENT_BYTES = 4 * 2**20
"""The most that an environment or a script may take."""
ATTACHMENT_BYTES_PER_OWNER = 4 * 2**30
UNPACKED_BYTES = 2 * 2**30
UNPACKED_FILES = 100_000
TAIL_BYTES = 64 * 2**10
TAIL_SECONDS = 30 * 86_400
ALL_TAILS_BYTES = 2**30
STREAMS_PER_TOKEN = 4096
ACCOUNTED_STEPS = 1000
"""Past this many steps of one run, `srun` reports only one that ends worse than all before it."""
FAILED_STARTS = 3
"""A node on which this many tasks in a row fail to start is cordoned."""
SPARED_SECONDS = 300
"""How long a job is not evicted again after an eviction was refused."""
DISRUPTIONS = 5
"""A job is held once one of its tasks has been lost, or has met a node's fault, this often."""
APPLICANTS = 2000
"""The gangs that one request asks to have admitted."""
