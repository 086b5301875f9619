import json

import pytest

from tests.support.agents import reaches, waiting_for
from tests.support.builders import config, eager
from tests.support.waits import until

TRIAL = """case $ALLOTD_TASK_INDEX in
    7|500|999) echo loading; echo "nan in trial $ALLOTD_TASK_INDEX" >&2; exit 3;;
    *) echo fine;;
esac"""


@pytest.mark.timeout(300)
async def test_a_sweep_outlives_three_bad_trials_and_is_cleaned_up_after(lab):
    await lab.agent()
    array = ("--indices", "0-999", "--on-failure", "continue", "--max-running", "20")
    await lab("run", "-d", "--name", "sweep", *array, "sh", "-c", TRIAL)
    await lab("run", "-d", "--name", "clean", "--after-any", "sweep", "true")
    most = []
    lab.cluster.writer.listeners.append(
        lambda *_: most.append(lab.cluster.state.jobs["sweep"].active)
    )

    code, _, errors = await lab.attempt("wait", "sweep")
    assert (code, "3 of its 1,000 tasks failed" in errors, max(most)) == (3, True, 20)
    await lab("wait", "clean")
    job = json.loads(await lab("jobs", "sweep", "--json"))
    assert (job["counts"]["succeeded"], job["counts"]["failed"]) == (997, 3)
    lines = (await lab("logs", "sweep", "--failed", "--tail", "1")).splitlines()
    assert lines[::2] == [f"[{n}] nan in trial {n}" for n in (7, 500, 999)]
    assert all("with exit code 3" in line for line in lines[1::2])


def training(folder):
    """It saves on USR1 alone, and needs a moment for that."""
    return f"""
        trap 'sleep 0.3; echo "saved $ALLOTD_RESTARTS" >> {folder}/checkpoint' USR1
        echo "began $ALLOTD_RESTARTS" >> {folder}/checkpoint
        {waiting_for(folder / "enough")}"""


async def test_a_run_is_warned_saves_and_goes_on_in_the_next_slice(lab, public):
    await lab.agent()
    slices = ("--time-limit", "1h", "--warning", "USR1@5m:main", "--on-timeout", "requeue")
    await lab.cluster.step(config(node_timeout="never"))
    await lab("run", "-d", "--name", "long", *slices, "sh", "-c", training(public))
    checkpoint = public / "checkpoint"
    await until(checkpoint.exists)
    await lab.cluster.advance(3400)
    await until(lambda: "saved 0" in checkpoint.read_text())
    await lab.cluster.advance(300)
    await until(lambda: "began 1" in checkpoint.read_text())
    (public / "enough").touch()
    await lab("wait", "long")
    assert checkpoint.read_text().splitlines() == ["began 0", "saved 0", "began 1"]


async def test_an_evicted_run_is_warned_and_has_a_grace_of_its_own(lab, public):
    await lab.agent("n1", "--grace", "0.01s")
    await lab.cluster.step(eager())
    flags = ("--cpu", "32", "--warning", "USR1@5m:main", "--grace", "4s")
    await lab("run", "-d", "--name", "long", *flags, "sh", "-c", training(public))
    checkpoint = public / "checkpoint"
    await until(checkpoint.exists)
    await lab("run", "--priority", "1", "touch", public / "enough")
    await lab("wait", "long")
    assert checkpoint.read_text().splitlines() == ["began 0", "saved 0", "began 1"]


async def test_a_queues_max_grace_ends_a_task_that_ignores_its_stop_signal(lab, public):
    await lab.agent()
    await lab.cluster.step(config(queues=[{"name": "default", "max_grace": 1}]))
    script = f"trap 'echo asked' INT; touch {public}/up; while :; do sleep 0.05; done"
    await lab(
        "run", "-d", "--name", "j", "--stop-signal", "INT", "--grace", "1h", "sh", "-c", script
    )
    await until((public / "up").exists)
    await lab("cancel", "j")
    await until(lambda: not lab.cluster.state.jobs["j"].active)
    assert await lab("logs", "j") == "asked\n"


async def test_a_signal_reaches_the_chosen_tasks_once_even_if_the_agent_restarts(lab, public):
    agent = await lab.agent()
    script = f"trap 'echo got' HUP; touch {public}/$ALLOTD_TASK_INDEX; {waiting_for(public / 'go')}"
    await lab("run", "-d", "--name", "j", "--count", "2", "sh", "-c", script)
    await until(lambda: (public / "0").exists() and (public / "1").exists())
    await lab("signal", "j", "sighup", "--index", "1", "--to", "main")
    await until(lambda: lab("logs", "j"))
    await agent.kill()
    agent.start()
    await lab("exec", "j", "--index", "1", "--", "true")
    (public / "go").touch()
    await reaches(lab.cluster, "j", "succeeded")
    assert await lab("logs", "j") == "[1] got\n"
    code, _, errors = await lab.attempt("signal", "j", "NOPE")
    assert (code, "unknown signal 'NOPE'" in errors) == (1, True)


async def test_standard_error_has_a_file_of_its_own(lab, public):
    await lab.agent()
    files = ("--output", public / "%{number}.out", "--error", public / "%{index:3}.err")
    await lab("run", "--name", "j", "--indices", "7", *files, "sh", "-c", "echo o; echo e >&2")
    number = lab.cluster.state.jobs["j"].seq
    assert [(public / name).read_text() for name in (f"{number}.out", "007.err")] == ["o\n", "e\n"]
