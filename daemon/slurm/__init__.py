"""Slurm's commands, as clients of the public API.

Tools call them in loops, so only `steps` may import asyncio, aiohttp or msgspec.
"""
