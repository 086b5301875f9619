"""The child. It reads a question, and writes the answer.

It is given the answer's media type. Given the index's path too, it sums from that.
Otherwise the question is followed by the log, from which it makes an index of its own.
"""

import gc
import os
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import msgspec

from allotd.api.queries.index.tables import Tables, records_in
from allotd.api.queries.index.usage import sum_usage
from allotd.projections.history.usage import Question, UsageView
from allotd.projections.views.usage import write_csv

_PAGE_RECORDS = 10_000


def answer(lines: Iterator[bytes]) -> UsageView:
    question = msgspec.json.decode(next(lines), type=Question)
    with closing(Tables(None)) as tables:
        while left := question.seq - tables.seq:
            page = [next(lines) for _ in range(min(left, _PAGE_RECORDS))]
            tables.apply(records_in(page), tables.seq + len(page), page[-1])
        return sum_usage(tables.select, question)


def answer_from_index(path: str) -> UsageView:
    address = f"{Path(path).absolute().as_uri()}?mode=rw"  # So that a missing file is not made.
    with closing(sqlite3.connect(address, isolation_level=None, uri=True)) as db:
        db.execute("BEGIN")
        ((position,),) = db.execute("SELECT seq FROM position").fetchall()
        # It has its snapshot, so the index may move on.
        print(position, flush=True)
        return sum_usage(db.execute, msgspec.json.decode(next(sys.stdin.buffer), type=Question))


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
