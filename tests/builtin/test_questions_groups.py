"""`--group-by`, `--every`, conditions and exact integers, against plain Python."""

import json
import random
import statistics
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from asking import answer

from p2pmr import BadInput
from p2pmr.builtin.questions import counts, groups, sketches
from p2pmr.builtin.questions.counting import Distinct, Sample, Top
from p2pmr.builtin.questions.measuring import Histogram, Quantiles, Stats


@pytest.fixture
def ask(tmp_path):
    def ask(task, lines, peers=3, **options):
        (tmp_path / "log").write_text("".join(f"{line}\n" for line in lines))
        value = answer(task(), task.Args([str(tmp_path / "log")], **options), peers)
        task().render(value)
        return value

    return ask


def by_name(value):
    return {",".join(map(str, each.pop("group").values())): each for each in value["groups"]}


def entry(stamp="01/Mar/2026:12:00:00", client="10.0.0.1", path="/", status=200, size=5):
    return f'{client} - - [{stamp} +0000] "GET {path} HTTP/1.1" {status} {size}'


@pytest.mark.parametrize(
    ("task", "options"),
    [
        (Top, {"column": "2", "limit": 2}),
        (Top, {"column": "2", "by": "3", "rank": "sum", "limit": 2}),
        (Distinct, {"column": "3"}),
        (Stats, {"column": "3"}),
        (Quantiles, {"column": "3"}),
        (Histogram, {"column": "3", "low": -10, "high": 10}),
    ],
)
def test_a_group_has_the_answer_of_its_lines_alone(ask, task, options):
    draw = random.Random(1)
    lines = [f"g{draw.choice([10, 2, 1])} v{draw.randrange(6)} {draw.gauss(0, 5):.1f}" for _ in range(300)]
    value = ask(task, lines, group_by=["1"], **options)
    assert (value["group_by"], value["exact"], value["lines"]["used"]) == (["1"], True, 300)
    found = by_name(value)
    assert list(found) == ["g1", "g2", "g10"]
    for name, group in found.items():
        alone = ask(task, lines, where=[f"1={name}"], **options)
        assert group == {"count": alone.pop("lines")["used"]} | alone
    nothing = ask(task, lines, group_by=["1"], where=["1=x"], **options)
    assert (nothing["groups"], task().render(nothing).rows) == ([], [])


def test_each_group_has_its_own_sample(ask):
    found = by_name(ask(Sample, [*(f"a {n}" for n in range(900)), "b 1", "b 2"], group_by=["1"], limit=5))
    assert len({row["value"] for row in found["a"]["sample"] if row["value"][0] == "a"}) == 5
    assert sorted(row["value"] for row in found["b"]["sample"]) == ["b 1", "b 2"]


@pytest.mark.parametrize("task", [Top, Stats, Histogram])
def test_5xx_per_minute_needs_no_column(ask, task):
    seconds = [("00:59", 500), ("00:00", 503), ("01:00", 200), ("02:00", 502)]
    lines = [entry(f"01/Mar/2026:12:{second}", status=status) for second, status in seconds]
    value = ask(task, lines, format="access", where=["status=5xx"], every="1m")
    assert value["groups"] == [
        {"group": {"time": "2026-03-01T12:00:00Z"}, "count": 2},
        {"group": {"time": "2026-03-01T12:02:00Z"}, "count": 1},
    ]
    assert task().render(value).rows[1] == ["2026-03-01T12:02:00Z", 1, "█" * 20 + " "]


@pytest.mark.parametrize(
    ("every", "expected"),
    [
        (
            "1h",
            {"2026-10-25T02:00:00+02:00": 1, "2026-10-25T02:00:00+01:00": 1, "2026-10-26T00:00:00+01:00": 1},
        ),
        ("1d", {"2026-10-25T00:00:00+02:00": 2, "2026-10-26T00:00:00+01:00": 1}),
        ("1w", {"2026-10-19T00:00:00+02:00": 2, "2026-10-26T00:00:00+01:00": 1}),
    ],
)
def test_intervals_follow_the_zone_when_summer_time_ends(ask, every, expected):
    lines = [f"2026-10-25T{hour}:30:00Z x" for hour in ("00", "01", "23")]
    found = by_name(ask(Top, [*lines, "0001-01-01T00:00:00Z x"], every=every, zone="Europe/Paris"))
    assert [(name, group["count"]) for name, group in found.items()] == list(expected.items())


def test_groups_by_peer_filename_and_a_field_that_some_lines_lack(ask, tmp_path):
    lines = ['{"n": 1, "peer": "own"}', '{"n": 2}', '{"n": 3, "peer": ""}']
    found = by_name(ask(Stats, lines, key="n", group_by=["peer", "filename", ".peer"]))
    sums = {name.removeprefix(f"p,{tmp_path / 'log'},"): group["sum"] for name, group in found.items()}
    assert list(sums.items()) == [("", 3), ("own", 1), ("None", 2)]


