"""`exec` on 64 peers beside clush and Dask, and the bytes that the busiest node receives."""

import contextlib
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from harness import P2PMR, fair_environment, median_seconds, print_comparisons, print_table, time_command

import p2pmr

SIZE = 64
COMMAND = ["uname", "-r"]
MEGABYTE_TASK = """
import os, p2pmr

class Megabyte(p2pmr.Task):
    name = "megabyte"

    def map(self, ctx):
        return os.urandom(1_000_000)

    def reduce(self, ctx, acc, value):
        return max(acc, value)
"""


def run_command() -> bytes:
    return subprocess.run(COMMAND, capture_output=True).stdout


def megabyte() -> bytes:
    import os

    return os.urandom(1_000_000)


latency_of = partial(median_seconds, warm_ups=5, runs=30)


def tcp_bytes_received() -> Counter[int]:
    """By process, from the kernel's own counters."""
    received: Counter[int] = Counter()
    for line in subprocess.check_output(["ss", "-tipHO"], text=True).splitlines():
        with contextlib.suppress(IndexError):
            received[int(line.split("pid=")[1].split(",")[0])] += int(
                line.split("bytes_received:")[1].split()[0]
            )
    return received


def most_megabytes_received(action: Callable[[], object]) -> float:
    action()
    before = tcp_bytes_received()
    action()
    return max((tcp_bytes_received() - before).values()) / 1e6


def main() -> None:
    with fair_environment() as scratch:
        (task := scratch / "megabyte.py").write_text(MEGABYTE_TASK)
        output, clush = scratch / "output", Path(sys.executable).with_name("clush")
        with p2pmr.LocalPool(SIZE, tasks=[task]) as pool, p2pmr.Client(pool.addresses[0]) as client:
            ours = time_command(
                [*P2PMR, "exec", "--peer", pool.addresses[0], "--", *COMMAND], output, runs=15
            )
            printed = output.read_text()
            theirs = time_command(
                [clush, "-R", "exec", "-b", "-w", f"p[0-{SIZE - 1}]", *COMMAND], output, runs=15
            )
            assert output.read_text() == printed
            python = latency_of(lambda: len(client.run("exec", COMMAND).value[0]["peers"]) == SIZE)
            received = most_megabytes_received(lambda: client.run("megabyte").value)

        from dask.distributed import Client, LocalCluster

        with LocalCluster(n_workers=SIZE, threads_per_worker=1) as cluster, Client(cluster) as dask:
            dask_python = latency_of(lambda: len(dask.run(run_command)) == SIZE)
            # The client's process holds the scheduler too, so it receives everything twice.
            dask_received = most_megabytes_received(lambda: max(dask.run(megabyte).values())) / 2
    print_comparisons(
        [
            ("the whole command", ours, "`clush -R exec -b`", theirs),
            ("from Python", python, "Dask `Client.run`", dask_python),
        ]
    )
    print()
    print_table(
        ["Each node returns 1 MB", "p2pmr", "Dask"],
        [["the most that any one process receives, MB", received, dask_received]],
    )


if __name__ == "__main__":
    main()
