"""What only the pool engine does: targets, signed work requests, newcomers, and the AppScale calls."""

import os
import signal
import subprocess
from pathlib import Path

import msgspec
import psutil
import pytest
from held_jobs import HELD, finish_held_job, holders, wait_for_holders, write_held_job
from hosts import with_own
from job_helpers import write
from msgspec.structs import replace
from redis import Redis
from servers import RedisServer
from support import P2PMR, cli, is_running, need, one_line_error, wait_until, worker_of

import p2pmr
from p2pmr import appscale
from p2pmr.engines import job_reference
from p2pmr.jobs.state.records import dump
from p2pmr.queries.peer import job_supervisor
from p2pmr.queries.trust import credentials, signing

pytestmark = pytest.mark.slow

IN_POOL = ("--engine", "pool", "--workers", "1")
PRINT_THE_PEERS_ID = """
cat > /dev/null
parent() { cut -d ' ' -f 4 /proc/$1/stat; }
parent $(parent $(parent $PPID))
"""


def children_of(peer):
    return psutil.Process(peer.process.pid).children()


def workplaces(processes):
    """The ids of the peers under which these tasks run."""
    return {worker_of(process).ppid() for process in processes}


def test_chosen_peers_work_and_later_ones_join_in_after_the_submitter_has_left(fleet):
    write_held_job()
    entry = fleet.start("entry", "--tag", "role=batch")
    able = "--allow-exec", "--join", entry.address, "--tag"
    first, other = fleet.start("first", *able, "role=batch"), fleet.start("other", *able, "role=web")
    done = cli("job", "submit", *HELD, *IN_POOL, "--on", "role=batch", "--peer", entry.address)
    assert "entry: it was not started with --allow-exec" in done.stderr
    wait_for_holders(1)
    later = fleet.start("later", *able, "role=batch")
    assert workplaces(wait_for_holders(2)) == {first.process.pid, later.process.pid}

    held = holders()
    later.process.kill()
    wait_for_holders(1)
    again = fleet.start("later", *able, "role=batch")
    assert workplaces(wait_for_holders(2)) == {first.process.pid, again.process.pid}

    (asked_to_stop,) = set(held) & set(holders())
    workers = worker_of(asked_to_stop).pid
    first.process.send_signal(signal.SIGTERM)
    assert first.process.wait() == 0
    assert not is_running(workers) and not is_running(asked_to_stop.pid)
    job = p2pmr.JobHandle(done.stdout.strip())
    assert [a.outcome for a in job.stored_job.attempts() if f"-{workers}-" in a.worker] == ["stopped"]

    finish_held_job()
    wait_until(lambda: not children_of(again))
    assert not other.said("working") and not entry.said("working")


def test_a_peer_runs_only_what_an_operator_signed_for_it(fleet):
    write_held_job()
    write("side", "as submitted")
    peer = fleet.start("a", "--allow-exec")
    closed = fleet.start("closed", "--join", peer.address)
    job = p2pmr.submit_job("held.py", "numbers", "out", lines_per_task=1, side_files=["side"], attempts=1)
    request = job_supervisor.WorkRequest(job.id, None, 1, dump(job_reference.refer_to(job.stored_job)))

    def refusal(sent=request, signed=None, role="client", seconds=60, to="a"):
        payload = msgspec.msgpack.encode(signed or sent)
        signature = signing.sign(credentials.load(role), job_supervisor.PURPOSE, payload, seconds)
        with p2pmr.Client(peer.address) as client:
            result = client.run(job_supervisor.TASK, [msgspec.msgpack.encode(sent), signature, to], on=to)
        return result.failed.get(to)

    assert "may not run" in refusal(role="peer")
    assert "did not sign" in refusal(signed=replace(request, on="b"))
    assert "expired" in refusal(seconds=-2 * signing.CLOCK_LEEWAY)
    assert "not in the signed target" in refusal(replace(request, on="b"))
    assert "--allow-exec" in refusal(to="closed")

    spec, status = job.stored_job.spec, job.stored_job.stores.status
    status.put(job.id, "spec", dump(replace(spec, code=replace(spec.code, body=spec.code.body + b"\n"))))
    assert "not what was submitted" in refusal()
    status.put(job.id, "spec", dump(spec))
    assert not (os.listdir("begun") or children_of(peer) or children_of(closed))

    assert (refusal(), refusal()) == (None, None)
    wait_for_holders(1)
    assert len(children_of(peer)) == 1
    job.stored_job.files.put(spec.side_files[b"side"].name, [b"as submittee"])
    worker_of(holders()[0]).kill()
    with pytest.raises(p2pmr.JobFailed, match="side is damaged"):
        job.wait(40)


