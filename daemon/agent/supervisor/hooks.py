"""The node's prolog and epilog. They run as the agent's user, with none of the job's variables."""

import os
import pwd
import signal
import subprocess
import tempfile
from contextlib import suppress

from allotd.daemon.agent.runs.folder import Plan

_PASSED = "ALLOTD_", "CUDA_"
_WITHHELD = "ALLOTD_TOKEN", "ALLOTD_URL", "ALLOTD_CA_FILE", "ALLOTD_RUN"
_LAST_BYTES = 300


def run_hook(name: str, command: str, plan: Plan, more: dict[str, str]) -> str | None:
    """Returns what went wrong, if anything did."""
    own = {k: v for k, v in plan.fixed_env.items() if k.startswith(_PASSED) and k not in _WITHHELD}
    env = {**os.environ, **own, "ALLOTD_USER": plan.user, **more}
    # Under root, the supervisor has taken on the groups of the task's user.
    groups = None if os.getuid() else os.getgrouplist(pwd.getpwuid(0).pw_name, 0)
    with tempfile.TemporaryFile() as output:
        hook = subprocess.Popen(
            ["/bin/sh", "-c", command],
            cwd="/",
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            extra_groups=groups,
            start_new_session=True,
        )
        try:
            cause = f"exited with {code}" if (code := hook.wait(plan.hook_seconds)) else None
        except subprocess.TimeoutExpired:
            cause = f"did not end within {plan.hook_seconds:g} s"
            with suppress(ProcessLookupError):
                os.killpg(hook.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):
                hook.wait(1)
        output.seek(max(output.seek(0, os.SEEK_END) - _LAST_BYTES, 0))
        last = output.read().decode(errors="replace").strip().rpartition("\n")[2]
    return cause and f"the node's {name} {cause}{last and f': {last}'}"
