"""Jobs over the peers' own files: what is read, by whom, and what a missing peer does."""

import gzip
import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from job_helpers import job_file, lines, listing, write
from msgspec.structs import replace
from support import Fleet, cli, cli_json, statuses, wait_until

import p2pmr
from p2pmr.engines import job_reference
from p2pmr.files.access import Access
from p2pmr.jobs import inputs
from p2pmr.jobs.state.records import Settings

pytestmark = pytest.mark.slow

ECHO = """
def mapper(self, key, value):
    yield self.peer or "elsewhere", value.decode() if isinstance(value, bytes) else value
"""
HELD = """
def mapper(self, _, line):
    Path(self.args["folder"], f"begun-{self.peer}").touch()
    while self.peer == "b" and not Path(self.args["folder"], "go").exists():
        time.sleep(0.02)
    yield line, 1

aggregate = "sum"
"""


class Web:
    """Peers with a folder each, but `s1` and `s2` serve the same one."""

    def __init__(self, fleet, root, names):
        self.fleet, self.root, self.peers = fleet, root, {}
        for name in names:
            self.start(name)

    def start(self, name):
        folder = self.root / name.rstrip("12")
        folder.mkdir(exist_ok=True)
        join = ["--join", self.address] if self.peers else []
        self.peers[name] = self.fleet.start(name, "--allow-exec", "--data-dir", folder, *join)

    @property
    def address(self):
        return self.peers["a"].address

    def status_of(self, name):
        with p2pmr.Client(self.address) as client:
            return statuses(client)[name]

    def put(self, files):
        for path, content in files.items():
            write(self.root / path, content)

    def run(self, job, given, on="a,b", output="out", **options):
        return p2pmr.run_job(job, given, output, address=self.address, on=on, workers=1, **options)

    def words(self, on="a,b"):
        return "--peer", self.address, "--on", on, "--workers", 1


@pytest.fixture(scope="module")
def shared_web(tmp_path_factory):
    root = tmp_path_factory.mktemp("web")
    with pytest.MonkeyPatch.context() as patch, Fleet() as fleet:
        patch.setenv("P2PMR_HOME", str(root / "home"))
        yield Web(fleet, root, ["a", "b", "s1", "s2"])


@pytest.fixture
def web(shared_web, monkeypatch):
    monkeypatch.setenv("P2PMR_HOME", str(shared_web.root / "home"))
    return shared_web


@pytest.fixture
def own_web(fleet, tmp_path):
    web = Web(fleet, tmp_path, ["a", "b"])
    web.put({"a/log": "x\ny\n", "b/log": "y\nz\n", "b/log.1": "z\n"})
    return web


def pairs(handle):
    return sorted(handle.output(), key=repr)


def peers_in(handle):
    return {peer.name: peer.state for peer in handle.status().peers}


def test_tables_of_every_format_are_read_on_their_peers_beside_an_ordinary_input(web):
    web.put({"a/t/day=1/x.csv": "n\n1\n", "b/t/day=x/y.jsonl.gz": gzip.compress(b'{"n": 2}\n')})
    web.put({"a/t/z.txt": "3\n", "b/t/day=1/w.csv": "n\n7\n"})
    pq.write_table(pa.table({"n": [4, 5]}), web.root / "b/t/p.parquet", row_group_size=1)
    given = ["pool:t", write("local.csv", "n\n6\n")]
    handle = web.run(job_file(ECHO), given, input_format="auto", format="jsonl", split_size=1)
    found = [
        (peer, row if isinstance(row, str) else (row["n"], row.get("day"))) for peer, row in pairs(handle)
    ]
    assert Counter(found) == Counter(
        [
            ("a", "3"),
            ("a", ("1", "1")),
            ("b", ("7", "1")),
            ("b", (2, "x")),
            ("b", (4, None)),
            ("b", (5, None)),
            ("elsewhere", ("6", None)),
        ]
    )
    assert peers_in(handle) == {"a": "done", "b": "done"}


@pytest.mark.parametrize(
    ("options", "tasks"),
    [({"split_size": 2000}, 6), ({"lines_per_task": 500}, 5), ({"input_format": "bytes"}, 1)],
)
def test_peers_that_serve_one_folder_read_each_line_once(web, options, tasks):
    text = "".join(f"{n}\n" for n in range(2500))
    web.put({"s/numbers": text})
    handle = web.run(job_file(ECHO), "pool:numbers", "s[1-2]", format="jsonl", **options)
    found = list(handle.output())
    assert sorted(word for _, value in found for word in value.split()) == sorted(text.split())
    assert handle.status().phases[0].total in (tasks, tasks + 1)
    assert "split_size" not in options or {peer for peer, _ in found} == {"s1", "s2"}


