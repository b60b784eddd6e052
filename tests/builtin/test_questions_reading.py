"""Messy logs, read by the tasks' own methods with no pool around them."""

import json
import math
import os
import statistics
import subprocess
import sys
import time
from collections import Counter
from datetime import datetime
from types import SimpleNamespace

import pytest
from asking import answer
from hypothesis import given, settings
from hypothesis import strategies as st

from p2pmr import BadInput, Failed
from p2pmr.builtin import conditions
from p2pmr.builtin.facts import Find
from p2pmr.builtin.questions import counts, ranking
from p2pmr.builtin.questions.counting import Distinct, Sample, Top
from p2pmr.builtin.questions.measuring import Histogram, Quantiles, Stats

NOON = datetime.fromisoformat("2026-03-01T12:00:00Z").timestamp()


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    """The answer of one peer, which must also be that of three folded backwards."""
    folder = tmp_path_factory.mktemp("logs")

    def ask(task, text, name="log", written=NOON, peers=(1, 3), **options):
        (folder / name).write_bytes(text.encode(errors="surrogateescape"))
        os.utime(folder / name, (written, written))
        args = task.Args([str(folder / name)], **options)
        first, *others = (answer(task(), args, count) for count in peers)
        assert all(other == first for other in others)
        task().render(first)
        return first

    return ask


@pytest.fixture(scope="module")
def counted(ask):
    """Each value's count, and the counts of unusable lines."""

    def counted(text, **options):
        value = ask(Top, text, limit=1000, **options)
        return {row["value"]: row["count"] for row in value["top"]}, value["lines"]["unusable"]

    return counted


@settings(max_examples=60)
@given(st.lists(st.text("ab \t\x1b\xe9\udcff", max_size=8), max_size=8), st.sampled_from([1, 2, 3, -1, -2]))
def test_columns_are_those_of_awk(counted, lines, column):
    lines = [*lines, "x y z"]
    rows = [[word for word in line.replace("\t", " ").split(" ") if word] for line in lines]
    expected = Counter(row[column - (column > 0)] for row in rows if len(row) >= abs(column))
    short = sum(0 < len(row) < abs(column) for row in rows)
    assert counted("\n".join(lines), column=str(column)) == (expected, {"no_field": short} if short else {})


@pytest.mark.parametrize(
    ("options", "expected", "unusable"),
    [
        ({"regex": r"took (\d+)ms"}, {"5": 1, "700": 1}, {}),
        ({"regex": r"(?i)[(]?(?:get|PUT)"}, {"GET": 2, "PUT": 1}, {}),
        ({"regex": r"/(.)", "column": "2"}, {"é": 1, "b": 2}, {}),
        ({"regex": r"(?P<verb>\w+) (?<value>\S+)", "where": ["verb=PUT"]}, {"/b": 1}, {}),
        ({"regex": r"(\d+)ms", "where": [">100"]}, {"700": 1}, {}),
        ({"column": "2", "where": ["$3 >= 500"]}, {"/b": 1}, {"not_number": 1}),
        ({"column": "2", "where": ["3>=500", "1!=PUT"]}, {"/b": 1}, {}),
        ({"column": "$NF", "where": ["3!=5xx", "0!~^PUT"]}, {"5ms": 1}, {}),
        ({"column": "1", "where": ["5!=5ms"]}, {"GET": 1}, {"no_field": 1}),
    ],
)
def test_picking_and_filtering(counted, options, expected, unusable):
    text = "\ufeffGET /é 200 took 5ms\r\n\r\nGET /b 503 took 700ms\r\nPUT /b -"
    assert counted(text, **options) == (expected, unusable)


ACCESS = r"""::1 - jo do [01/Mar/2026:12:00:00 +0000] "GET /a b?q=\"x\" HTTP/1.1" 500 - "-" "Bot \"9\" 1.0"
example.org:80 10.0.0.1 - - [01/Mar/2026:12:00:00 +0000] "POST /c HTTP/2.0" 200 7
10.0.0.1 - - [01/Mar/2026:12:00:00 +0000] "\x16\x03" 400 5 "-" "-"
10.0.0.1 - - [01/Mar/2026:12:00:00 +0000] "GET /cut
"""


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        ("client", {"::1": 1, "10.0.0.1": 2}),
        ("user", {"jo do": 1, "-": 2}),
        ("method", {"GET": 1, "POST": 1}),
        ("url", {r"/a b?q=\"x\"": 1, "/c": 1}),
        ("path", {"/a b": 1, "/c": 1}),
        ("status", {"500": 1, "200": 1, "400": 1}),
        ("bytes", {"0": 1, "7": 1, "5": 1}),
        ("agent", {r"Bot \"9\" 1.0": 1, "-": 1}),
    ],
)
def test_access_logs(counted, column, expected):
    found, unusable = counted(ACCESS, format="access", column=column)
    assert (found, unusable["malformed"]) == (expected, 1)


