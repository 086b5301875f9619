"""Runs as root in the guest of boot.sh, once in each of its two boots."""

import json
import os
import stat
import subprocess
import time
import traceback
from pathlib import Path

ALLOTD = "/opt/allotd/.venv/bin/allotd"
ETC = Path("/etc/allotd")
CONNECTION = {"ALLOTD_URL": "https://127.0.0.1:7480"}
TASKS = Path("/sys/fs/cgroup/system.slice/allotd-tasks.service")
HOG = "python3", "-c", "held = b'x' * 2**29"
ADMIN_TOKEN = Path("/var/lib/allotd/admin.token")
STAND_IN = f"""#!/bin/sh
TEST_GPUS={ETC}/gpus.json exec /opt/allotd/.venv/bin/python -P /opt/allotd/nvml.py "$@"
"""


def run(*command, check=True):
    done = subprocess.run(command, capture_output=True, text=True)
    assert not (check and done.returncode), (command, done.stdout, done.stderr)
    return done.stdout


def until(condition):
    deadline = time.monotonic() + 300
    while not (found := condition()):
        assert time.monotonic() < deadline, condition
        time.sleep(0.5)
    return found


def attempts(job):
    return json.loads(run(ALLOTD, "allocations", "--job", job, "--json"))


def is_ready():
    return '"ready"' in run(ALLOTD, "nodes", "--json", check=False)


def passed(what):
    print(f"check: {what}")


def install():
    ETC.mkdir()
    run("systemctl", "enable", "--now", "allotd")
    token = until(lambda: run(ALLOTD, "token", "--role", "agent", check=False)).split()[0]
    variables = CONNECTION | {"ALLOTD_TOKEN": token}
    (ETC / "agent.env").write_text("".join(f"{k}={v}\n" for k, v in variables.items()))
    run("systemctl", "enable", "--now", "allotd-agent")
    until(is_ready)


def memory_is_limited(name):
    run(ALLOTD, "run", "--name", name, "--memory", "100Mi", *HOG, check=False)
    [attempt] = attempts(name)
    assert (attempt["cause"], attempt["peak_memory"] <= 101 * 2**20) == ("out_of_memory", True), (
        attempt
    )


def first_boot():
    install()
    memory_is_limited("hog")
    passed("the kernel enforces a memory limit")

    lasting = "sh", "-c", "until [ -e /tmp/go ]; do sleep 0.2; done; exit 7"
    run(ALLOTD, "run", "-d", "--name", "lasting", "--cpu", "1", "--memory", "77Mi", *lasting)
    until(lambda: [each for each in attempts("lasting") if each["status"] == "running"])
    for unit in ("allotd", "allotd-agent", "allotd-tasks"):
        run("systemctl", "restart", unit)
        until(is_ready)
        memory_is_limited(f"after-{unit}")
        assert [each["status"] for each in attempts("lasting")] == ["running"]
        until(
            lambda: any(
                file.read_text() == f"{77 * 2**20}\n" for file in TASKS.glob("*/memory.max")
            )
        )
        passed(f"a task outlives a restart of {unit} with its limit, and new ones get theirs")
    cpus = run(ALLOTD, "run", "--cpu", "3", "grep", "Cpus_allowed_list", "/proc/self/status")
    assert cpus.split()[1] == "1-3", cpus
    passed("whole cores are pinned, beside those of a task from before the restarts")
    Path("/tmp/go").touch()
    assert until(lambda: attempts("lasting")[0]["exit_code"]) == 7

    only_its_own_gpus()
    run(ALLOTD, "run", "-d", "--name", "cut", "--retries", "1", "sleep", "infinity")
    until(lambda: [each for each in attempts("cut") if each["status"] == "running"])


def only_its_own_gpus():
    """NVML is stood in for, and the files lead to no driver. The kernel's filter is real."""
    (ETC / "gpus.json").write_text(json.dumps([{"cpus": [0, 1]}, {"cpus": [2, 3]}]))
    for minor in range(2):
        os.mknod(f"/dev/nvidia{minor}", stat.S_IFCHR, os.makedev(195, minor))
        Path(f"/dev/nvidia{minor}").chmod(0o666)
    Path(ALLOTD).write_text(STAND_IN)
    run("systemctl", "restart", "allotd-agent")
    until(lambda: '"H100"' in run(ALLOTD, "nodes", "--json"))
    script = "cat /dev/nvidia0 /dev/nvidia1 2>&1; echo $CUDA_VISIBLE_DEVICES"
    own, other, visible = run(ALLOTD, "run", "--gpu", "1", "sh", "-c", script).splitlines()
    assert ("No such device" in own, "not permitted" in other, visible) == (True, True, "0")
    passed("a task can open only its own GPU")


def second_boot():
    until(is_ready)
    until(lambda: len(attempts("cut")) == 2)
    first, _ = attempts("cut")
    assert (first["status"], first["cause"] in ("reboot", "shutdown")) == ("failed", True), first
    memory_is_limited("after-reboot")
    passed(
        f"after a reboot the units are back, and a task that ended ({first['cause']}) is retried"
    )
    passed("all passed")


if __name__ == "__main__":
    os.environ |= CONNECTION | {"ALLOTD_TOKEN_FILE": str(ADMIN_TOKEN)}
    next_step = "poweroff"
    try:
        if ETC.exists():
            second_boot()
        else:
            first_boot()
            next_step = "reboot"
    except Exception:
        traceback.print_exc()
        print(run("journalctl", "--unit=allotd*", "--lines=15", "--output=cat"))
    run("systemctl", next_step)
