"""The manual's sessions job on three hosts that share only Redis and S3, each with logs of its own."""

import contextlib
import gzip
import json
import random
import shutil
import sys
from pathlib import Path

import pytest
import recipes
from hosts import Host, with_own
from job_helpers import lines, write
from support import P2PMR, ROOT, cli, cli_json, need, wait_until

pytestmark = pytest.mark.slow

SERVICES = "10.77.255.2"
MAKE_BUCKET = """
import boto3
s3 = boto3.client("s3")
s3.create_bucket(Bucket="data", CreateBucketConfiguration={"LocationConstraint": s3.meta.region_name})
"""
HELD = """
import os, pathlib, time
import sessions

class Held(sessions.Sessions):
    def mapper_init(self):
        if self.peer:
            pathlib.Path(os.environ["DISK"], "begun").touch()
            while not pathlib.Path(os.environ["DISK"], "go").exists():
                time.sleep(0.02)
"""


def access_log(seed):
    draw = random.Random(seed).randrange
    line = '10.0.0.1 - u{} [01/Mar/2026:{:02}:{:02}:00 +0000] "GET / HTTP/1.1" 200 5 "-" "curl"\n'.format
    return "".join(line(draw(40), draw(24), draw(60)) for _ in range(150))


def test_the_result_is_that_of_the_gathered_logs_despite_a_rotation_and_a_killed_host(monkeypatch, tmp_path):
    need("redis-server")
    recipes.write_files((ROOT / "docs/cookbook.md").read_text(), Path())
    write("held.py", HELD)
    for n in range(3):
        for folder in (f"disk{n}/logs", f"gathered/{n}"):
            write(f"{folder}/access.log", access_log(n))
            write(f"{folder}/access.log.1.gz", gzip.compress(access_log(n + 10).encode()))
    cli("job", "run", "sessions.py", "-i", "gathered", "-o", "here", "--format", "csv")
    cli("credentials", "export", "pem")  # which makes them

    disk, entry = tmp_path, "10.77.0.2:7470"
    monkeypatch.setenv("DISK", str(disk))
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{SERVICES}:9000")
    with contextlib.ExitStack() as stack:
        services, *hosts = (stack.enter_context(Host()) for _ in range(4))
        services.serve_at(SERVICES, hosts)
        services.run(services.prefix, "sh -c 'echo 1 > /proc/sys/net/ipv4/ip_forward'")
        redis = "redis-server", "--bind", SERVICES, "--protected-mode", "no", "--save", ""
        services.spawn(*redis, until="Ready to accept")
        services.spawn(sys.executable, "-m", "moto.server", "-H", SERVICES, "-p", 9000, until="Running on")
        assert services.spawn(sys.executable, "-c", MAKE_BUCKET).wait() == 0

        def start(n):
            own_disk = with_own(disk, standing_in=Path(f"disk{n}").resolve())
            peer = "--name", f"web{n}", "--listen", f"10.77.{n}.2:7470", "--join", entry, "--tag", "role=web"
            command = *P2PMR, "peer", *peer, "--allow-exec", "--data-dir", disk / "logs"
            hosts[n].spawn(*own_disk, *command, until="is ready", cwd="/")

        for n, host in enumerate(hosts):
            host.run(host.prefix, f"ip route add 10.77.0.0/16 via 10.77.{n}.1")
            shutil.copytree("../home/credentials", f"disk{n}/home/credentials")
            start(n)

        here = {"prefix": services.prefix}
        submit = "job", "submit", "held.py", "-i", "pool:access.log*", "--on", "role=web", "--peer", entry
        submit += "-o", "s3://data/out", "--format", "csv", "--split-size", 5000, "--workers", 1
        first, *rest = cli(*submit, status=3, **here).stderr.splitlines()
        assert all(words in first for words in ("Start Redis", "--store redis://", "--files s3://"))
        assert "web[0-2]: the store" in "".join(rest)

        monkeypatch.setenv("P2PMR_STORE", f"redis://{SERVICES}/0")
        job = cli(*submit, "--files", "s3://data/files", **here).stdout.strip()
        wait_until(lambda: len(list(Path().glob("disk?/begun"))) == 3, 90)
        logs = Path("disk1/logs")
        (logs / "access.log.1.gz").rename(logs / "access.log.2.gz")
        write(logs / "access.log.1.gz", gzip.compress((access_log(1) + access_log(20)).encode()))
        (logs / "access.log").unlink(), write(logs / "access.log", access_log(21))
        hosts[2].kill()
        with open("disk2/logs/access.log", "a") as log:
            log.write(access_log(22))
        for n in range(3):
            write(f"disk{n}/go", "")

        def states():
            return [peer["state"] for peer in cli_json("job", "status", job, **here)["peers"]]

        wait_until(lambda: states() == ["done", "done", "absent"], 90)
        hosts[1].kill()  # its maps have committed
        start(2)
        status = json.loads(cli("job", "wait", job, "--json", **here).stdout)
        output = cli("job", "output", job, **here).stdout

    assert [row.rpartition(",")[0] for row in output.splitlines()] == [
        row.rpartition(",")[0] for row in lines("here")
    ]
    assert {row.rpartition(",")[2] for row in output.splitlines()} == {"hosts", "3"}
    assert sum(task["records_in"] for task in status["phases"][0]["done"]) == 900
    assert [attempt["outcome"] for attempt in status["attempts"]].count("stopped") == 1
