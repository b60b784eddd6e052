"""`p2pmr exec --detach`, `p2pmr result` and `p2pmr stop`."""

import asyncio
import hashlib
import json
import math
import os
import time

import pytest
from google.protobuf import json_format
from hypothesis import given
from hypothesis import strategies as st
from rpc_calls import connect
from support import cli, cli_json, is_running, one_line_error, statuses, wait_until

import p2pmr
from p2pmr.queries.net.mapreduce_pb2 import StartRequest
from p2pmr.queries.net.mapreduce_pb2_grpc import MapReduceStub
from p2pmr.queries.peer.detached import records
from p2pmr.queries.peer.detached.records import Excerpt, Record, Records
from p2pmr.queries.trust import credentials

pytestmark = pytest.mark.slow

RULE, DAY = "-" * 15, 24 * 3600


@pytest.fixture(scope="module")
def pool():
    with p2pmr.LocalPool(4) as pool:
        yield pool


def sh(script):
    return ["sh", "-c", script]


def until(path):
    return f"until [ -e {path} ]; do sleep 0.02; done"


def states(report):
    return {peer: (g["state"], g["exit_code"], g["stdout"]) for g in report["groups"] for peer in g["peers"]}


def pids_printed(client, command_id):
    """Waits until every peer has printed a line of process ids."""

    def outputs():
        texts = [text for _, _, text in states(client.result(command_id)).values()]
        return all(texts) and texts

    return [int(pid) for text in wait_until(outputs) for pid in text.split()]


def test_a_command_is_started_watched_awaited_and_listed_through_any_peer(pool, client, tmp_path):
    (script := tmp_path / "job.sh").write_text(
        f'echo "$1 $(cat)"; {until(tmp_path / "go")}; echo oh >&2; [ $P2PMR_PEER_NAME != p2 ]'
    )
    first, other = (("--peer", address) for address in pool.addresses[:2])
    options = ("--detach", "--stdin", "--on", "not p0", "--script", script)
    command_id = cli("exec", *first, *options, "a b", input="in").stdout.strip()
    wait_until(lambda: client.result(command_id)["groups"][0]["peers"] == ["p1", "p2", "p3"])
    running = cli("result", *other, command_id, "--wait", "--timeout", 0.3, status=4)
    assert running.stdout.splitlines() == [RULE, "p[1-3] (3)", RULE, "a b in"]
    assert running.stderr == "p2pmr: p[1-3]: running\nrunning: 3 running\n"
    (tmp_path / "go").touch()
    assert cli("result", *first, "--wait", command_id, status=1).stderr.splitlines() == [
        "p[1-3]: oh",
        "p2pmr: p[1,3]: exited with 0",
        "p2pmr: p2: exited with 1",
        "failed: 2 exited with 0, 1 exited with 1",
    ]
    (row,) = (line for line in cli("result", *other).stdout.splitlines() if command_id in line)
    assert row.endswith("job.sh 'a b'")


def test_success_is_status_0_and_a_long_output_keeps_its_start_and_end(pool):
    at = ("--peer", pool.addresses[0])
    started = json.loads(cli("exec", *at, "--json", "--detach", "--max-output", 12, "seq", 99999).stdout)
    assert started["started"] == ["p0", "p1", "p2", "p3"]
    report = cli_json("result", *at, "--wait", started["id"])
    whole = "".join(f"{n}\n" for n in range(1, 100_000)).encode()
    (group,) = report["groups"]
    assert group["stdout"] == f"1\n2\n3\n\n[p2pmr: {len(whole) - 12:,} bytes were cut here]\n99999\n"
    assert (group["truncated"], group["stdout_sha256"]) == (True, hashlib.sha256(whole).hexdigest())
    assert (report["state"], report["targets"], report["command"]) == ("succeeded", "p[0-3]", "seq 99999")


def test_stop_ends_all_that_it_started_and_keeps_its_last_words(pool, client):
    stubborn = "setsid sh -c \"trap '' TERM; sleep 600\" >/dev/null 2>&1 &"
    started = client.detach(sh(f"trap 'echo bye; exit' TERM; {stubborn} echo $$ $!; wait"), on="p[0-1]")
    pids = pids_printed(client, started.id)
    assert "p[0-1]: stopped (by " in cli("stop", "--peer", pool.addresses[2], started.id).stderr
    wait_until(lambda: not any(map(is_running, pids)), 1)
    report = client.stop(started.id)
    ends = {(state, code, text[-4:]) for state, code, text in states(report).values()}
    assert (report["state"], ends) == ("failed", {("stopped", 137, "bye\n")})


