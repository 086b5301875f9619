"""What a node does around each task: its prolog, its epilog and its TMPDIR."""

import os

import pytest

from tests.support.waits import until


async def test_hooks_run_around_a_task_as_the_agent_and_with_none_of_its_variables(lab):
    noting = 'echo {} $(id -u) $ALLOTD_JOB "$MINE$ALLOTD_TOKEN" $ALLOTD_EXIT_CODE'
    noting += f" >> {lab.folder}/seen"
    await lab.agent("n1", "--prolog", noting.format("before"), "--epilog", noting.format("after"))
    flags = "--name", "j", "--job-token", "--env", "MINE=x", "--env", "ALLOTD_JOB=other"
    assert (await lab.attempt("run", *flags, "sh", "-c", "exit 3"))[0] == 3
    seen = [line.split() for line in (lab.folder / "seen").read_text().splitlines()]
    assert seen == [["before", str(os.getuid()), "j"], ["after", str(os.getuid()), "j", "3"]]


@pytest.mark.parametrize(
    ("prolog", "cause"),
    [("echo no disk; exit 2", "exited with 2: no disk"), ("sleep 60", "did not end within 1 s")],
)
async def test_a_prolog_that_fails_or_hangs_is_the_nodes_fault(lab, prolog, cause):
    await lab.agent("bad", "--prolog", prolog, "--hook-timeout", "1s")
    await lab("run", "-d", "--name", "j", "true")
    await until(lambda: lab.cluster.state.nodes["bad"].status == "cordoned")
    assert lab.cluster.state.nodes["bad"].reason == f"the node's prolog {cause}"
    await lab.agent("good")
    await lab("wait", "j")
    assert lab.cluster.state.jobs["j"].failures == 0


async def test_an_epilog_that_fails_cordons_the_node_and_the_result_stands(lab):
    await lab.agent("n1", "--epilog", "false")
    assert await lab("run", "echo", "done") == "done\n"
    await until(lambda: lab.cluster.state.nodes["n1"].status == "cordoned")
    await lab("uncordon", "n1")
    await lab.cluster.settle()
    assert lab.cluster.state.nodes["n1"].status == "ready"


async def test_each_task_has_a_tmpdir_of_its_own_which_goes_with_it(lab):
    await lab.agent()
    script = 'touch "$TMPDIR/f" && stat -c "%n %a" "$TMPDIR" && ls "$TMPDIR"'
    runs = [
        await lab("run", "--export-env", "sh", "-c", script, env={"TMPDIR": "/tmp"}) for _ in "ab"
    ]
    (first, *seen), (second, *_) = map(str.split, runs)
    assert (first != second, first.startswith(str(lab.scratch)), seen) == (True, True, ["700", "f"])
    assert not list(lab.scratch.iterdir())
