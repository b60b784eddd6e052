"""One job across three hosts that share only Redis and S3."""

import contextlib
import json
import sys
from pathlib import Path

import pytest
from hosts import Host, with_own
from job_helpers import job_file, parts, write
from support import P2PMR, cli, need, wait_until

pytestmark = pytest.mark.slow

PUT_INPUT = """
import boto3
s3 = boto3.client("s3")
s3.create_bucket(Bucket="data", CreateBucketConfiguration={"LocationConstraint": s3.meta.region_name})
s3.upload_file("text", "data", "text")
"""


def test_a_job_survives_the_loss_of_one_of_three_hosts(monkeypatch):
    need("redis-server")
    write("disk/text", "".join(f"w{n % 17} w{n % 5}\n" for n in range(60)))
    job_file(
        """
        def mapper(self, _, line):
            Path(os.environ["DISK"], "begun").touch()
            while not Path(os.environ["DISK"], "go").exists():
                time.sleep(0.02)
            self.increment_counter("lines", "seen")
            for word in line.split():
                yield word, 1

        def reducer(self, word, ones):
            yield word, sum(ones)
        """,
        "disk/job.py",
    )
    disk, shape = Path("disk").resolve(), ("--lines-per-task", 10, "--reducers", 2)
    monkeypatch.setenv("DISK", str(disk))
    write("disk/go", "")
    cli("job", "run", "disk/job.py", "-i", "disk/text", "-o", "here", *shape)

    monkeypatch.setenv("P2PMR_HOME", str(disk / "home"))
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://10.77.255.2:9000")
    monkeypatch.setenv("P2PMR_STORE", "redis://10.77.255.2/0")
    with contextlib.ExitStack() as stack:
        services, *hosts = (stack.enter_context(Host()) for _ in range(4))
        services.serve_at("10.77.255.2", hosts)
        redis = "redis-server", "--bind", "10.77.255.2", "--protected-mode", "no", "--save", ""
        services.spawn(*redis, until="Ready to accept")
        services.spawn(
            sys.executable, "-m", "moto.server", "-H", "10.77.255.2", "-p", 9000, until="Running on"
        )
        assert services.spawn(sys.executable, "-c", PUT_INPUT, cwd=disk).wait() == 0

        # Each has its own network, processes, name and disk.
        for number, host in enumerate(hosts):
            apart = (
                "unshare",
                "--pid",
                "--fork",
                "--uts",
                "sh",
                "-c",
                f'hostname host{number}; exec "$@"',
                "sh",
            )
            own_disk = with_own(disk, standing_in=Path(f"disk{number}").resolve())
            host.spawn(*own_disk, *apart, *P2PMR, "worker", "--lease", 2)
        there = "-i", "s3://data/text", "-o", "s3://data/out", "--files", "s3://data/files"
        job = cli("job", "submit", "disk/job.py", *there, *shape, prefix=hosts[0].prefix).stdout.strip()
        wait_until(lambda: len(list(Path().glob("disk?/begun"))) == 3, 90)
        hosts[0].kill()
        write("disk1/go", ""), write("disk2/go", "")

        status = json.loads(cli("job", "wait", job, "--json", prefix=hosts[1].prefix).stdout)
        output = cli("job", "output", job, prefix=hosts[2].prefix).stdout
    assert output.encode() == b"".join(parts("here"))
    assert status["counters"]["lines"] == {"seen": 60}
    winners = {a["worker"].split("-")[0] for a in status["attempts"] if a["outcome"] == "won"}
    assert winners == {"host1", "host2"}
    assert [a["outcome"] for a in status["attempts"] if a["worker"].startswith("host0")] == ["stopped"]
