"""Latency, throughput, idle cost and start-up of 64 peers, beside 64 Dask workers and 64 Ray actors.

Each contestant runs alone, in a process of its own, at its default settings.
"""

import argparse
import asyncio
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import psutil
from fleet import Fleet
from harness import TRIVIAL_TASK, fair_environment, median_seconds, print_comparisons, print_table

IN_FLIGHT = 32
LOAD_SECONDS = 8.0
IDLE_SECONDS = 15.0

Figures = dict[str, float]


def one() -> int:
    return 1


def latency_of(query: Callable[[], int], size: int) -> float:
    return median_seconds(query, lambda count: count == size, warm_ups=20, runs=200)


async def seconds_each(query: Callable[[], Awaitable[int]], size: int) -> float:
    async def keep_asking() -> int:
        done = 0
        while time.perf_counter() < start + LOAD_SECONDS:
            assert await query() == size
            done += 1
        return done

    await query()
    start = time.perf_counter()
    done = sum(await asyncio.gather(*(keep_asking() for _ in range(IN_FLIGHT))))
    return (time.perf_counter() - start) / done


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


def measure_p2pmr(size: int, scratch: Path) -> Figures:
    import p2pmr

    async def under_load(address: str, task: str) -> float:
        async with p2pmr.AsyncClient(address) as client:

            async def query() -> int:
                return int((await client.run(task)).value)

            return await seconds_each(query, size)

    (scratch / "one.py").write_text(TRIVIAL_TASK)
    start = time.perf_counter()
    with p2pmr.LocalPool(size, tasks=[scratch / "one.py"]) as pool, p2pmr.Client(pool.addresses[0]) as client:
        assert client.run("count").value == size
        return {
            "start": time.perf_counter() - start,
            "latency": latency_of(lambda: client.run("count").value, size),
            **idle_cost([peer.pid for peer in pool.peers]),
            "load": asyncio.run(under_load(pool.addresses[0], "count")),
            "task latency": latency_of(lambda: client.run("one").value, size),
            "task load": asyncio.run(under_load(pool.addresses[0], "one")),
        }


def measure_fleet(size: int, scratch: Path) -> Figures:
    """Separate `p2pmr peer` commands that join by gossip, and share no memory through a fork."""
    import p2pmr

    with Fleet(scratch) as fleet:
        start = time.perf_counter()
        fleet.start("n0", "--listen", "127.0.0.1:0")
        seed = fleet.address("n0")
        for index in range(1, size):
            fleet.start(f"n{index}", "--listen", "127.0.0.1:0", "--join", seed)
        client = fleet.enter_context(p2pmr.Client(seed))
        while len(client.members()) < size or client.run("count", partial=True).value != size:
            time.sleep(0.05)
        return {
            "start": time.perf_counter() - start,
            **idle_cost([process.pid for process in fleet.processes.values()]),
            "latency": latency_of(lambda: client.run("count").value, size),
        }


def measure_dask(size: int, scratch: Path) -> Figures:
    import os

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


def measure_ray(size: int, scratch: Path) -> Figures:
    import os

    import ray

    class Node:
        def one(self) -> int:
            return 1

        def pid(self) -> int:
            return os.getpid()

    async def query() -> int:
        return sum(await asyncio.to_thread(ray.get, [actor.one.remote() for actor in actors]))

    async def under_load() -> float:
        from concurrent.futures import ThreadPoolExecutor

        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(IN_FLIGHT))
        return await seconds_each(query, size)

    # Without this file in its home, a Ray head asks the clouds' metadata addresses which cloud it is on.
    os.environ["HOME"] = str(scratch)
    (scratch / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    start = time.perf_counter()
    with ray.init():
        assert ray.util.get_node_ip_address() == "127.0.0.1"
        remote = ray.remote(num_cpus=0)(Node)
        actors = [remote.remote() for _ in range(size)]
        assert sum(ray.get([actor.one.remote() for actor in actors])) == size
        return {
            "start": time.perf_counter() - start,
            "latency": latency_of(lambda: sum(ray.get([actor.one.remote() for actor in actors])), size),
            **idle_cost(ray.get([actor.pid.remote() for actor in actors])),
            "load": asyncio.run(under_load()),
        }


CONTESTANTS = {"p2pmr": measure_p2pmr, "fleet": measure_fleet, "dask": measure_dask, "ray": measure_ray}
TIMES = [
    ("`count`", "p2pmr", "latency"),
    (f"`count`, each of many with {IN_FLIGHT} in flight", "p2pmr", "load"),
    ("a user's trivial task", "p2pmr", "task latency"),
    (f"a user's trivial task, each of many with {IN_FLIGHT} in flight", "p2pmr", "task load"),
    ("start to the first whole answer", "p2pmr", "start"),
    ("separate `p2pmr peer` commands: `count`", "fleet", "latency"),
    ("separate commands: start to the first whole answer", "fleet", "start"),
]
TITLES = {"p2pmr": "a local pool's peer", "fleet": "a `p2pmr peer` command", "dask": "Dask", "ray": "Ray"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--only", choices=CONTESTANTS, help="measure one contestant, and print JSON")
    args = parser.parse_args()
    if args.only:
        with fair_environment() as scratch:
            print(json.dumps(CONTESTANTS[args.only](args.size, scratch)))
        return
    with fair_environment():
        command = [sys.executable, __file__, "--size", str(args.size), "--only"]
        found = {
            name: json.loads(subprocess.check_output([*command, name]).splitlines()[-1])
            for name in CONTESTANTS
        }
    print_comparisons(
        [
            (work, found[ours][key], TITLES[other], found[other][key.removeprefix("task ")])
            for work, ours, key in TIMES
            for other in ("dask", "ray")
        ]
    )
    print()
    idle = [[TITLES[name], figures["pss"], figures["cpu"]] for name, figures in found.items()]
    print_table(["An idle node", "PSS, MiB", "% of a core"], idle)


if __name__ == "__main__":
    main()
