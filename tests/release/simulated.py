"""Freezes logs of thousands of decisions, with the states that this version derives from them."""

import asyncio
import json
import lzma

from allotd.events.record import decode_record
from allotd.projections.projection import Projection
from tests.daemon.server.writer.test_random_lives import after_a_history
from tests.faults.simulation import Simulation
from tests.support.replay import readable

_SEEDS = range(8)
_STATES = 4


def write(folder):
    folder.mkdir()
    for seed in _SEEDS:
        _freeze(folder, f"faults-{seed}", Simulation(seed).run().lines)
        _freeze(folder, f"lives-{seed}", asyncio.run(_random_life(seed)))


async def _random_life(seed):
    writer = (await after_a_history(seed)).writer
    return await writer.store.read(0, writer.state.seq)


def _freeze(folder, name, lines):
    state, states = Projection(), {}
    for record in map(decode_record, lines):
        state.apply(record)
        if (len(lines) - record.seq) % max(len(lines) // _STATES, 1) == 0:
            states[record.seq] = readable(state)
    (folder / f"{name}.jsonl.xz").write_bytes(lzma.compress(b"\n".join(lines) + b"\n"))
    (folder / f"{name}.states.json.xz").write_bytes(lzma.compress(json.dumps(states).encode()))
