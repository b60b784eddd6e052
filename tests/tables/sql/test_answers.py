"""A query over many peers gives what DuckDB gives on one table of all their rows."""

import os
import random
from datetime import date, datetime

import pyarrow as pa
import pytest
from sql_cases import OWNERS, SCHEMA, assert_same, fill, make_query, oracle, spread, whole
from sql_peers import NOW, ask, planned

from p2pmr.errors import BadInput
from p2pmr.tables import sql
from p2pmr.tables.sql import execution, groups

SEEDS = int(os.environ.get("P2PMR_SQL_SEEDS", 80))
PEERS = spread(random.Random(31), 4)


def check(query, peers=PEERS, params=None, ordered=False, rng=None):
    """Compare with DuckDB. `filename` is no column of the oracle's, so no query may show it."""
    got = ask(fill(query, "logfmt('a')", "logfmt('b')"), peers, params, {"owners": OWNERS}, rng=rng)
    if "filename" in got.schema.names:
        got = got.drop_columns("filename")
    tables = {"a": whole(peers, "a"), "b": whole(peers, "b"), "owners": OWNERS}
    assert_same(got, oracle(fill(query, "a", "b"), tables, params), ordered, query)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_random_query(seed, monkeypatch):
    rng = random.Random(seed)
    peers = spread(rng)
    query, ordered = make_query(rng)
    monkeypatch.setattr(execution, "SMALL_ROWS", rng.choice([0, execution.SMALL_ROWS]))
    check(query, peers, ordered=ordered, rng=rng)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT path.upper(), max(time), min(time::DATE), last(status ORDER BY id) FROM {a} GROUP BY 1",
        "SELECT 'x' AS k, count(*) FROM {a} WHERE false GROUP BY k",
        "SELECT count(*), sum(size), median(took), list(id) FROM {a} WHERE false",
        "SELECT lower(p), count(*) FROM (SELECT path COLLATE nocase AS p FROM {a}) GROUP BY p",
        "SELECT md5_number(path)::VARCHAR, count(*) FROM {a} GROUP BY md5_number(path)",
        "SELECT DISTINCT md5(path)::UUID, to_json(path), NULL AS n, time - time FROM {a}",
        "SELECT count(DISTINCT t), max(len(t.to_json())) FROM (SELECT path, ok FROM {a}) t",
        "SELECT id_1 FROM (SELECT * FROM {a} x JOIN {b} y ON x.size = y.size)",
        "SELECT 1 FROM {a} GROUP BY ALL",
        "SELECT t.path.upper(), count(*) FROM {a} t GROUP BY 1",
        "SELECT t.s.a, sum(t.s.c) FROM (SELECT {'a': status, 'c': size} s FROM {a}) t GROUP BY 1",
        "SELECT -size AS size FROM {a} ORDER BY abs(size) + size, id LIMIT 4",
        "SELECT id AS x FROM {a} UNION ALL SELECT id AS y FROM {b} ORDER BY y LIMIT 3",
        "SELECT path FROM (SELECT * RENAME (client AS path, path AS client) FROM {a})",
        "SELECT count(*) FROM {a} x RIGHT JOIN {b} y USING (status, ok) WHERE status = 200 AND y.size > 5",
        "WITH c(n) AS (SELECT id, path FROM {a}) SELECT path, count(z) FROM c x(z) GROUP BY 1",
        "SELECT #2, count(*) FROM {a} GROUP BY 1",
        "SELECT mode(status), count(*), sum(size) FROM {a} WHERE status IN (200, 301)",
        "SELECT x.id FROM {a} x JOIN (SELECT 'p0' AS user) u ON true WHERE user = x.peer",
        "WITH a AS (SELECT 1 AS id) SELECT * FROM (WITH a AS (SELECT id + 1 AS id FROM a) FROM a), a",
        'WITH c AS (PIVOT {a} ON status // 100 USING sum(size) GROUP BY path) SELECT path, "5" FROM c',
        "PIVOT {a} ON ok IN (SELECT DISTINCT ok FROM {b} WHERE ok) USING count(*) GROUP BY path",
        "SELECT * EXCLUDE (std) FROM (SUMMARIZE SELECT time, path, size, [ok] FROM {a} WHERE id % 9 = 0)",
        "DESCRIBE SELECT path, sum(size) FROM {a} GROUP BY ALL",
        "SELECT -size AS size, size FROM {a} ORDER BY size, id LIMIT 4",
        "SELECT s.size FROM (SELECT id, size, {'size': -size} s FROM {a}) ORDER BY size, id LIMIT 4",
        "SELECT s.* FROM (SELECT id, size, {'size': -size} s FROM {a}) ORDER BY size, id LIMIT 4",
        "SELECT size AS k, count(*) FROM {a} WHERE list_filter([300], lambda size: size < k) > [] GROUP BY 1",
        "SELECT sum(client[8:].replace('1', 'x')::INT) FROM {a} "
        "WHERE client IN (SELECT client FROM {b} WHERE client NOT LIKE '%1')",
        "SELECT count_if(signbit(z)), count_if(i::VARCHAR = '1 mon' || 'th') FROM (SELECT status, "
        "if(ok, -0e0, 0e0) z, if(size > 900, to_months(1), to_days(30)) i FROM {a}) JOIN {b} USING (status)",
    ],
)
def test_a_query_that_is_easy_to_split_wrongly(query):
    check(query)


