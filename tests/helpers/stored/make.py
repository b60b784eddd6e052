"""Uses a released p2pmr as people do, and packs all that it stored.

    PYTHONPATH=tests/helpers ./in-venv python -m stored.make 717ac46 tests/helpers/stored/version-1.tar.xz

The archive's keys protect nothing, and its certificates last ten years.
"""

import contextlib
import datetime
import json
import os
import pprint
import socket
import subprocess
import sys
import tarfile
import tempfile
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import servers
from support import P2PMR, ROOT, Fleet, cli, wait_until

HOST = "release"
BUCKET = "stored"
LINES = [f"w{n % 7} w{n % 11} {n}" for n in range(400)]
SALES = [(datetime.date(2026, 3, 1 + n % 3), Decimal(n * 925).scaleb(-2)) for n in range(24)]

TASK = """
import p2pmr
class Hello(p2pmr.Task):
    name = "hello"
    def map(self, ctx): return [ctx.peer.name]
    def reduce(self, ctx, acc, value): return sorted(acc + value)
"""
HOLDING = """
import os, pathlib, threading
def hold(job, stage):
    held = os.environ.get("HOLD")
    job.increment_counter(stage, "before" if held else "after")
    if held == stage and job.task_id == 2:
        pathlib.Path(os.environ["HELD"]).touch()
        threading.Event().wait()
"""
JOBS = """
from decimal import Decimal
import p2pmr
from holding import hold
class Held(p2pmr.Job):
    def mapper_init(self): hold(self, "map")
    def reducer_init(self): hold(self, "reduce")
class Numbers(Held):
    side_files = ["unit.txt"]
    def mapper(self, key, line):
        first, second, number = line.split()
        yield (first, int(number) % 2), [second, int(number)]
    def reducer(self, key, values):
        yield key, f"{sum(number for _, number in values)} {open(self.side_file('unit.txt')).read()}"
class Sales(Held):
    input_format = "parquet"
    def batch_mapper(self, batch): yield batch["day"], batch["amount"]
    def reducer(self, day, amounts): yield str(day), str(sum(map(Decimal, amounts)))
class Totals(p2pmr.Job):
    input_format, aggregate = "parquet", "sum"
    def mapper_init(self): hold(self, "map")
    def batch_mapper(self, batch): yield batch["day"], batch["amount"]
"""
MAPPER = """#!/bin/sh
if [ -n "$HOLD" ] && [ "$mapreduce_task_partition" = 2 ]; then touch "$HELD"; exec sleep 600; fi
awk '{ print "LongValueSum:" $1 "\\t" $3 }'
"""


def make_pool(root):
    """Returns the peers' addresses."""
    gate, db1, invited, gone, dead = addresses = [f"127.0.0.1:{servers.free_port()}" for _ in range(5)]
    (root / "logs").mkdir()
    (root / "logs/app.log").write_text("ERROR disk\nINFO ok\n")
    (root / "hello.py").write_text(TASK)
    cli("credentials", "init")
    serving = ("--allow-exec", "--data-dir", root / "logs")
    cli("credentials", "issue", "gate", "--role", "registrar", "--listen", gate, *serving)
    cli("credentials", "issue", "db1", "--join", gate, "--listen", db1, "--tag", "role=db", "--allow-exec")
    cli("credentials", "issue", "gone", "--join", gate, "--listen", gone)
    cli("credentials", "issue", "dead", "--join", gate, "--listen", dead)
    for name, role in (("ops", "operator"), ("audit", "reader"), ("lost", "reader")):
        cli("credentials", "issue", name, "--role", role, "--join", gate)
    cli("credentials", "invite", "grid", "--join", gate, "--listen", invited)
    with Fleet() as fleet:
        homes = {
            name: {"P2PMR_HOME": str(root / f"home-{name}")}
            for name in ["gate", "db1", "grid", "gone", "dead"]
        }
        peers = {
            name: fleet.start(None, "--bundle", f"{name}.toml", listen=None, env=env)
            for name, env in homes.items()
        }
        wait_until(lambda: cli("members", "--peer", gate).stdout.count(" alive") == 5)
        cli("credentials", "renew", "--peer", gate, "--on", "db1")
        cli("credentials", "revoke", "lost", "--peer", gate)
        cli("task", "install", "hello.py", "--bundle", "ops.toml", "--on", "gate,db1")
        cli("exec", "--bundle", "ops.toml", "--on", "gate,db1", "--", "true")
        peers["gone"].process.terminate()
        peers["dead"].process.kill()

        def is_remembered(name):
            """Whether its table on disk has three alive, one dead and one that left."""
            tables = (json.loads(path.read_text()) for path in root.glob(f"home-{name}/peers/*.json"))
            return sorted(member[4] for table in tables for member in table["members"]) == [0, 0, 0, 1, 2]

        wait_until(lambda: all(map(is_remembered, ("gate", "db1", "grid"))))
        for peer in peers.values():
            peer.process.kill()
    return addresses


def write_inputs(root):
    for name, text in {"jobs.py": JOBS, "holding.py": HOLDING, "unit.txt": "kg", "map.sh": MAPPER}.items():
        (root / name).write_text(text)
    (root / "in.txt").write_text("".join(f"{line}\n" for line in LINES))
    days, amounts = zip(*SALES, strict=True)
    pq.write_table(pa.table({"day": days, "amount": amounts}), root / "in.parquet", row_group_size=4)


