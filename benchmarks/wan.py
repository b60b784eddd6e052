"""16 peers at two sites with 100 ms between them, each way; then the sites are cut apart and rejoined.

The sites are network namespaces, so this needs root and iproute2. A relay in this program delays packets.
"""

import asyncio
import contextlib
import fcntl
import json
import os
import statistics
import struct
import subprocess
import threading
from collections.abc import Iterator
from typing import Any

from fleet import Fleet, wait_until
from harness import P2PMR, fair_environment, print_table

DELAY_SECONDS = 0.1
PER_SITE = 8
_TUNSETIFF, _TUN_WITHOUT_HEADER = 0x400454CA, 0x1001


def ip(line: str) -> None:
    subprocess.run(["ip", *line.split()], check=True)


@contextlib.contextmanager
def two_sites(connected: threading.Event) -> Iterator[list[list[str]]]:
    """Gives the command prefix of each site."""
    loop, ends, names = asyncio.new_event_loop(), [], [f"wan{os.getpid()}-{side}" for side in (1, 2)]

    def carry(source: int, destination: int) -> None:
        packet = os.read(source, 1 << 16)
        if connected.is_set():
            loop.call_later(DELAY_SECONDS, os.write, destination, packet)

    with contextlib.ExitStack() as stack:
        for side, name in enumerate(names, 1):
            ip(f"netns add {name}")
            stack.callback(ip, f"netns del {name}")
            ends.append(os.open("/dev/net/tun", os.O_RDWR))
            stack.callback(os.close, ends[-1])
            fcntl.ioctl(ends[-1], _TUNSETIFF, struct.pack("16sH", name.encode(), _TUN_WITHOUT_HEADER))
            ip(f"link set {name} netns {name}")
            ip(f"-n {name} addr add 10.78.0.{side}/24 dev {name}")
            ip(f"-n {name} link set {name} txqueuelen 10000 up")
            ip(f"-n {name} link set lo up")
        for source, destination in (ends, ends[::-1]):
            loop.add_reader(source, carry, source, destination)
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        stack.callback(thread.join)
        stack.callback(loop.call_soon_threadsafe, loop.stop)
        yield [["ip", "netns", "exec", name] for name in names]


def main() -> None:
    connected = threading.Event()
    connected.set()
    with fair_environment() as scratch, two_sites(connected) as sites, Fleet(scratch) as fleet:
        entries = ["10.78.0.1:7000", "10.78.0.2:7000"]

        def call(side: int, *words: str) -> Any:
            command = [*sites[side], *P2PMR, *words, "--peer", entries[side], "--json"]
            return json.loads(subprocess.run(command, capture_output=True).stdout or "{}")

        def dead(side: int) -> int:
            return sum(member["status"] == "dead" for member in call(side, "members"))

        for side, site in enumerate(sites):
            for number in range(PER_SITE):
                listen = f"10.78.0.{side + 1}:{7000 + number}"
                fleet.start(f"s{side}n{number}", "--listen", listen, "--join", entries[0], prefix=site)
        wait_until(lambda: all(len(call(side, "members")) == 2 * PER_SITE for side in (0, 1)))

        answers = [call(0, "run", "count") for _ in range(30)]
        assert all(answer["value"] == 2 * PER_SITE for answer in answers)
        connected.clear()
        cut = call(0, "run", "count")
        assert (cut["value"], len(cut["missing"])) == (PER_SITE, PER_SITE)
        given_up = cut["elapsed"] + wait_until(lambda: dead(0) == dead(1) == PER_SITE)
        apart = call(1, "run", "count")
        assert (apart["value"], len(apart["missing"])) == (PER_SITE, PER_SITE)
        connected.set()
        healed = wait_until(lambda: all(call(side, "run", "count")["complete"] for side in (0, 1)))
    rows = [
        ["the first `count`, which opens links", answers[0]["elapsed"]],
        [
            f"`count`, median of {len(answers)}, all complete",
            statistics.median(a["elapsed"] for a in answers),
        ],
        ["`count` just after the cut: one site answers, the other is named", cut["elapsed"]],
        ["until each site has given the other up", given_up],
        ["`count` after that", apart["elapsed"]],
        ["from the end of the cut to complete answers at both sites", healed],
    ]
    print_table(["Measure", "Seconds"], rows)


if __name__ == "__main__":
    main()
