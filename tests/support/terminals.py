"""A command on a terminal of its own, as a person would run it."""

import asyncio
import fcntl
import os
import re
import subprocess
import termios

from tests.support.processes import ALLOTD
from tests.support.waits import until


class Terminal:
    """Use it with `async with`."""

    def __init__(self, *arguments, env, program=ALLOTD, **options):
        self._master, slave = os.openpty()
        self.resize(24, 80)
        self.process = subprocess.Popen(
            [program, *arguments],
            **dict.fromkeys(("stdin", "stdout", "stderr"), slave),
            env=env,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            **options,
        )
        self._slave, self.screen = slave, b""

    async def __aenter__(self):
        asyncio.get_running_loop().add_reader(self._master, self._read)
        return self

    async def __aexit__(self, *_):
        asyncio.get_running_loop().remove_reader(self._master)
        self.process.kill()
        self.process.wait()
        os.close(self._master)
        os.close(self._slave)

    @property
    def is_raw(self):
        return not termios.tcgetattr(self._slave)[3] & termios.ICANON

    def type(self, text):
        os.write(self._master, text.encode())

    def resize(self, rows, columns):
        termios.tcsetwinsize(self._master, (rows, columns))

    async def expect(self, pattern):
        """Waits for it, and forgets all up to its end."""
        try:
            match = await until(lambda: re.search(pattern.encode(), self.screen))
        except AssertionError as error:
            error.add_note(f"the screen has {self.screen[-2000:]!r}")
            raise
        self.screen = self.screen[match.end() :]
        return match

    async def exit_code(self):
        return await asyncio.to_thread(self.process.wait, 30)

    def _read(self):
        self.screen += os.read(self._master, 2**16)
