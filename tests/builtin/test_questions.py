"""Questions, facts and find on real pools, against plain Python."""

import gzip
import math
import random
import statistics
import time
from collections import Counter

import psutil
import pytest
from support import cli, cli_json, one_line_error, statuses, wait_until

import p2pmr


@pytest.fixture(scope="module")
def pool():
    with p2pmr.LocalPool(3) as pool:
        yield pool


@pytest.fixture(scope="module")
def client(pool):
    with p2pmr.Client(pool.addresses[0]) as client:
        yield client


@pytest.fixture(scope="module")
def requests(tmp_path_factory):
    """A log of words, and its URLs and sizes."""
    draw = random.Random(1)
    urls = [f"/{int(draw.paretovariate(0.7))}" for _ in range(20_000)]
    sizes = [round(draw.lognormvariate(3, 1), 2) for _ in urls]
    path = tmp_path_factory.mktemp("logs") / "requests.log"
    path.write_text("".join(f"GET {url} {size}\n" for url, size in zip(urls, sizes, strict=True)) + "GET\n")
    return str(path), urls, sizes


def ask(client, task, path, **args):
    return client.run(task, {"paths": [str(path)], **args}).value


def entry(url, status, age):
    stamp = time.strftime("%d/%b/%Y:%H:%M:%S +0200", time.gmtime(time.time() - age + 7200))
    return f'10.0.0.1 - - [{stamp}] "GET {url} HTTP/1.1" {status} 12 "-" "curl" {age / 1000:.3f}\n'


@pytest.mark.slow
def test_the_failing_and_the_slowest_urls_on_the_web_hosts(fleet, tmp_path):
    addresses = []
    for name, role in [("web1", "web"), ("web2", "web"), ("db1", "db")]:
        logs = tmp_path / name
        logs.mkdir()
        (logs / "access.log").write_text(entry("/pay", 502, 60) + entry("/fine", 200, 60) + "rubbish\n")
        (logs / "access.log.1").write_text(entry(f"/{name}", 500, 1800) + entry("/pay", 503, 1900))
        rotated = entry("/old", 500, 4000) * 9 + entry("/pay", 500, 3000)
        (logs / "access.log.2.gz").write_bytes(gzip.compress(rotated.encode()))
        join = ["--join", addresses[0]] if addresses else []
        addresses.append(fleet.start(name, "--data-dir", logs, "--tag", f"role={role}", *join).address)
    with p2pmr.Client(addresses[0]) as client:
        wait_until(lambda: len(statuses(client)) == 3)
        assert [peer["name"] for peer in client.run("find", ["tags.role=web"]).value] == ["web1", "web2"]
    question = "top access.log* --format access --column url --where status=5xx --since 1h --on role=web"
    done = cli("run", "--peer", addresses[0], *question.split())
    rows = [line.split() for line in done.stdout.splitlines()[1:]]
    assert rows == [["6", "75.0%", "/pay"], ["1", "12.5%", "/web1"], ["1", "12.5%", "/web2"]]
    assert "Used 8 of 30 lines; 20 filtered out." in done.stderr
    assert "Could not use 2 not in the format, such as: rubbish" in done.stderr
    question = "top access.log* --format access --column path --by duration --limit 2 --on role=web"
    rows = [
        line.split() for line in cli("run", "--peer", addresses[0], *question.split()).stdout.splitlines()
    ]
    assert rows[1:] == [["4", "4", "72", "18", "/old"], ["1.8", "1.8", "1.8", "1", "/web1"]]
    question = "top access.log* --format access --column path --since 40m --group-by peer --limit 1"
    rows = [
        line.split() for line in cli("run", "--peer", addresses[0], *question.split()).stdout.splitlines()
    ]
    assert rows[0] == ["peer", "count", "share", "value"]
    assert rows[1:] == [[name, "2", "50.0%", "/pay"] for name in ("db1", "web1", "web2")]


