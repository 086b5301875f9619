"""`python -m tests.stalls FIRST [LAST]` tries these seeds' cases, and prints what grew too fast."""

import argparse
import sys

from tests.stalls.cases import Case
from tests.stalls.growth import findings


def main():
    parser = argparse.ArgumentParser("python -m tests.stalls", description="Search for stalls.")
    parser.add_argument("first", type=int)
    parser.add_argument("last", type=int, nargs="?")
    parser.add_argument("--size", type=int, default=30, help="the smaller of the two sizes")
    arguments = parser.parse_args()
    last = arguments.first if arguments.last is None else arguments.last
    seeds, failed = range(arguments.first, last + 1), 0
    for seed in seeds:
        case = Case.drawn(seed)
        try:
            found = findings(case, arguments.size)
        except Exception as error:
            found = [f"{error!r:.300}"]
        if found:
            failed += 1
            print(f"seed {seed}: {case}", *found, sep="\n  ", flush=True)
    print(f"{len(seeds) - failed} of {len(seeds)} seeds passed")
    return 1 if failed else 0


sys.exit(main())
