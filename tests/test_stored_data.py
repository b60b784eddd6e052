"""What a released p2pmr stored opens with today's code."""

import json
from collections import Counter

import pytest
from stored.make import LINES, SALES
from stored.restore import Restored
from support import ROOT, cli, cli_json, wait_until

import p2pmr
from p2pmr.errors import Refused
from p2pmr.queries.peer.journal import Journal

pytestmark = pytest.mark.slow


@pytest.fixture
def stored(tmp_path, monkeypatch):
    (root := tmp_path / "stored").mkdir()
    restored = Restored(ROOT / "tests/helpers/stored/version-1.tar.xz", root)
    monkeypatch.setenv("P2PMR_HOME", str(root / "home"))
    monkeypatch.chdir(root)
    return restored


def test_a_pool_comes_back_with_all_that_it_knew(fleet, stored):
    def start(name):
        home = {"P2PMR_HOME": str(stored.root / f"home-{name}")}
        return fleet.start(None, "--bundle", f"{name}.toml", listen=None, env=home)

    def alive():
        return cli("members", "--bundle", "audit.toml").stdout.count(" alive")

    (invited,) = (path.stem for path in stored.root.glob("home-grid/peers/*.json"))
    peers = [start("gate"), start("db1"), start("grid")]
    wait_until(lambda: alive() == 3)

    listed = cli_json("run", "list", "--bundle", "audit.toml", status=1)
    assert listed["answered"] == 3
    assert list(listed["missing"]) == ["dead"], (
        "the peer that left stays away, and the one that died is expected"
    )
    assert cli_json("run", "count", "--bundle", "audit.toml", "--on", invited)["value"] == 1
    assert cli_json("run", "hello", "--bundle", "audit.toml", "--on", "gate,db1")["value"] == ["db1", "gate"]
    assert (
        "ERROR disk" in cli("run", "--bundle", "audit.toml", "--on", "gate", "grep", "ERR", "app.log").stdout
    )
    assert "works" in cli("exec", "--bundle", "ops.toml", "--on", "role=db", "--", "echo", "works").stdout
    assert "revoked" in cli("run", "count", "--bundle", "lost.toml", status=3).stderr
    assert not any(peer.said("damaged|anew") for peer in peers)

    issued = cli("credentials", "list").stdout
    assert all(name in issued for name in ("gate", "db1", "ops", "audit", "lost", "grid"))
    cli("credentials", "issue", "new", "--join", stored.addresses[0], "--listen", "127.0.0.1:0")
    start("new")
    wait_until(lambda: alive() == 4)

    seed = stored.addresses[0]
    cli("credentials", "rotate", "--authority", "--alive", "--peer", seed)
    cli("credentials", "rotate", "--on", "db1", "--tag", "role=db", "--peer", seed)
    cli("credentials", "issue", "ann", "--role", "reader", "--on", "role=db", "--join", seed)
    assert cli_json("run", "hello", "--bundle", "ann.toml")["value"] == ["db1"]
    assert cli_json("run", "count", "--alive", "--bundle", "audit.toml")["value"] == 4
    assert "revoked" in cli("run", "count", "--bundle", "lost.toml", status=3).stderr


def test_a_journal_still_refuses_what_it_has_run(stored):
    path = stored.root / "home-db1/journals/db1.jsonl"
    first, *entries = map(json.loads, path.read_text().splitlines())
    query_id, expires = entries[-1]
    with pytest.raises(Refused, match="outcome unknown"):
        Journal(path).enter(query_id, expires - 1, expires)
    Journal(path).enter("signed since it began", first["since"] + 1, 2.0**40)


def totals(pairs):
    sums = Counter()
    for key, number in pairs:
        sums[key] += number
    return sorted(sums.items())


def resumed(job_id, store):
    assert p2pmr.JobHandle(job_id, store).status().state != "done"
    cli("job", "resume", job_id, "--store", store, "--workers", "1")
    job = p2pmr.JobHandle(job_id, store)
    return list(job.output()), job.counters()


@pytest.mark.parametrize("kind", ["folder", "redis", "aws"])
def test_finished_jobs_open_and_half_done_ones_resume(stored, kind, request):
    if kind == "aws":
        request.getfixturevalue("aws")
    servers = [request.getfixturevalue("redis_server")] if kind == "redis" else []
    store, jobs = getattr(stored, f"{kind}_store")(*servers), stored.jobs[kind]
    assert {job.id for job in p2pmr.list_jobs(store)} == set(jobs.values())

    words = totals((word, 1) for line in LINES for word in line.split())
    output = cli("job", "output", jobs["finished"], "--store", store).stdout
    assert output == "".join(f"{word}\t{count}\n" for word, count in words)

    sums = totals(((line.split()[0], number % 2), number) for number, line in enumerate(LINES))
    expected = [f'["{word}", {odd}]\t{total} kg' for (word, odd), total in sums]
    output, counters = resumed(jobs["map"], store)
    assert output == expected
    assert counters["map"] == {"before": 2, "after": 2}, "committed tasks are kept"
    output, counters = resumed(jobs["reduce"], store)
    assert output == expected
    assert (counters["map"], counters["reduce"]) == ({"before": 4}, {"before": 2, "after": 2})

    cli("job", "rm", *jobs.values(), "--store", store)
    assert p2pmr.list_jobs(store) == []


@pytest.mark.parametrize("name", ["sales-map", "sales-reduce", "totals"])
def test_a_half_done_job_with_dates_and_decimals_gives_each_key_once(stored, name):
    output, _ = resumed(stored.jobs["folder"][name], stored.folder_store())
    assert sorted(output) == [f"{day}\t{total}" for day, total in totals(SALES)]


def test_the_same_command_resumes_a_half_done_job(stored):
    store, job = stored.folder_store(), stored.jobs["folder"]["map"]
    stored.renew_fingerprint(job)
    words = "jobs.py:Numbers", "-i", "in.txt", "--split-size", "1K", "-o", "out/folder-map", "--workers", "1"
    assert f"resuming job {job}" in cli("job", "run", *words, "--store", store).stderr
    assert p2pmr.JobHandle(job, store).counters()["map"] == {"before": 2, "after": 2}


def test_a_half_done_streaming_job_resumes(stored):
    output, _ = resumed(stored.jobs["folder"]["streaming"], stored.folder_store())
    sums = totals((line.split()[0], number) for number, line in enumerate(LINES))
    assert output == [f"{word}\t{total}" for word, total in sums]