def test_json_lines(counted):
    text = """{"due": "2020-01-01T00:00:00Z", "ts": 1772366400123, "a": {"b": [1.0, true]}, "n": NaN}
        {"a.b": ["caf\udce9", 12345678901234567890], "@timestamp": "2026-03-01T12:00:00.5Z"}
        {"a": {"b": [null]}, "due": "2026-03-01T12:00:00Z"}
        {"a": 1} {"a": 2}
        [1]"""
    assert counted(text, key="a.b.0") == ({"1": 1, "caf\udce9": 1}, {"malformed": 2, "no_field": 1})
    expected = {"true": 1, "12345678901234567890": 1}, {"malformed": 2, "no_time": 1}
    assert counted(text, key="a.b.1", since="2026-03-01") == expected
    assert counted(text, key="a.b.1", until="2021-01-01", time="due")[0] == {"true": 1}


@pytest.mark.parametrize("delimiter", ",;\t|")
def test_csv(counted, delimiter):
    rows = ["Date,Time,City,N", '2026-03-01,12:00,"Paris, ""FR""",1', "", ",,,", "Date,Time,City,N"]
    rows += ['2026-03-01,13:00, Bern\udcff ,2"', "2026-03-01,13:00,Oslo,Norway,3", '2026-03-01,1,"open', "x"]
    text, paris = "\r\n".join(rows).replace(",", delimiter), f'Paris{delimiter} "FR"'
    expected = {paris: 1, "Bern\udcff": 1}
    assert counted(text, column="city") == (expected, {"malformed": 3})
    assert counted(text, column="3", header=True) == (expected, {"malformed": 3})
    assert counted("Report\n\n" + text, column="City") == (expected, {"malformed": 3})
    assert counted(text, column="City", until="2026-03-01T12:30Z", zone="UTC")[0] == {paris: 1}
    assert counted(text, column="1", header=False, where=["-1=N"])[0] == {"Date": 2}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"column": "c"}, "has no column 'c'; read as CSV, it starts with: a, b, b"),
        ({"column": "b"}, "several columns are named 'b'"),
        ({"column": "a", "since": "1h"}, "name the time's column"),
        ({"column": "1", "delimiter": ","}, "give --header or --no-header"),
        ({"column": "1", "name": "t.csv"}, "named like a table"),
        ({"column": "1", "key": "a"}, "not both"),
        ({"column": "uri", "format": "access"}, "no field 'uri'"),
        ({"where": ["1"]}, "not a condition"),
        ({"where": ["1=a and 2=b"]}, "repeat --where"),
        ({"where": ["1>5m"]}, "must compare with a number"),
        ({"since": "1h", "until": "2h"}, "is not before"),
        ({"since": "01/02/2026"}, "is not a time"),
        ({"zone": "Mars/Base"}, "unknown zone"),
    ],
)
def test_what_is_ambiguous_is_refused(ask, options, message):
    with pytest.raises((BadInput, Failed), match=message):
        ask(Top, "a,b,b\n1,2,3\n", **options)


@pytest.mark.parametrize(
    "line",
    [
        "2026-03-01T12:00:00Z GET",
        "2026-03-01T14:00:00.999999+02:00 then 2020-01-01T00:00:00Z",
        "level=info ts=2026-03-01T06:30:00-0530",
        "2026-03-01 13:00:00,123 INFO in the given zone",
        "2026-03-01 13:00:00 - root - INFO",
        "2026-03-01 09:00:00.123 -03 [77] LOG",
        "Mar  1 13:00:00 am-web1 cron",
        "Mar  1 13:00:00 EST.example.org cron",
        "saved 2026-03-01T12:00:00Z.tar",
        "done at 2026-03-01 12:00:00 UTC.",
        "2026-03-01 13:00:00 2048 bytes",
        "2026-03-01 07:00:00.123 EST [77] LOG",
        "2026/03/01 13:00:00 [error] 7#7",
        '::1 - - [01/Mar/2026:04:00:00 -0800] "GET /2020-01-01T00:00"',
        "Mar  1 13:00:00 2001:db8::1 sshd: hello",
        "[01-Mar-2026 07:00:00 America/New_York] PHP Fatal error",
        "Mar  1 13:00:00 host sshd[7]: hello",
        "<34>Mar 01 13:00:00 host",
        "[Sun Mar 01 13:00:00.123456 2026] [core:error]",
        "Sun Mar  1 12:00:00 UTC 2026",
        "Sun, 01 Mar 2026 12:00:00 GMT",
        "7:M 01 Mar 2026 13:00:00.123 * Ready",
        "Mar 01, 2026 1:00:00 PM org.apache.catalina",
        "1772366400.123     77 10.0.0.1 TCP_MISS/200",
    ],
)
def test_ways_to_write_noon(counted, line):
    second = {"since": "2026-03-01T12:00:00Z", "until": "2026-03-01 13:00:01", "zone": "Europe/Paris"}
    assert counted(line, **second) == ({line: 1}, {})
    assert counted(line, until=second["since"], zone="Europe/Paris") == ({}, {})


