"""Long runs, which fail unless memory stays flat.

One has 100,000 small queries of every kind on 4 peers, and also watches tasks, children and descriptors.
The other has values of 5 to 30 MB on 6 peers, and also holds each process to the bounds in docs/promises.md.
"""

import argparse
import asyncio
import contextlib
import random
import sys

import psutil
from harness import fair_environment, helpers_of, print_table

import p2pmr

IN_FLIGHT = 16
MEGABYTES = (5, 30)
ROUNDS = 6
# From docs/promises.md: what a process needs, the values kept for repair, and copies of the largest value.
BASE_MIB, KEPT_MIB, COPIES = 100, 256, 10
TASKS = """
import asyncio, os, p2pmr

class Work(p2pmr.Task):
    name = "work"

    def map(self, ctx):
        if ctx.map_arg == ctx.peer.name:
            raise ValueError("planned")
        return 1

    def reduce(self, ctx, acc, value):
        return p2pmr.Done(acc + value) if ctx.reduce_arg else acc + value

class Wait(Work):
    name = "wait"

    async def map(self, ctx):
        await asyncio.sleep(ctx.map_arg or 0)
        return len(asyncio.all_tasks())

class Large(p2pmr.Task):
    name = "large"

    def map(self, ctx):
        return [f"{line:01000}" for line in range(ctx.map_arg * 1000)]

    def reduce(self, ctx, acc, value):
        if ctx.reduce_arg == ctx.peer.name:
            os._exit(1)
        return value
"""


async def ask(client: p2pmr.AsyncClient, number: int) -> None:
    match number % 100:
        case 0:
            assert (await client.run("wait", 60, timeout=0.05)).answered == 0
        case 1:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(client.run("wait", 60), 0.05)
        case 2:
            assert list((await client.run("work", "p1")).failed) == ["p1"]
        case 3:
            assert (await client.run("work", reduce_arg=True)).stopped_early
        case kind:
            assert (await client.run("work" if kind < 20 else "count")).value == 4


async def soak(pool: p2pmr.LocalPool, queries: int) -> list[list[int]]:
    peers, rows, step = [psutil.Process(peer.pid) for peer in pool.peers], [], queries // 10

    async def keep_asking() -> None:
        for number in numbers:
            await ask(client, number)

    async with p2pmr.AsyncClient(pool.addresses[0]) as client:
        for done in range(step, queries + 1, step):
            numbers = iter(range(step))
            await asyncio.gather(*(keep_asking() for _ in range(IN_FLIGHT)))
            children = helpers_of(pool)
            memory = sum(process.memory_info().rss for process in peers + children) >> 20
            tasks = (await client.run("wait")).value
            rows.append([done, memory, tasks, len(children), sum(peer.num_fds() for peer in peers)])
    return rows


def many_queries(pool: p2pmr.LocalPool, queries: int) -> list[str]:
    """Returns what grew."""
    columns = ["Queries", "RSS (MiB)", "asyncio tasks", "Children", "Descriptors"]
    print_table(columns, rows := asyncio.run(soak(pool, queries)))
    middle, last = rows[3:6], rows[-1]  # by the middle, the peers' memory of runs is at its bound
    return [f"{columns[n]} grew" for n in range(1, 5) if last[n] > 1.1 * max(row[n] for row in middle) + 2]


def ask_large(client: p2pmr.Client, number: int, megabytes: int) -> None:
    match number % 10:
        case 0:
            assert not client.run("large", megabytes, reduce_arg="p0").complete
        case 1:
            assert len(client.run("large", megabytes, form="json").value) > megabytes * 10**6
        case _:
            assert len(client.run("large", megabytes).value) == megabytes * 1000


def large_values(pool: p2pmr.LocalPool, queries: int) -> list[str]:
    """Returns what grew or passed its bound. Each figure is the most seen after a query of that round."""
    peers, sizes, rows = [psutil.Process(peer.pid) for peer in pool.peers], random.Random(1), []
    columns = [
        "Queries",
        *(f"{peer.name} (MiB)" for peer in pool.peers),
        "Largest child (MiB)",
        "Caller (MiB)",
    ]

    def resident(process: psutil.Process) -> int:
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.memory_info().rss >> 20
        return 0

    step = queries // ROUNDS
    with p2pmr.Client(pool.addresses[0]) as client:
        for done in range(step, queries + 1, step):
            samples = []
            for number in range(step):
                ask_large(client, number, sizes.randint(*MEGABYTES) if number % 5 else MEGABYTES[1])
                child = max(map(resident, helpers_of(pool)), default=0)
                samples.append([*map(resident, peers), child, resident(psutil.Process())])
            rows.append([done, *map(max, zip(*samples, strict=True))])
    print_table(columns, rows)
    working, problems = BASE_MIB + COPIES * (MEGABYTES[1] * 10**6 >> 20), []
    for place, name in enumerate(columns[1:], 1):
        seen, bound = [row[place] for row in rows], working + KEPT_MIB * (place <= len(peers))
        if max(seen) > bound:
            problems.append(f"{name} reached {max(seen)}, past its bound of {bound}")
        if min(seen[-2:]) > max(seen[: ROUNDS // 2]) + 2 * MEGABYTES[1]:
            problems.append(f"{name} grew from {max(seen[: ROUNDS // 2])} to {seen[-1]}")
    return problems


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", type=int, default=100_000, help="small ones; 0 leaves that run out")
    parser.add_argument("--large", type=int, default=120, help="queries with large values; likewise")
    options, problems = parser.parse_args(), []
    with fair_environment() as scratch:
        (tasks := scratch / "soak_tasks.py").write_text(TASKS)
        if options.queries:
            with p2pmr.LocalPool(4, tasks=[tasks]) as pool:
                problems += many_queries(pool, options.queries)
        if options.large:
            print()
            with p2pmr.LocalPool(6, tasks=[tasks]) as pool:  # so that one peer is a relay
                problems += large_values(pool, options.large)
    sys.exit("\n".join(problems) or 0)


if __name__ == "__main__":
    main()
