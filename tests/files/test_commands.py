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


def test_grep_exits_with_1_if_it_prints_fewer_lines_than_were_asked_for(run):
    cut = run("grep", "ERROR", "logs")
    assert (cut.returncode, cut.stdout.count("ERROR")) == (1, 1000) and "see --limit" in cut.stderr
    for limit, lines in ("1000", 1000), ("2000", 1200):
        done = run("grep", "ERROR", "logs", "--limit", limit)
        assert (done.returncode, done.stdout.count("ERROR")) == (0, lines)