def test_revoking_the_operator_ends_the_workers(fleet):
    write_held_job()
    peer = fleet.start("a", "--allow-exec")
    cli("credentials", "issue", "alice", "--role", "operator", "--join", peer.address)
    cli("job", "submit", *HELD, *IN_POOL, "--bundle", "alice.toml")
    wait_for_holders(1)
    cli("credentials", "revoke", "alice", "--peer", peer.address)
    wait_until(lambda: peer.said("cannot work.*operator:alice is revoked"))
    assert not (holders() or children_of(peer))


def test_the_input_the_output_and_the_files_must_each_be_shared(fleet):
    apart = with_own(Path("own").resolve(), standing_in=Path("theirs").resolve())
    peer = fleet.start("far", "--allow-exec", prefix=apart)
    write("text", "a\n"), write("own/text", "a\n"), write("theirs/text", "b\n")
    run = "job", "run", "wordcount", *IN_POOL, "--peer", peer.address
    for options, cause in [
        ("-i own/text -o out1", "its input"),
        ("-i text -o own/out", "its output"),
        ("-i text -o out2 --files own/files", "its --files"),
    ]:
        line = one_line_error(*run, *options.split(), status=3)
        assert f"far: {cause} " in line
        assert line.endswith("use a folder that all hosts share, or s3://")
    assert os.listdir("theirs") == ["text"]
    assert not list(Path().rglob(".p2pmr-*"))


def test_a_password_is_shown_and_kept_nowhere(fleet, tmp_path):
    need("redis-server")
    write_held_job()
    secret = "open-sesame"
    peer = fleet.start("a", "--allow-exec", "--log-level", "debug")
    config = write(tmp_path / "redis.conf", f"requirepass {secret}\n")
    with RedisServer(tmp_path / "redis", "--include", config, "--rdbcompression", "no") as redis:
        environment = os.environ | {"P2PMR_STORE": redis.url.replace("//", f"//:{secret}@")}
        done = cli("job", "submit", *HELD, *IN_POOL, "--peer", peer.address, "--json", env=environment)
        (task,) = wait_for_holders(1)
        seen = [done.stdout, done.stderr]
        seen += [str((each.cmdline(), each.environ())) for each in (task, task.parent(), worker_of(task))]
        with Redis("127.0.0.1", redis.port, password=secret) as client:
            client.save()
        seen.append((tmp_path / "redis/dump.rdb").read_text("latin-1"))
        finish_held_job()
    assert "held.py" in seen[-1] and peer.said("working")
    assert secret not in "".join([*seen, peer.log.read_text()])


def test_the_appscale_calls_use_the_pool(monkeypatch):
    mapper = write(os.path.abspath("map.sh"), PRINT_THE_PEERS_ID)
    with p2pmr.LocalPool(3) as pool:
        monkeypatch.setenv("P2PMR_PEER", pool.addresses[0])
        assert (appscale.getNumOfNodes(), appscale.getAllIPs()) == (3, list(pool.addresses))
        appscale.putMRInput("a\nb\nc\n", "in")
        for lists, chosen in [
            ({"mapred.hosts.exclude": write("not", pool.addresses[0])}, pool.peers[1:]),
            (
                {"mapred.hosts": write("host", "127.0.0.1"), "dfs.hosts.exclude": write("names", "p1\np2")},
                pool.peers[:1],
            ),
        ]:
            appscale.runMRJob(mapper, "NONE", "in", "out", lists)
            ran_under = appscale.getMROutput("out").split()
            assert len(ran_under) >= len(chosen)
            assert set(map(int, ran_under)) <= {peer.pid for peer in chosen}


def test_an_interrupted_submitter_says_that_the_job_goes_on(fleet):
    write_held_job()
    peer = fleet.start("only", "--allow-exec")
    words = *P2PMR, "job", "run", *HELD, *IN_POOL, "--peer", peer.address
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as submitter:
        wait_for_holders(1)
        submitter.send_signal(signal.SIGINT)
        told = submitter.communicate()[1]
    assert submitter.returncode == 130
    assert "the job goes on" in told and "stopped" not in told
    finish_held_job()
