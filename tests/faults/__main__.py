"""`python -m tests.faults FIRST [LAST]` runs these seeds. `--log` also prints each one's log."""

import argparse
import signal
import sys
import traceback

from tests.faults.broken import Broken
from tests.faults.simulation import Simulation

_HUNG_CPU_SECONDS = 20


def give_up(*_):
    raise Broken(f"the seed has not ended after {_HUNG_CPU_SECONDS} s of CPU")


def main():
    parser = argparse.ArgumentParser("python -m tests.faults", description="Simulate faults.")
    parser.add_argument("first", type=int)
    parser.add_argument("last", type=int, nargs="?")
    parser.add_argument("--log", action="store_true", help="print each seed's log and traceback")
    arguments = parser.parse_args()
    last = arguments.first if arguments.last is None else arguments.last
    seeds, failed = range(arguments.first, last + 1), 0
    signal.signal(signal.SIGVTALRM, give_up)
    for seed in seeds:
        signal.setitimer(signal.ITIMER_VIRTUAL, _HUNG_CPU_SECONDS)
        simulation = Simulation(seed)
        try:
            simulation.run()
        except Exception as error:
            failed += 1
            print(f"seed {seed} at {simulation.world.time():.1f} s: {error!r:.300}", flush=True)
            if arguments.log:
                traceback.print_exc()
        if arguments.log:
            print(*map(bytes.decode, simulation.lines), sep="\n")
        if seed % 500 == 0 and seed != seeds[0]:
            print(f"up to seed {seed}: {failed} failed", file=sys.stderr, flush=True)
    print(f"{len(seeds) - failed} of {len(seeds)} seeds passed")
    return 1 if failed else 0


sys.exit(main())