def test_only_the_large_groups_are_approximate_and_within_their_own_bounds(ask, monkeypatch):
    monkeypatch.setattr(counts, "MAX_EXACT_VALUES", 100)
    monkeypatch.setattr(counts, "MAX_EXACT_ROWS", 400)
    monkeypatch.setattr(sketches, "FULL_SIZE_SKETCHES", 1)
    numbers = {f"g{g}": [*range(90 * g), *[7] * 200] for g in range(12)}
    lines = [f"{name} {n}" for name, some in numbers.items() for n in some]
    random.Random(1).shuffle(lines)
    answers = [ask(task, lines, column="2", group_by=["1"]) for task in (Top, Distinct, Quantiles)]
    assert "error" in Top().render(answers[0]).columns
    top, distinct, quantiles = map(by_name, answers)
    for found in (top, distinct, quantiles):
        assert (found["g0"]["exact"], found["g11"]["exact"]) == (True, False)
    for name, some in numbers.items():
        (first, *_), true = top[name]["top"], Counter(map(str, some))
        assert first["count"] <= true[first["value"]] == true["7"] <= first["count"] + top[name]["error"]
        assert distinct[name]["low"] <= len(true) <= distinct[name]["high"]
        median = quantiles[name]["quantiles"][2]["value"]
        assert abs(median - statistics.median_low(some)) <= 2 * quantiles[name]["rank_error"] * len(some)


def test_past_the_limits_of_groups_a_question_is_refused(ask, monkeypatch):
    monkeypatch.setattr(groups, "MAX_GROUPS", 20)
    monkeypatch.setattr(groups, "MAX_ROWS", 19)
    assert len(ask(Distinct, range(20), group_by=["1"])["groups"]) == 20
    with pytest.raises(BadInput, match="more than 20 groups: group by fewer"):
        ask(Distinct, range(21), group_by=["1"])
    for task in (Sample, Histogram, Quantiles):
        with pytest.raises(BadInput, match="past 19 rows"):
            ask(task, range(20), column="1", group_by=["1"])


@pytest.mark.parametrize(
    ("condition", "used"),
    [
        ("status=500,502", 2),
        ("status=50x", 3),
        ("status!=2xx,3xx", 4),
        ("9=500, 502", 2),
        ("bytes=500,502", 0),
        ("bytes=5e2", 1),
        ("client=203.0.113.0/24", 2),
        ("client!=203.0.113.0/24,2001:db8::/32", 3),
        ("client=10.0.0.1,203.0.114.1", 2),
        ("path=/api/*", 1),
    ],
)
def test_lists_classes_and_networks(ask, condition, used):
    clients = ["203.0.113.9", "::ffff:203.0.113.1", "203.0.114.1", "2001:db8::1", "host.example", "10.0.0.1"]
    statuses = [200, 304, 500, 502, 503, 511]
    lines = [entry(client=c, status=s, size=s) for c, s in zip(clients, statuses, strict=True)]
    lines[0] = lines[0].replace("GET /", "GET /api/*")
    value = ask(Distinct, lines, format="access", where=[condition])
    assert (value["lines"]["used"], "hints" in value) == (used, condition == "bytes=500,502")


def test_equality_is_literal_on_text_and_numeric_on_json_numbers(ask):
    lines = ['{"a": 9.90}', '{"a": 9.9}', '{"a": "9.9"}', '{"a": "5xx"}', '{"a": 503}', '{"a": "/api/x"}']
    for condition, used in [("a=9.90", 2), ("a=9.9", 3), ("a!=99e-1", 4), ("a=5xx", 2)]:
        assert ask(Distinct, lines, format="json", where=[condition])["lines"]["used"] == used
    assert ask(Top, lines, key="a", limit=1)["top"] == [{"value": "9.9", "count": 3}]
    value = ask(Top, lines, key="a", where=["a=/api/*"])
    assert "use ~ as in 'a~^(/api/.*)$'" in Top().render(value).note
    assert ask(Top, lines, key="a", where=["a~^(/api/.*)$"])["lines"]["used"] == 1


def test_a_decimal_comma_is_for_text_and_not_for_json_numbers(ask):
    assert ask(Stats, ['{"a": 1.500}', '{"a": "1.500"}'], key="a", decimal="comma")["sum"] == 1501.5


def test_integers_are_exact(ask):
    ids = [1234567890123456787, 1234567890123456789, 1234567890123456788, -(2**63) - 1, 3]
    lines = [json.dumps({"id": each, "k": "a"}) for each in ids]
    for sign, expected in [(">", 2), ("=", 1), ("<=", 3)]:
        assert ask(Distinct, lines, key="id", where=[f"id{sign}{ids[0]}"])["distinct"] == expected
    stats = ask(Stats, lines, key="id")
    assert (stats["sum"], stats["min"], stats["max"]) == (sum(ids), min(ids), max(ids))
    assert ask(Stats, lines[:3], key="id")["stddev"] == 1
    quantiles = ask(Quantiles, lines, key="id", percent=[20, 40, 60, 80, 100])["quantiles"]
    assert [row["value"] for row in quantiles] == sorted(ids)
    (row,) = ask(Top, lines, key="k", by="id")["top"]
    assert (row["sum"], row["max"]) == (sum(ids), max(ids))


