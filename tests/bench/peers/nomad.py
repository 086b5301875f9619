"""A Nomad server alone, with nodes that are registered over its RPC port.

It has no shares of a GPU, so it places by CPU and memory only. Tasks of one size are one job with
a count, which is its fastest form.
"""

import asyncio
import json
import socket
import time
import uuid
from collections import Counter

import msgpack

from tests.bench.figures import MIB
from tests.bench.peers.serving import post_all, serving
from tests.kubernetes.control_plane import free_port
from tests.support.outside import PEERS
from tests.support.processes import peak_memory

NEEDS = PEERS / "nomad/bin/nomad"


def server_command(folder, http, rpc):
    config = {
        "data_dir": str(folder / "data"),
        "bind_addr": "127.0.0.1",
        "advertise": dict.fromkeys(("http", "rpc", "serf"), "127.0.0.1"),
        "ports": {"http": http, "rpc": rpc, "serf": free_port()},
        "disable_update_check": True,
        "log_level": "WARN",
        "consul": {
            "address": f"127.0.0.1:{http}",  # Or it would look for a Consul agent elsewhere.
            "auto_advertise": False,
            "server_auto_join": False,
            "client_auto_join": False,
        },
        "server": {"enabled": True, "bootstrap_expect": 1, "min_heartbeat_ttl": "1h"},
    }
    (folder / "server.json").write_text(json.dumps(config))
    return [NEEDS, "agent", f"-config={folder / 'server.json'}"]


def node(row):
    cores = range(int(row["cpu_milli"]) // 1000)
    topology = {
        "Nodes": bytes([0]),
        "Distances": [bytes([10])],
        "Cores": [{"ID": core, "Grade": True, "BaseSpeed": 1000} for core in cores],
    }
    return {
        "ID": str(uuid.uuid4()),
        "SecretID": str(uuid.uuid4()),
        "Name": row["sn"],
        "Datacenter": "dc1",
        "Status": "ready",
        "Attributes": {"kernel.name": "linux", "nomad.version": "1.11.3", "driver.exec": "1"},
        "Drivers": {"exec": {"Detected": True, "Healthy": True}},
        "NodeResources": {
            "Processors": {"Topology": topology},
            "Memory": {"MemoryMB": int(row["memory_mib"])},
            "Disk": {"DiskMB": 10**7},
            "Networks": [{"Mode": "host", "Device": "lo", "IP": "127.0.0.1", "MBits": 1000}],
        },
    }


def register(port, nodes):
    with socket.create_connection(("127.0.0.1", port)) as link, link.makefile("rb", 0) as incoming:
        link.sendall(b"\x01")  # This selects plain RPC.
        replies = msgpack.Unpacker(incoming, raw=True, strict_map_key=False)
        for number, row in enumerate(nodes):
            header = {"ServiceMethod": "Node.Register", "Seq": number}
            body = {"Node": node(row), "Region": "global"}
            link.sendall(msgpack.packb(header) + msgpack.packb(body))
            error, _ = next(replies)[b"Error"], next(replies)
            assert not error, error


def jobs(tasks):
    sizes = Counter((max(int(t["cpu_milli"]), 1), max(int(t["memory_mib"]), 10)) for t in tasks)
    for number, ((cpu, memory), count) in enumerate(sizes.items()):
        task = {"Name": "main", "Driver": "exec", "Resources": {"CPU": cpu, "MemoryMB": memory}}
        group = {"Name": "main", "Count": count, "Tasks": [task]}
        yield json.dumps({"Job": {"ID": f"job-{number}", "Type": "batch", "TaskGroups": [group]}})


async def measure(folder, nodes, tasks):
    """From the first job's submission until no evaluation is pending."""
    port, rpc = free_port(), free_port()
    url = f"http://127.0.0.1:{port}/v1"
    async with serving(server_command(folder, port, rpc), folder, f"{url}/nodes") as (server, http):

        async def get(path, **query):
            async with http.get(f"{url}/{path}", params=query) as answer:
                return await answer.json()

        await asyncio.sleep(5)  # A new server needs a leader and a keyring first.
        register(rpc, nodes)
        began = time.monotonic()
        await post_all(http, f"{url}/jobs", jobs(tasks), clients=16)
        async with asyncio.timeout(600):
            while await get("evaluations", filter='Status == "pending"', per_page=1):  # noqa: ASYNC110
                await asyncio.sleep(0.1)
        seconds, peak = time.monotonic() - began, peak_memory(server)
        placed = len(await get("allocations", task_states="false"))
    return {"placed": placed, "per_second": placed / seconds, "peak_mib": peak / MIB}
