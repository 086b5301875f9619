import asyncio
import contextlib
import os
import signal
import subprocess
from functools import partial

import pytest

from tests.kubernetes.control_plane import BIN, ControlPlane
from tests.kubernetes.objects import named
from tests.kubernetes.site import Bridge, Kubernetes, Refused
from tests.support.outside import IN_CI
from tests.support.processes import ALLOTD


@pytest.fixture(scope="package")
def plane(tmp_path_factory):
    if not (IN_CI or (BIN / "helm").exists()):
        pytest.skip("it needs Kubernetes' programs, which `make kubernetes` installs")
    with ControlPlane(tmp_path_factory.mktemp("kubernetes")) as plane:
        plane.start()
        yield plane


@pytest.fixture
def controllers(plane):
    process = plane.start_controllers()
    yield
    process.kill()


@pytest.fixture
async def kube(plane):
    async with Kubernetes(plane) as kube:
        await kube.clear()
        with contextlib.suppress(Refused):
            await kube.create(
                *(named("Namespace", name, {"team": name}) for name in ("vision", "speech")),
                named("PriorityClass", "high", value=100),
                named("PriorityClass", "patient", value=100, preemptionPolicy="Never"),
            )
        yield kube


@pytest.fixture
async def kubelets(kube):
    running = asyncio.create_task(kube.be_kubelets())
    yield
    running.cancel()


@pytest.fixture
async def bridges(kube, server):
    """Makes bridges. At the end none may have crashed, and the log must verify."""
    token, made = await server.issue("bridge", "bridge"), []

    def make(*flags, kubeconfig=None):
        made.append(Bridge(server, token, kubeconfig or kube.plane.bridge, *flags))
        return made[-1]

    yield make
    for bridge in made:
        await bridge.stop(signal.SIGKILL)
        print(bridge.log)
        assert "Traceback" not in bridge.log
    assert '"error"' not in server.log
    await asyncio.to_thread(verify, server)


def verify(server):
    run = partial(subprocess.run, check=True, env=os.environ | server.environment)
    checkpoint = server.data.with_name("checkpoint")
    checkpoint.write_bytes(run([ALLOTD, "log", "checkpoint"], stdout=subprocess.PIPE).stdout)
    proof = "--checkpoint", checkpoint, "--key", server.data / "checkpoint.pub"
    run([ALLOTD, "log", "verify", server.data, *proof])


@pytest.fixture
async def bridge(bridges):
    """One that has nothing to complain of."""
    yield (made := await bridges().start())
    assert made.warnings_are_expected or '"warning"' not in made.log
