"""The task `sql` on real peers, through `client.sql` and `Start`."""

import asyncio
import json
import pkgutil
import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal

import grpc
import pyarrow as pa
import pytest
from issuing import issued
from support import Fleet, wait_until

import p2pmr
from p2pmr.builtin.questions.question import Question
from p2pmr.builtin.sql import Sql
from p2pmr.queries.net import mapreduce_pb2 as wire
from p2pmr.queries.net import mapreduce_pb2_grpc as stubs
from p2pmr.queries.trust import bundles
from p2pmr.tables.account import sentences

MANY = 40_000  # rows, which is more than a sample
LOG = "access_log('app.log')"
FILES = {
    "a/orders.csv": "city,amount\nOslo,1\nRome,2\n",
    "b/orders.csv": "Amount,city,vip\n1.5,Oslo,true\n,Rome,false\n",
    "c/orders.csv": "city,amount\n",
    "a/late.csv": "n,word\n" + "1,abcdef\n" * MANY + "0.5,z\n",
    "b/late.csv": "n,word\n2,y\n",
    "c/late.csv": "n,word\n3,y\n",
    "a/late.jsonl": '{"n": 1, "empty": null}\n' * MANY + '{"n": 1, "rare": 7, "empty": 4}\n',
    "a/regions.csv": "city,region\nOslo,north\nRome,south\n",
    "a/app.log": '10.0.0.1 - - [01/Mar/2026:10:00:00 +0000] "GET /x HTTP/1.1" 500 1 "-" "curl"\n'
    '10.0.0.1 - - [01/Mar/2026:10:00:01 +0000] "GET /y HTTP/1.1" 200 1 "-" "curl"\nnoise\n',
    "a/rotated": "",
    "a/wide.csv": "a,b\n1,2\n".encode("utf-16").decode("latin-1"),
    **{f"a/sparse/{n}": '{"level": "error"}\n' * (n == 1) for n in range(10)},
    "a/versions.csv": "v\n1.10\n1.9\n",
    "a/parts/good.csv": "n\n5\n",
    "a/parts/bad.csv.gz": "\x1f\x8b\x08 not gzip",
    "b/parts/good.csv": "n\n6\n",
    "c/parts/good.csv": "n\n7\n",
}


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """Three peers, each with a folder of its own."""
    folder = tmp_path_factory.mktemp("peers")
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode("latin-1"))
    with Fleet() as fleet:
        first = fleet.start("a", "--insecure", "--data-dir", folder / "a").address
        for name in "bc":
            fleet.start(name, "--insecure", "--data-dir", folder / name, "--join", first)
        with p2pmr.Client(first, insecure=True) as client:
            wait_until(lambda: client.run("count").value == 3)
        yield first


@pytest.fixture(scope="module")
def client(address):
    with p2pmr.Client(address, insecure=True) as client:
        yield client


def rows(result):
    return [tuple(row.values()) for row in result.value.to_pylist()]


def start(address, **argument):
    with grpc.insecure_channel(address) as channel:
        asked = wire.StartRequest(task_name="sql", map_arg_json=json.dumps(argument))
        return stubs.MapReduceStub(channel).Start(asked)


def test_peers_with_other_types_other_columns_or_no_rows_make_one_table(client):
    result = client.sql(
        "SELECT city, sum(amount), count(vip), list(peer ORDER BY peer) "
        "FROM 'orders.csv' GROUP BY 1 ORDER BY 1"
    )
    assert rows(result) == [("Oslo", 2.5, 1, ["a", "b"]), ("Rome", 2.0, 1, ["a", "b"])]
    assert (result.answered, result.lines["read"], result.lines["used"]) == (3, 4, 4)


def test_start_gives_columns_rows_and_the_account_of_lines(address):
    with grpc.insecure_channel(address) as channel:
        query = "SELECT path, time, count(*) AS n FROM access_log('app.log') WHERE status >= 500 GROUP BY ALL"
        asked = wire.StartRequest(task_name="sql", map_arg_json=json.dumps({"query": query}), on="a")
        value = json.loads(stubs.MapReduceStub(channel).Start(asked).value_json)
    lines = {
        "read": 3,
        "used": 1,
        "filtered": 1,
        "unusable": {"malformed": 1},
        "examples": {"malformed": "noise"},
    }
    assert value == {
        "columns": ["path", "time", "n"],
        "rows": [["/x", "2026-03-01T10:00:00+00:00", 1]],
        "lines": lines,
    }


