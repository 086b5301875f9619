from tests.support.agents import PYTHON, reaches
from tests.support.builders import event, shell_job
from tests.support.waits import until

CATCHER = """
import signal, sys
for name in ("USR1", "USR2", "HUP"):
    signal.signal(getattr(signal, f"SIG{name}"), lambda *_, name=name: open(name, "w"))
open("ready", "w")
while True:
    signal.pause()
"""


async def test_no_signal_is_crowded_out_by_others(lab, public):
    await lab.agent()
    task = {"workdir": str(public)}
    await lab.cluster.post(shell_job("j", f"exec {PYTHON} -c '{CATCHER}'", task=task))
    await reaches(lab.cluster, "j", "running")
    await until((public / "ready").exists)
    names = ["USR2", *["USR1"] * 16, "HUP", *["USR1"] * 100]
    await lab.cluster.post(*(event("job.signalled", "j", {"signal": name}) for name in names))
    await until(lambda: all((public / name).exists() for name in names))
    [task] = lab.cluster.state.allocations.values()
    assert len(task.signals) == 18