def test_a_timeout_from_the_async_client(pool):
    async def run():
        async with p2pmr.AsyncClient(pool.addresses[1]) as client:
            started = await client.detach(sh("echo hi; exec sleep 600"), on="p0", timeout=0.5)
            return await client.result(started.id, wait=math.inf)

    assert states(asyncio.run(run())) == {"p0": ("timed out", 137, "hi\n")}


def test_targets_that_did_not_start_are_named_and_never_count_as_success(pool, client):
    done = cli("exec", "--peer", pool.addresses[0], "--detach", "--on", "p1", "/no/such", status=1)
    assert "p1 failed: it did not start: /no/such: No such file" in done.stderr
    assert states(client.result(done.stdout.strip())) == {"p1": ("exited", 127, "")}
    started = client.detach(["true"], on="p1,gone")
    assert (started.value, started.missing) == (["p1"], ["gone"])
    report = client.result(started.id, wait=math.inf)
    assert (report["state"], states(report)["gone"][0]) == ("failed", "unreachable")


def test_the_tasks_work_as_an_rpc_caller_would_ask(client):
    args = {"id": os.urandom(12).hex(), "command": ["true"]}
    assert client.run("exec.detach", args, on="p* and not p1").value == ["p0", "p2", "p3"]
    assert "already has" in client.run("exec.detach", args, on="p0", partial=True).failed["p0"]
    report = json.loads(client.run("exec.result", {"id": args["id"], "wait": 30}, form="json").value)
    assert (report["state"], report["targets"]) == ("succeeded", "p[0,2-3]")
    assert client.run("exec.result", args["id"], on="p0").value["state"] == "failed"
    with pytest.raises(p2pmr.BadInput, match="not the id"):
        client.run("exec.detach", args | {"id": "../x"})


def test_mistakes_are_refused(pool):
    at = ("--peer", pool.addresses[0])
    for option in (["--live"], ["--batch", 1], ["--local", 1]):
        assert f"--detach takes no {option[0]}" in one_line_error("exec", "--detach", *option, "true")
    assert "is not the id of a detached command" in one_line_error("result", *at, "../x")
    assert "no peer has a command with the id" in one_line_error("stop", *at, "0" * 24)


def test_results_outlast_the_entry_peer_and_restarts(host, tmp_path):
    a = host("a", "--allow-exec")
    join = ("--join", a.address)
    b, c, d = host("b", "--allow-exec", *join), host("c", "--allow-exec", *join), host("d", *join)
    with p2pmr.Client(a.address) as client:
        wait_until(lambda: len(statuses(client)) == 4)
        short = client.detach(sh(f"{until(tmp_path / 'go')}; echo done"), on="b,c")
        long = client.detach(sh("trap 'echo bye; exit' TERM; echo $$; sleep 600 & wait"))
        assert (long.value, list(long.failed)) == (["a", "b", "c"], ["d"])
        pids = pids_printed(client, client.detach(sh("echo $$; exec sleep 600"), on="a,b").id)
    saved = tmp_path / f"a/detached/a/{long.id}.output"
    wait_until(lambda: b"\n" in saved.read_bytes())
    a.process.kill()
    with p2pmr.Client(d.address) as client:
        found = {peer: state[0] for peer, state in states(client.result(long.id)).items()}
        assert found == {"a": "unreachable", "b": "running", "c": "running", "d": "no record"}
        with pytest.raises(p2pmr.QueryFailed, match=r"(?s)^no peer that answered has.*\na: "):
            client.result("0" * 24)
        b.process.terminate()
        wait_until(lambda: statuses(client)["b"] == "stopped")
        (tmp_path / "go").touch()  # within the time that a stopping peer gives
        assert b.process.wait() == 0
        assert not any(map(is_running, pids))
        for name in "ab":
            host(name, "--allow-exec", "--join", c.address, *join)
        wait_until(lambda: set(statuses(client).values()) == {"alive"})
        assert states(client.result(short.id)) == dict.fromkeys("bc", ("exited", 0, "done\n"))
        after = states(client.stop(long.id))
    assert [after[name][:2] for name in "abc"] == [
        (records.LOST, None),
        (records.LOST, 137),
        ("stopped", 137),
    ]
    assert after["a"][2].strip().isdigit()
    assert after["b"][2].endswith("\nbye\n")