def test_an_absent_field_is_an_error_only_if_no_line_has_it(ask):
    lines = ['{"level": "info"}'] * 50 + ['{"level": "error", "code": 7}']
    value = ask(Top, lines, key="code", where=["level=info"])
    assert (value["top"], value["lines"]["unusable"]) == ([], {"no_field": 50})
    for options in (
        {"key": "cod"},
        {"key": "code", "where": ["cod=1"]},
        {"key": "code", "group_by": ["cod"]},
    ):
        with pytest.raises(BadInput, match="no line has the field 'cod'"):
            ask(Top, lines, **options)
    with pytest.raises(BadInput, match="no line has a time"):
        ask(Top, lines, key="code", where=["level=info"], since="1h")
    with pytest.raises(BadInput, match="no line has a number in the field 'level'\nCould not use 1 where"):
        ask(Stats, lines, key="level", where=["level=error"])
    assert ask(Stats, ["a -", "b 1"], peers=1, column="2", where=["1=a"])["count"] == 0
    with pytest.raises(BadInput, match="no line could be used\nCould not use 1 with a value past"):
        ask(Top, ["x" * 3000])


def test_a_second_answer_from_the_time_cache_is_the_first(ask, tmp_path):
    old = ['{"ts": "2026-03-01T00:00:00Z", "code": 7, "pad": "%s"}' % ("x" * 1000)] * 3000
    first = ask(Top, [*old, '{"ts": "2026-03-02T00:00:00Z"}'], peers=1, key="code", since="2026-03-01T12:00Z")
    assert (first["lines"]["filtered"], first["lines"]["unusable"]) == (3000, {"no_field": 1})
    assert answer(Top(), Top.Args([str(tmp_path / "log")], key="code", since="2026-03-01T12:00Z"), 1) == first


@pytest.mark.parametrize(
    ("options", "form"),
    [
        ({"format": "syslog", "column": "program"}, "2026-03-01T12:0{}:00Z web1 {}[7]: hello"),
        ({"format": "logfmt", "column": "app"}, 'ts=2026-03-01T12:0{}:00Z msg="a b" app={}'),
        ({"format": "entries", "regex": r"\n at (\w+)"}, "2026-03-01T12:0{}:00Z ERROR\n at {}"),
        (
            {"log_format": "$time_iso8601|$host|$status", "column": "host"},
            "2026-03-01T12:0{}:00+00:00|{}|200",
        ),
        (
            {"regex": r"at=(?P<t>\S+) (?P<value>\w+)", "time": "t"},
            "2020-01-01T00:00Z at=2026-03-01T12:0{}:00Z {}",
        ),
        ({"column": "3", "time": "2"}, "2020-01-01T00:00:00Z 2026-03-01T12:0{}:00Z {}"),
    ],
)
def test_formats_give_their_fields_and_times(ask, options, form):
    lines = [form.format(minute, name) for minute, name in enumerate(["cron", "sshd", "sshd", "cron"])]
    found = by_name(ask(Top, lines, since="2026-03-01T12:01Z", every="3m", **options))
    assert {time: group["top"] for time, group in found.items()} == {
        "2026-03-01T12:00:00Z": [{"value": "sshd", "count": 2}],
        "2026-03-01T12:03:00Z": [{"value": "cron", "count": 1}],
    }


def test_parquet(tmp_path):
    times = pa.array([1772366400 + 40 * n for n in range(4)], pa.timestamp("s", "UTC"))
    rows = {"time": times, "City": ["a", "b", "a", None], "order": [{"n": n} for n in (2**62 + 1, 2, 3, 4)]}
    pq.write_table(pa.table(rows), tmp_path / "a.parquet")

    def ask(task, **options):
        return answer(task(), task.Args([str(tmp_path / "a.parquet")], **options), 2)

    sums = {k: g["sum"] for k, g in by_name(ask(Stats, column="order.n", every="1m")).items()}
    assert list(sums.values()) == [2**62 + 3, 3, 4]
    value = ask(Top, column="city", where=["order.n!=2.0"])
    assert (value["top"], value["lines"]["unusable"]) == ([{"value": "a", "count": 2}], {"no_field": 1})
    (line,) = ask(Sample, where=["city=b"])["sample"]
    assert json.loads(line["value"])["order"] == {"n": 2}
    with pytest.raises(
        BadInput, match="no line has the field 'town'; their fields include: City, order, time"
    ):
        ask(Top, column="town")


@pytest.mark.parametrize(("format", "text"), [("csv", "n\n{}\n"), ("json", '{{"n": {}}}\n')])
def test_hives_folders_are_fields(tmp_path, format, text):
    for folder, number in [("country=no/year=1", 1), ("country=no/year=2", 2), ("country=se/year=2", 4)]:
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "part").write_text(text.format(number))
    options = {"paths": [str(tmp_path)], "format": format}
    value = answer(Stats(), Stats.Args(column="n", group_by=["country"], where=["year>1"], **options), 2)
    assert {name: group["sum"] for name, group in by_name(value).items()} == {"no": 2, "se": 4}
    value = answer(Top(), Top.Args(column="Country", **options), 1)
    assert value["top"] == [{"value": "no", "count": 2}, {"value": "se", "count": 1}]
