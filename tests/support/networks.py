"""Two machines on a network of their own, each a network namespace."""

import os
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from tests.support.outside import IN_CI


class Machine:
    """`prefix` runs a command on it. It lasts as long as `stack`, and the processes on it."""

    def __init__(self, address, stack):
        holding = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = stack.enter_context(subprocess.Popen(holding, **pipes))
        assert holder.stdout.readline(), "no network namespace could be made"
        self.address, self.pid = address, holder.pid
        self.prefix = "nsenter", f"--net=/proc/{holder.pid}/ns/net"

    def ip(self, *commands):
        script = "\n".join(commands).encode()
        subprocess.run([*self.prefix, "ip", "-batch", "-"], input=script, check=True)


@contextmanager
def two_machines():
    if os.getuid() and not IN_CI:
        pytest.skip("only root can make a network namespace")
    with ExitStack() as stack:
        machines = first, second = Machine("192.0.2.1", stack), Machine("192.0.2.2", stack)
        first.ip(f"link add eth0 type veth peer name eth0 netns {second.pid}")
        for each in machines:
            address = f"address add {each.address}/24 dev eth0"
            each.ip(address, "link set eth0 up", "link set lo up", "route add default dev eth0")
        yield machines