def test_a_log_is_joined_with_a_table_and_a_bad_line_is_named_with_its_peer(web):
    line = '1.2.3.4 - {} [01/Mar/2026:12:00:00 +0000] "GET / HTTP/1.1" 200 {}\n'.format
    web.put({"a/access.log": line("ann", 5), "b/access.log": line("ann", 6) + "rubbish\n"})
    job = job_file(
        """
        input_format = "access"
        def mapper(self, _, row):
            yield row["user"], row["bytes"] if self.peer else row["city"]
        def reducer(self, user, values):
            city, *sizes = values
            yield city, sum(sizes)
        """
    )
    given = ["pool:access.log", write("users.csv", "user,city\nann,Oslo\n")]
    with pytest.raises(
        p2pmr.JobFailed, match=r"b:\S+/access.log, line 2: not in the format access \('rubbish"
    ):
        web.run(job, given, attempts=1)
    handle = web.run(job, given, skip_bad_records=True)
    assert lines() == ["Oslo\t11"] and handle.counters() == {"p2pmr": {"skipped records": 1}}


def test_the_types_of_a_log_are_the_same_on_all_peers(web):
    web.put({"a/kv": "id=7 n=1\n", "b/kv": "id=x7 n=2\n"})
    handle = web.run(job_file(ECHO), "pool:kv", input_format="logfmt", format="jsonl")
    assert pairs(handle) == [("a", {"id": "7", "n": 1}), ("b", {"id": "x7", "n": 2})]


def test_built_ins_streaming_and_mrjob_know_the_peer(web):
    web.put({"a/w": "one two\n", "b/w": "two\n", "s/w": "six\n" * 9000})
    cli("job", "run", "grep", "--arg", "pattern=one", "-i", "pool:w", "-o", "out", *web.words())
    assert lines() == [f"a:{web.root}/a/w\tone two"]

    mapper = write("map.sh", '#!/bin/sh\nwhile read line; do echo "$p2pmr_peer $line"; done\n')
    os.chmod(mapper, 0o755)
    scripts = "-mapper", mapper, "-file", mapper, "-reducer", "uniq -c", "-D", "mapreduce.job.maps=5"
    cli("streaming", *scripts, "-input", "pool:w", "-output", "streamed", *web.words("a,b,s1,s2"))
    found = [line.split() for line in lines("streamed")]
    assert found[:2] == [["1", "a", "one", "two"], ["1", "b", "two"]]
    assert [peer for _, peer, _ in found[2:]] == ["s1", "s2"] and sum(int(n) for n, *_ in found[2:]) == 9000

    program = """
from p2pmr.mrjob.compat import jobconf_from_env
from p2pmr.mrjob.job import MRJob
class Hosts(MRJob):
    def mapper(self, _, line):
        for word in line.split():
            yield word, jobconf_from_env("p2pmr.peer")
    def reducer(self, word, peers):
        yield word, list(peers)
if __name__ == "__main__":
    Hosts.run()
"""
    command = [sys.executable, write("hosts_of.py", program), "pool:w", "--peer", web.address, "--on", "a,b"]
    assert subprocess.check_output(command, text=True) == '"one"\t["a"]\n"two"\t["a", "b"]\n'


def test_only_what_a_peer_serves_is_listed_or_read(web):
    secret = Path(write("secret", "s\n")).resolve()
    web.put({"a/only-a": "x\n"})
    (web.root / "a/link").symlink_to(secret)
    for pattern in (secret, "../home", "link"):
        with pytest.raises(p2pmr.BadInput, match="cannot read the input on a"):
            web.run("wordcount", f"pool:{pattern}", "a")
    with pytest.raises(p2pmr.BadInput, match=r"cannot read the input on b \(.*only-a"):
        web.run("wordcount", "pool:only-a")
    with pytest.raises(p2pmr.BadInput, match="only the peers can read"):
        p2pmr.run_job("wordcount", "pool:only-a", "out", engine="dask")

    piece = replace(inputs.listed([str(secret)], Settings())[0][0], peer="here")
    with pytest.raises(p2pmr.BadInput, match="only here can read"):
        list(inputs.texts_of(piece, Settings()))
    inputs.serve("here", Access((bytes(web.root / "a"),)))
    with pytest.raises(p2pmr.BadInput, match="secret"):
        list(inputs.texts_of(piece, Settings()))


