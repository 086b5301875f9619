"""The child. It reads a question and then the log twice, a line each, and writes the answer."""

import gc
import os
import sys
from collections.abc import Iterator
from itertools import islice

import msgspec

from allotd.events.record import decode_record
from allotd.projections.history.outages import Outages
from allotd.projections.history.usage import Corrections, Meter, Question, UsageView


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


if __name__ == "__main__":
    os.nice(10)
    gc.disable()
    try:
        sys.stdout.buffer.write(msgspec.json.encode(answer(sys.stdin.buffer)))
    except StopIteration:
        sys.exit("allotd: the daemon went away while usage was being summed")
