"""What a caller sees, by exit status and on stderr, when a query meets files that it cannot use."""

import json
import subprocess
import sys

import pytest


@pytest.fixture
def run(pool, tmp_path):
    def run(*words):
        line = [sys.executable, "-m", "p2pmr", "run", "--peer", pool.addresses[0], *words]
        return subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=60)

    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/a.log").write_text("ERROR 5\n" * 1200)
    return run


@pytest.mark.parametrize(
    ("words", "key"),
    [("wordcount logs", "ERROR"), ("grep ERROR logs", "count"), ("stats logs --column 2", "count")],
)
def test_a_damaged_file_gives_a_partial_value_unless_it_is_excluded(run, tmp_path, words, key):
    (tmp_path / "logs/b.log.gz").write_bytes(b"\x1f\x8b\x08")
    for options, status in ([], 1), (["--exclude", "*.gz"], 0):
        done = run("--json", *words.split(), *options)
        answer = json.loads(done.stdout)
        assert (done.returncode, answer["value"][key]) == (status, 1200)
        assert ["b.log.gz: damaged" in why for why in answer["failed"].values()] == [True] * status


@pytest.mark.parametrize("words", [("grep", "ERROR", "runs/*/part-*"), ("wordcount", "runs")])
def test_a_jobs_partial_output_gives_no_whole_answer(run, tmp_path, words):
    for day in range(5):
        (tmp_path / f"runs/day={day}").mkdir(parents=True)
        (tmp_path / f"runs/day={day}/part-00000").write_text("ERROR\n")
    (marker := tmp_path / "runs/day=2/_PARTIAL").touch()
    done = run(*words)
    assert done.returncode == 1 and "day=2 is the partial output of a job" in done.stderr
    marker.unlink()
    assert run(*words).returncode == 0


def test_grep_exits_with_1_if_it_prints_fewer_lines_than_were_asked_for(run):
    cut = run("grep", "ERROR", "logs")
    assert (cut.returncode, cut.stdout.count("ERROR")) == (1, 1000) and "see --limit" in cut.stderr
    for limit, lines in ("1000", 1000), ("2000", 1200):
        done = run("grep", "ERROR", "logs", "--limit", limit)
        assert (done.returncode, done.stdout.count("ERROR")) == (0, lines)