def test_a_file_of_rubbish_fails_its_peer_and_a_field_that_no_line_has_fails_the_query(pool, tmp_path):
    (tmp_path / "good").write_text('{"a": "x"}\n')
    (tmp_path / "bad").write_text("rubbish\n" * 3)
    done = cli("run", "--peer", pool.addresses[0], "top", tmp_path, "--key", "a", status=1)
    assert done.stdout.split()[-3:] == ["1", "100.0%", "x"]
    assert f"no line of {tmp_path / 'bad'} is in the format json" in done.stderr
    done = cli("run", "--peer", pool.addresses[0], "top", tmp_path / "good", "--key", "b", status=1)
    assert not done.stdout
    assert "no line has the field 'b'; their fields include: a" in done.stderr


def test_top_and_distinct_are_exact_while_small(client, requests):
    path, urls, _ = requests
    expected = sorted(Counter(urls).items(), key=lambda item: (-item[1], item[0]))
    value = ask(client, "top", path, column="2", limit=200)
    assert [(row["value"], row["count"]) for row in value["top"]] == expected[:200]
    assert (value["exact"], value["error"]) == (True, 0)
    account = {"read": 20_001, "used": 20_000, "filtered": 0, "unusable": {"no_field": 1}}
    assert value["lines"] == account | {"examples": {"no_field": "GET"}}
    value = ask(client, "distinct", path, regex=r"/\d+")
    assert (value["distinct"], value["exact"]) == (len(expected), True)


