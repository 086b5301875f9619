"""Work on a frozen copy of this process's memory, while the process carries on."""

import asyncio
import gc
import io
import os
import signal
from collections.abc import Callable
from typing import NoReturn

_CHILD_SECONDS = 600


async def in_fork(produce: Callable[[], bytes]) -> bytes:
    """What `produce` returns in a child, forked before this first yields.

    It must only compute: the child has none of this process's threads or files.
    """
    reading, writing = os.pipe()
    with io.FileIO(reading) as pipe:
        try:
            if not (child := os.fork()):
                _be_child(produce, writing)
        finally:
            os.close(writing)
        collecting = asyncio.ensure_future(asyncio.to_thread(pipe.readall))
        try:
            content = await asyncio.shield(collecting)
        except asyncio.CancelledError:
            os.kill(child, signal.SIGKILL)
            await collecting
            raise
        finally:
            _, status = await asyncio.to_thread(os.waitpid, child, 0)
    if status:
        raise ChildProcessError(f"the child ended with {os.waitstatus_to_exitcode(status)}")
    return content


def _be_child(produce: Callable[[], bytes], writing: int) -> NoReturn:
    try:
        gc.disable()  # A collection would copy every page, and might run finalizers.
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM):
            signal.signal(number, signal.SIG_DFL)
        signal.alarm(_CHILD_SECONDS)
        # The folder's lock and the listening socket must not outlive a daemon that is killed.
        os.dup2(writing, 3)
        os.closerange(4, os.sysconf("SC_OPEN_MAX"))
        with open(3, "wb") as pipe:
            pipe.write(produce())
        os._exit(0)
    except Exception as error:
        os.write(2, f"allotd: a background copy failed: {error!r}\n".encode())
    finally:
        os._exit(1)