@pytest.mark.parametrize(
    "form", ["%d/%b/%Y:%T +0000", "%FT%TZ", "%F %T,250", "%FT%T.999999999+00:00", "%b %d %T"]
)
@pytest.mark.parametrize("others", [[], [None], [""]])
def test_a_window_is_cut_at_its_second(counted, form, others):
    stamps = [time.strftime(form, time.gmtime(NOON + n)) for n in range(130)] + others
    text = "".join(json.dumps({"n": n, "ts": "", "date": stamp}) + "\n" for n, stamp in enumerate(stamps))
    window = {"since": "2026-03-01 12:00:59", "until": "2026-03-01 12:01:02", "zone": "UTC"}
    assert counted(text, key="n", **window) == (
        {"59": 1, "60": 1, "61": 1},
        {"no_time": 1} if others else {},
    )


def test_each_small_file_gives_its_own_lines_their_year(tmp_path):
    for age in range(3):
        (path := tmp_path / f"{age}.log").write_text(f"\nFeb  1 12:00:00 skip\nFeb  1 12:00:00 age{age}\n")
        os.utime(path, (NOON - age * 365 * 86400,) * 2)
    args = Top.Args([str(tmp_path)], column="4", where=["4!=skip"], since="2025-01-01", until="2026-01-01")
    assert answer(Top(), args, 1)["top"] == [{"value": "age1", "count": 1}]


def test_a_line_has_the_time_of_its_entry_and_is_counted_if_there_is_none(counted):
    text = "  at Cut.java\n2026-03-01 11:00:00 old\n  at Old.java\n2026-03-01 12:00:00 new\n  at New.java"
    expected = {"new": 1, "New.java": 1}, {"no_time": 1}
    assert counted(text, column="-1", since="2026-03-01 12:00", zone="UTC") == expected


def test_a_time_that_is_not_sure_is_not_guessed(counted):
    for text in ("2026-02-30 12:00:00", "01/03/2026 12:00:00", "2026-03-01 12:00:00 IST", "1772366400 x"):
        with pytest.raises((BadInput, Failed), match=r"no line has a time|--date-order|--zone"):
            counted(text, since="2020-01-01", zone="UTC")
    assert len(counted("2026-03-01 12:00:00 IST", since="2020-01-01", zone="Asia/Kolkata")[0]) == 1
    assert len(counted("01/03/2026 12:00:00", since="2026-02-01", date_order="dmy")[0]) == 1


def test_a_year_is_taken_from_when_the_file_was_written(counted):
    text, written = "Dec 31 23:59:59 old\nJan  1 00:00:00 new\n", datetime(2020, 1, 3).timestamp()
    assert counted(text, written=written, column="4", since="2020-01-01")[0] == {"new": 1}
    assert counted(text, written=written, column="4", since="2019-12-31", until="2020-01-01")[0] == {"old": 1}


def test_only_plain_finite_numbers_are_numbers(ask):
    value = ask(Stats, "+1\n-.5\n2.\n 1e3 \n-\n1,5\n0x10\nnan\ninf\n1e999\n12ms\n")
    assert (value["count"], value["sum"], value["lines"]["unusable"]) == (4, 1002.5, {"not_number": 7})
    assert conditions.parse("a>1.5KiB").number == 1536
    assert conditions.parse("a>2G").number == 2e9


def test_thousands_and_decimal_commas_are_read_where_they_have_one_reading(ask):
    def read(text, **options):
        value = ask(Stats, text, column="n", **options)
        return value["sum"], value["lines"]["unusable"].get("not_number", 0)

    text = "id;n\n1;4.500\n2;1\xa0200,5\n3;0.25\n"
    with pytest.raises(BadInput, match=r"is written unlike other numbers. Give --decimal"):
        read(text)
    assert read("id;n\n1;4.500\n2;1204,50\n") == (5704.5, 0)
    assert read('id,n\n1,"2,500.75"\n2,1.250\n') == (2502, 0)
    assert read(text, decimal="comma") == (5700.5, 1)
    assert read(text, decimal="point") == (4.75, 1)
    assert read('id,n\n1,"1,200.5"\n2,4.500\n3,"1,5"', decimal="point") == (1205, 1)


