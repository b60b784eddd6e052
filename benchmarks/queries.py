"""Latency, throughput, idle cost and start-up of 64 peers, beside 64 Dask workers and 64 Ray actors.

Each contestant runs alone, in a process of its own, at its default settings. Each time of a query is the
median of three runs. With --tasks it measures only a user's tasks on separate peers, beside Ray.
"""

import argparse
import asyncio
import functools
import inspect
import json
import os
import statistics
import subprocess
import sys
import time
from collections import deque
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import psutil
from fleet import Fleet
from harness import TRIVIAL_TASK, fair_environment, median_seconds, print_comparisons, print_table

import p2pmr

IN_FLIGHT = 32
KEYS = 100_000
RAY_FANOUT = 8
RUNS = 3
LOAD_SECONDS = 4.0
IDLE_SECONDS = 15.0

Figures = dict[str, float]


def one() -> int:
    return 1


def counts() -> dict[str, int]:
    return {f"key{number}": 1 for number in range(KEYS)}


def add_counts(total: dict[str, int], more: dict[str, int]) -> dict[str, int]:
    for key, count in more.items():
        total[key] = total.get(key, 0) + count
    return total


TASKS = f"""{TRIVIAL_TASK}
KEYS = {KEYS}
{inspect.getsource(counts)}
{inspect.getsource(add_counts)}
class Counts(p2pmr.Task):
    name = "counts"

    def map(self, ctx):
        return counts()

    def reduce(self, ctx, acc, value):
        return add_counts(acc, value)
"""


def median_run(run: Callable[[], float]) -> float:
    return statistics.median(run() for _ in range(RUNS))


def latency_of(query: Callable[[], int], size: int) -> float:
    return median_run(lambda: median_seconds(query, lambda count: count == size, warm_ups=10, runs=70))


def dict_seconds(query: Callable[[], dict[str, int]], size: int) -> float:
    expected = dict.fromkeys(counts(), size)
    return median_seconds(query, lambda total: total == expected, warm_ups=1, runs=RUNS)


async def seconds_each(query: Callable[[], Awaitable[int]], size: int) -> float:
    async def keep_asking(until: float) -> int:
        done = 0
        while time.perf_counter() < until:
            assert await query() == size
            done += 1
        return done

    await query()
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        done = sum(await asyncio.gather(*(keep_asking(start + LOAD_SECONDS) for _ in range(IN_FLIGHT))))
        times.append((time.perf_counter() - start) / done)
    return statistics.median(times)


async def under_load(address: str, task: str, size: int) -> float:
    async with p2pmr.AsyncClient(address) as client:

        async def query() -> int:
            return int((await client.run(task)).value)

        return await seconds_each(query, size)


def idle_cost(pids: list[int]) -> Figures:
    """Per node. Schedulers, nannies and raylets are left out, which favours the others."""
    processes = [psutil.Process(pid) for pid in pids]

    def cpu_seconds() -> float:
        files = (file for pid in pids for file in Path(f"/proc/{pid}/task").glob("*/schedstat"))
        return sum(int(file.read_text().split()[0]) for file in files) / 1e9

    time.sleep(IDLE_SECONDS)  # until the links to all neighbours stand
    before = cpu_seconds()
    time.sleep(IDLE_SECONDS)
    return {
        "cpu": 100 * (cpu_seconds() - before) / IDLE_SECONDS / len(pids),
        "pss": statistics.mean(process.memory_full_info().pss for process in processes) / 2**20,
    }


def measure_p2pmr(size: int, scratch: Path, tasks_only: bool) -> Figures:
    (scratch / "one.py").write_text(TRIVIAL_TASK)
    start = time.perf_counter()
    with p2pmr.LocalPool(size, tasks=[scratch / "one.py"]) as pool, p2pmr.Client(pool.addresses[0]) as client:
        assert client.run("count").value == size
        return {
            "start": time.perf_counter() - start,
            "latency": latency_of(lambda: client.run("count").value, size),
            **idle_cost([peer.pid for peer in pool.peers]),
            "load": asyncio.run(under_load(pool.addresses[0], "count", size)),
            "task latency": latency_of(lambda: client.run("one").value, size),
            "task load": asyncio.run(under_load(pool.addresses[0], "one", size)),
        }


def measure_fleet(size: int, scratch: Path, tasks_only: bool) -> Figures:
    """Separate `p2pmr peer` commands that join by gossip, and share no memory through a fork."""
    (scratch / "own_tasks.py").write_text(TASKS)
    options = ("--listen", "127.0.0.1:0", "--tasks", scratch / "own_tasks.py")
    with Fleet(scratch) as fleet:
        start = time.perf_counter()
        fleet.start("n0", *options)
        seed = fleet.address("n0")
        for index in range(1, size):
            fleet.start(f"n{index}", *options, "--join", seed)
        client = fleet.enter_context(p2pmr.Client(seed))
        while len(client.members()) < size or client.run("count", partial=True).value != size:
            time.sleep(0.05)
        figures = {"start": time.perf_counter() - start}
        if not tasks_only:
            figures |= idle_cost([process.pid for process in fleet.processes.values()])
            figures["latency"] = latency_of(lambda: client.run("count").value, size)
        return figures | {
            "task load": asyncio.run(under_load(seed, "one", size)),
            "task latency": latency_of(lambda: client.run("one").value, size),
            "task dict": dict_seconds(lambda: client.run("counts").value, size),
        }


