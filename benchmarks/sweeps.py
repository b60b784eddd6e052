"""`p2pmr.map` beside Dask, joblib and `multiprocessing.Pool`, each timed as a whole command.

python benchmarks/sweeps.py [--scale 0.1]
"""

import argparse
import hashlib
import sys
from functools import partial
from pathlib import Path

from harness import fair_environment, interleaved, print_comparisons, time_command

PROGRAM = """
import hashlib, os, time

def quick(x):
    return x * x

def slow(x):
    until = time.process_time() + 0.05
    while time.process_time() < until:
        pass
    return x * x

def uneven(x):
    return slow(x) if x < {count} // 200 else quick(x)

if __name__ == "__main__":
    f, items = {function}, range({count})
    {call}
    print(hashlib.sha256(repr(results).encode()).hexdigest())
"""
_JOBLIB = "import joblib; {}results = joblib.Parallel(n_jobs=-1)(joblib.delayed(f)(x) for x in items)"
# Each run has a new name or folder, so nothing is found kept.
CALLS = {
    "p2pmr": "import p2pmr; results = p2pmr.map(f, items)",
    "named": "import p2pmr; results = p2pmr.map(f, items, name=os.urandom(8).hex())",
    "Dask's `Client.map`": "import distributed; client = distributed.Client(host='127.0.0.1', "
    "dashboard_address=None); results = client.gather(client.map(f, items)); client.close()",
    "joblib": _JOBLIB.format(""),
    "joblib with `Memory`": _JOBLIB.format(
        "f = joblib.Memory(f'{__file__}-{os.urandom(8).hex()}', verbose=0).cache(f); "
    ),
    "`multiprocessing.Pool`": "import multiprocessing; results = multiprocessing.Pool().map(f, items)",
}


def main(scale: float, scratch: Path) -> None:
    def seconds(call: str, function: str, count: int) -> float:
        program, output = scratch / "sweep.py", scratch / "output"
        program.write_text(PROGRAM.format(function=function, count=count, call=CALLS[call]))
        took = time_command([sys.executable, program], output, runs=1)
        squares = hashlib.sha256(repr([x * x for x in range(count)]).encode()).hexdigest()
        assert output.read_text().strip() == squares, f"{call} gives other results"
        return took

    many, few, rows = round(10_000 * scale), round(100 * scale), []
    pool = "`multiprocessing.Pool`"
    for work, function, count, call, others in (
        ("quick items", "quick", many, "p2pmr", ["Dask's `Client.map`", "joblib", pool]),
        ("quick items, with a `name`", "quick", many, "named", ["joblib with `Memory`"]),
        ("items of 50 ms", "slow", few, "p2pmr", [pool, "joblib"]),
        ("items, the first 0.5% of 50 ms", "uneven", many, "p2pmr", [pool, "joblib"]),
    ):
        times = interleaved({each: partial(seconds, each, function, count) for each in (call, *others)})
        rows += [(f"`map` of {count:,} {work}", times[call], other, times[other]) for other in others]
    print_comparisons(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--scale", type=float, default=1.0, help="of the number of items")
    with fair_environment() as folder:
        main(parser.parse_args().scale, folder)
