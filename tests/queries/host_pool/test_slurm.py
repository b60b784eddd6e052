"""`pool up --slurm`, on Debian's Slurm."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from support import ROOT, need, wait_until

pytestmark = pytest.mark.slow

HOLDING = """#!/bin/sh
p2pmr pool up --slurm --json >other.json && touch other.up
until [ -e release ]; do sleep 0.1; done
p2pmr run count >other.count
"""


def test_the_docs_script_runs_a_job_beside_another_allocation_and_both_pools_end(cluster):
    need("redis-server")
    variables, home = cluster.with_slurm("node1", "node2"), cluster.login.home
    env = os.environ | variables | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    nodes = [cluster.nodes[name] for name in ("node1", "node2")]

    def sbatch(name, script):
        command = [*cluster.login.inside, "sbatch", "--nodes=2", f"-J{name}", f"--output={name}.out"]
        subprocess.run(command, input=script, text=True, cwd=home, env=env, check=True, capture_output=True)

    def await_file(name, job):
        wait_until(lambda: job.encode() not in queued() or (home / name).exists(), 90)
        assert (home / name).exists(), (home / f"{job}.out").read_text()

    def queued():
        return subprocess.check_output([*cluster.login.inside, "squeue", "-h", "-o%j"], env=env).splitlines()

    (home / "books").mkdir()
    words = [f"w{n * n % 97}" for n in range(4000)]
    for n in range(8):
        (home / f"books/{n}.txt").write_text(" ".join(words[n::8]) + "\n")
    sbatch("other", HOLDING)
    await_file("other.up", "other")
    [script] = re.findall(r"^```bash\n(#!.*?)^```", (ROOT / "docs/hosts.md").read_text(), re.S | re.M)
    sbatch("docs", script + "p2pmr pool status --json >docs.json\ntouch docs.done\n")
    await_file("docs.done", "docs")

    lines = [
        line.split("\t") for part in home.glob("counts/part-*") for line in part.read_text().splitlines()
    ]
    assert {word: int(count) for word, count in lines} == Counter(words)
    assert "cannot work" not in (home / "docs.out").read_text()
    rows = [row for name in ("other", "docs") for row in json.loads((home / f"{name}.json").read_text())]
    assert [(row["name"], row["running"]) for row in rows] == [("node1", True), ("node2", True)] * 2
    assert len({row["address"] for row in rows}) == 4
    logs = [path.read_text() for path in home.glob(".local/share/p2pmr/hosts/*/*/peer.log")]
    assert sorted("job=" in log for log in logs) == [False, False, True, True]

    wait_until(lambda: len(queued()) == 1 and all(len(node.peers()) == 1 for node in nodes))
    sbatch("last", "#!/bin/sh\np2pmr pool up --slurm && p2pmr pool down && touch last.done\n")
    await_file("last.done", "last")
    assert len(list(home.glob(".local/share/p2pmr/hosts/*/*/peer.toml"))) == 2  # the other's
    (home / "release").touch()
    wait_until(lambda: not queued() and not any(node.peers() for node in nodes))
    assert (home / "other.count").read_text() == "2\n"
