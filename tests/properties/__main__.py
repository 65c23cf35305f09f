"""Runs many cases: `python -m tests.properties --cases 10000`. Exits 1 if any breaks a promise.

A seed fixes the plans and the decisions. Threads decide which save a crash falls on, so a failure may need a few tries.
"""

import argparse
import gc
import os
import signal
import sys
import time
from collections import Counter

from tests.properties.case import Case


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first case")
    options = parser.parse_args()
    os.environ["LANGSMITH_TRACING"] = "false"
    signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # So that a background run can be ended with its count.
    gc.set_threshold(50_000)  # By default, collecting takes a sixth of the time.
    seen, failed, count = Counter(), 0, 0
    try:
        for seed in range(options.first, options.first + options.cases):
            case = Case(seed)
            try:
                broken = case.run()
            except Exception as error:
                broken = [f"raised {error!r}"]
            count, failed, seen = count + 1, failed + bool(broken), seen + case.oracle.seen
            if broken:
                print(f"seed {seed}: {'; '.join(dict.fromkeys(broken))}", flush=True)
            if count % 250 == 0:
                print(f"{count:,} cases so far", flush=True)
    finally:
        print(f"{count:,} cases, {failed:,} failed, {time.process_time():.0f} s of CPU")
        print(", ".join(f"{name}: {times:,}" for name, times in sorted(seen.items())))
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
