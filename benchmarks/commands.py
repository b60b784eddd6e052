"""`exec` on 16 separate peers beside Salt, clush and Dask, and the bytes that the busiest node receives.

python benchmarks/commands.py [PEERS]

All run in a network namespace that has only loopback, so this needs root and iproute2. The first run
installs Salt in benchmarks/data.
"""

import contextlib
import shlex
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import salt_fleet
from fleet import Fleet, wait_until
from harness import P2PMR, fair_environment, interleaved, median_seconds, print_comparisons, print_table

import p2pmr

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


def printed_by(command: list[str]) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def megabyte() -> bytes:
    import os

    return os.urandom(1_000_000)


def turn(call: Callable[[], object], expected: object) -> Callable[[], float]:
    return partial(median_seconds, call, lambda answer: answer == expected, warm_ups=1, runs=5, seconds=1)


def beside(work: str, ours: Callable[[], float], rivals: dict[str, Callable[[], float]]) -> list[tuple]:
    times = interleaved({"p2pmr": ours, **rivals})
    return [(work, times["p2pmr"], rival, times[rival]) for rival in rivals]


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


@contextlib.contextmanager
def dask_workers(size: int) -> Iterator[Any]:
    from dask.distributed import Client, LocalCluster

    with LocalCluster(n_workers=size, threads_per_worker=1) as cluster, Client(cluster) as client:
        yield client


def main(size: int = 16) -> None:
    salt_fleet.install()
    salt_fleet.leave_the_network()
    names, line, said = [f"p{number}" for number in range(size)], shlex.join(COMMAND), printed_by(COMMAND)
    expected = dict.fromkeys(names, said.strip())
    with fair_environment() as scratch, Fleet(scratch) as fleet:
        (task := scratch / "megabyte.py").write_text(MEGABYTE_TASK)
        options = ["--listen", "127.0.0.1:0", "--allow-exec", "--tasks", task]
        fleet.start(names[0], *options)
        entry = fleet.address(names[0])
        for name in names[1:]:
            fleet.start(name, *options, "--join", entry)
        client = fleet.enter_context(p2pmr.Client(entry))
        wait_until(lambda: client.run("count", partial=True).value == size)

        def by_client() -> dict[str, str]:
            groups = client.run("exec", COMMAND).value
            return {peer: group["stdout"].strip() for group in groups for peer in group["peers"]}

        ours = [*P2PMR, "exec", "--peer", entry, "--", *COMMAND]
        clush = [str(Path(sys.executable).with_name("clush")), "-R", "exec", "-b", "-w", ",".join(names)]
        grouped = printed_by([*clush, *COMMAND])
        assert grouped.endswith(said)
        with salt_fleet.running(names, scratch) as (salt, by_salt_client):

            def by_salt() -> dict[str, str]:
                words = printed_by([*salt, "*", "cmd.run", line]).split()
                return {name.rstrip(":"): text for name, text in zip(words[::2], words[1::2], strict=True)}

            rivals = {
                "`salt '*' cmd.run`": turn(by_salt, expected),
                "`clush -R exec`, with no network": turn(partial(printed_by, [*clush, *COMMAND]), grouped),
            }
            rows = beside("`exec`, the whole command", turn(partial(printed_by, ours), grouped), rivals)
            rivals = {"Salt's `LocalClient`": turn(partial(by_salt_client, line), expected)}
            with dask_workers(size) as dask:
                on_dask = turn(lambda: list(dask.run(printed_by, COMMAND).values()), [said] * size)
                rivals["Dask's `Client.run`"] = on_dask
                rows += beside("`exec`, from Python", turn(by_client, expected), rivals)
                # The client's process holds the scheduler too, so it receives everything twice.
                dask_received = most_megabytes_received(lambda: max(dask.run(megabyte).values())) / 2
        received = most_megabytes_received(lambda: client.run("megabyte").value)
    print_comparisons(rows)
    print()
    print_table(
        [f"Each of {size} nodes returns 1 MB", "p2pmr", "Dask"],
        [["the most that any one process receives, MB", received, dask_received]],
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