def test_numbers_are_exact_while_small(client, requests):
    path, _, sizes = requests
    value = ask(client, "stats", path, column="3")
    assert (value["count"], value["sum"], value["mean"]) == (20_000, math.fsum(sizes), statistics.mean(sizes))
    assert (value["min"], value["max"], value["stddev"]) == (min(sizes), max(sizes), statistics.stdev(sizes))
    value = ask(client, "quantiles", path, column="3", percent=[0, 50, 99.9, 100])
    assert [row["value"] for row in value["quantiles"]] == [sorted(sizes)[n] for n in (0, 9999, 19_979, -1)]
    bins = ask(client, "histogram", path, column="3", high=100, bins=5)["bins"]
    assert [(each["low"], each["high"]) for each in bins[-2:]] == [(80, 100), (100, None)]
    assert [each["count"] for each in bins] == [sum(min(n // 20, 5) == b for n in sizes) for b in range(6)]


def test_a_histogram_is_drawn(pool, tmp_path):
    (tmp_path / "a").write_text("1\n1\n1\n1\n3\n")
    drawn = cli("run", "--peer", pool.addresses[0], "histogram", tmp_path / "a").stdout.splitlines()
    assert [line.split() for line in drawn[1:]] == [
        ["1", "2", "4", "█" * 40],
        ["2", "3", "0"],
        ["3", "4", "1", "█" * 10],
    ]


def test_past_the_exact_size_answers_keep_their_stated_bounds(client, tmp_path):
    numbers = [*range(330_000), *[7] * 5000, *[8] * 3000]
    random.Random(2).shuffle(numbers)
    (path := tmp_path / "a").write_text("".join(f"{number}\n" for number in numbers))
    top = ask(client, "top", path, limit=2)
    assert not top["exact"]
    assert 0 < top["error"] <= len(numbers) / 50_000
    for row, (value, count) in zip(top["top"], [("7", 5001), ("8", 3001)], strict=True):
        assert row["value"] == value
        assert row["count"] <= count <= row["count"] + top["error"]
    distinct = ask(client, "distinct", path)
    assert 320_000 < distinct["low"] < 330_000 < distinct["high"] < 340_000
    quantiles = ask(client, "quantiles", path, percent=[0, 50, 100])
    least, median, most = (row["value"] for row in quantiles["quantiles"])
    assert (least, most, quantiles["exact"]) == (0, 329_999, False)
    # The sketch tosses coins, so allow twice the bound that holds 99 times in 100.
    assert abs((median + 8000) / len(numbers) - 0.5) < 2 * quantiles["rank_error"] < 0.001
    rendered = client.run("histogram", {"paths": [str(path)]}, form="rendered").value
    assert sum(row[2] for row in rendered.rows) == len(numbers)
    assert rendered.note.startswith("Approximate: each count is within ")


def test_a_sample_favours_no_peer_or_file(client, tmp_path):
    (tmp_path / "few").write_text("".join(f"few {n} {'x' * 999}\n" for n in range(1000)))
    (tmp_path / "many").write_text("".join(f"many {n}\n" for n in range(9000)))
    lines = [row["value"] for row in ask(client, "sample", tmp_path, limit=2000)["sample"]]
    assert len(set(lines)) == 2000
    assert 120 < sum(line.startswith("few") for line in lines) < 280  # six deviations about 200
    (row,) = ask(client, "sample", tmp_path, column="1", where=["2=8999"])["sample"]
    assert (row["path"], row["value"]) == (str(tmp_path / "many"), "many")


def test_a_cell_of_several_lines_stays_whole_between_peers(client, tmp_path):
    (tmp_path / "a.csv").write_text("id,note\n" + '1,"two\n2,lines"\n' * 500)
    assert ask(client, "top", tmp_path, column="note")["top"] == [{"value": "two\n2,lines", "count": 500}]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("top --regex (", "bad pattern"),
        ("top --since yesterday", "is not a time"),
        ("top --where status>=500", "no field 'status'"),
        ("grep --first --count x", "takes no --count"),
    ],
)
def test_bad_arguments_are_refused_before_anything_runs(pool, words, message):
    assert message in one_line_error("run", "--peer", pool.addresses[0], *words.split(), __file__)


def test_grep_counts_only(pool, requests):
    path, urls, _ = requests
    done = cli("run", "--peer", pool.addresses[0], "grep", "--count", "/1 ", path)
    assert done.stdout == f"{urls.count('/1')}\n"


def test_grep_stops_at_the_first_match(pool, client, tmp_path):
    (tmp_path / "a").write_text("hay\n" + "needle\n" * 100_000)
    answer = cli_json("run", "--peer", pool.addresses[0], "grep", "--first", "needle", tmp_path)
    assert (answer["stopped_early"], answer["complete"], answer["value"]["count"]) == (True, True, 1)
    assert [match["text"] for match in answer["value"]["matches"]] == ["needle"]
    none = client.run("grep", {"pattern": "pin", "paths": [str(tmp_path)], "first": True})
    assert (none.stopped_early, none.answered, none.value["matches"]) == (False, 3, [])


def test_facts(client):
    facts, memory = client.run("facts").value, psutil.virtual_memory().total
    assert (facts["peers"], list(facts["os"].values())) == (3, [3])
    assert facts["memory"]["min"] == facts["memory"]["total"] <= memory, "three peers are one machine"
    assert facts["disk"]["max"] == facts["disk"]["total"] == psutil.disk_usage("/").total
    assert [row[0] for row in client.run("facts", form="rendered").value.rows[:2]] == ["cpus", "load"]
    failed = client.run("facts", {"mount": __file__}).failed
    assert list(failed.values()) == [f"{__file__} is not a mount point"] * 3


def test_find_takes_the_first_or_the_best(client):
    first = client.run("find", {"where": ["memory>=1MiB", "name!=p1"], "limit": 2})
    assert ([peer["name"] for peer in first.value], first.stopped_early) == (["p0", "p2"], True)
    best = client.run("find", {"most": "memory_free", "limit": 2})
    assert (len(best.value), best.answered, best.stopped_early) == (2, 3, False)
    assert best.value[0]["memory_free"] >= best.value[1]["memory_free"]
    assert client.run("find", ["memory_free>9000TiB"]).value == []
    with pytest.raises(p2pmr.BadInput, match="no fact 'ram'"):
        client.run("find", ["ram>1"])
