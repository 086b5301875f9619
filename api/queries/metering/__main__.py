"""The child. It reads a question, and writes the answer.

It is given the answer's media type. Given the index's path too, it sums from that.
Otherwise the question is followed by the log, twice.
"""

import gc
import os
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

import msgspec

from allotd.api.queries.index.usage import sum_usage
from allotd.events.record import decode_record
from allotd.projections.history.outages import Outages
from allotd.projections.history.usage import Corrections, Meter, Question, UsageView
from allotd.projections.views.usage import write_csv


class _Outline(msgspec.Struct, gc=False):
    """Enough of a record to pass over it, which is quicker than to decode it."""

    type: str
    archived: msgspec.Raw = msgspec.Raw()


def answer(lines: Iterator[bytes]) -> UsageView:
    question = msgspec.json.decode(next(lines), type=Question)
    outline = msgspec.json.Decoder(_Outline).decode
    corrections, wanted = Corrections(), {kind.TYPE for kind in Outages.TYPES}
    for line in islice(lines, question.seq):
        if (seen := outline(line)).type in wanted or seen.archived:
            corrections.apply(decode_record(line))
    meter, wanted = Meter(question, corrections), {kind.TYPE for kind in Meter.TYPES}
    for _ in range(question.seq):
        if outline(line := next(lines)).type in wanted:
            meter.apply(decode_record(line))
    return meter.finish()


def answer_from_index(path: str) -> UsageView:
    address = f"{Path(path).absolute().as_uri()}?mode=rw"  # So that a missing file is not made.
    with closing(sqlite3.connect(address, isolation_level=None, uri=True)) as db:
        db.execute("BEGIN")
        ((position,),) = db.execute("SELECT seq FROM position").fetchall()
        # It has its snapshot, so the index may move on.
        print(position, flush=True)
        return sum_usage(db, msgspec.json.decode(next(sys.stdin.buffer), type=Question))


if __name__ == "__main__":
    os.nice(10)
    gc.disable()
    try:
        view = answer_from_index(sys.argv[2]) if sys.argv[2:] else answer(sys.stdin.buffer)
        if sys.argv[1] == "text/csv":
            write_csv(view, sys.stdout)
        else:
            sys.stdout.buffer.write(msgspec.json.encode(view))
    except sqlite3.Error as error:
        sys.exit(f"allotd: the index can't be read, and will be rebuilt: {error}")
    except StopIteration:
        sys.exit("allotd: the daemon went away while usage was being summed")