def test_a_reader_sees_nothing_and_revoking_the_operator_ends_the_command(host, tmp_path):
    peer = host("a", "--allow-exec", "--data-dir", tmp_path, "--data-dir", "/proc")
    for name, role in (("alice", "operator"), ("bob", "reader")):
        cli("credentials", "issue", name, "--role", role, "--join", peer.address, cwd=tmp_path)
    with p2pmr.Client(bundle=tmp_path / "alice.toml") as alice:
        started = alice.detach(sh(f"echo $$; {until('/hunter2')}"))
        (pid,) = pids_printed(alice, started.id)
    assert (tmp_path / "a/detached").stat().st_mode & 0o777 == 0o700
    assert not any(secret in peer.log.read_text() for secret in (started.id, "hunter2"))
    with p2pmr.Client(bundle=tmp_path / "bob.toml") as bob:
        for call in (lambda: bob.result(started.id), lambda: bob.stop(started.id), bob.detached):
            with pytest.raises(p2pmr.Refused):
                call()
        for path in (f"{tmp_path}/a/detached/*/*", f"/proc/{pid}/cmdline"):
            for task, args in (("grep", ["hunter[2]", path]), ("sql", f"SELECT * FROM lines('{path}')")):
                try:
                    shown = repr(vars(bob.run(task, args, partial=True)))
                except p2pmr.BadInput as error:
                    shown = str(error)
                assert "no peer serves" in shown, path
                assert not any(secret in shown for secret in (started.id, "hunter2")), path
    cli("credentials", "revoke", "alice", "--peer", peer.address)
    done = cli("result", "--peer", peer.address, "--wait", started.id, status=1)
    assert "stopped (the certificate of operator:alice is revoked)" in done.stderr
    assert not is_running(pid)


@given(st.lists(st.binary(max_size=30)), st.integers(0, 20))
def test_an_excerpt_is_the_start_and_the_end(pieces, limit):
    excerpt, whole = Excerpt(limit), b""
    for piece in pieces:
        excerpt.add(piece)
        whole += piece
    cut = len(whole) - limit
    gap = b"\n[p2pmr: %s bytes were cut here]\n" % f"{cut:,}".encode()
    assert excerpt.kept()[0] == (whole[: limit // 2] + gap + whole[limit // 2 + cut :] if cut > 0 else whole)


def test_what_is_kept_expires_by_age_size_and_number(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "MAX_BYTES", 1000)
    monkeypatch.setattr(records, "MAX_RECORDS", 5)
    ages_and_sizes = {"new": (1, 300), "large": (2, 300), "small": (3, 10), "old": (8, 10), "sixth": (9, 0)}

    async def fill():
        kept = Records(tmp_path)
        await kept.save(Record("running", "me", "x", "a", 0, 600), records.NO_OUTPUT)
        for name, (days, size) in ages_and_sizes.items():
            record = Record(name, "me", "secret", "a", 0, size, "exited", ended=time.time() - days * DAY)
            await kept.save(record, (name.encode(), b"", "", ""))
        await kept.trim()

    asyncio.run(fill())
    (tmp_path / "later.json").write_text('{"format": 2}')
    (again := Records(tmp_path)).load()
    assert {name: record.state for name, record in again.by_id.items()} == {
        "running": records.LOST,
        **dict.fromkeys(("new", "small"), "exited"),
        **dict.fromkeys(("large", "old"), "expired"),
    }
    assert {path.stem for path in tmp_path.glob("*.output")} == {"running", "new", "small"}
    assert "upgrade p2pmr" in again.unreadable["later"]
    assert records.past_limits([old := again.by_id["old"]], time.time() + 23 * DAY) == ([], [old])


def test_the_tasks_by_a_raw_start(pool):
    def start(task, *options, **args):
        signed = cli("sign", *options, "--map-arg", json.dumps(args), task).stdout
        return json.loads(stub.Start(json_format.Parse(signed, StartRequest())).value_json)

    id_ = os.urandom(12).hex()
    with connect(pool.addresses[0], *credentials.load("client")) as channel:
        stub = MapReduceStub(channel)
        start("exec.detach", "--on", "p[1-2]", id=id_, command=sh("echo hi; sleep 600"))
        report = start("exec.result", id=id_, wait=1)
        assert (report["state"], report["targets"]) == ("running", "p[1-2]")
        assert id_ in [each["id"] for each in start("exec.list")]
        groups = start("exec.stop", id=id_)["groups"]
        assert [(group["peers"], group["state"]) for group in groups] == [(["p1", "p2"], "stopped")]