def test_top_counts_the_values_that_are_too_long_for_it(counted):
    assert counted("x" * 2049 + "\nshort") == ({"short": 1}, {"too_long": 1})


@settings(max_examples=60)
@given(st.lists(st.floats(-1e300, 1e300), min_size=2, max_size=8))
def test_stats_lose_nothing_to_rounding(ask, numbers):
    value = ask(Stats, "\n".join(map(repr, numbers)))
    assert (float(value["sum"]), float(value["mean"])) == (math.fsum(numbers), statistics.mean(numbers))
    assert value["stddev"] == pytest.approx(statistics.stdev(numbers), rel=1e-15, abs=1e-323)


@settings(max_examples=80)
@given(
    st.lists(st.floats(-1e300, 1e300) | st.integers(-9, 99).map(float), min_size=1, max_size=6),
    st.fixed_dictionaries(
        {"bins": st.integers(2, 30), "log": st.booleans()},
        optional={"low": st.integers(-5, 5), "high": st.integers(6, 60)},
    ),
)
def test_every_number_is_in_the_bin_that_says_so(ask, numbers, options):
    bins = ask(Histogram, "\n".join(map(repr, numbers)), peers=[1], **options)["bins"]
    assert sum(each["count"] for each in bins) == len(numbers)
    assert sum(None not in each.values() for each in bins) <= options["bins"]
    for low, high, count in (each.values() for each in bins):
        assert count == sum((low is None or low <= n) and (high is None or n < high) for n in numbers)


def test_no_lines(ask):
    assert ask(Stats, "")["mean"] is None
    assert ask(Quantiles, "\n", percent=[50])["quantiles"] == [{"percent": 50, "value": None}]
    assert ask(Histogram, "")["bins"] == ask(Sample, "")["sample"] == ask(Top, "", column="a")["top"] == []
    assert ask(Distinct, "2026-03-01T12:00:00Z a\n", where=["0=b"], since="1h")["distinct"] == 0


def test_sketches_keep_weights_and_stray_bytes(ask, monkeypatch):
    monkeypatch.setattr(counts, "MAX_EXACT_VALUES", 2)
    text = "1\n" * 600 + "2\n" * 399 + "3\n"
    value = ask(Quantiles, text, percent=[60, 60.1, 99.9, 100])
    assert ([row["value"] for row in value["quantiles"]], value["exact"]) == ([1, 2, 2, 3], False)
    assert ask(Distinct, text + "\udcff\nÿ")["distinct"] == 5
    value = ask(Top, "\udcff\0é\n" * 700 + text, peers=[1])
    assert (value["top"], value["error"]) == ([{"value": "\udcff\0é", "count": 100}], 600)


def test_top_keeps_its_error_when_the_sketch_drops_every_value(ask, monkeypatch):
    monkeypatch.setattr(counts, "MAX_EXACT_VALUES", 2)
    for size in range(7, 16):
        assert ask(Top, "\n".join(map(str, range(size))), peers=[1])["error"] >= 1


def test_find_ranks_in_both_directions():
    peers = [[{"name": name, "load": load}] for name, load in [("a", 2), ("b", 9), ("c", 1)]]
    for options, expected in [({"most": "load"}, "ba"), ({"least": "load"}, "ca")]:
        ctx = SimpleNamespace(map_arg=Find.Args(limit=2, **options))
        best = Find().reduce(ctx, peers[0], Find().reduce(ctx, peers[1], peers[2]))
        assert "".join(peer["name"] for peer in best) == expected


def test_tasks_and_the_check_of_plain_arguments_import_nothing_heavy():
    modules = "p2pmr.builtin.facts, p2pmr.builtin.questions.measuring, p2pmr.builtin.grep as g"
    checks = "q.Top.Args(['a'], format='access', column='url'); g.Grep.Args('a.*b', ['a'])"
    code = f"import sys, {modules}, p2pmr.builtin.questions.counting as q; {checks}"
    code += "; print({'numpy', 'pyarrow', 'psutil'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_spaces_and_quotes_in_a_pattern_count():
    texts = [conditions.parse(each).text for each in ["0~ 500 ", '0~"-"', "0 ~ ' 500 '", 'method = "GET"']]
    assert texts == [" 500 ", '"-"', " 500 ", "GET"]