def test_a_cell_past_the_sample_widens_its_column_also_for_start(address):
    reply = start(address, query="SELECT sum(n), count(*) FROM 'late.csv'")
    value = json.loads(reply.value_json)
    assert (reply.complete, value["rows"], value["lines"]["read"]) == (
        True,
        [[MANY + 5.5, MANY + 3]],
        MANY + 3,
    )


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT sum(rare) FROM 'late.jsonl'", [(7,)]),
        ("SELECT sum(empty) FROM 'late.jsonl'", [(4,)]),
        ("SELECT * FROM 'late.jsonl' ORDER BY ALL NULLS LAST LIMIT 1", None),
        ("SELECT column_type FROM (DESCRIBE FROM 'late.csv') WHERE column_name = 'n'", [("DOUBLE",)]),
    ],
)
def test_what_no_sample_showed_is_found(client, query, expected):
    result = client.sql(query, on="a")
    assert (
        rows(result) == expected
        if expected
        else result.value.to_pylist() == [{"n": 1, "empty": 4, "rare": 7}]
    )


@pytest.mark.parametrize(
    ("query", "said"),
    [
        ("SELECT amont FROM 'orders.csv'", "did you mean Amount?"),
        ("SELECT summ(amount) FROM 'orders.csv'", "sum"),
        ("SELEC 1", "syntax error"),
        ("FROM read_csv('orders.csv', zone := 'Mars')", "unknown zone"),
        ("FROM read_csv('orders.csv', encoding := 'morse')", "unknown encoding"),
        ("COPY (SELECT 1) TO 'x.csv'", "SELECT"),
        ("SELECT * FROM 'nowhere.csv'", "nowhere.csv: no such file; it matches on no peer"),
    ],
)
def test_a_wrong_query_is_one_message(client, query, said):
    with pytest.raises(p2pmr.BadInput) as error:
        client.sql(query)
    assert said in str(error.value) and "failed" not in str(error.value)


def test_a_peer_fails_only_if_it_has_none_of_the_tables(client):
    result = client.sql("SELECT count(*) FROM 'regions.csv'", partial=True)
    assert (rows(result), result.failed) == ([(2,)], dict.fromkeys("bc", "regions.csv: no such file"))
    result = client.sql(
        "SELECT region, sum(amount) FROM 'orders.csv' JOIN 'regions.csv' USING (city) GROUP BY 1 ORDER BY 1"
    )
    assert rows(result) == [("north", 2.5), ("south", 2.0)]
    assert list(result.notes.values()) == [["b", "c"]]


def test_an_unreadable_file_fails_its_peer_and_the_rest_counts(client):
    result = client.sql("SELECT sum(n) FROM read_csv('parts')", partial=True)
    assert (rows(result), list(result.failed)) == ([(18,)], ["a"])
    assert "bad.csv.gz" in result.failed["a"]
    with pytest.raises(p2pmr.Incomplete):
        _ = client.sql("SELECT sum(n) FROM read_csv('parts')").value


def test_with_no_peer_answering_there_is_no_value(client):
    result = client.sql("SELECT sum(city::INT) FROM 'orders.csv'", on="a,b", partial=True)
    assert (result.value, result.lines, sorted(result.failed)) == (None, None, ["a", "b"])


def test_a_query_with_no_table_runs_once_at_the_callers_time_and_zone(client, address):
    before = datetime.now(UTC)
    ((now, hour, text),) = rows(
        client.sql(
            "SELECT now(), hour(TIMESTAMPTZ '2026-01-01 00:00Z'), ?", ["'; --"], query_zone="Asia/Tokyo"
        )
    )
    assert before <= now <= datetime.now(UTC) and (hour, text) == (9, "'; --")
    ((seconds,),) = json.loads(start(address, query="SELECT epoch(now())").value_json)["rows"]
    assert now.timestamp() <= seconds <= datetime.now(UTC).timestamp()


