"""Durable writes of 300 bytes to etcd, through its JSON gateway. The keys count up."""

from msgspec.json import encode

from tests.bench.load import timed
from tests.bench.peers.serving import post_all, serving
from tests.kubernetes.control_plane import BIN, etcd_flags, free_port

NEEDS = BIN / "etcd"


def transaction(first, size):
    puts = ({"key": b"%012d" % n, "value": b"x" * 300} for n in range(first, first + size))
    return encode({"success": [{"requestPut": each} for each in puts]})


async def measure(folder, writes, size, clients):
    url = f"http://127.0.0.1:{free_port()}"
    command = [NEEDS, *etcd_flags(folder, url), "--max-txn-ops=1000"]
    bodies = [transaction(first, size) for first in range(0, writes, size)]
    async with serving(command, folder, f"{url}/health") as (_, http):
        seconds = await timed(post_all(http, f"{url}/v3/kv/txn", bodies, clients))
    return {"a_request": size, "per_second": writes / seconds}
