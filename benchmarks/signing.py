"""What signing adds to `exec` on 64 separate peers, each with its journal on disk.

No peer with TLS runs an unsigned command, so the other pool has --insecure, and TLS counts against signing.
"""

import statistics
import subprocess
import time
from functools import partial

from fleet import Fleet, wait_until
from harness import P2PMR, fair_environment, print_table

import p2pmr

SIZE = 64
COMMAND = ["uname", "-r"]


def start_pool(fleet: Fleet, prefix: str, flags: list[str]) -> str:
    options = ("--listen", "127.0.0.1:0", "--allow-exec", *flags)
    fleet.start(f"{prefix}0", *options)
    seed = fleet.address(f"{prefix}0")
    for index in range(1, SIZE):
        fleet.start(f"{prefix}{index}", *options, "--join", seed)
    with p2pmr.Client(seed, insecure=bool(flags)) as client:
        wait_until(lambda: client.run("count", partial=True).value == SIZE)
    return seed


def in_turn(actions, runs: int) -> list[float]:
    """The median milliseconds of each."""
    times = [[] for _ in actions]
    for _ in range(5 + runs):
        for action, taken in zip(actions, times, strict=True):
            start = time.perf_counter()
            action()
            taken.append(time.perf_counter() - start)
    return [1000 * statistics.median(taken[5:]) for taken in times]


def from_python(client: p2pmr.Client) -> None:
    assert len(client.run("exec", COMMAND).value[0]["peers"]) == SIZE


def main() -> None:
    with fair_environment() as scratch, Fleet(scratch) as fleet:
        pools = {start_pool(fleet, name, flags): flags for name, flags in (("s", []), ("u", ["--insecure"]))}
        clients = [fleet.enter_context(p2pmr.Client(at, insecure=bool(flags))) for at, flags in pools.items()]
        commands = [[*P2PMR, "exec", "--peer", at, *flags, "--", *COMMAND] for at, flags in pools.items()]
        run = partial(subprocess.run, check=True, capture_output=True)
        found = {
            "from Python": in_turn([partial(from_python, client) for client in clients], 60),
            "whole command": in_turn([partial(run, command) for command in commands], 30),
        }
    rows = [[how, signed, plain, f"{signed / plain - 1:+.0%}"] for how, (signed, plain) in found.items()]
    print_table(["`exec`", "Signed, with TLS (ms)", "Neither (ms)", "Added"], rows)


if __name__ == "__main__":
    main()