LATEST = "OVER (PARTITION BY path ORDER BY took DESC, id)"


@pytest.mark.parametrize(
    ("query", "ranked"),
    [
        (f"SELECT * FROM {{a}} QUALIFY row_number() {LATEST} = 1", True),
        (f"SELECT id, row_number() {LATEST} n FROM {{a}} t WHERE t.ok QUALIFY n < 4 AND size > 500", True),
        (
            "SELECT id, lower(path) p FROM {a} QUALIFY rank() OVER (PARTITION BY p, ok ORDER BY status) <= 9",
            True,
        ),
        ("SELECT id FROM {a} QUALIFY dense_rank() OVER (ORDER BY status DESC NULLS FIRST) = 2", True),
        (f"SELECT id, n FROM (SELECT *, row_number() {LATEST} n FROM {{a}}) WHERE n BETWEEN 2 AND 3", True),
        (
            f"WITH r AS (SELECT *, rank() {LATEST} n FROM {{a}}) "
            "SELECT team, id FROM owners o LEFT JOIN r ON o.path = r.path AND r.n = 1",
            True,
        ),
        ("SELECT DISTINCT ON (peer) * FROM {a} ORDER BY peer, time DESC, id", True),
        ("SELECT DISTINCT ON (1) lower(path), -id AS i FROM {a} WHERE ok ORDER BY i LIMIT 3", True),
        ("SELECT DISTINCT ON (path) -id AS id FROM {a} ORDER BY id", False),
        ("SELECT DISTINCT ON (path) path, id FROM {a} ORDER BY ALL", False),
        (f"SELECT id, count(*) OVER () FROM {{a}} QUALIFY row_number() {LATEST} = 1", False),
        (f"SELECT id FROM {{a}} QUALIFY row_number() {LATEST} = 1 OR ok", False),
        (f"SELECT id, row_number() {LATEST} size FROM {{a}} QUALIFY size < 300", False),
        (
            f"SELECT id FROM {{a}} WHERE size > (FROM {{b}} SELECT avg(size)) QUALIFY rank() {LATEST} = 1",
            False,
        ),
        (f"FROM (SELECT id, rank() {LATEST} n FROM {{a}} ORDER BY id LIMIT 50) WHERE n = 1", False),
        (
            f"FROM owners LEFT JOIN (SELECT path p, rank() {LATEST} n FROM {{a}}) ON p = path WHERE n = 1",
            False,
        ),
        ("SELECT id FROM {a} QUALIFY rank() OVER (PARTITION BY path COLLATE nocase ORDER BY id) = 2", False),
    ],
)
def test_the_first_rows_for_each_key_are_chosen_on_the_peers(query, ranked, monkeypatch):
    monkeypatch.setattr(execution, "SMALL_ROWS", 0)
    check(query)
    plan = planned(fill(query, "logfmt('a')", "logfmt('b')"), tables={"owners": OWNERS})
    assert any("QUALIFY" in step.map for step in plan.steps) == ranked


