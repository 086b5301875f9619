"""What the benchmarks share: their flags, and how they print."""

import argparse
import json
from statistics import median, quantiles

MIB = 2**20


def parser_of(description, quick="small sizes, to see that it runs"):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help=quick)
    return parser


def is_quick(description):
    return parser_of(description).parse_args().quick


def show(measurement, **figures):
    rounded = {name: round(v, 3) if isinstance(v, float) else v for name, v in figures.items()}
    print(json.dumps({"measurement": measurement, **rounded}), flush=True)


def spread(seconds):
    """The figures that describe a list of waits."""
    seconds = seconds * 2 if len(seconds) == 1 else seconds  # `quantiles` needs two.
    return {
        "median_ms": 1000 * median(seconds),
        "p99_ms": 1000 * quantiles(seconds, n=100, method="inclusive")[98],
        "worst_ms": 1000 * max(seconds),
    }
