"""Real Unix users on a login machine. Their accounts exist only in a mount namespace."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.release.wheel import run
from tests.slurm.sites import installed_for_all, until
from tests.support.agents import QUIET_NODE, environment, kill_tasks, public_folder
from tests.support.processes import ALLOTD

pytestmark = pytest.mark.skipif(os.getuid() != 0, reason="only root can be several Unix users")

UIDS = {"ada": 61001, "bo": 61002, "cy": 61003, "ci": 61004, "dee": 61005, "service": 961}
GROUPS = "seeing:x:61100:ada,dee\nops:x:61101:cy\n"
CONFIG = """
admins: ["@ops"]
groups: {hearing: [bo]}
pools:
  - {name: debug, nodes: [g2], dedicated: true, max_time_limit: 30m}
  - {name: large, nodes: [g1], queues: [vision, speech]}
queues:
  - {name: vision, submitters: ["@seeing"], default_memory: {cpu: 100Mi}}
  - {name: speech, submitters: ["@hearing"]}
  - {name: builds, submitters: [ci]}
"""


class Machine:
    def __init__(self, folder, public, stack):
        self.public, self._data, self._stack = public, folder / "data", stack
        self.key = self._data / "checkpoint.pub"
        people = "".join(f"{n}:x:{uid}:{uid}::{public}/{n}:/bin/sh\n" for n, uid in UIDS.items())
        (public / "passwd").write_text(Path("/etc/passwd").read_text() + people)
        (public / "group").write_text(Path("/etc/group").read_text() + GROUPS)
        for name, uid in UIDS.items():
            (public / name).mkdir(0o700)
            os.chown(public / name, uid, uid)
        mounts = [f"mount --bind {public}/{each} /etc/{each}" for each in ("passwd", "group")]
        script = " && ".join([*mounts, "mount -t tmpfs none /run", "echo", "exec sleep infinity"])
        holder = self._start("unshare", "--mount", "sh", "-c", script, stdout=subprocess.PIPE)
        assert holder.stdout.readline()
        self._enter = ["nsenter", "-t", str(holder.pid), "-m"]
        program = installed_for_all(public)
        run(program, "slurm", "link", public / "bin")
        (public / "bin/allotd").symlink_to(program)
        (folder / "config.yaml").write_text(CONFIG)
        self.serve("serve", "--listen", "127.0.0.1:0", "--config", folder / "config.yaml")
        until((self._data / "admin.token").exists)
        stack.callback(kill_tasks, self._data)
        for node in ("g1", "g2"):
            self.serve("agent", "--node", node, "--cpu=4", *QUIET_NODE)
        self.start_service()
        until(lambda: len(json.loads(self.admin("nodes", "--json"))) == 2)

    def serve(self, *words):
        env = environment(ALLOTD_DATA=str(self._data))
        return self._start(*self._enter, ALLOTD, *words, "--log-level=error", env=env)

    def start_service(self):
        self.service = self.serve("login-service")
        until(lambda: self.attempt("bo", "allotd nodes")[0] == 0)

    def admin(self, *words):
        return run(*self._enter, ALLOTD, *words, env=environment(ALLOTD_DATA=str(self._data)))

    def attempt(self, user, line, groups="--init-groups", **variables):
        home, ids = self.public / user, [f"--re{kind}id={UIDS.get(user, 0)}" for kind in "ug"]
        env = {"PATH": f"{self.public}/bin:/usr/bin:/bin", "HOME": str(home), **variables}
        command = [*self._enter, "setpriv", *ids, groups, "sh", "-c", f"cd 2>/dev/null; {line}"]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
        return done.returncode, done.stdout.strip(), done.stderr

    def __call__(self, user, line, **options):
        code, out, errors = self.attempt(user, line, **options)
        assert code == 0, errors
        return out

    def refused(self, user, line, **options):
        code, out, errors = self.attempt(user, line, **options)
        assert code, out
        assert "Traceback" not in errors
        return errors

    def job(self, name):
        return json.loads(self.admin("jobs", name, "--json"))

    def _start(self, *command, **options):
        process = subprocess.Popen(command, **options)
        self._stack.callback(process.communicate)
        self._stack.callback(process.kill)
        return process


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    with public_folder() as public, contextlib.ExitStack() as stack:
        yield Machine(tmp_path_factory.mktemp("login"), public, stack)


def test_a_user_types_sbatch_and_the_job_runs_as_them_in_their_labs_queue(machine):
    number = machine("ada", "sbatch --parsable --wait -o out --wrap 'id -un; srun id -un'")
    assert machine("ada", "cat out").split() == ["ada", "ada"]
    job = machine.job(number)
    assert (job["user"], job["queue"]) == ("ada", "vision")
    assert job["tasks"][0]["resources"]["memory"] == 100 * 2**20
    assert machine("bo", f"sacct -nPX -a -j {number} -o User,Account") == "ada|vision"


def test_commands_add_nothing_to_the_log(machine):
    def sign_ins():
        return machine.admin("log", "export").count('"user.signed_in"')

    machine("ada", "squeue")
    before = sign_ins()
    machine("ada", "squeue; allotd jobs; sinfo; allotd queues")
    assert sign_ins() == before > 0


def test_nothing_that_a_user_sets_makes_them_another(machine):
    posing = {"USER": "ada", "LOGNAME": "ada", "SUDO_USER": "ada", "ALLOTD_USER": "ada"}
    assert machine("bo", "allotd run id -un", **posing) == "bo"
    assert "Invalid account" in machine.refused("bo", "sbatch -A vision --wrap true", **posing)
    assert "Invalid account" in machine.refused("bo", "sbatch -A nosuch --wrap true")
    assert "Invalid account" in machine.refused("bo", "sbatch -p vision --wrap true")
    spec = '{"user": "ada", "tasks": [{"resources": {}}]}'
    assert "only an admin" in machine.refused("bo", f"echo '{spec}' > j.json; allotd submit j.json")
    assert "not among" in machine.refused(
        "ada", "allotd run --queue vision id", groups="--clear-groups"
    )


@pytest.mark.parametrize("user", ["root", "service"])
def test_nothing_vouches_for_root_or_a_system_account(machine, user):
    assert "nothing vouches" in machine.refused(user, "allotd jobs")


def test_only_those_whom_the_config_lists_are_admins(machine):
    assert "role submitter" in machine.refused("ada", "allotd token list")
    assert "login" in machine("cy", "allotd token list")
    assert machine("cy", "allotd run --queue speech id -un") == "cy"


def test_a_user_gets_nothing_of_a_token_that_has_their_name(machine):
    token = json.loads(machine.admin("token", "ci", "--role=submitter", "--json"))
    url = token["command"].partition("ALLOTD_URL=")[2].split()[0]
    held = "sbatch --parsable --hold -A builds --wrap true"
    number = machine("ci", held, ALLOTD_URL=url, ALLOTD_TOKEN=token["token"])
    assert "means a token of that name" in machine.refused("ci", held)
    assert "belongs to" in machine.refused("ci", f"allotd cancel {number}")


def test_a_debug_job_starts_at_once_in_its_pool_and_evicts_nobody(machine):
    filling = [machine("ada", "sbatch --parsable -c4 --wrap 'sleep 600'") for _ in range(2)]
    until(lambda: machine("ada", "squeue -h -u ada -t R -o %N") == "g1")
    assert machine("bo", "srun -p debug -A speech sh -c 'echo $ALLOTD_NODE'") == "g2"
    assert sorted(machine("ada", "squeue -h -u ada -o %T").split()) == ["PENDING", "RUNNING"]
    assert "over the 30m" in machine.refused("bo", "sbatch -p debug -t 60 --wrap true")
    assert "Invalid account" in machine.refused("ci", "sbatch -p large --wrap true")
    assert "debug 30:00 g2" in machine("bo", "sinfo -h -o '%P %l %N'").splitlines()
    machine("ada", f"scancel {' '.join(filling)}")


def test_disabling_ends_every_way_in_and_holds_what_waits(machine):
    token = json.loads(machine.admin("token", "--user=dee", "--json"))
    url = token["command"].partition("ALLOTD_URL=")[2].split()[0]
    inside = "until [ -e go ]; do sleep 0.1; done; sbatch --wrap true; touch tried; sleep 600"
    running = machine("dee", f"sbatch --parsable -p debug -o out --wrap '{inside}'")
    waiting = machine("dee", "sbatch --parsable -b now+600 --wrap true")
    until(lambda: machine.job(running)["status"] == "running")

    assert f"still running: {machine.job(running)['id']}" in machine.admin("user", "disable", "dee")
    assert "dee is disabled" in machine.refused("dee", "squeue")
    assert "disabled" in machine.refused(
        "dee", "squeue", ALLOTD_URL=url, ALLOTD_TOKEN=token["token"]
    )
    machine("dee", "touch go; until [ -e tried ]; do sleep 0.1; done")
    assert "Submitted" not in machine("dee", "cat out")
    assert "dee is disabled" in machine.admin("why", waiting)
    assert machine.job(running)["status"] == "running"

    machine.admin("user", "enable", "dee")
    assert not machine.job(waiting)["held"]
    machine("dee", f"scancel {running} {waiting}")


def test_jobs_go_on_while_the_service_is_down_and_the_message_names_it(machine):
    script = "until [ -e go ]; do sleep 0.1; done; srun id -un"
    number = machine("bo", f"sbatch --parsable -p debug -o out --wrap '{script}'")
    machine.service.kill()
    machine.service.wait()
    assert "login service at /run/allotd/login.sock is down" in machine.refused("bo", "squeue")
    machine("bo", "touch go")
    until(lambda: machine.job(number)["status"] == "succeeded")
    assert machine("bo", "cat out") == "bo"
    machine.start_service()


def test_ssh_scp_and_rsync_reach_ones_own_task_and_nobody_elses(machine):
    machine("ada", "allotd run -d --name edit --pool debug --env MARK=inside sleep 600")
    until(lambda: machine.job("edit")["status"] == "running")
    for user in ("ada", "bo"):
        machine(user, "mkdir -p .ssh && allotd ssh --config > .ssh/config")
    asked = "'id -un; echo $MARK $ALLOTD_JOB; exit 3'"
    assert machine.attempt("ada", f"allotd ssh edit {asked}")[:2] == (3, "ada\ninside edit")
    assert machine("ada", "ssh -tt edit.allotd tty").startswith("/dev/pts/")
    assert machine("ada", "echo 'echo $MARK' | ssh edit.allotd") == "inside"

    there = machine("ada", "ssh edit.allotd 'echo $TMPDIR'")
    machine("ada", f"head -c 20000000 /dev/urandom > big && scp big edit.allotd:{there}/a")
    machine("ada", f"rsync edit.allotd:{there}/a b && rsync -e 'allotd ssh' b edit:{there}/c")
    machine("ada", f"scp -O edit.allotd:{there}/c d && cmp big d")

    serving = "import socket; s = socket.create_server(('127.0.0.1', 0)); print(s.getsockname()[1], flush=True); s.accept()[0].send(b'hi')"  # noqa: E501
    machine("ada", f'echo "{serving}" > serve.py')
    reaching = "ssh edit.allotd python3 serve.py | (read port; ssh -W localhost:$port edit.allotd </dev/null)"  # noqa: E501
    assert machine("ada", reaching) == "hi"

    for line in ("allotd ssh edit id", "ssh edit.allotd id", f"scp edit.allotd:{there}/a ."):
        assert "belongs to ada" in machine.refused("bo", line)
    machine("ada", "allotd cancel edit")


def test_the_log_of_all_that_verifies(machine):
    machine("ada", "allotd run --pool debug true")
    log, checkpoint = machine.public / "log.ndjson", machine.public / "checkpoint"
    log.write_text(machine.admin("log", "export", "--checkpoint", checkpoint).strip() + "\n")
    machine.admin("log", "verify", log, "--checkpoint", checkpoint, "--key", machine.key)
