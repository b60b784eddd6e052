"""Whole jobs on stores that hosts share: deaths, restarts, lost records, secrets, clocks and reach."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
from job_helpers import (
    background,
    command,
    finish_inline,
    job_file,
    lines,
    objects_in,
    parts,
    thorough,
    upload,
    write,
)
from proxy import xml_reply
from servers import RedisServer, SeaweedServer, free_port, new_bucket, tls_options
from support import THOROUGH, cli, need, one_line_error, wait_until

import p2pmr
from jobs.workers.test_crashes import WORDS, Frequencies
from p2pmr.jobs.inline import InlineRunner
from p2pmr.jobs.lifecycle import resuming
from p2pmr.jobs.programs import code
from p2pmr.jobs.state.progress import Presence
from p2pmr.jobs.stores import open_stores
from p2pmr.jobs.workers.attempt_loop import Timing
from p2pmr.jobs.workers.worker import Worker

SECRET = "p@ss/w#rd?%zz"
GATED = """
    def mapper(self, _, line):
        Path(f"began-{line}").touch()
        while line == "2" and not Path("gate").exists():
            time.sleep(0.02)
        self.increment_counter("lines", "seen")
        yield random.random(), line

    def reducer(self, _, found):
        yield None, next(found)
"""


def gated_job(store):
    write("in", "0\n1\n2\n3\n")
    return p2pmr.submit_job(job_file(GATED), "in", "out", store=store, lines_per_task=1, reducers=2)


def check_gated(handle):
    assert handle.wait(60).counters() == {"lines": {"seen": 4}}
    assert sorted(lines()) == ["0", "1", "2", "3"]


def test_a_job_gives_the_same_bytes_on_every_store(store):
    write("in", "a b a\nc a b\n" * 50)
    command(f"job run wordcount -i in -o out --reducers 2 --split-size 300 --sorted --store {store}")
    assert b"".join(parts()) == b"a\t150\nb\t100\nc\t50\n"
    assert sorted(os.listdir()) == ["in", "out"] + ["store"] * (store == "store")


@pytest.mark.slow
@pytest.mark.parametrize("store", ["embedded", "redis", thorough("redis+s3"), "aws"], indirect=True)
def test_a_frozen_worker_s_task_is_taken_over(store):
    handle = gated_job(store)
    with background(f"worker --store {store} --lease 1 --until-idle") as frozen:
        wait_until(Path("began-2").exists)
        frozen.send_signal(signal.SIGSTOP)
        write("gate", "")
        if store == "store":  # it may hold SQLite's lock
            frozen.kill()
        command(f"worker --store {store} --until-idle")
        published = parts()
        frozen.send_signal(signal.SIGCONT)
        assert frozen.wait(60) == (-signal.SIGKILL if store == "store" else 0)
    check_gated(handle)
    assert parts() == published


@pytest.mark.parametrize("keeps", ["everything", "an old snapshot", "nothing"])
def test_a_restart_of_redis_in_mid_job(tmp_path, keeps):
    need("redis-server")
    options = ["--appendonly", "yes", "--appendfsync", "always"] if keeps == "everything" else []
    with RedisServer(tmp_path / "redis", *options) as server:
        handle = gated_job(server.url)
        if keeps == "an old snapshot":
            server.run("SAVE")
        with background(f"worker --store {server.url} --until-idle") as worker:
            wait_until(Path("began-2").exists)
            server.kill()
            write("gate", "")
            restart = threading.Timer(0.5, server.start)
            restart.start()
            try:
                assert worker.wait(60) == 0
            finally:
                restart.join()
        if keeps != "nothing":
            check_gated(handle)
            return
        with pytest.raises(p2pmr.UnknownJob, match="the store lost its data"):
            handle.wait()
        assert sorted(os.listdir()) == ["began-0", "began-1", "began-2", "gate", "in", "job.py"]


class FallingBack(InlineRunner):
    """While one attempt runs, the store falls back, and another worker does some tasks."""

    def __init__(self, server, saved_at, lost_at, others):
        super().__init__(Frequencies)
        self.server, self.moments, self.others, self.count = server, (saved_at, lost_at), others, 0

    def run(self, job, assignment, go_on):
        if self.count == self.moments[0]:
            self.saved = {key: self.server.run("DUMP", key) for key in self.server.run("KEYS", "*")}
        outcome = super().run(job, assignment, go_on)
        if self.count == self.moments[1]:
            self.server.run("FLUSHALL")
            for key, content in self.saved.items():
                self.server.run("RESTORE", key, 0, content)
            stop, left = threading.Event(), iter(range(self.others - 1))

            class Other(InlineRunner):
                def run(self, *arguments):
                    if next(left, None) is None:
                        stop.set()
                    return super().run(*arguments)

            if self.others:
                Worker(job.stores, Other(Frequencies), Timing(lease=0, grace=0), stop).work(job.id)
        self.count += 1
        return outcome


@pytest.mark.parametrize("others", [0, 2, 3])
@pytest.mark.parametrize(
    ("saved_at", "lost_at"), [(0, 1), (0, 2), (0, 3), (1, 3), (0, 5), (2, 4), (3, 6), (0, 7)]
)
def test_work_from_before_and_after_a_fall_back_never_mixes(redis_server, saved_at, lost_at, others):
    handle = p2pmr.submit_job(
        Frequencies, items=[" ".join(WORDS)] * 8, output="out", lines_per_task=4, store=redis_server.url
    )
    runner = FallingBack(redis_server, saved_at, lost_at, others)
    Worker(handle.stored_job.stores, runner, Timing(lease=0, grace=0), threading.Event()).work(handle.id)
    assert runner.count > lost_at
    assert handle.wait().counters()["words"]["a"] == 24
    assert lines() == ["a\t24", "b\t16", "c\t8", "d\t16", "e\t8"]


def test_a_worker_s_clock_does_not_matter(redis_server, monkeypatch):
    handle, real = gated_job(redis_server.url), time.time
    for skew in (-3600, 3600):
        monkeypatch.setattr(time, "time", lambda skew=skew: real() + skew)
        job = p2pmr.JobHandle(handle.id, redis_server.url).stored_job
        job.note_presence(Presence(name=f"live {skew}", host="far", pid=1, expires=job.now() + 600))
        job.note_presence(Presence(name=f"dead {skew}", host="far", pid=1, expires=job.now() - 1))
    monkeypatch.setattr(time, "time", real)
    assert [worker.name for worker in handle.status().workers] == ["live -3600", "live 3600"]


@pytest.mark.parametrize("missing", ["--files", "output", "input"])
def test_a_host_that_lacks_a_folder_leaves_the_job_to_others(redis_server, missing, monkeypatch, caplog):
    places = {name: Path(name.lstrip("-")).absolute() for name in ("--files", "output", "input")}
    write("input/in", "a\n")
    write("output/other", "")
    handle = p2pmr.submit_job("sort", "input", "output/out", files="files", store=redis_server.url)
    places[missing].rename("elsewhere")
    places[missing].mkdir()
    with monkeypatch.context() as patch:
        patch.setattr(socket, "gethostname", lambda: "far")
        worker = Worker(handle.stored_job.stores, InlineRunner(None), Timing(), threading.Event())
        worker.work()
        assert f"far cannot work on job {handle.id}: its {missing} {places[missing]}" in caplog.text
        with pytest.raises(p2pmr.Error, match=r"all hosts share, or s3://|cannot read"):
            resuming.resume(handle.stored_job)
    assert handle.status().attempts == []
    shutil.rmtree(places[missing])
    Path("elsewhere").rename(places[missing])
    handle.resume(1)
    assert (lines("output/out"), sorted(os.listdir("output"))) == (["a"], ["other", "out"])


def follows_this_store(process):
    store = (process.info["environ"] or {}).get("P2PMR_STORE")
    return (
        "p2pmr.jobs.workers.local" in (process.info["cmdline"] or ()) and store == os.environ["P2PMR_STORE"]
    )


@pytest.mark.slow
def test_all_that_a_job_needs_comes_from_the_stores(redis_server, bucket, monkeypatch):
    monkeypatch.setenv("P2PMR_STORE", redis_server.url)
    monkeypatch.setenv("P2PMR_FILES", f"{bucket}/files")
    body = """
        side_files = ["side"]
        def mapper(self, _, item):
            import beside, on_path
            yield item, beside.WORD + on_path.WORD + Path(self.side_file("side")).read_text()
    """
    job_file(body, "desk/job.py")
    for name, content in {"beside.py": "WORD = 'a'", "lib/on_path.py": "WORD = 'b'", "side": "c"}.items():
        write(f"desk/{name}", content)
    script = f"import p2pmr; p2pmr.submit_job('job.py', items=[1], output='{bucket}/python')"
    subprocess.run(
        [sys.executable, "-c", script], cwd="desk", env=os.environ | {"PYTHONPATH": "lib"}, check=True
    )
    shutil.make_archive("desk/packed", "zip", "desk/lib")
    upload(write("desk/map.sh", "cat side z/on_path.py"), f"{bucket}/in")
    flags = f"-input {bucket}/in -output {bucket}/script -files side -archives packed.zip#z -background"
    job = cli("streaming", *flags.split(), "--workers", 0, "-mapper", "sh map.sh", cwd="desk").stdout.strip()
    shutil.rmtree("desk")
    cli("worker", "--until-idle", env=os.environ | {"P2PMR_HOME": os.path.abspath("far"), "P2PMR_FILES": ""})
    p2pmr.JobHandle(job).wait(60)
    wait_until(lambda: not any(map(follows_this_store, psutil.process_iter(["cmdline", "environ"]))))
    found = {name: content for name, content in objects_in(bucket).items() if "part" in name}
    assert found == {"python/part-00000": b"1\tabc\n", "script/part-00000": b"cWORD = 'b'\t\n"}


def test_a_password_and_tls_work_and_the_password_is_never_told(tmp_path):
    need("redis-server")
    port, cert, tls = tls_options(tmp_path)
    with RedisServer(tmp_path / "redis", "--requirepass", SECRET, "--rdbcompression", "no", *tls) as server:
        url = f"rediss://:{SECRET}@127.0.0.1:{port}/2?ssl_ca_certs={cert}"
        handle = p2pmr.submit_job("sort", write("in", "a\n"), "out", store=url)
        finish_inline(handle, code.capture("sort")[0])
        told = [repr(handle), repr(handle.stored_job.stores), repr(handle.status()), handle.logs()]
        told.append(one_line_error("job", "status", "none", "--store", url))
        assert f"in rediss://127.0.0.1:{port}/2;" in told[-1]
        for wrong, message in [
            (url.partition("?ssl")[0], "certificate verify failed"),
            (url.replace(SECRET, SECRET + "x"), "refused the login"),
            (server.url, "refused the login"),
            (f"redis://:{SECRET}@127.0.0.1:{free_port()}", "refused"),
            (f"redis://{SECRET}@127.0.0.1", "must be"),
            (f"redis://127.0.0.1?password={SECRET}", "must be"),
            (Path(url), "must be"),
            (f"aws://key:{SECRET}@prefix", "must be"),
            (f"valkey://:{SECRET}@127.0.0.1", "not supported"),
        ]:
            with pytest.raises(p2pmr.Error, match=message) as caught:
                open_stores(wrong)
            told.append(str(caught.value))
        handle.stored_job.stores.status._server.run("SAVE")
        told.append((server.folder / "dump.rdb").read_text(errors="replace"))
        assert handle.id in told[-1]
    assert [text for text in told if "p@ss" in text or "w#rd" in text] == []


def test_no_error_of_an_object_store_tells_a_secret(bucket, proxy):
    def quoting(status):
        return lambda _: xml_reply(f"<Error><Code>Bad</Code><Message>{SECRET}</Message></Error>", status)

    write("in", "a\n")
    told = []
    for url in (
        f"s3://key:{SECRET}@b/x",
        f"{bucket}/x?X-Amz-Signature=w#rd",
        f"https://me:{SECRET}@127.0.0.1/x",
    ):
        for places in [(url, "out", None), ("in", url, None), ("in", "out", url)]:
            with pytest.raises(p2pmr.BadInput) as caught:
                p2pmr.submit_job("sort", *places[:2], files=places[2])
            told.append(str(caught.value))
    for status in (400, 403):
        proxy.play("PUT", quoting(status), 2)
        with pytest.raises(p2pmr.BadInput, match=r"answered Bad|denied") as caught:
            p2pmr.submit_job("sort", "in", f"{bucket}/out")
        with pytest.raises(p2pmr.StoreError, match="PutObject gave Bad") as other:
            p2pmr.submit_job("sort", "in", "out", files=bucket, side_files=["in"])
        told += [str(caught.value), str(other.value)]
    assert [text for text in told if "p@ss" in text or "w#rd" in text] == []


@pytest.mark.parametrize(
    ("library", "option", "extra"),
    [
        ("redis", "--store redis://127.0.0.1:1", "redis"),
        ("boto3", "--store aws://none", "aws"),
        ("boto3", "--files s3://none", "aws"),
        ("obstore", "-i s3://none/in", "aws"),
    ],
)
def test_a_missing_extra_says_how_to_install_it(library, option, extra):
    script = f"import sys; sys.modules['{library}'] = None; from p2pmr.cli import main; main()"
    words = f"job submit sort -i {write('in', 'a')} -o out {option}".split()
    done = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.endswith(f"needs {library}: pip install 'p2pmr[{extra}]'\n")


@pytest.mark.skipif(not THOROUGH, reason="set P2PMR_TESTS_THOROUGH, with weed on the PATH")
def test_a_job_on_seaweedfs(redis_server, tmp_path, monkeypatch):
    need("weed")
    write("in/text", "".join(f"{number * 7919 % 400_009:099}\n" for number in range(400_000)))
    write("in/a b+#%20é", "odd\n")
    command("job run sort -i in -o out --reducers 2 --split-size 20MiB")
    with SeaweedServer(tmp_path / "weed") as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        bucket = new_bucket()
        upload("in", f"{bucket}/in")
        run = f"job run sort -i {bucket}/in -o {bucket}/out --store {redis_server.url} --files {bucket}/files"
        command(f"{run} --reducers 3")
        job = command(f"{run} --reducers 2 --overwrite --split-size 20MiB").stderr.split()[1]
        assert objects_in(f"{bucket}/out") == {path.name: path.read_bytes() for path in Path("out").iterdir()}
        assert len(p2pmr.JobHandle(job, redis_server.url).parts()) == 2
        assert objects_in(f"{bucket}/files") == {}
