"""Tests wait on conditions."""

import asyncio
import inspect
import time


async def until(condition, timeout=20):
    """What the function, plain or async, returns once that is true."""
    deadline, pause = time.monotonic() + timeout, 0.001
    while True:
        value = condition()
        if value := (await value if inspect.isawaitable(value) else value):
            return value
        assert time.monotonic() < deadline, f"still false after {timeout} s: {condition}"
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, 0.05)
