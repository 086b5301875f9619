"""The wheel works on its own: with only its dependencies, and away from the checkout."""

import contextlib
import os
import subprocess
import sys
import urllib.request

from tests.release.wheel import CHECKOUT, UV, build, run
from tests.support.agents import QUIET_NODE, environment, kill_tasks

LOAD_EVERY_COMMAND = "from allotd.daemon.entry.main import app; [app[name] for name in app]"


@contextlib.contextmanager
def up(allotd, data, **options):
    """Gives the dashboard's URL."""
    command = [allotd, "up", "--listen", "127.0.0.1:0", *QUIET_NODE]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            assert process.stdout.readline().startswith("Dashboard: ")
            yield (data / "url").read_text().strip()
        finally:
            process.terminate()
            kill_tasks(data)


def test_the_installed_wheel_runs_a_job_and_serves_the_dashboard(tmp_path):
    venv, data = tmp_path / "venv", tmp_path / "data"
    wheel = build(tmp_path / "source")
    run(UV, "venv", "--python", sys.executable, venv, cwd=tmp_path)
    run(UV, "pip", "install", "--python", venv, wheel, cwd=tmp_path)

    allotd = venv / "bin/allotd"
    python = {"PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": ""}  # The second saves compiling thrice.
    variables = environment(ALLOTD_DATA=str(data), PATH=os.defpath, **python)
    outside = {"env": variables, "cwd": "/"}
    run(venv / "bin/python", "-c", LOAD_EVERY_COMMAND, **outside)
    with up(allotd, data, **outside) as url:
        assert run(allotd, "run", "--cpu", "0.1", "--", "echo", "hello", **outside) == "hello\n"
        for route, file in (("/", "index.html"), ("/dashboard/views/jobs.js", "views/jobs.js")):
            with urllib.request.urlopen(url + route) as answer:
                assert answer.read() == (CHECKOUT / "api/dashboard/static" / file).read_bytes()
