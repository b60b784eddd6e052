"""grep's window, context and order by time."""

import random
import subprocess
from datetime import UTC, datetime, timedelta
from functools import reduce
from types import SimpleNamespace

import pytest
from pool_readers import pool_reader

from p2pmr import BadInput, PeerInfo, values
from p2pmr.builtin.grep import Grep
from p2pmr.cli import task_arguments
from p2pmr.files import Access
from p2pmr.queries.execution import arguments
from p2pmr.queries.task import CutTable
from p2pmr.tables.times import skipping

START = datetime(2026, 3, 1, tzinfo=UTC)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch, tmp_path):
    monkeypatch.setenv("P2PMR_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(skipping, "BLOCK_BYTES", 512)
    monkeypatch.setattr(skipping, "SMALLEST_FILE", 0)


def grep(pattern, paths, peers=1, **options):
    args = Grep.Args(pattern, list(map(str, paths)), zone="UTC", **options)
    readers = [pool_reader(Access(anywhere=True), index, peers) for index in reversed(range(peers))]
    contexts = [SimpleNamespace(map_arg=args, reader=each, peer=PeerInfo("p", "", {})) for each in readers]
    mapped = [values.decode(values.encode(Grep().map(ctx))) for ctx in contexts]
    return Grep().finish(contexts[0], reduce(lambda acc, each: Grep().reduce(contexts[0], acc, each), mapped))


def at(second):
    return (START + timedelta(seconds=second)).isoformat()


def texts(value):
    return [match["text"] for match in value["matches"]]


@pytest.mark.parametrize("peers", [1, 3])
def test_a_window_keeps_the_lines_under_a_stamp(tmp_path, peers):
    (path := tmp_path / "a").write_text("".join(f"{at(n)} failed\n\tat frame {n}\n" for n in range(200)))
    for _ in range(2):  # the second time with the cache
        value = grep("frame", [path], peers, since=at(100), until=at(103))
        assert texts(value) == [f"\tat frame {n}" for n in (100, 101, 102)]
        assert value["count"] == 3


@pytest.mark.parametrize("peers", [1, 3])
def test_the_limit_is_taken_after_the_merge_by_time(tmp_path, peers):
    seconds = random.Random(1).sample(range(1500), 1500)
    paths = [tmp_path / name for name in "ab"]
    paths[0].write_text("".join(f"{at(n)} id={n}\n" for n in seconds[:1300]))
    paths[1].write_text(
        "".join(f"{START + timedelta(seconds=n):%Y/%m/%d %T} id={n}\n" for n in seconds[1300:])
    )
    value = grep(r"id=\d", paths, peers, by_time=True, limit=40)
    assert [text.partition("=")[2] for text in texts(value)] == list(map(str, range(40)))
    assert [match["time"] for match in value["matches"]] == list(map(at, range(40)))
    assert value["count"] == 1500


def test_matches_with_no_time_are_never_dropped_in_silence(tmp_path):
    (path := tmp_path / "a").write_text(f"x banner\n{at(0)} x\n")
    value = grep("x", [path], since=at(0))
    assert (value["count"], value["no_time"]) == (1, 1)
    assert isinstance(Grep().render(value), CutTable)
    assert [match["time"] for match in grep("x", [path], by_time=True)["matches"]] == [at(0), None]


@pytest.mark.parametrize("context", [1, 4, 40])
def test_context_is_that_of_gnu_grep(tmp_path, context):
    chosen = {0, 5, 6, 9, 100, 199, 299}
    (path := tmp_path / "a").write_text("".join(f"{at(n)} {'hit' * (n in chosen)}\n" for n in range(300)))
    expected = subprocess.check_output(["grep", "-n", f"-C{context}", "hit", path], text=True).splitlines()
    for options in {}, {"by_time": True}:
        rows = Grep().render(grep("hit", [path], 2, context=context, **options)).rows
        assert [number + text for *_, number, text in rows] == expected


def test_context_comes_from_blocks_that_are_skipped(tmp_path):
    lines = [f"{at(n)} hit" for n in range(300)]
    (path := tmp_path / "a").write_text("\n".join(lines) + "\n")
    for _ in range(2):
        [match] = grep("hit", [path], context=50, since=at(150), until=at(151))["matches"]
        assert (match["line"], match["before"], match["after"]) == (151, lines[100:150], lines[151:201])


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["-iF", "-C", "2", "a"], {"ignore_case": True, "fixed_strings": True, "context": 2, "pattern": "a"}),
        (["-iC3", "a"], {"ignore_case": True, "context": 3, "pattern": "a"}),
        (["-1 item"], {"pattern": "-1 item"}),
        (["--", "-i"], {"pattern": "-i"}),
        (["--pattern", "-F"], {"pattern": "-F"}),
    ],
)
def test_short_options(words, expected):
    task = SimpleNamespace(name="grep", help="", fields=arguments.fields(Grep.Args))
    assert task_arguments.parse(task, words, None) == expected


@pytest.mark.parametrize(
    "options",
    [{"since": "soon"}, {"since": "1h", "until": "2h"}, {"zone": "Mars"}, {"first": True, "by_time": True}],
)
def test_bad_options_are_refused_before_anything_runs(options):
    with pytest.raises(BadInput):
        Grep.Args("x", ["a"], **options)


def test_the_table_by_time_starts_with_the_time(tmp_path):
    (path := tmp_path / "a").write_text("01/Mar/2026:01:00:05 +0100 hit\nunder it\n")
    table = Grep().render(grep("hit", [path], by_time=True))
    assert (table.columns[0], [row[0] for row in table.rows]) == ("time", [at(5)])
    table = Grep().render(grep("hit", [path], by_time=True, context=1))
    assert (table.columns[0], [row[0] for row in table.rows]) == ("time", [at(5), ""])


@pytest.mark.parametrize("pattern", ["7", "absent", "^$", r"\b1[0-9]$"])
@pytest.mark.parametrize("options", [{}, {"count": True}, {"since": at(0)}, {"context": 1}])
def test_inverted_matches_are_those_of_gnu_grep(tmp_path, pattern, options):
    (path := tmp_path / "a").write_text("".join(f"{at(n)} {n}\n\n" for n in range(40)))
    expected = subprocess.check_output(["grep", "-vE", pattern, path], text=True).splitlines()
    value = grep(pattern, [path], 2, invert_match=True, **options)
    assert (value["count"], texts(value)) == (len(expected), [] if "count" in options else expected)
