"""1,000 queries on 32 peers that are killed, frozen and restarted at random; then what one fault costs.

An answer is wrong if its value is not exactly its answered peers, if anyone is unaccounted for, or if a
map ran twice. A peer is left out if it ran undisturbed from 3 s before the query to its end, and is not
in the value.
"""

import argparse
import math
import os
import signal
import statistics
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import networkx as nx
from fleet import Fleet, wait_until
from harness import fair_environment, print_table

import p2pmr

RECOVERY_SECONDS = 3.0
FAULTS_PER_SECOND = 0.7
CALLERS = 4
TASK = """
import asyncio, p2pmr

class Roll(p2pmr.Task):
    name = "roll"

    async def map(self, ctx):
        with open(ctx.map_arg["ledger"], "a") as ledger:
            ledger.write(f"{ctx.map_arg['query']}:{ctx.peer.name}\\n")
        await asyncio.sleep(0.05)
        return [ctx.peer.name]

    def reduce(self, ctx, acc, value):
        return acc + value
"""


class Chaos:
    def __init__(self, fleet: Fleet, scratch: Path, size: int, seed: int) -> None:
        self.fleet, self.scratch, self.random = fleet, scratch, Random(seed)
        self.names = [f"n{index}" for index in range(size)]
        self.addresses: dict[str, str] = {}
        self.outages: dict[str, list[list[float]]] = {name: [] for name in self.names}
        self.counts: Counter[str] = Counter()
        self.over = threading.Event()
        (scratch / "roll.py").write_text(TASK)

    def start(self, name: str) -> None:
        seed = self.addresses.get(self.names[0])
        listen = self.addresses.get(name, "127.0.0.1:0")
        join = ["--join", seed] if seed and name != self.names[0] else []
        self.fleet.start(name, "--listen", listen, "--tasks", self.scratch / "roll.py", *join)
        self.addresses[name] = self.fleet.address(name)

    def harm(self) -> None:
        with ThreadPoolExecutor(len(self.names)) as threads:
            faults = []
            while not self.over.wait(self.random.expovariate(FAULTS_PER_SECOND)):
                name = self.random.choice(self.names)
                if not any(end == math.inf for _, end in self.outages[name]):
                    self.outages[name].append(outage := [time.monotonic(), math.inf])
                    kill, seconds = self.random.random() < 0.5, self.random.choice([0.2, 1, 2, 4, 8])
                    faults.append(threads.submit(self._fault, name, kill, seconds, outage))
            for fault in faults:
                fault.result()

    def _fault(self, name: str, kill: bool, seconds: float, outage: list[float]) -> None:
        process = self.fleet.processes[name]
        self.counts["kills and restarts" if kill else "freezes"] += 1
        process.send_signal(signal.SIGKILL if kill else signal.SIGSTOP)
        time.sleep(seconds)
        self.start(name) if kill else process.send_signal(signal.SIGCONT)
        outage[1] = time.monotonic()

    def ask(self, number: int) -> tuple[p2pmr.Result, float, float]:
        entries = Random(number).sample(list(self.addresses.values()), 8)
        with p2pmr.Client(entries) as client:
            began = time.monotonic()
            result = client.run(
                "roll", {"ledger": str(self.scratch / "ledger"), "query": number}, partial=True
            )
        return result, began, time.monotonic()

    def judge(self, result: p2pmr.Result, began: float, ended: float) -> None:
        value = result.value or []
        everyone = sorted([*value, *result.missing, *result.failed, *result.skipped])
        self.counts["wrong answers"] += everyone != sorted(self.names) or len(value) != result.answered
        self.counts["incomplete answers"] += not result.complete
        for name in set(self.names) - set(value):
            if not any(
                start <= ended and end + RECOVERY_SECONDS >= began for start, end in self.outages[name]
            ):
                self.counts["live peers left out"] += 1
                lately = [
                    (other, round(start - began, 1), round(end - began, 1))
                    for other, outages in self.outages.items()
                    for start, end in outages
                    if start <= ended and end >= began - 10
                ]
                why = (result.failed | result.why_missing).get(name)
                print(f"left out: {name}: {why}; outages, from the query's start: {lately}", file=sys.stderr)


def storm(scratch: Path, size: int, queries: int, seed: int) -> Counter[str]:
    with Fleet(scratch) as fleet, ThreadPoolExecutor(CALLERS + 1) as threads:
        chaos = Chaos(fleet, scratch, size, seed)
        chaos.counts.update({"queries": queries, "wrong answers": 0, "live peers left out": 0})
        for name in chaos.names:
            chaos.start(name)
        time.sleep(RECOVERY_SECONDS)
        harming = threads.submit(chaos.harm)
        try:
            answers = list(threads.map(chaos.ask, range(queries)))
        finally:
            chaos.over.set()
            harming.result()
        for answer in answers:
            chaos.judge(*answer)
        runs = Counter((scratch / "ledger").read_text().split())
        chaos.counts["maps that ran twice"] = sum(count > 1 for count in runs.values())
        wait_until(lambda: chaos.ask(queries)[0].complete)
    return chaos.counts


def seconds_added(fault: signal.Signals, size: int) -> float:
    with p2pmr.LocalPool(size) as pool, p2pmr.Client(pool.addresses[0]) as client:
        relay = nx.dag_longest_path(nx.node_link_graph(client.run("trace").value, edges="edges"))[1]
        healthy = client.run("count").elapsed
        os.kill(next(peer.pid for peer in pool.peers if peer.name == relay), fault)
        result = client.run("count", timeout=3600, partial=True)
        assert (result.value, result.missing) == (size - 1, [relay])
        return result.elapsed - healthy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=32)
    parser.add_argument("--queries", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with fair_environment() as scratch:
        counts = storm(scratch, args.size, args.queries, args.seed)
        rows: list[list[object]] = [list(row) for row in counts.items()]
        for label, fault in (("killed", signal.SIGKILL), ("frozen", signal.SIGSTOP)):
            times = [seconds_added(fault, args.size) for _ in range(5)]
            rows.append(
                [
                    f"seconds that a {label} relay adds",
                    f"{statistics.median(times):.2f}, at most {max(times):.2f}",
                ]
            )
    print_table(["Measure", "Found"], rows)
    sys.exit(any(counts[key] for key in ("wrong answers", "live peers left out", "maps that ran twice")))


if __name__ == "__main__":
    main()
