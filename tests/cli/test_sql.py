"""`p2pmr sql`."""

import json
import signal
import subprocess

import pyarrow.parquet as pq
import pytest
from support import P2PMR, cli, cli_json, one_line_error

import p2pmr
from p2pmr.cli import sql_inputs
from p2pmr.queries.client.sql import local_zone

TOTALS = "SELECT city, sum(amount) AS total FROM 'orders.csv' GROUP BY city ORDER BY city"


@pytest.fixture(scope="module")
def sql(tmp_path_factory):
    """The words that start the command, for a pool that serves a few orders."""
    folder = tmp_path_factory.mktemp("data")
    (folder / "orders.csv").write_text("city,amount\nOslo,1.5\n=Rome,20\nOslo,1\n")
    (folder / "app.log").write_text("".join(f"2026-03-01T{hour}:00:00Z 200\n" for hour in (10, 14, 16, 20)))
    with p2pmr.LocalPool(2, data_dirs=[folder]) as pool:
        yield "sql", "--peer", pool.addresses[0]


def test_rows_go_to_stdout_and_the_accounts_to_stderr(sql):
    done = cli(*sql, f"-- a comment is no option\n{TOTALS}")
    assert done.stdout == "city   total\n=Rome   20.0\nOslo     2.5\n"
    assert done.stderr.startswith("Used 3 of 3 lines.\n2 of 2 peers answered")
    answer = cli_json(*sql, input=TOTALS)
    assert (answer["value"]["rows"], answer["complete"]) == ([["=Rome", 20], ["Oslo", 2.5]], True)
    assert list(answer["value"]) == ["columns", "rows", "lines"]


def test_a_question_has_the_days_and_the_window_that_sql_has(sql, monkeypatch):
    days = """SELECT time::DATE, count(*) FROM lines('app.log') WHERE time >= '2026-03-01 22:00'
        GROUP BY 1 ORDER BY 1"""
    question = "run", *sql[1:], "stats", "app.log", "--since", "2026-03-01 22:00", "--every", "1d"
    for own, option in (("Asia/Tokyo", ()), ("UTC", ("--query-zone", "Asia/Tokyo"))):
        monkeypatch.setenv("TZ", own)
        assert cli_json(*sql, days, *option)["value"]["rows"] == [["2026-03-01", 1], ["2026-03-02", 2]]
        groups = cli_json(*question, *option)["value"]["groups"]
        assert [(each["group"]["time"], each["count"]) for each in groups] == [
            ("2026-03-01T00:00:00+09:00", 1),
            ("2026-03-02T00:00:00+09:00", 2),
        ]


@pytest.mark.parametrize(
    ("condition", "status", "words"),
    [
        ("text[-3:]::INT = '5xx'", 2, "BETWEEN 500 AND 599"),
        ("time > 'last night'", 2, "last night"),
        ("text::INT = 5", 1, "Could not convert"),
    ],
)
def test_text_that_cannot_be_cast_is_a_bad_argument_if_it_is_the_querys(sql, condition, status, words):
    done = cli(*sql, f"SELECT count(*) FROM lines('app.log') WHERE {condition}", status=status)
    assert words in done.stderr


def test_each_way_to_show_an_answer(sql, tmp_path):
    (tmp_path / "totals.sql").write_text(f"-- totals\n{TOTALS};\n", encoding="utf-8-sig")
    assert (
        cli(*sql, "-f", tmp_path / "totals.sql", "--format", "csv").stdout
        == "city,total\n'=Rome,20.0\nOslo,2.5\n"
    )
    assert cli(*sql, TOTALS, "-o", tmp_path / "t.parquet").stdout == ""
    assert pq.read_table(tmp_path / "t.parquet").to_pydict() == {
        "city": ["=Rome", "Oslo"],
        "total": [20, 2.5],
    }
    assert "█" in cli(*sql, TOTALS, "--chart").stdout
    explained = cli(*sql, TOTALS, "--explain")
    assert "one row for each city" in explained.stdout and "Used" not in explained.stderr


def test_a_failed_query_leaves_the_file_as_it_was(sql, tmp_path):
    (target := tmp_path / "t.csv").write_text("before")
    assert "amount" in cli(*sql, "SELECT amont FROM 'orders.csv'", "-o", target, status=2).stderr
    cli(*sql, "SELECT city::INT FROM 'orders.csv'", "--on", "p0", "-o", target, status=1)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["before"]


def test_parameters_and_a_table_of_the_callers(sql, tmp_path):
    (tmp_path / "regions.csv").write_text("city;region\nOslo;north\n")
    query = (
        "SELECT region, amount, $v AS v FROM 'orders.csv' JOIN r USING (city) WHERE amount > $least LIMIT $n"
    )
    words = (
        "--with",
        f"r={tmp_path}/regions.csv",
        "--param",
        "least=1",
        "--param",
        "v=1.10",
        "--param",
        "n=5",
    )
    done = cli(*sql, query, *words, "--format", "jsonl")
    assert json.loads(done.stdout) == {"region": "north", "amount": 1.5, "v": "1.10"}
    assert sql_inputs.parameters(["x", "2=a=b"]) == {"1": "x", "2": "a=b"}


@pytest.mark.parametrize(
    ("least", "on", "status"), [(10, "p*", 1), (100, "p*", 0), (100, "p0,p1,gone", 3), (100, "q*", 3)]
)
def test_cron_can_tell_rows_from_an_incomplete_answer(sql, least, on, status):
    done = cli(*sql, f"FROM 'orders.csv' WHERE amount > {least}", "--fail-if-rows", "--on", on, status=status)
    assert (bool(done.stdout), bool(done.stderr)) == (status == 1, status != 0)


def test_watch_repeats_with_a_new_now_until_interrupted(sql):
    command = [*P2PMR, *sql, "SELECT epoch_us(now()) AS t", "--watch", "0.1", "--format", "jsonl"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as watch:
        first, second = (json.loads(watch.stdout.readline())["t"] for _ in range(2))
        watch.send_signal(signal.SIGINT)
        assert first < second and watch.wait() == 130


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["-o", "x.xlsx"], "give --format"),
        (["-o", "nowhere/x.csv"], "no such folder"),
        (["--json", "--chart"], "only one of"),
        (["--with", "t"], "NAME=FILE"),
        (["--param", "a=1", "--param", "2"], "by name or by place"),
    ],
)
def test_bad_options_are_refused_before_any_peer_is_asked(words, said):
    assert said in one_line_error("sql", "SELECT 1", *words)


def test_the_tables_are_listed_with_their_columns():
    listed = {row["table"]: row["columns"] for row in cli_json("sql", "--list-tables")}
    assert "status" in listed["access_log(paths)"] and "pid" in listed["processes"]


@pytest.mark.parametrize("name", ["Asia/Tokyo", ":Asia/Tokyo", "/usr/share/zoneinfo/Asia/Tokyo"])
def test_the_callers_zone_is_found_by_name(monkeypatch, name):
    monkeypatch.setenv("TZ", name)
    assert local_zone() == "Asia/Tokyo"