@pytest.mark.parametrize(("zone", "shown"), [("+02:00", "02:00:00+02:00"), ("+05:30", "05:30:00+05:30")])
def test_a_zone_may_be_an_offset(client, zone, shown):
    ((time,),) = rows(client.sql("SELECT TIMESTAMPTZ '2026-07-01 00:00Z'", query_zone=zone))
    assert time.isoformat() == f"2026-07-01T{shown}"


def test_explain_is_also_a_word_of_the_query(client):
    query = "SELECT count(*) FROM 'orders.csv'"
    assert rows(client.sql(f"explain {query}")) == rows(client.sql(query, explain=True)) != [(4,)]


def test_the_callers_tables_can_be_joined(client, address):
    query = "SELECT sum(amount * rate)::DECIMAL(9, 2) FROM 'orders.csv' JOIN rates USING (city)"
    rates = [{"city": "Oslo", "rate": 2}, {"city": "Rome", "rate": 10}]

    async def ask():
        async with p2pmr.AsyncClient(address, insecure=True) as other:
            return await other.sql(query, tables={"rates": pa.Table.from_pylist(rates)})

    assert rows(asyncio.run(ask())) == [(Decimal(25),)]
    assert json.loads(start(address, query=query, tables={"rates": rates}).value_json)["rows"] == [
        [{"$decimal": "25.00"}]
    ]


@pytest.mark.slow
def test_peers_that_share_a_folder_count_each_row_once(fleet, tmp_path):
    (shared := tmp_path / "shared").mkdir()
    (shared / "n.csv").write_text("n\n" + "".join(f"{n}\n" for n in range(200_000)) + "0.5\n")
    first = fleet.start("a", "--data-dir", shared).address
    fleet.start("b", "--data-dir", shared, "--join", first)
    with p2pmr.LocalPool(2, data_dirs=[shared]) as pool:
        for address in (first, pool.addresses[0]):
            with p2pmr.Client(address) as client:
                wait_until(lambda client=client: client.run("count").value == 2)
                result = client.sql("SELECT count(*), sum(n), count(DISTINCT peer) FROM 'n.csv'")
                assert rows(result) == [(200_001, sum(range(200_000)) + 0.5, 2)]
                assert client.sql("FROM 'n.csv' LIMIT 1").value.num_rows == 1


@pytest.mark.slow
def test_a_reader_is_audited_and_limited_and_the_peer_lives(fleet, home, tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "n.csv").write_text("n\n" + "".join(f"{n}\n" for n in range(100_000)))
    (data / "wide.csv").write_text("text\n" + ("x" * 100 + "\n") * 600_000)
    peer = fleet.start("a", "--data-dir", data, "--reader-memory", "300MiB")
    (bundle := tmp_path / "rd.toml").write_text(bundles.text_of(issued("reader", "rd")))
    count = "SELECT count(*) FROM 'n.csv', t"
    with p2pmr.Client(peer.address, bundle=bundle) as reader:
        too_many_rows = reader.sql("FROM 'wide.csv'", partial=True)
        assert "LIMIT" in too_many_rows.failed["a"]
        with pytest.raises(p2pmr.QueryFailed, match="memory"):
            reader.sql("SELECT len(list(repeat('x', 1000) || range)) FROM range(10_000_000)")
        assert rows(reader.sql(count, tables={"t": pa.table({"x": ["secret"]})})) == [(100_000,)]
    audit = (home / "audit" / "a" / "queries.jsonl").read_text()
    record = json.loads(audit.splitlines()[-1])
    assert record["arguments"]["query"] == count and "rd" in record["caller"]
    assert len(record["arguments"]["tables"]["t"]) == 64


@pytest.mark.slow
def test_a_local_pool_lives_through_a_query_that_wants_too_much():
    with p2pmr.LocalPool(1) as pool, p2pmr.Client(pool.addresses[0]) as client:
        with pytest.raises(p2pmr.QueryFailed, match="ended at the peer's memory limit"):
            client.sql(
                "SELECT md5(repeat('x', 1_500_000_000 + range)) FROM range(3)"
            )  # DuckDB counts none of it
        assert rows(client.sql("SELECT 1")) == [(1,)]


