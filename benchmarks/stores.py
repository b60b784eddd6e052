"""Jobs on Redis and AWS beside the embedded store. It needs redis-server, and runs moto for AWS.

python benchmarks/stores.py [time] [calls] [idle] [waiting]
"""

import os
import shutil
import statistics
import sys
import time
from pathlib import Path

import psutil
from harness import P2PMR, fair_environment, print_table, real_text, time_command

sys.path.append(str(Path(__file__).parents[1] / "tests/helpers"))
from billing import Meter, units_of_looks
from proxy import Proxy, Request
from servers import MotoServer, RedisServer, keep_off_the_cloud

RUNS = 5
IDLE_SECONDS = 4
WORKERS, TASKS_EACH, TASK_SECONDS = 32, 9, 4
WAITING = f"""
import time, p2pmr

class Waiting(p2pmr.Job):
    def mapper(self, _, line):
        time.sleep({TASK_SECONDS})
        yield None, line
"""
_SQS = ("Message", "Queue")


def numbered(scratch, count):
    (path := scratch / f"{count} lines").write_text("".join(f"{n % 1000:03}\n" for n in range(count)))
    return path


def run(scratch, store, job, source, *options):
    shutil.rmtree(scratch / "out", ignore_errors=True)
    command = [*P2PMR, "job", "run", job, "-i", source, "-o", scratch / "out", "--store", store]
    return time_command([*command, *map(str, options)], scratch / "stdout", runs=1)


def output(scratch):
    return [part.read_bytes() for part in sorted((scratch / "out").glob("part-*"))]


def times(scratch, redis, _):
    rows = []
    for title, *job in [
        ("word count, 1,000 lines", "wordcount", numbered(scratch, 1000)),
        ("word count, 250 tasks of 4 lines", "wordcount", numbered(scratch, 1000), "--lines-per-task", 4),
        ("word count, 200 MB", "wordcount", real_text()),
    ]:
        seconds, outputs = {scratch / "store": [], redis.url: []}, []
        for _ in range(RUNS):
            for store, found in seconds.items():
                found.append(run(scratch, store, *job))
                outputs.append(output(scratch))
        assert all(each == outputs[0] for each in outputs)
        embedded, shared = map(statistics.median, seconds.values())
        rows.append([title, embedded, shared, shared / embedded])
    print_table(["Whole command", "embedded, s", "Redis, s", "Redis / embedded"], rows)


def calls(scratch, _, proxy):
    """Counts requests, and DynamoDB's units, for whole jobs and for one look at a job in its last map."""
    rows, looks = [], []
    proxy.usual = meter = Meter()
    run(scratch, "aws://bench", "wordcount", numbered(scratch, 1))  # makes the table and the bucket
    for records, maps, reduces in [(1000, 10, 2), (1_000_000, 10, 2), (1000, 20, 2), (1000, 20, 4)]:
        proxy.counts.clear()
        meter.clear()
        options = ["--lines-per-task", records // maps, "--reducers", reduces, "--workers", 1]
        run(scratch, "aws://bench", "sort", numbered(scratch, records), *options)
        sqs = sum(count for name, count in proxy.counts.items() if any(word in name for word in _SQS))
        s3 = sum(count for name, count in proxy.counts.items() if name.split()[0].isupper())
        rows.append([f"{records:,}", maps, reduces, meter.read_units, meter.write_units, sqs, s3])
    print_table(
        ["To sort records", "maps", "reduces", "read units", "write units", "SQS requests", "S3 requests"],
        rows,
    )
    for maps in (10, 100):
        looks.append(
            [maps, *units_of_looks(scratch / f"{maps} maps", "aws://bench", meter, maps, 100).values()]
        )
    print()
    print_table(
        ["Read units of a look at a sort, maps", "progress bar", "waiting worker", "job status"], looks
    )
    proxy.usual = Request.forward


def idle(scratch, redis, proxy):
    counters = {
        scratch / "store": None,
        redis.url: lambda: redis.run("INFO", "stats")["total_reads_processed"],
        "aws://bench": lambda: proxy.counts.total(),
    }
    workers = [psutil.Popen([*P2PMR, "worker", "--store", store]) for store in counters]

    def readings():
        return [
            (sum(worker.cpu_times()[:2]), count() if count else 0)
            for worker, count in zip(workers, counters.values(), strict=True)
        ]

    try:
        time.sleep(6)  # its pauses grow to their full length
        before = readings()
        time.sleep(IDLE_SECONDS)
        after = readings()
        assert all(worker.poll() is None for worker in workers)
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
    rows = [
        [name, 100 * (cpu - old_cpu) / IDLE_SECONDS, (count - old_count) / IDLE_SECONDS if count else ""]
        for name, (old_cpu, old_count), (cpu, count) in zip(
            ["embedded", "Redis", "AWS"], before, after, strict=True
        )
    ]
    print_table(["An idle worker", "% of a core", "requests/s"], rows)


def waiting(scratch, redis, _):
    """One worker is not run: it cannot take less than the sum of the waits, which is 19 minutes."""
    (job := scratch / "waiting.py").write_text(WAITING)
    source = numbered(scratch, WORKERS * TASKS_EACH)
    many = run(scratch, redis.url, job, source, "--lines-per-task", 1, "--workers", WORKERS)
    assert b"".join(output(scratch)) == source.read_bytes()
    least = WORKERS * TASKS_EACH * TASK_SECONDS
    print_table(
        ["Tasks that only wait, on Redis", "one worker, s", f"{WORKERS} workers, s", "speed-up"],
        [[f"{WORKERS * TASKS_EACH} of {TASK_SECONDS} s", f"at least {least}", many, least / many]],
    )


def main():
    parts = {"time": times, "calls": calls, "idle": idle, "waiting": waiting}
    keep_off_the_cloud()
    with (
        fair_environment() as scratch,
        RedisServer(scratch / "redis") as redis,
        MotoServer(scratch / "moto") as moto,
        Proxy(moto.port) as proxy,
    ):
        os.environ["AWS_ENDPOINT_URL"] = proxy.url
        os.environ.pop("P2PMR_FILES", None)
        for name in sys.argv[1:] or parts:
            parts[name](scratch, redis, proxy)
            print()


if __name__ == "__main__":
    main()
