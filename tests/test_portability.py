"""p2pmr as it would run on macOS, as far as Linux can show that."""

import hashlib
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from like_macos.sitecustomize import LINUX_ONLY
from support import ROOT, cli, cli_json

import p2pmr
from p2pmr.files.copying import receiving
from p2pmr.files.copying.manifest import Entry
from p2pmr.files.copying.tree import Tree

pytestmark = pytest.mark.slow

FEW_FILES = ("sh", "-c", 'ulimit -S -n 256 && exec "$@"', "sh")
ALSO_LINUX_ONLY = r"""
    /proc/ /sys/ /dev/shm prctl renameat2 mallopt malloc_trim inotify_\w+ RLIMIT_AS SOCK_SEQPACKET
    unix-abstract cpu_affinity cpu_num io_counters ionice memory_maps memory_full_info ru_maxrss
    setsid\s flock\s nproc\b timeout\s\d readlink\s-f stat\s-c sed\s-i date\s-d xargs\s-r
"""
GUARDED = {
    "common/system.py": "/proc/",
    "files/copying/tree.py": "/proc/ O_PATH O_TMPFILE",
    "files/disk.py": "O_PATH",
    "files/following/wakeups.py": "/proc/ inotify_add_watch inotify_init1 inotify_rm_watch",
    "files/rotated/open_files.py": "/proc/ F_SETLEASE F_SETSIG",
    "files/shared/mounts.py": "/proc/",
    "jobs/inputs.py": "posix_fadvise",
    "jobs/programs/opened_files.py": "/proc/ /sys/",
    "jobs/state/job_records.py": "/proc/",
    "jobs/stores/folder.py": "posix_fadvise",
    "process/children.py": "/proc/",
    "process/collector.py": "mallopt",
    "process/filters.py": "F_SETPIPE_SZ",
    "process/inspecting.py": "/proc/",
    "process/resources.py": "/sys/ sched_getaffinity",
    "process/scripts.py": "/proc/ memfd_create",
    "process/warm_child.py": "ru_maxrss",
    "tables/system/table.py": "/proc/",
}
"""What may be used where, since that file does without it. docs/install.md says what is then lost."""


def test_the_source_has_no_other_calls_of_linux():
    names, others = ("|".join(text.split()) for text in (" ".join(LINUX_ONLY.values()), ALSO_LINUX_ONLY))
    pattern = re.compile(rf'(?<=[."])(?:{names})\b|(?<!\w)(?:{others})')
    found = {}
    for path in (ROOT / "p2pmr").rglob("*.py"):
        if used := set(pattern.findall(re.sub("# .*", "", path.read_text()))):
            found[path.relative_to(ROOT / "p2pmr").as_posix()] = " ".join(sorted(used))
    assert found == GUARDED


@pytest.fixture
def mac(tmp_path, monkeypatch):
    """Gives each new process a Mac's calls, its long TMPDIR, and a home with a space. Yields a `cli`."""
    (temporary := tmp_path / ("T" * 100)).mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setenv("P2PMR_HOME", str(tmp_path / "Application Support" / "p2pmr"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests/helpers/like_macos"))
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    Path("in.txt").write_text("b\na\nb\n")
    return lambda *words, **options: cli(*words, prefix=FEW_FILES, **options).stdout


def test_a_local_pool_answers_on_a_mac(mac):
    Path("probe.py").write_text("""
import os, resource, p2pmr

class Probe(p2pmr.Task):
    name = "probe"

    def map(self, ctx):
        held = b"x" * (20 << 20)  # a peak in bytes that was taken for one in KiB would end this process
        is_linux = hasattr(os, "sched_getaffinity") or os.path.exists("/proc/self")
        return [[os.getpid(), is_linux, resource.getrlimit(resource.RLIMIT_NOFILE)[0]]]

    def reduce(self, ctx, acc, value):
        return sorted(acc + value)
""")
    mac("pool", "up", 2, "--tasks", "probe.py")
    try:
        with p2pmr.Client() as client:
            first, second = (client.run("probe").value for _ in range(2))
        assert (first, [row[1:] for row in first]) == (second, [[False, 1024]] * 2)
        assert json.loads(mac("exec", "--json", "--stdin", "cat", input="fed"))["value"][0]["stdout"] == "fed"
        Path("n.csv").write_text("n\n1\n2\n")
        query = "SELECT (SELECT sum(n) FROM 'n.csv') AS n, count(*) AS machines FROM peers WHERE cpus > 0"
        assert mac("sql", query, "--format", "csv") == "n,machines\n3,1\n"
        mac("copy", "in.txt", "copied.txt")
        mac("fetch", "copied.txt", "fetched")
        assert {path.read_text() for path in Path("fetched").rglob("copied.txt")} == {"b\na\nb\n"}
        mac("job", "run", "wordcount", "-i", "in.txt", "--engine", "pool", "--output", "out")
        assert sorted(lines_in("out")) == ["a\t1", "b\t2"]
    finally:
        mac("pool", "down")


def test_peers_of_one_mac_share_a_folder(fleet, mac):
    first = fleet.start("a", "--data-dir", ".")
    fleet.start("b", "--data-dir", ".", "--join", first.address)
    assert cli_json("run", "--peer", first.address, "wordcount", "in.txt")["value"] == {"a": 1, "b": 2}


def test_jobs_streaming_and_map_run_on_a_mac(mac):
    mac("job", "run", "wordcount", "-i", "in.txt", "--output", "counts")
    assert sorted(lines_in("counts")) == ["a\t1", "b\t2"]
    mac("streaming", "-input", "in.txt", "-output", "out", "-mapper", "cat", "-reducer", "uniq")
    assert lines_in("out") == ["a\t", "b\t"]
    code = "import os, p2pmr; print(p2pmr.map(lambda n: (n * n, hasattr(os, 'O_PATH')), [2, 3]))"
    printed = subprocess.check_output([*FEW_FILES, sys.executable, "-c", code], text=True)
    assert printed == "[(4, False), (9, False)]\n"


def lines_in(folder):
    return [line for path in sorted(Path(folder).glob("part-*")) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("ignores_case", [False, True])
def test_names_that_differ_by_case_never_replace_each_other(client, tmp_path, monkeypatch, ignores_case):
    (source := tmp_path / "source").mkdir()
    entries = []
    for name in (b"README", b"readme"):
        (source / name.decode()).write_bytes(name)
        entries.append(Entry("file", name, 0o644, len(name), hashlib.sha256(name).digest()))
    if ignores_case:
        monkeypatch.setattr(Tree, "_locate", lambda tree, path, find=Tree._locate: find(tree, path.lower()))

    why = ""
    with Tree(bytes(tmp_path / "copied")) as tree:
        steps, payload = receiving.plan(tree, entries, 0), memoryview(b"READMEreadme")
        try:
            receiving.apply(tree, steps, 0o777, lambda at, size: payload[at : at + size], [])
        except receiving.CannotCopy as error:
            why = error.why
    fetched = client.fetch(str(source), tmp_path / "fetched", overwrite=True, on="p0", partial=True)
    for folder, failure in (("copied", why), ("fetched", fetched.failed.get("p0", ""))):
        texts = sorted(path.read_text() for path in (tmp_path / folder).rglob("*") if path.is_file())
        assert texts == (["README"] if ignores_case else ["README", "readme"])
        assert ("does not tell its name from" in failure) == ignores_case
