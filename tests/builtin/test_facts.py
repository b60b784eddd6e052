"""`facts` and `find` in containers, and on machines with several peers."""

from pathlib import Path

import psutil
import pytest
from hosts import with_own
from support import statuses, wait_until

import p2pmr
from p2pmr.builtin.facts import totals

MIB = 1 << 20
CGROUP_2 = {
    "cpu.max": "50000 100000",
    "memory.max": 512 * MIB,
    "memory.current": 300 * MIB,
    "memory.stat": f"anon 1\ninactive_file {100 * MIB}\n",
}
CGROUP_1 = {
    "cpu/cpu.cfs_quota_us": 100000,
    "cpu/cpu.cfs_period_us": 100000,
    "memory/memory.limit_in_bytes": 256 * MIB,
    "memory/memory.usage_in_bytes": 200 * MIB,
    "memory/memory.stat": f"inactive_file 1\ntotal_inactive_file {8 * MIB}\n",
}


@pytest.mark.slow
def test_containers_show_their_quotas_and_a_machine_counts_once(fleet, tmp_path):
    seeds = []
    for name, files in {"new": CGROUP_2, "old": CGROUP_1, "host": {"cpu.max": "max 100000"}}.items():
        for file, content in files.items():
            (tmp_path / name / file).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name / file).write_text(f"{content}\n")
        inside = with_own(Path("/sys/fs/cgroup"), standing_in=tmp_path / name)
        seeds += ["--join", fleet.start(name, *seeds, prefix=inside).address]
    with p2pmr.Client(seeds[1]) as client:
        wait_until(lambda: len(statuses(client)) == 3)
        found = client.run("find", ["memory<1GiB"]).value
        assert [[peer[fact] for fact in ("name", "cpus", "memory", "memory_free")] for peer in found] == [
            ["new", 1, 512 * MIB, 312 * MIB],
            ["old", 1, 256 * MIB, 64 * MIB],
        ]
        assert client.run("facts", on="new,old").value["memory"]["total"] == 768 * MIB
        assert client.run("facts").value["memory"]["total"] == psutil.virtual_memory().total


@pytest.mark.parametrize(
    ("parts", "total"),
    [
        ({("a", 1): [8, 8], ("b", 1): [8, 8]}, 16),
        ({("a", 1): [2, 8], ("a", 2): [3, 8], ("b", 1): [4, 4]}, 9),
        ({("a", 1): [6, 8], ("a", 2): [6, 8]}, 8),
    ],
)
def test_a_total_adds_machines_and_containers(parts, total):
    assert totals({("cpus", *key): amounts for key, amounts in parts.items()}) == {"cpus": total}
