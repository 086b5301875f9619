"""A site's config, accounts and history move to allotd, where the same lines do the same.

With a real Slurm the files are its own, and it is given each line too.
"""

import contextlib
import json
import subprocess
from pathlib import Path

import pytest

from allotd.events.hostlists import compress
from tests.slurm.conftest import REAL_SLURM, Shell
from tests.slurm.sites import Allotd, real_slurm, until
from tests.support.agents import public_folder

SAVED = Path(__file__).with_name("saved")
ACCOUNTS = (
    "add account phys fairshare=3 GrpTRES=gres/gpu=4",
    "add account hep parent=phys MaxWall=1:00:00 MaxJobs=1 GrpTRESMins=gres/gpu=6000",
    "add account bio",
    "add account closed",
    "add user nobody account=bio,hep,phys DefaultAccount=hep",
    "add user daemon account=closed",
)
HISTORY = (
    "JobID,User,Account,Partition,State,Submit,Start,End,NodeList,AllocTRES,Timelimit,ExitCode"
)


def take_from(slurm, folder):
    """Makes the real Slurm a site with accounts and limits, and saves what an admin would."""
    conf = Path(REAL_SLURM, "slurm/slurm.conf")
    for words in ACCOUNTS:
        slurm.attempt(f"sacctmgr -i {words}")
    slurm.ended(
        slurm.submit("--uid nobody -A hep -p gpu -t 9 --gres gpu:2 -o /dev/null", "sleep 2")
    )
    slurm(f"sacctmgr dump peer file={folder}/accounts.cfg")
    (folder / "history.txt").write_text(slurm(f"sacct -P -X -u nobody -o {HISTORY}"))
    return conf


@pytest.fixture(scope="module")
def moved(tmp_path_factory):
    with public_folder() as public, contextlib.ExitStack() as stack:
        folder, conf = SAVED, SAVED / "slurm.conf"
        if REAL_SLURM:
            folder = tmp_path_factory.mktemp("saved")
            conf = take_from(Shell(real_slurm(Path(REAL_SLURM)), public), folder)
        site = Allotd(tmp_path_factory.mktemp("site") / "data", public, stack)
        site.admin("import", folder / "history.txt", conf, folder / "accounts.cfg")
        yield site


@pytest.fixture
def there(moved, public):
    if moved.user != "nobody":
        pytest.skip("the site's user is nobody, whom only root can be")
    with contextlib.closing(Shell(moved, public)) as shell:
        yield shell


@pytest.mark.parametrize(
    ("flags", "queue", "shown", "nodes"),
    [
        ("-A hep -p gpu -N 2 -t 30", "phys.hep", "hep gpu 30:00", {"g1", "g2"}),
        ("-A phys -N 3", "phys", "phys all 2-00:00:00", {"c1", "g1", "g2"}),
        ("-A bio -p gpu -N 2", "bio", "bio gpu UNLIMITED", {"g1", "g2"}),
        ("-C ib -N 2", "phys.hep", "hep all 1:00:00", {"g1", "g2"}),
    ],
)
def test_a_line_lands_in_the_matching_queue_and_on_the_matching_nodes(
    there, flags, queue, shown, nodes
):
    job = there.submit(f"{flags} -o out", "scontrol show hostnames; sleep 600")
    there.await_queue(job, "%a %P %l", [shown])
    until(lambda: set(there.read("out").split()) == nodes)
    view = json.loads(there.site.admin("jobs", job, "--json"))
    assert (view["queue"], view["tasks"][0]["resources"]["memory"]) == (queue, 2**30)
    if REAL_SLURM:
        slurm = Shell(real_slurm(Path(REAL_SLURM)), there.folder)
        theirs = slurm.submit(f"--uid nobody {flags} -o /dev/null", "true")
        placed = "|".join([*shown.split()[:2], compress(sorted(nodes))])
        slurm.await_account(theirs, "Account,Partition,NodeList", [placed])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-A closed", "Invalid account"),
        ("-A unknown", "Invalid account"),
        ("-p hep", "Invalid partition"),
        ("-A hep -t 61", "over the 1h"),
        ("-A bio -t 3-0", "over the 2d"),
    ],
)
def test_what_slurm_would_not_run_is_refused(there, flags, cause):
    code, _, errors = there.attempt(f"sbatch {flags} --wrap true")
    assert (code, cause in errors) == (1, True), errors


@pytest.mark.parametrize(
    ("first", "second"), [("-A hep", "-A hep"), ("-A hep --gres gpu:3", "-A phys --gres gpu:2")]
)
def test_the_limits_hold(there, first, second):
    there.await_queue(running := there.submit(first, "sleep 600"), "%t", ["R"])
    there.await_queue(job := there.submit(second, "true"), "%r", ["QOSResourceLimit"])
    there(f"scancel {running}")
    assert there.ended(job) == "COMPLETED"


def test_a_job_that_waits_moves_to_another_account(there):
    job = there.submit("-H -A bio -t 5", "true")
    assert (
        "not among the submitters"
        in there.attempt(f"scontrol update JobId={job} Account=closed")[2]
    )
    there(f"scontrol update JobId={job} Account=phys")
    assert json.loads(there.site.admin("jobs", job, "--json"))["queue"] == "phys"


def test_the_history_is_charged_to_its_account(there):
    rows = json.loads(there.site.admin("usage", "--json"))["items"]
    assert any(
        (row["queue"], row["user"]) == ("phys.hep", "nobody") and row["gpu_hours"] for row in rows
    )


def test_partitions_and_accounts_are_shown_as_in_slurm(there):
    assert there.lines("sinfo -h -o '%P %l %N'") == [
        "all* 2-00:00:00 c1,g[1-2]",
        "gpu infinite g[1-2]",
    ]
    asked = {
        "show assoc where account=hep format=Account,User,MaxJobs,MaxWall,GrpTRESMins": [
            "hep||1|01:00:00|gres/gpu=6000",
            "hep|nobody|1|01:00:00|",
        ],
        "show account phys format=Account": ["phys"],
        "show user nobody format=User,DefaultAccount,AdminLevel": ["nobody|hep|None"],
        "list assoc user=daemon account=closed,bio format=account,qos": ["closed|normal"],
        "show qos format=name": ["normal"],
    }
    for words, expected in asked.items():
        assert there.lines(f"sacctmgr -nP {words}") == expected
        if REAL_SLURM:
            theirs = subprocess.check_output(
                [f"{REAL_SLURM}/slurm/bin/sacctmgr", "-nP", *words.split()], text=True
            )
            assert theirs.splitlines() == expected
    own = there.lines("sacctmgr -nP show users withassoc format=account where user=nobody")
    assert set(own) - {"default"} == {"bio", "hep", "phys"}
    shares = there.lines("sshare -nP -A phys,hep -o Account,User,RawShares,NormShares")
    assert [line.strip() for line in shares] == [
        "phys||3|0.500000",
        "phys|nobody|1|1.000000",
        "hep||1|1.000000",
        "hep|nobody|1|1.000000",
    ]
