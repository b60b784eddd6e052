"""`exec --live` and `grep --follow` on 16 peers beside clush: how late a line is, and lines a second.

python benchmarks/live.py [--lines N]
"""

import argparse
import os
import signal
import socket
import statistics
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from fleet import Fleet, wait_until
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


def following_delays(command: Sequence[str | Path], logs: list[Path]) -> list[float]:
    """Adds lines to the logs while the command follows them, and returns the delay of each."""
    greeted, found = set(), []

    def read() -> None:
        for line in run.stdout:
            peer, *_, word = line.split()
            greeted.add(peer) if word == b"hello" else found.append(time.time() - float(word))

    def add(log: Path, text: object) -> None:
        with log.open("a") as file:
            print(text, file=file)

    def greet() -> bool:
        for log in logs:
            add(log, "hello")
        time.sleep(0.2)
        return len(greeted) == SIZE

    quiet = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True, **quiet) as run:
        try:
            threading.Thread(target=read, daemon=True).start()
            wait_until(greet)
            time.sleep(4)  # so that the first lines find the peers idle
            for log in logs * TICKS:
                add(log, time.time())
                time.sleep(0.2 / SIZE)
            wait_until(lambda: len(found) == SIZE * TICKS)
        finally:
            os.killpg(run.pid, signal.SIGINT)
    return found


def follow_beside_clush(scratch: Path, clush: Sequence[str | Path]) -> list[list[float]]:
    logs = [scratch / f"p{number}" / "log" for number in range(SIZE)]
    with socket.create_server(("127.0.0.1", 0)) as free:
        entry = f"127.0.0.1:{free.getsockname()[1]}"
    with Fleet(scratch) as fleet:
        for log in logs:
            log.parent.mkdir()
            log.touch()
            place = ["--listen", entry] if log is logs[0] else ["--listen", "127.0.0.1:0", "--join", entry]
            fleet.start(log.parent.name, *place, "--data-dir", str(log.parent))
        wait_until(lambda: all(map(fleet.is_ready, fleet.processes)))
        members = [*P2PMR, "members", "--peer", entry]
        wait_until(lambda: subprocess.check_output(members).count(b"alive") == SIZE)
        ours = following_delays([*P2PMR, "run", "--peer", entry, "grep", "--follow", ".", "log"], logs)
    return [ours, following_delays([*clush, f"tail -n0 -F {scratch}/%h/log"], logs)]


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
        late += follow_beside_clush(scratch, theirs)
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
        ["The delay of a line, ms", "`exec --live`", "`clush -R exec`", "`grep --follow`", "`clush tail -F`"],
        [
            ["median", *(1000 * statistics.median(each) for each in late)],
            ["the longest", *(1000 * max(each) for each in late)],
        ],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=40_000, help="from each peer")
    main(parser.parse_args().lines)