def test_tasks_run_at_low_priority_and_within_memory(web):
    web.put({"a/size": "400\n"})
    job = job_file(
        """
        def mapper(self, _, line):
            held = b"x" * (int(line) << 20)
            time.sleep(self.args["pause"])
            yield os.nice(0), len(held) >> 20
        """
    )
    with pytest.raises(p2pmr.JobFailed, match="may take 256 MiB more than"):
        web.run(job, "pool:size", "a", memory="16MiB", attempts=1, args={"pause": 60})
    web.run(job, "pool:size", "a", args={"pause": 0.5})
    assert lines() == [f"{min(19, os.nice(0) + 10)}\t400"]


def test_a_peer_that_is_missing_at_the_start_is_named_and_added_by_a_resume(own_web):
    web, job = own_web, ("job", "run", "wordcount", "-i", "pool:log*")
    web.peers["b"].process.terminate()
    wait_until(lambda: web.status_of("b") == "stopped")

    found = cli_json(*job, "-o", "alive", "--alive", *web.words())
    assert lines("alive") == ["x\t1", "y\t1"] and "files of b (it is stopped)" in found["notes"][0]
    assert [(peer["name"], peer["state"]) for peer in found["peers"]] == [("a", "done"), ("b", "left out")]

    failed = cli(*job, "-o", "out", "--peer-wait", 0.5, "--json", *web.words(), status=1)
    assert "waiting 0.5 s for b (it is stopped)" in failed.stderr
    assert "lacks files of b (it is stopped)" in failed.stderr
    streaming = "streaming", "-input", "pool:log*", "-mapper", "cat", "-numReduceTasks", 0
    partial = cli(*streaming, "-output", "some", "--keep-going", *web.words(), status=1)
    assert "b: it is stopped" in partial.stderr and "_PARTIAL" in listing("some")

    web.start("b")
    write(web.root / "a/log", "not listed\n" * 3)  # its maps have committed
    for handle in p2pmr.list_jobs():
        cli("job", "resume", handle.id, "--peer", web.address, "--workers", 1)
    assert lines() == ["x\t1", "y\t2", "z\t2"]
    assert sorted(line.strip() for line in lines("some")) == ["x", "y", "y", "z", "z"]
    assert peers_in(p2pmr.JobHandle(json.loads(failed.stdout)["id"])) == {"a": "done", "b": "done"}


def test_a_peer_that_comes_late_need_not_have_every_pattern(own_web):
    web = own_web
    web.put({"a/extra": "x\n", "b/only-b": "w\n"})
    web.peers["b"].process.terminate()
    wait_until(lambda: web.status_of("b") == "stopped")
    with pytest.raises(p2pmr.Refused, match=r"runs jobs: b \(it is stopped\)$"):
        web.run("wordcount", "pool:log*", "b")
    with pytest.raises(p2pmr.BadInput, match=r"on a \(only-b: .*\); b \(it is stopped\)$"):
        web.run("wordcount", ["pool:log*", "pool:only-b"], peer_wait=0)
    with pytest.raises(p2pmr.JobFailed, match="lacks files of b"):
        web.run("wordcount", ["pool:log*", "pool:extra"], peer_wait=0)

    (web.root / "b").rename(web.root / "away")
    web.start("b")
    [handle] = p2pmr.list_jobs()
    with pytest.raises(p2pmr.JobFailed, match=r"lacks files of b \(.*no such file"):
        handle.resume(1, address=web.address, peer_wait=60)
    web.put({"b/log": "y\nz\nz\n"})
    handle.resume(1, address=web.address, peer_wait=60)
    assert lines() == ["x\t2", "y\t2", "z\t2"]


def test_going_on_without_peers_is_advised_only_if_some_are_left(web):
    web.put({"a/just-a": "x\n"})
    with pytest.raises(p2pmr.BadInput, match=r"on b \(just-a: no such file\)\. Choose the peers"):
        web.run("wordcount", "pool:just-a")
    with pytest.raises(p2pmr.BadInput, match=r"on a,b \(nowhere: no such file\)$"):
        web.run("wordcount", Path("pool:nowhere"))


@pytest.mark.parametrize(
    ("given", "why"), [("pool://nginx/log", "right after it"), ("pool:log", "only a job on the pool")]
)
def test_input_that_cannot_be_asked_for_is_refused_with_the_reason(given, why):
    with pytest.raises(p2pmr.BadInput, match=why):
        p2pmr.run_inline("wordcount", inputs=given)