@pytest.mark.parametrize("task", [Sql, Question])
def test_what_a_fork_server_preloads_runs(task):
    assert pkgutil.resolve_name(task.preload)() is None  # the server itself would pass over an error


def test_help_the_catalog_and_an_idle_peer_load_no_duckdb(home):
    program = """
import sys, p2pmr
from p2pmr.cli import commands
from p2pmr.queries.execution import describing
for words in (["--help"], ["sql", "--help"]):
    commands.main(words, standalone_mode=False)
assert "sql" in [task.name for task in describing._installed([])]
with p2pmr.Peer("127.0.0.1:0") as peer, p2pmr.Client(peer.address) as client:
    assert client.run("sql", {"query": "SELECT 1"}).value["rows"] == [[1]]
assert not {"duckdb", "pyarrow"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True, stdout=subprocess.DEVNULL)


@pytest.mark.parametrize(
    ("query", "value", "expected"),
    [
        ("SELECT count(*) FROM LOG WHERE status > ?", "499.5", 1),
        ("SELECT count(*) FROM LOG WHERE status IN (?, 1)", "499.5", 0),
        ("SELECT sum(status * ?) FROM LOG", "1.5", 1050),
        ("SELECT quantile_cont(status, ?) FROM LOG", "0.5", 350),
        ("SELECT count(*) FROM (VALUES ('1.1'), ('1.10'), ('x')) t(v) WHERE v = ?", "1.10", 1),
        ("SELECT version_key(?) > version_key('1.9')", "1.10", True),
    ],
)
def test_a_parameter_that_is_text_is_never_rounded(client, query, value, expected):
    assert rows(client.sql(query.replace("LOG", LOG), [value], on="a")) == [(expected,)]


@pytest.mark.parametrize(
    ("query", "used", "filtered"),
    [
        (
            "WITH e AS (FROM LOG WHERE status = 500) SELECT max(url), (FROM e SELECT 1) FROM e",
            1,
            1,
        ),
        ("SELECT (SELECT count(*) FROM LOG WHERE status = 500) / (SELECT count(*) FROM LOG)", 2, 0),
        ("SELECT count(*) FROM LOG l JOIN peers p ON l.peer = p.name WHERE status = 500", 1, 1),
        ("FROM LOG LIMIT 1", 1, 1),
    ],
)
def test_each_line_is_in_the_account_once(client, query, used, filtered):
    result = client.sql(query.replace("LOG", LOG), on="a")
    assert [result.lines[key] for key in ("read", "used", "filtered")] == [3, used, filtered]


@pytest.mark.parametrize(
    ("query", "said"),
    [
        ("SELECT count(*) FROM LOG", "Used 2 of 3 lines."),
        ("SELECT count(*) FROM LOG a JOIN LOG b ON a.status < b.status", "Used at most 2 of 3 lines, as a"),
        ("SELECT count(*) FROM LOG WHERE status IN (SELECT max(status) FROM LOG)", "Used at most 2 of 3"),
    ],
)
def test_the_account_does_not_claim_the_lines_that_a_join_may_drop(client, query, said):
    assert sentences(client.sql(query.replace("LOG", LOG), on="a").lines)[0].startswith(said)


@pytest.mark.parametrize(
    ("query", "said"),
    [
        (f"FROM {LOG} WHERE duration > 1", "no line of app.log has a duration"),
        (f"SELECT path FROM {LOG} GROUP BY 1 HAVING max(duration) > 1", "no line of app.log has a duration"),
        (
            "FROM lines('regions.csv') WHERE time > now() - INTERVAL 1 HOUR",
            "no line of regions.csv has a time",
        ),
    ],
)
def test_a_log_that_cannot_answer_is_no_all_clear(client, query, said):
    result = client.sql(query, on="a", partial=True)
    assert rows(result) == [] and said in result.failed["a"]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT count(*), sum(ms) FROM logfmt('rotated') WHERE level = 'error' AND ms > 5", [(0, None)]),
        ("SELECT hour(time), req.url, avg(ms) FROM read_json('rotated') WHERE time > now() GROUP BY ALL", []),
        (
            r"SELECT count(*), max(n), avg(n) FROM regex_log('app.log', 'took (?P<n>\d+)') WHERE n > 5",
            [(0, None, None)],
        ),
        ("SELECT city FROM 'orders.csv' WHERE amount > 5 AND city LIKE 'O%' ORDER BY amount", []),
    ],
)
def test_a_table_with_no_rows_answers_any_query(client, query, expected):
    assert rows(client.sql(query, on="c" if "orders" in query else "a")) == expected


@pytest.mark.parametrize(
    ("query", "said"),
    [
        ("FROM 'orders.csv' WHERE city <= 3", "city is VARCHAR. Write city::DOUBLE"),
        ("SELECT avg(city) FROM 'orders.csv'", "city is VARCHAR"),
        (f'FROM {LOG} WHERE method = "GET"', "single quotes"),
        (f"FROM {LOG} WHERE client::INET <<= '10.0.0.0/8'", "write in_network("),
    ],
)
def test_a_refusal_has_a_remedy_that_works_here(client, query, said):
    with pytest.raises(p2pmr.BadInput) as error:
        client.sql(query)
    assert said in str(error.value) and "Candidate" not in str(error.value)


def test_rows_that_the_sample_missed_decide_which_columns_there_are(client):
    assert rows(client.sql("SELECT count(*) FROM read_json('sparse') WHERE level = 'error'", on="a")) == [
        (1,)
    ]
    with pytest.raises(p2pmr.BadInput, match="did you mean level"):
        client.sql("SELECT count(*) FROM read_json('sparse') WHERE levl = 'error'", on="a")


def test_an_empty_table_hides_no_slip_in_the_columns_of_another(client):
    query = "SELECT count(*) FROM 'orders.csv' o LEFT JOIN read_json('rotated') r ON r.town = o.city WHERE "
    assert rows(client.sql(query + "amount > 1", on="a")) == [(1,)]
    with pytest.raises(p2pmr.BadInput, match="did you mean amount"):
        client.sql(query + "amont > 1", on="a")


def test_a_remedy_names_an_option_that_sql_has(client):
    result = client.sql("SELECT sum(b) FROM 'wide.csv'", on="a", partial=True)
    assert result.failed["a"].endswith("encoding := 'utf-16'")
    assert rows(client.sql("SELECT sum(b) FROM read_csv('wide.csv', encoding := 'utf-16')", on="a")) == [(2,)]


def test_addresses_are_tested_against_networks(client):
    assert rows(
        client.sql(f"SELECT count(*) FROM {LOG} WHERE in_network(client, '10.0.0.0/31')", on="a")
    ) == [(2,)]
    pairs = "('10.1.0.1', '10.0.0.0/16'), ('::1', '10.0.0.0/8, ::/64'), ('-', '0.0.0.0/0'), (NULL, '::/0')"
    result = client.sql(f"SELECT in_network(a, n) FROM (VALUES {pairs}) t(a, n)")
    assert rows(result) == [(False,), (True,), (False,), (None,)]
    with pytest.raises(p2pmr.BadInput, match=r"^'10/8' does not appear"):
        client.sql("SELECT in_network('10.0.0.1', '10/8')")


def test_all_varchar_keeps_each_cell_as_it_is_written(client):
    result = client.sql("FROM read_csv('versions.csv', all_varchar = true)", on="a")
    assert rows(result) == [("1.10",), ("1.9",)]


def test_a_star_shows_each_field_of_a_format_string_once(client):
    form = '$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent "$a" "$b"'
    log = f"access_log('app.log', log_format := '{form}')"
    assert client.sql(f"FROM {log}", on="a").value.column_names[11:] == [
        "duration",
        "a",
        "b",
        "peer",
        "filename",
    ]
    assert rows(client.sql(f"SELECT DISTINCT remote_addr FROM (FROM {log})", on="a")) == [("10.0.0.1",)]


def test_what_the_last_step_has_to_say_is_shown_as_it_is(client):
    with pytest.raises(p2pmr.QueryFailed, match=r"^no line has the field 'nope'"):
        client.run("top", {"paths": ["sparse"], "key": "nope"}, on="a")
