"""Arguments go to the audit files in a peer's home, and to nothing that a reader can see."""

import json
import stat
import urllib.request

import pytest
from support import TASKS, cli, wait_until

import p2pmr
from p2pmr import values
from p2pmr.queries.node.events import Traits
from p2pmr.queries.node.query import Query
from p2pmr.queries.peer import audit


def records(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_arguments_and_failures_are_audited_whole_and_never_logged(fleet, home, tmp_path):
    (data := tmp_path / "data").mkdir()
    options = ("--allow-exec", "--data-dir", data, "--tasks", TASKS, "--metrics", "127.0.0.1:0")
    peer, command = fleet.start("a", *options), ["true", "--password=hunter2", "x" * 100_000, *"y" * 500]
    with p2pmr.Client(peer.address) as client:
        client.run("exec", {"command": command, "stdin": "swordfish"}, query_id="one")
        client.run("exec", {"command": ["KEY=hunter2 true"], "shell": True})
        client.run("exec", ["true --password=hunter2"])
        asked = {"pattern": "hunter2", "paths": ["hunter2.log"]}
        assert "hunter2.log" in client.run("grep", asked, query_id="two", partial=True).failed["a"]
        assert "hunter2" in client.run("hold", {"folder": "/hunter2"}, partial=True).failed["a"]
        with pytest.raises(p2pmr.BadInput, match="hunter2"):
            client.run("grep", {"pattern": "(hunter2", "paths": ["x"]})
        client.run("count")
    with urllib.request.urlopen(peer.said(r"http://\S+/metrics")[0]) as metrics:
        assert "hunter2" not in peer.log.read_text() + metrics.read().decode()
    assert peer.said('running query="one" task="exec" operator="[^"]+" program="true"')
    assert peer.said('program="/bin/sh"') and peer.said('the map failed query="two"')

    commands, queries = (home / "audit/a" / name for name in ("commands.jsonl", "queries.jsonl"))
    first = records(commands)[0]
    assert (first["format"], first["query"], first["arguments"]) == (1, "one", {"command": command})
    assert "swordfish" not in commands.read_text()
    running, failed = (each for each in records(queries) if each["query"] == "two")
    assert running["arguments"] == asked and running["caller"].startswith("operator:")
    assert "hunter2.log" in failed["why"]
    assert "count" not in {each["task"] for each in records(queries)}
    assert {stat.S_IMODE(path.stat().st_mode) for path in (commands, queries)} == {0o600}


def test_a_job_s_failure_on_a_peer_is_logged_without_its_text(fleet, tmp_path):
    (tmp_path / "lines").write_text("hunter2\n")
    (tmp_path / "job.py").write_text(
        "import p2pmr\nclass Fails(p2pmr.Job):\n    def mapper(self, *record): yield int(record[-1]), 1\n"
    )
    peer = fleet.start("a", "--allow-exec")
    words = (
        "job.py",
        "-i",
        "lines",
        "-o",
        "out",
        "--attempts",
        1,
        "--engine",
        "pool",
        "--address",
        peer.address,
    )
    assert "hunter2" in cli("job", "run", *words, cwd=tmp_path, status=1).stderr
    wait_until(lambda: peer.said("task failed"))
    assert not peer.said("hunter2")


def test_the_files_are_bounded_and_a_reader_cannot_push_a_command_out(home, monkeypatch):
    monkeypatch.setattr(audit, "MAX_FILE_BYTES", 2000)
    kept = audit.Audit("a")
    kept.write("running", Query("command", "exec", 1), True)
    for n in range(200):
        kept.write("running", Query(str(n), "grep", 1), False)
    files = {path.name: path for path in (home / "audit/a").iterdir()}
    assert sorted(files) == ["commands.jsonl", "queries.jsonl", "queries.jsonl.1"]
    assert all(path.stat().st_size <= 2000 for path in files.values())
    assert [each["query"] for each in records(files["commands.jsonl"])] == ["command"]
    ids = [
        int(each["query"]) for name in ("queries.jsonl.1", "queries.jsonl") for each in records(files[name])
    ]
    assert len(ids) > 15 and ids == list(range(200 - len(ids), 200))


def test_only_a_user_s_task_has_a_large_argument_stand_as_its_hash():
    query = Query("q", "t", 1, values.encode("x" * audit.MAX_DATA_BYTES))
    assert list(audit.arguments_of(query, Traits("t"))) == ["arguments_sha256"]
    assert list(audit.arguments_of(query, Traits("t", built_in=True))) == ["arguments"]