def test_a_lost_peer_fails_the_job_after_the_wait_and_no_other_worker_takes_its_maps(own_web):
    web, here = own_web, Path.cwd()
    options = {"address": web.address, "workers": 1, "peer_wait": 0.5, "args": {"folder": str(here)}}
    handle = p2pmr.submit_job(job_file(HELD), "pool:log*", "out", **options)
    wait_until(lambda: (here / "begun-b").exists() and peers_in(handle)["a"] == "done")
    web.peers["b"].process.kill()
    wait_until(lambda: peers_in(handle)["b"] == "absent")  # or its worker might still commit
    write("go", "")
    cli("worker", "--until-idle")  # it sees b's folder under the same path
    with pytest.raises(p2pmr.JobFailed, match=r"lacks files of b \(it had no worker on the job for 0.5 s"):
        handle.wait()
    assert peers_in(handle) == {"a": "done", "b": "absent"}

    web.start("b")
    (web.root / "a/log").unlink()
    with (web.root / "b/log").open("a") as log:
        log.write("later\n")
    handle.resume(1, address=web.address)
    assert lines() == ["x\t1", "y\t2", "z\t2"]


def test_a_reader_may_not_run_one_and_a_peer_without_exec_is_named(own_web):
    own_web.fleet.start("c", "--join", own_web.address, "--data-dir", own_web.root / "a")
    with pytest.raises(p2pmr.BadInput, match=r"on c \(it was not started with --allow-exec"):
        own_web.run("wordcount", "pool:log", None)
    cli("credentials", "issue", "viewer", "--role", "reader")
    with pytest.raises(p2pmr.Refused, match="may not run"):
        own_web.run("wordcount", "pool:log", bundle="viewer.toml")
    assert not p2pmr.list_jobs()


def test_the_peers_of_a_local_pool_share_out_the_callers_files():
    write("words", "a b\n" * 5000)
    with p2pmr.LocalPool(2) as pool:
        handle = p2pmr.run_job("wordcount", "pool:words", "out", address=pool.addresses[0])
    assert lines() == ["a\t5000", "b\t5000"] and peers_in(handle) == {"p0": "done", "p1": "done"}


NUMBERS = """
def mapper(self, _, line):
    yield self.peer, int(line)

aggregate = "sum"
"""


@pytest.mark.parametrize("options", [{}, {"lines_per_task": 5}])
def test_a_retry_reads_a_file_that_was_mended_on_a_peer(web, options):
    web.put({"a/n/1": "1\n", "b/n/1": "oops\n", "b/n/[2]": "20\n"})
    with pytest.raises(p2pmr.JobPartial, match=r"\(b:\S*/n/1(, bytes 0 to 5)?\).*ValueError") as raised:
        web.run(job_file(NUMBERS), "pool:n", attempts=1, keep_going=True, **options)
    assert pairs(raised.value.job.accept_partial()) == ["a\t1", "b\t20"]
    web.put({"b/n/1": "300\n4000\n", "b/n/new": "50000\n"})
    with (web.root / "b/n/[2]").open("a") as log:
        log.write("600000\n")
    done = cli("job", "retry", raised.value.job.id, *web.words())
    (web.root / "b/n/new").unlink()
    assert done.stderr.count("has changed") == 1 and f"b:{web.root}/b/n/1 has changed" in done.stderr
    assert lines() == ["a\t1", "b\t4320"] and "_SUCCESS" in listing()


@pytest.mark.parametrize(
    "words",
    [
        "job run wordcount -i pool:log -o out",
        "job submit wordcount -i pool:log -o out",
        "streaming -mapper cat -input pool:log -output out",
    ],
)
def test_the_local_engine_is_refused_if_it_is_asked_for(words):
    done = subprocess.run(
        [sys.executable, "-m", "p2pmr", *words.split(), "--engine", "local"], capture_output=True, text=True
    )
    assert done.returncode and "their own files, and --engine local cannot" in done.stderr


def test_the_peers_files_are_read_with_a_store_on_aws(aws, bucket, own_web):
    handle = own_web.run("wordcount", "pool:log*", output=f"{bucket}/out", store=aws, files=f"{bucket}/files")
    assert pairs(handle) == ["x\t1", "y\t2", "z\t2"]
    assert peers_in(handle) == {"a": "done", "b": "done"}


def test_a_shared_store_is_advised_only_if_the_peers_cannot_reach_the_job(web, monkeypatch):
    web.put({"a/far": "x\n", "b/far": "x\n"})

    def refusal(**changes):
        monkeypatch.setattr(job_reference, "refer_to", lambda job: replace(refer_to(job), **changes))
        with pytest.raises(p2pmr.StoreError, match="These peers cannot work") as raised:
            web.run("wordcount", "pool:far")
        return str(raised.value)

    refer_to = job_reference.refer_to
    assert "Start Redis" in refusal(store=os.fsencode(Path("gone").absolute()))
    assert "Start Redis" not in refusal(digest=b"another")