def run_job(store, *words, held_in=None):
    """Returns the job's id. With `held_in`, the job is killed at the third task of that stage."""
    if held_in:
        held = Path("held").absolute()
        env = {**os.environ, "HOLD": held_in, "HELD": str(held)}
        with subprocess.Popen([*P2PMR, *words, "--workers", "1", "--store", store], env=env) as process:
            wait_until(held.exists, 120)
            process.kill()
        held.unlink()
    else:
        cli(*words, "--store", store)
    return cli("job", "list", "--store", store).stdout.splitlines()[-1].split()[0]


def make_jobs(kind, store, source, outputs):
    def run(name, job, *options, **how):
        return run_job(store, "job", "run", job, "-o", f"{outputs}/{kind}-{name}", *options, **how)

    text, parquet = ("-i", source, "--split-size", "1K"), ("-i", "in.parquet", "--split-size", "1")
    jobs = {
        "finished": run("finished", "wordcount", *text),
        "map": run("map", "jobs.py:Numbers", *text, held_in="map"),
        "reduce": run("reduce", "jobs.py:Numbers", *text, "--sorted", "--reducers", "4", held_in="reduce"),
    }
    if kind == "folder":
        jobs["sales-map"] = run("sales-map", "jobs.py:Sales", *parquet, held_in="map")
        jobs["sales-reduce"] = run(
            "sales-reduce", "jobs.py:Sales", *parquet, "--reducers=4", held_in="reduce"
        )
        jobs["totals"] = run("totals", "jobs.py:Totals", *parquet, held_in="map")
        jobs["streaming"] = run_job(
            store,
            *("streaming", "-D", "mapreduce.job.maps=4", "-files", "map.sh"),
            *("-input", source, "-output", f"{outputs}/folder-streaming"),
            *("-mapper", "map.sh", "-reducer", "aggregate"),
            held_in="map",
        )
    return jobs


def dump_redis(server):
    read = {b"string": ("GET",), b"hash": ("HGETALL",), b"zset": ("ZRANGE", 0, -1, "WITHSCORES")}
    kinds = {key: server.run("TYPE", key) for key in server.run("KEYS", "*")}
    return {key: (kind, server.run(read[kind][0], key, *read[kind][1:])) for key, kind in kinds.items()}


def dump_aws():
    dynamodb, sqs, s3 = map(servers.client, ("dynamodb", "sqs", "s3"))
    (table,) = dynamodb.list_tables()["TableNames"]
    queues = {}
    for url in sqs.list_queues()["QueueUrls"]:
        messages = sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10).get("Messages", [])
        queues[url.rpartition("/")[2]] = [message["Body"] for message in messages]
    buckets = {}
    for name in (bucket["Name"] for bucket in s3.list_buckets()["Buckets"]):
        keys = [item["Key"] for item in s3.list_objects_v2(Bucket=name)["Contents"]]
        found = {key: s3.get_object(Bucket=name, Key=key) for key in keys}
        buckets[name] = {key: (each["Body"].read(), each["Metadata"]) for key, each in found.items()}
    items = dynamodb.scan(TableName=table)["Items"]
    return {"table": table, "items": items, "queues": queues, "buckets": buckets}


def make(root, scratch):
    facts = {"root": str(root), "host": HOST, "addresses": make_pool(root)}
    write_inputs(root)
    with servers.RedisServer(scratch / "redis") as redis, servers.MotoServer(scratch / "moto") as moto:
        os.environ["AWS_ENDPOINT_URL"] = moto.url
        servers.new_bucket(BUCKET)
        servers.client("s3").upload_file("in.txt", BUCKET, "in.txt")
        facts["jobs"] = {
            "folder": make_jobs("folder", str(root / "home/jobs"), "in.txt", "out"),
            "redis": make_jobs("redis", redis.url, "in.txt", "out"),
            "aws": make_jobs("aws", "aws://stored", f"s3://{BUCKET}/in.txt", f"s3://{BUCKET}/out"),
        }
        facts |= {"redis": dump_redis(redis), "aws": dump_aws()}
    files = (path for path in root.rglob("*") if path.is_file())
    facts["files"] = {str(p.relative_to(root)): (p.stat().st_ino, p.stat().st_mtime_ns) for p in files}
    (root / "facts.txt").write_text(pprint.pformat(facts))


def worth_keeping(member):
    return None if member.name.endswith(("tasks.cache", "__pycache__")) else member


def main(commit, archive):
    if socket.gethostname() != HOST:  # certificates and stores hold the host's name
        again = [sys.executable, "-m", "stored.make", commit, archive]
        os.execvp("unshare", ["unshare", "-ru", "sh", "-c", f'hostname {HOST} && exec "$@"', "sh", *again])
    servers.keep_off_the_cloud()
    archive = Path(archive).absolute()
    with tempfile.TemporaryDirectory() as name:
        scratch, root = Path(name), Path(name, "stored")
        source = subprocess.check_output(["git", "archive", commit, "p2pmr"], cwd=ROOT)
        subprocess.run(["tar", "x"], input=source, cwd=scratch, check=True)
        os.environ.update(PYTHONPATH=name, P2PMR_HOME=str(root / "home"))
        root.mkdir()
        with contextlib.chdir(root):
            asked = [sys.executable, "-c", "import p2pmr; print(p2pmr.__file__)"]
            assert subprocess.check_output(asked, text=True).startswith(name)
            make(root, scratch)
        with tarfile.open(archive, "w:xz") as packed:
            packed.add(root, ".", filter=worth_keeping)


if __name__ == "__main__":
    main(*sys.argv[1:])