@pytest.mark.parametrize(
    ("start", "client", "user"),
    [
        ("shop.example.com 1.2.3.4 - -", "1.2.3.4", "-"),
        ("shop:443 ::1 - Ann Lee", "::1", "Ann Lee"),
        ("1.2.3.4 ident ann", "1.2.3.4", "ann"),
        ("10.0.0.1 9.9.9.9, 8.8.8.8 - -", "10.0.0.1", "-"),
    ],
)
def test_the_start_of_an_access_log_line(counted, start, client, user):
    text = f'{start} [01/Mar/2026:12:00:00 +0000] "GET / HTTP/1.1" 200 5'
    for name, expected in [("client", client), ("user", user)]:
        assert counted(text, format="access", column=name) == ({expected: 1}, {})


def timed_entry(url, end):
    return f'10.0.0.1 - - [01/Mar/2026:12:00:00 +0000] "GET {url} HTTP/1.1" 200 512{end}\n'


@pytest.mark.parametrize(
    ("end", "seconds"),
    [
        (' "-" "curl" 0.250', 0.25),
        (" 0.2500", 0.25),
        (' "-" "curl" 250000', None),
        (' "-" "curl" 2.75', None),
        (' "-" "curl" 1772366400.123', None),
        (' "-" "curl" rt=1.500ms', None),
        (' "-" "curl" rt=15', None),
        (' "-" " rt=9.000 "', None),
        (' "-" "cut short\\" 9.000', None),
        (' "-" "curl" gzip="on" 0.300', None),
        (' "-" " rt=9.000 " host="a b" rt=0.250 up="x" 0.200', 0.25),
        (' "-" "curl" "10.0.0.9" "0.250"', 0.25),
        (' "-" "curl" rt=0.250 uct="0.001" urt="0.200"', 0.25),
        ("", None),
        (' "-" "7"', None),
        (' "-" "curl" 0.250 0.200', 0.25),
    ],
)
def test_a_duration_is_in_seconds(ask, end, seconds):
    value = ask(Stats, timed_entry("/", end) + timed_entry("/", " 0.000"), format="access", column="duration")
    assert (value["max"], value["lines"]["unusable"]) == (seconds or 0, {} if seconds else {"no_duration": 1})


@pytest.mark.parametrize("options", [{"by": "duration"}, {"where": ["duration>1"]}])
def test_a_number_of_unknown_unit_names_the_way_out(ask, options):
    with pytest.raises(BadInput, match=r"(?s)no line has the field 'duration'.*--by -1"):
        ask(Top, timed_entry("/", ' "-" "curl" 250000'), format="access", column="path", **options)


@pytest.mark.parametrize(("rank", "order"), [(None, "bca"), ("max", "cba"), ("sum", "acb")])
def test_top_by_a_number(ask, rank, order):
    requests = [("a", 0.1)] * 30 + [
        ("b?x", 1),
        ("c", 1.5),
        ("c?y", 0.25),
        ("d", 0.1),
        ("e", "-"),
        ("f", 1e40),
    ]
    text = "".join(timed_entry(url, f' "-" "curl" {took}') for url, took in requests)
    value = ask(Top, text, format="access", column="path", by="-1", rank=rank, limit=3)
    rows = {
        "a": {"value": "a", "count": 30, "mean": 0.1, "max": 0.1, "sum": 3},
        "b": {"value": "b", "count": 1, "mean": 1, "max": 1, "sum": 1},
        "c": {"value": "c", "count": 2, "mean": 0.875, "max": 1.5, "sum": 1.75},
    }
    assert value["top"] == [rows[name] for name in order]
    assert value["lines"]["unusable"] == {"not_number": 2}
    assert ask(Top, "", by="1")["top"] == []


def test_top_by_is_the_same_when_folded_in_parts(ask, monkeypatch):
    text = "".join(f"{n * n % 23} {n}\n" for n in range(90))
    whole = ask(Top, text, column="1", by="2", limit=30)
    monkeypatch.setattr(ranking, "MOST_ROWS_AT_ONCE", 4)
    assert ask(Top, text, column="1", by="2", limit=30) == whole


def test_top_by_is_refused_past_its_size(ask, monkeypatch):
    monkeypatch.setattr(ranking, "MAX_BYTES", 500)
    with pytest.raises(BadInput, match="too many different values for --by"):
        ask(Top, "".join(f"{n} 1\n" for n in range(20)), column="1", by="2")


def test_small_files_that_share_a_block_keep_their_paths(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(f"{name}\n")
    rows = answer(Sample(), Sample.Args([str(tmp_path)]), 1)["sample"]
    assert sorted((row["path"], row["value"]) for row in rows) == [(str(tmp_path / n), n) for n in "ab"]
