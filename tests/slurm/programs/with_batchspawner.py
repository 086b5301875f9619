"""Starts, polls and stops a user's server as JupyterHub does, which needs only its spawner."""

import asyncio
import getpass
import time
from pathlib import Path
from types import SimpleNamespace

from batchspawner import SlurmSpawner
from jupyterhub.objects import Hub, Server


def token_of_server():
    while not (Path("up").exists() and (text := Path("up").read_text())):
        time.sleep(0.1)
    return text.strip()


async def main():
    user = SimpleNamespace(name=getpass.getuser(), id=1, url="/user/a/")
    spawner = SlurmSpawner(
        user=user,
        hub=Hub(),
        api_token="for-the-hub",
        oauth_client_id="a",
        exec_prefix="",
        cmd=["sh -c 'echo $JUPYTERHUB_API_TOKEN > up; sleep 600'"],
        batchspawner_singleuser_cmd="",
        req_homedir=str(Path.cwd()),
        req_partition="gpu",
        req_memory="100M",
        req_nprocs="2",
        req_runtime="10:00",
        env_keep=["PATH", "ALLOTD_URL", "ALLOTD_TOKEN"],
    )
    spawner.server, spawner.db = Server(), SimpleNamespace(commit=lambda: None)
    starting = asyncio.ensure_future(spawner.start())
    token = await asyncio.to_thread(token_of_server)
    spawner.port = 8888  # The server tells the hub its port.
    print(*await starting, token, await spawner.poll())
    await spawner.stop()
    print(await spawner.poll())


asyncio.run(main())
