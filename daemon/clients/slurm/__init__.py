"""Slurm's commands, as clients of the public API.

Tools call them in loops, so only `steps` and `salloc` may import asyncio, aiohttp or msgspec.
"""