def test_whole_numbers_given_as_text_compare_as_numbers():
    query = "SELECT $a < $b, greatest($a, $b), $a + $b, $b > $c, $d < $e, $f = min(path) FROM 'a.csv'"
    got = ask(query, PEERS, {"a": "9", "b": "10", "c": "9.5", "d": "9", "e": "abc", "f": "1"})
    assert [column[0].as_py() for column in got.columns] == [True, 10, 19, True, True, False]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT max(i)::TEXT, min(-i)::TEXT, avg(i)::TEXT, arg_max(i, i)::TEXT FROM {}",
        "SELECT avg(i)::TEXT, first(i ORDER BY i)::TEXT FROM {}",
        "SELECT i::TEXT, n FROM (SELECT i, count(*) n FROM {} GROUP BY i)",
        "SELECT list_sort(list(i))::TEXT, max({{'a': [i]}})::TEXT, min((i, 1))::TEXT FROM {}",
        "SELECT i::TEXT FROM (FROM {} ORDER BY i DESC LIMIT 2)",
        "SELECT median(i)::TEXT, count(DISTINCT i) FROM {}",
    ],
)
def test_centuries_of_hours_travel_between_peers(query, monkeypatch):
    monkeypatch.setattr(execution, "SMALL_ROWS", 0)
    check(query.format("(SELECT to_hours(3000000 + status) + INTERVAL '1 month 2 days' AS i FROM {a})"))


def test_an_interval_of_centuries_keeps_its_length():
    got = ask("SELECT to_seconds(86400 * 200000::BIGINT + 1), to_hours(25)", PEERS)
    assert [tuple(column[0].as_py()) for column in got.columns] == [
        (0, 200_000, 10**9),
        (0, 0, 90_000 * 10**9),
    ]
    assert ask("SELECT [to_hours(3000000)]", PEERS)[0].to_pylist() == [["3000000:00:00"]]


def test_every_aggregate_that_travels_as_a_state(monkeypatch):
    monkeypatch.setattr(execution, "SMALL_ROWS", 0)
    by_order = {"first", "last", "any_value", "arbitrary", "list", "array_agg"}
    by_order |= {"string_agg", "group_concat", "listagg", "approx_quantile", "approx_top_k"}
    inputs = {"count_star": "", "count_if": "ok", "countif": "ok", "bool_and": "ok", "bool_or": "ok"}
    calls = [
        f"{name}({inputs.get(name, 'size, id' if count == 2 else 'size')})"
        for name, count in groups.STATES.items()
        if name not in by_order
    ]
    query = f"SELECT ok, {', '.join(calls)}, length(string_agg(path, '|')) FROM {{a}} GROUP BY ok"
    assert planned(fill(query, "logfmt('a')", "")).steps[0].map.count("EXPORT_STATE") == len(calls) - 1
    check(query)


def test_approximate_aggregates_are_close():
    rng = random.Random(1)
    took = [[rng.expovariate(1 / (n + 1)) for _ in range(3000)] for n in range(4)]
    peers = {f"p{n}": {"a": pa.table({"took": each})} for n, each in enumerate(took)}
    query = "SELECT approx_quantile(took, 0.9) AS q, approx_top_k(floor(took), 2) AS top FROM 'a.csv'"
    (row,) = ask(query, peers).to_pylist()
    assert row["q"] == pytest.approx(sorted(x for each in took for x in each)[10_800], rel=0.02)
    assert row["top"] == [0, 1]


def test_parameters_are_values_wherever_they_stand():
    check(
        "SELECT ?, count(*) FROM {a} WHERE path = ? AND time > ? LIMIT ?",
        params=["');--", "it's", "2026-03-28", 1],
    )
    check("SELECT id FROM {a} WHERE status = $Code ORDER BY id LIMIT $n", params={"code": 200, "n": 2})
    statement = sql.parse("FROM access_log($paths, zone := $zone)", {"paths": ["a')", "b"], "zone": "UTC"})
    assert (statement.sources[0].paths, statement.sources[0].zone) == (("a')", "b"), "UTC")


