"""A job over three hosts' own access logs, beside the same job on shared input and on fetched copies.

python benchmarks/peer_jobs.py [MB of logs in all]

The hosts are network namespaces on links of 50 Mbit/s, so this needs root, iproute2 and Redis. A fourth host
has Redis and S3, submits the jobs, and fetches the logs.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from copying import address, hosts_on_a_switch
from fleet import Fleet, wait_until
from harness import P2PMR, fair_environment, print_comparisons, print_table, time_command
from logs import access_log

sys.path.append(str(Path(__file__).parents[1] / "tests" / "helpers"))
from servers import keep_off_the_cloud

HOSTS = 3
JOB = """
import p2pmr

class BytesBy(p2pmr.Job):
    input_format, aggregate, log_columns = "access", "sum", [{column!r}, "bytes"]

    def batch_mapper(self, batch):
        yield batch[{column!r}], batch["bytes"]
"""
WORK = {"status": "bytes for each status", "path": "bytes for each of 50,000 paths"}
MAKE_BUCKET = """
import boto3
s3 = boto3.client("s3")
s3.create_bucket(Bucket="data", CreateBucketConfiguration={"LocationConstraint": s3.meta.region_name})
"""
SEND_PACKED = """
import socket, subprocess, sys
server = socket.create_server(("", 9001))
print(flush=True)
subprocess.run(["gzip", "-c", sys.argv[1]], stdout=server.accept()[0], check=True)
"""


def sent(hosts: list[list[str]]) -> int:
    """The bytes that have left all hosts, with the packets' headers."""
    links = (subprocess.check_output([*host, "ip", "-j", "-s", "link", "show", "eth0"]) for host in hosts)
    return sum(json.loads(link)[0]["stats64"]["tx"]["bytes"] for link in links)


def serve(stack: contextlib.ExitStack, command: list[str | Path], until: bytes) -> None:
    server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    stack.callback(server.wait)
    stack.callback(server.kill)
    assert any(until in line for line in server.stdout), f"{command} did not start"
    stack.callback(subprocess.Popen(["cat"], stdin=server.stdout, stdout=subprocess.DEVNULL).kill)


def start_peers(fleet: Fleet, caller: list[str], hosts: list[list[str]], listens: list[str]) -> list[str]:
    """Each peer serves one log. Gives the options that name their pool."""
    for number, (host, listen) in enumerate(zip(hosts, listens, strict=True)):
        serving = "--allow-exec", "--data-dir", f"web{number}"
        fleet.start(f"web{number}", "--listen", listen, "--join", listens[0], *serving, prefix=host)
    members = [*caller, *P2PMR, "members", "--peer", listens[0]]
    wait_until(lambda: all(map(fleet.is_ready, fleet.processes)))
    wait_until(lambda: subprocess.check_output(members).count(b"alive") == HOSTS)
    return ["--peer", listens[0], "--workers", "1"]


def time_job(caller: list[str], column: str, *words: str, runs: int = 1) -> tuple[float, list[bytes]]:
    """The seconds that the command takes, and the lines of its output."""
    command = [*caller, *P2PMR, "job", "run", f"{column}.py", "--overwrite", "--json", *words]
    seconds = time_command(command, Path("status"), runs)
    output = [*caller, *P2PMR, "job", "output", json.loads(Path("status").read_text())["id"]]
    return seconds, sorted(subprocess.check_output(output).splitlines())


def time_fetching(caller: list[str], hosts: list[list[str]]) -> float:
    """All hosts send their log through gzip at once."""
    Path("fetched").mkdir()
    with contextlib.ExitStack() as stack:
        for number, host in enumerate(hosts):
            serve(stack, [*host, sys.executable, "-c", SEND_PACKED, f"web{number}/access.log"], b"\n")
        start = time.perf_counter()
        scripts = (f"cat < /dev/tcp/{address(n + 1)}/9001 > fetched/{n}.log.gz" for n in range(HOSTS))
        fetches = [subprocess.Popen([*caller, "bash", "-c", script]) for script in scripts]
        assert not any([fetch.wait() for fetch in fetches])  # noqa: C419
        return time.perf_counter() - start


def beside_shared_input(scratch: Path) -> list[tuple[str, float, str, float]]:
    """The same peers run both jobs, on one host and with no limit on a link."""
    rows = []
    with hosts_on_a_switch(1) as (host,), Fleet(scratch) as fleet:
        pool = start_peers(fleet, host, [host] * HOSTS, [f"127.0.0.1:{7470 + n}" for n in range(HOSTS)])
        for column, work in WORK.items():
            ours, answer = time_job(host, column, "-i", "pool:access.log", "-o", "own", *pool, runs=3)
            shared = "-i", "web*/access.log", "-o", "shared", "--engine", "pool"
            theirs, expected = time_job(host, column, *shared, *pool, runs=3)
            assert answer and answer == expected
            rows.append((work, ours, "the same job on shared input", theirs))
    return rows


def beside_fetching(scratch: Path) -> tuple[list[tuple[str, float, str, float]], list[tuple[str, float]]]:
    """Gives the times, and the megabytes that crossed the network."""
    with contextlib.ExitStack() as stack:
        caller, *hosts = everyone = stack.enter_context(hosts_on_a_switch(HOSTS + 1))
        os.environ["AWS_ENDPOINT_URL"] = f"http://{address(0)}:9000"
        redis = "redis-server", "--bind", address(0), "--protected-mode", "no", "--save", ""
        serve(stack, [*caller, *redis], b"Ready to accept")
        serve(
            stack,
            [*caller, sys.executable, "-m", "moto.server", "-H", address(0), "-p", "9000"],
            b"Running on",
        )
        subprocess.run([*caller, sys.executable, "-c", MAKE_BUCKET], check=True)

        before, fetching = sent(everyone), time_fetching(caller, hosts)
        rows, crossed = [], [("fetching the logs through gzip", (sent(everyone) - before) / 1e6)]
        local = {column: time_job(caller, column, "-i", "fetched", "-o", "central") for column in WORK}

        os.environ |= {"P2PMR_STORE": f"redis://{address(0)}/0", "P2PMR_FILES": "s3://data/files"}
        listens = [f"{address(n + 1)}:7470" for n in range(HOSTS)]
        pool = start_peers(stack.enter_context(Fleet(scratch)), caller, hosts, listens)
        for column, work in WORK.items():
            before = sent(everyone)
            ours, answer = time_job(
                caller, column, "-i", "pool:access.log", "-o", f"s3://data/{column}", *pool
            )
            crossed.append((work, (sent(everyone) - before) / 1e6))
            assert answer == local[column][1]
            rows.append(
                (f"{work}, at 50 Mbit/s", ours, "gzip, fetch, and the job", fetching + local[column][0])
            )
    return rows, crossed


def main(megabytes: int = 1000) -> None:
    keep_off_the_cloud()
    logs = [access_log(megabytes // HOSTS, seed).resolve() for seed in range(HOSTS)]
    with fair_environment() as scratch, contextlib.chdir(scratch):
        for number, log in enumerate(logs):
            Path(f"web{number}").mkdir()
            shutil.copyfile(log, f"web{number}/access.log")
        for column in WORK:
            Path(f"{column}.py").write_text(JOB.format(column=column))
        rows = beside_shared_input(scratch)
        more, crossed = beside_fetching(scratch)
    print_comparisons(rows + more)
    print()
    print_table(["Work", "MB that crossed the network"], crossed)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
