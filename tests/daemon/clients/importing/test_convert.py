import json
import subprocess

import pytest

from tests.support.agents import allotd, environment
from tests.support.processes import ALLOTD


def convert(text, *flags):
    return subprocess.run([ALLOTD, "convert", *flags], input=text, capture_output=True, text=True)


def test_it_prints_the_result_and_warns_beside_it():
    crash = '{"id": "a", "status": 5, "resource": {"limit": {"cpu": 1500}}}'
    done = convert(crash, "--from", "kudo-agent", "--to", "kudo-scheduler")
    converted = {"id": "a", "status": "FAILED", "resource": {"limit": {"cpu": "1500"}}}
    assert (done.returncode, json.loads(done.stdout)) == (0, converted)
    assert "CRASHED has no namesake, and becomes FAILED" in done.stderr


def test_a_bad_message_prints_nothing():
    done = convert('{"id": "a"}\n{"id": "b", "status": 99}', "-", "--from", "kudo-agent")
    assert (done.returncode, done.stdout) == (1, "")
    assert "standard input, line 2" in done.stderr


@pytest.mark.parametrize("command", [("import", "--dry-run"), ("submit", "--check")])
async def test_a_file_is_only_read_where_no_daemon_has_ever_run(tmp_path, command):
    (tmp_path / "jobs.csv").write_text("job,cpu\nalone,1\n")
    env = environment(ALLOTD_DATA=str(tmp_path / "none"))
    code, out, errors = await allotd(*command, tmp_path / "jobs.csv", env=env)
    assert (code, '"alone"' in out) == (0, True), errors