def test_the_clock_and_zone_are_the_callers_on_every_peer():
    query = """SELECT DISTINCT now() a, current_timestamp b, ago(INTERVAL 0 DAY) c, current_date d,
        localtimestamp e, age(TIMESTAMP '2026-03-28') f FROM 'a.csv'"""
    (row,) = ask(query, PEERS).to_pylist()
    assert [*row.values()] == [NOW, NOW, NOW, date(2026, 3, 29), datetime(2026, 3, 29, 5, 30), (0, 1, 0)]


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("FROM 'a.csv' WHERE peer = 'p0'", SCHEMA.names),
        ("SELECT *, filename FROM read_parquet('a')", [*SCHEMA.names, "filename"]),
        ("FROM read_csv('a', filename = true)", [*SCHEMA.names, "filename"]),
        ("SELECT x.* FROM 'a.csv' x JOIN 'b.json' y ON x.peer = y.peer", SCHEMA.names),
        ("SELECT COLUMNS('^p') FROM 'a.csv' ORDER BY peer", ["path"]),
        ("FROM access_log('a')", [*SCHEMA.names, "peer", "filename"]),
    ],
)
def test_a_star_leaves_out_peer_and_filename_for_the_read_tables(query, names):
    assert ask(query, PEERS).schema.names == names


def test_a_files_own_column_called_peer_is_kept():
    table = pa.table({"Peer": ["theirs"]})
    assert ask("FROM 'a.csv'", {"p0": {"a": table}}, schema=table.schema) == table


def test_values_that_arrow_would_change_come_as_text():
    (row,) = ask("SELECT md5_number(path) AS n FROM 'a.csv' WHERE path = '/' LIMIT 1", PEERS).to_pylist()
    assert [row] == oracle("SELECT md5_number('/')::VARCHAR AS n", {}).to_pylist()


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (
            "SELECT pth FROM access_log('a')",
            "unknown column 'pth'; did you mean path? access_log has: id, time",
        ),
        ("SELECT l.sise FROM 'a.csv' l", "unknown column 'sise'; did you mean size?"),
        ("SELECT * EXCLUDE (tok) FROM 'a.csv'", "unknown column 'tok'; did you mean took"),
        ("SELECT user FROM 'a.csv'", "unknown column 'user'"),
        ("FROM 'a.csv' JOIN 'b.csv' USING (idd)", "unknown column 'idd'; did you mean id?"),
    ],
)
def test_an_unknown_column_is_named_with_the_nearest(query, message):
    with pytest.raises(sql.UnknownColumn) as error:
        planned(query)
    assert str(error.value).startswith(message)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT summ(size) FROM 'a.csv'", 'Did you mean "sum"?'),
        ("FROM acess_log('a')", "did you mean access_log"),
        ("WITH mine AS (SELECT 1) FROM mien", "did you mean mine"),
        ("FROM 'a.log'", "its suffix names no format"),
        ("FROM read_csv('a', skip = 1)", "read_csv has no option skip"),
        ("FROM read_csv('a', auto_detect = false)", "no option auto_detect = False"),
        ("FROM read_csv('a', header = 'x')", "Expected `bool | null`, got `str` - at `header`"),
        ("FROM regex_log('a')", "write regex_log(paths, pattern)"),
        ("FROM lines(current_date::VARCHAR)", "must be constants or parameters"),
        ("SELECT 'é', 1\nFORM x y", 'near "x"\n  FORM x y\n       ^'),
        ("SELECT path, size FROM 'a.csv' GROUP BY 1", "must appear in the GROUP BY clause"),
        ("SELECT 17::HUGEINT * ('1' || repeat('0', 37))::HUGEINT AS n", "n has a number"),
        ("SELECT sum(path::INT) FROM 'a.csv'", "Could not convert string"),
        ("SELECT $1", "no value was given for the parameter $1"),
    ],
)
def test_other_mistakes_are_told_without_the_rewritten_query(query, message):
    with pytest.raises(BadInput) as error:
        ask(query, PEERS)
    assert message in str(error.value)
    assert "__" not in str(error.value)
    assert not isinstance(error.value, sql.UnknownColumn)


def test_duckdbs_options_become_a_source():
    (source,) = sql.parse(r"FROM read_csv_auto('a', sep = '\t', header = 1, decimal_separator = ',')").sources
    assert (source.format, source.delimiter, source.header, source.decimal) == ("csv", "\t", True, "comma")
    assert [s.format for s in sql.parse("FROM 'a.jsonl.gz', b.parquet, peers").sources] == [
        "json",
        "parquet",
        "peers",
    ]
