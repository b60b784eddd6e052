"""`exec --live` on 16 peers beside clush: how late a line is printed, and how many lines a second.

python benchmarks/live.py [--lines N]
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from harness import P2PMR, fair_environment, print_comparisons, print_table, time_command

import p2pmr

SIZE = 16
TICKS = 20
TICKER = f"sleep 1; for _ in $(seq {TICKS}); do date +%s.%N; sleep 0.2; done"


def delays(command: Sequence[str | Path]) -> list[float]:
    """For each line, the seconds from the time that it holds to when it was read here."""
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as run:
        found = [time.time() - float(line.split()[1]) for line in run.stdout]
    assert (run.returncode, len(found)) == (0, SIZE * TICKS)
    return found


def check_numbers(output: Path, count: int) -> None:
    """Every peer has printed the numbers from 1 to `count`, in order."""
    last: defaultdict[bytes, int] = defaultdict(int)
    with output.open("rb") as lines:
        for peer, number in map(bytes.split, lines):
            last[peer] += 1
            assert int(number) == last[peer]
    assert list(last.values()) == [count] * SIZE


def main(count: int) -> None:
    with fair_environment() as scratch, p2pmr.LocalPool(SIZE) as pool:
        output = scratch / "output"
        ours = [*P2PMR, "exec", "--peer", pool.addresses[0], "--no-stdin", "--live", "--shell", "--"]
        theirs = [Path(sys.executable).with_name("clush"), "-n", "-R", "exec", "-w", f"p[0-{SIZE - 1}]"]
        (ticker := scratch / "ticker").write_text(TICKER)  # in a file, since clush gives % a meaning
        late = [delays([*tool, f"sh {ticker}"]) for tool in (ours, theirs)]
        rows = []
        for work, script, lines in [
            ("`seq`", f"seq {count}", count),
            ("a loop of `echo`", f"for n in $(seq {count // 10}); do echo $n; done", count // 10),
        ]:
            seconds = []
            for tool in (ours, theirs):
                seconds.append(time_command([*tool, script], output))
                check_numbers(output, lines)
            rows.append((f"{SIZE * lines:,} lines from {work}", seconds[0], "`clush -R exec`", seconds[1]))
    print_comparisons(rows)
    print()
    print_table(
        ["The delay of a line, ms", "p2pmr", "`clush -R exec`"],
        [
            ["median", *(1000 * statistics.median(each) for each in late)],
            ["the longest", *(1000 * max(each) for each in late)],
        ],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=40_000, help="from each peer")
    main(parser.parse_args().lines)