def measure_dask(size: int, scratch: Path, tasks_only: bool) -> Figures:
    from dask.distributed import Client, LocalCluster

    async def under_load(address: str) -> float:
        async with Client(address, asynchronous=True) as client:

            async def query() -> int:
                return sum((await client.run(one)).values())

            return await seconds_each(query, size)

    start = time.perf_counter()
    with LocalCluster(n_workers=size, threads_per_worker=1) as cluster, Client(cluster) as client:
        assert sum(client.run(one).values()) == size
        return {
            "start": time.perf_counter() - start,
            "latency": latency_of(lambda: sum(client.run(one).values()), size),
            **idle_cost(list(client.run(os.getpid).values())),
            "load": asyncio.run(under_load(cluster.scheduler_address)),
        }


def measure_ray(size: int, scratch: Path, tasks_only: bool) -> Figures:
    """One actor for each node."""
    import ray

    class Node:
        def one(self) -> int:
            return 1

        def pid(self) -> int:
            return os.getpid()

        def counts(self, *others: dict[str, int]) -> dict[str, int]:
            return functools.reduce(add_counts, others, counts())

    def ask() -> list[Any]:
        return [actor.one.remote() for actor in actors]

    def keep_asking() -> float:
        """One thread keeps the calls in flight, since threads would contend for the driver's GIL."""
        start, done = time.perf_counter(), 0
        in_flight = deque(ask() for _ in range(IN_FLIGHT))
        while in_flight:
            assert sum(ray.get(in_flight.popleft())) == size
            done += 1
            if time.perf_counter() < start + LOAD_SECONDS:
                in_flight.append(ask())
        return (time.perf_counter() - start) / done

    def merge_in_driver() -> dict[str, int]:
        total: dict[str, int] = {}
        waiting = [actor.counts.remote() for actor in actors]
        while waiting:
            (ready,), waiting = ray.wait(waiting)
            add_counts(total, ray.get(ready))
        return total

    def merge_in_tree(place: int = 0) -> Any:
        below = range(RAY_FANOUT * place + 1, min(RAY_FANOUT * (place + 1) + 1, size))
        return actors[place].counts.remote(*map(merge_in_tree, below))

    # Without this file in its home, a Ray head asks the clouds' metadata addresses which cloud it is on.
    os.environ["HOME"] = str(scratch)
    (scratch / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    start = time.perf_counter()
    with ray.init():
        assert ray.util.get_node_ip_address() == "127.0.0.1"
        remote = ray.remote(num_cpus=0)(Node)
        actors = [remote.remote() for _ in range(size)]
        assert sum(ray.get(ask())) == size
        return {
            "start": time.perf_counter() - start,
            **({} if tasks_only else idle_cost(ray.get([actor.pid.remote() for actor in actors]))),
            "load": median_run(keep_asking),
            "latency": latency_of(lambda: sum(ray.get(ask())), size),
            "dict in driver": dict_seconds(merge_in_driver, size),
            "dict in tree": dict_seconds(lambda: ray.get(merge_in_tree()), size),
        }


CONTESTANTS = {"p2pmr": measure_p2pmr, "fleet": measure_fleet, "dask": measure_dask, "ray": measure_ray}
TITLES = {"p2pmr": "a local pool's peer", "fleet": "a `p2pmr peer` command", "dask": "Dask", "ray": "Ray"}
MANY = f"each of many with {IN_FLIGHT} in flight"
TIMES = [
    ("separate peers: a user's trivial task", "fleet", "task latency"),
    (f"separate peers: a user's trivial task, {MANY}", "fleet", "task load"),
    (f"separate peers: a dict of {KEYS:,} keys from each", "fleet", "task dict"),
    ("separate peers: `count`", "fleet", "latency"),
    ("separate peers: start to the first whole answer", "fleet", "start"),
    ("a local pool: a user's trivial task", "p2pmr", "task latency"),
    (f"a local pool: a user's trivial task, {MANY}", "p2pmr", "task load"),
    ("a local pool: `count`", "p2pmr", "latency"),
    (f"a local pool: `count`, {MANY}", "p2pmr", "load"),
    ("a local pool: start to the first whole answer", "p2pmr", "start"),
]
RAY_MERGES = {"Ray, merging in the driver": "dict in driver", "Ray, merging in a tree": "dict in tree"}


def rivals_at(key: str, found: dict[str, Figures]) -> list[tuple[str, float]]:
    if key == "task dict":
        return [(title, found["ray"][merge]) for title, merge in RAY_MERGES.items()]
    return [
        (TITLES[name], found[name][key.removeprefix("task ")]) for name in ("dask", "ray") if name in found
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--tasks", action="store_true", help="only a user's tasks on separate peers")
    parser.add_argument("--no-dask", action="store_true", help="its idle workers can fill two cores")
    parser.add_argument("--only", choices=CONTESTANTS, help="measure one contestant, and print JSON")
    args = parser.parse_args()
    if args.only:
        with fair_environment() as scratch:
            print(json.dumps(CONTESTANTS[args.only](args.size, scratch, args.tasks)))
        return
    with fair_environment():
        command = [sys.executable, __file__, *sys.argv[1:], "--only"]
        found = {
            name: json.loads(subprocess.check_output([*command, name]).splitlines()[-1])
            for name in (("fleet", "ray") if args.tasks else CONTESTANTS)
            if not (args.no_dask and name == "dask")
        }
    times = [row for row in TIMES if not args.tasks or (row[1] == "fleet" and row[2].startswith("task "))]
    print_comparisons(
        [(work, found[ours][key], *rival) for work, ours, key in times for rival in rivals_at(key, found)]
    )
    if not args.tasks:
        print()
        idle = [[TITLES[name], figures["pss"], figures["cpu"]] for name, figures in found.items()]
        print_table(["An idle node", "PSS, MiB", "% of a core"], idle)


if __name__ == "__main__":
    main()
