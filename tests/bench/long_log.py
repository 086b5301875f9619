"""A log of any length, with a steady amount of live work, written straight to a data folder."""

import itertools
import time
from datetime import UTC, datetime

from allotd.events.log import Entry
from allotd.events.log.folder import drafting
from allotd.events.log.sqlite import LOG_FILE, SqliteStore
from allotd.events.log.store import closing_store

NODES = 1000
LIVE_JOBS = 5000
SECONDS_APART = 0.05
LATE_SECONDS = 120

_SIZE = '{"cpu":2,"memory":4294967296}'
_CONFIG = '{"actions":[],"retention":"never"}'


def events(now):
    """`(source, type, subject, data, seconds late)` without end. `now()` is the log's time."""
    yield "admin", "config.changed", "cluster", _CONFIG, 0
    for n in range(NODES):
        yield "agent", "node.registered", f"n{n}", '{"capacity":{"cpu":64,"memory":"256Gi"}}', 0
    for n in itertools.count():
        job, node = f"job-{n:08}", f"n{n % NODES}"
        placement = f'{{"id":"{job}/0","task":"0","index":0,"node":"{node}","resources":{_SIZE}}}'
        yield "admin", "job.submitted", job, f'{{"tasks":[{{"resources":{_SIZE}}}]}}', 0
        yield "allotd", "job.admitted", job, "{}", 0
        yield "allotd", "job.placed", job, f'{{"allocations":[{placement}]}}', 0
        yield "agent", "allocation.status", f"{job}/0", '{"status":"running"}', 0
        resized = f'{{"node":"{node}","resources":{{"cpu":{n % 7 + 1}}}}}'
        yield "agent", "allocation.reported", f"{node}/system", resized, LATE_SECONDS * (n % 9 == 0)
        if n >= LIVE_JOBS:
            yield from _retire(f"job-{n - LIVE_JOBS:08}", f"n{(n - LIVE_JOBS) % NODES}", now())


def _retire(job, node, at):
    yield "agent", "allocation.ended", f"{job}/0", '{"outcome":"succeeded","exit_code":0}', 0
    yield "allotd", "job.finished", job, '{"status":"succeeded"}', 0
    where = f'"resources":{_SIZE},"node":"{node}","job":"{job}","task":"0","index":0'
    yield "allotd", "allocation.archived", f"{job}/0", f'{{"status":"succeeded",{where}}}', 0
    end = f'{{"status":"succeeded","finished":"{at}","allocations":["{job}/0"]}}'
    yield "allotd", "job.archived", job, end, 0


def spell(instant):
    return datetime.fromtimestamp(instant, UTC).isoformat()[:-6] + "Z"


async def write_log(folder, size):
    """Gives the time of seq 0. The log ends about now."""
    start = round(time.time() - size * SECONDS_APART)
    recorded, page = spell(start), []
    folder.mkdir()
    with drafting(folder / LOG_FILE) as commit:
        async with closing_store(await SqliteStore.start_draft(commit)) as store:
            first = itertools.islice(events(lambda: recorded), size)
            for seq, (source, kind, subject, data, late) in enumerate(first, 1):
                recorded = spell(start + seq * SECONDS_APART)
                happened = spell(start + seq * SECONDS_APART - late) if late else recorded
                line = (
                    f'{{"seq":{seq},"id":"{seq:09}","source":"{source}","type":"{kind}",'
                    f'"subject":"{subject}","time":"{happened}","recorded":"{recorded}",'
                    f'"principal":"{source}","data":{data}}}'
                )
                page.append(Entry(seq, source, f"{seq:09}", subject, kind, line.encode()))
                if len(page) == 5000 or seq == size:
                    await store.append(page)
                    page = []
    return start
