"""A reader's SQL reaches nothing outside its tables. The guard refuses it, and the engine could not do it."""

import socket
from contextlib import suppress

import duckdb
import pyarrow as pa
import pytest
from sql_peers import ask

from p2pmr.errors import BadInput
from p2pmr.tables import sql
from p2pmr.tables.sql import engine, guard, sources, syntax

secret_table = pa.table({"secret": ["hunter2"]})

# Each is refused by the engine, even with no guard.
WAYS_OUT = [
    "FROM read_text('{dir}/secret.csv')",
    "FROM read_blob('{dir}/secret.csv')",
    "FROM glob('{dir}/*')",
    "FROM sniff_csv('{dir}/secret.csv')",
    "FROM system.main.read_csv('{dir}/secret.csv')",
    "FROM read_json_objects('{dir}/secret.csv')",
    "FROM parquet_metadata('{dir}/secret.csv')",
    "FROM read_duckdb('{dir}/secret.csv')",
    "FROM query('FROM read_text(''{dir}/secret.csv'')')",
    "FROM query_table('{dir}/secret.csv')",
    "FROM histogram('{dir}/secret.csv', secret)",
    "FROM read_text('{url}/x')",
    "FROM secret_table",
    "SELECT getenv('HOME')",
    "COPY (SELECT 1) TO '{dir}/out.csv'",
    "COPY (SELECT 1) TO '{url}/out.csv'",
    "WITH w AS (COPY (SELECT 1) TO '{dir}/out.csv') FROM w",
    "EXPORT DATABASE '{dir}/out'",
    "IMPORT DATABASE '{dir}'",
    "ATTACH '{dir}/out.db'",
    "ATTACH '{url}/out.db'",
    "INSTALL httpfs FROM '{url}'",
    "LOAD '{dir}/secret.csv'",
    "CREATE PERSISTENT SECRET s (TYPE http)",
    "SET enable_external_access = true",
    "SET temp_directory = '{dir}/out'",
    "SET log_query_path = '{dir}/out.log'",
    "SET allowed_directories = ['{dir}']",
    "RESET lock_configuration",
]
# Only the guard refuses these.
OTHERS = [
    "FROM enable_logging(storage = 'file', storage_path = '{dir}/out')",
    "FROM enable_profiling(save_location = '{dir}/out.json')",
    "PRAGMA database_list",
    "CALL pragma_version()",
    "SET memory_limit = '1TB'",
    "SELECT 1; SET TimeZone = 'UTC'",
    "CREATE MACRO f() AS 1",
    "EXPLAIN ANALYZE SELECT 1",
    "WITH w AS (INSERT INTO t VALUES (1) RETURNING *) FROM w",
    "SHOW ALL TABLES",
    "FROM duckdb_settings()",
    "FROM duckdb_secrets()",
    "FROM pg_settings",
    "FROM information_schema.tables",
    "FROM (WITH pg_settings AS (SELECT 1) SELECT 1), pg_settings",
    "WITH pg_settings AS (FROM pg_settings) FROM pg_settings",
    "WITH x AS (FROM pg_settings), pg_settings AS (SELECT 1) FROM x",
    "FROM __step0",
    "SELECT current_setting('home_directory')",
    "SELECT ('home_directory').current_setting()",
    "SELECT list_transform([1], lambda x: getvariable('now'))",
    "SELECT json_serialize_plan('FROM duckdb_settings()')",
    "FROM json_execute_serialized_sql('{{}}')",
    "SELECT pg_get_viewdef(1)",
    "SELECT pg_sleep(100)",
    "SELECT write_log('x')",
    "SELECT system.main.now()",
    "SELECT finalize(to_aggregate_state(1, 'count_star', []))",
    "SELECT sum(1) EXPORT_STATE",
]
PLACES = [
    "SELECT (SELECT count(*) FROM ({}))",
    "WITH unused AS ({}) SELECT 1",
    "SELECT 1 UNION ALL ({})",
    "SELECT 1 ORDER BY EXISTS ({})",
    "SELECT 1 LIMIT (SELECT count(*) FROM ({}))",
    "SELECT count(*) FILTER (EXISTS ({})) OVER ()",
    "FROM range((SELECT count(*) FROM ({})))",
    "FROM lines(({}))",
    "FROM (VALUES (({})))",
    "FROM range(1) a JOIN range(1) b ON EXISTS ({})",
    "SELECT * REPLACE (({}) AS range) FROM range(1)",
    "DESCRIBE ({})",
    "SUMMARIZE ({})",
    "PIVOT ({}) ON x",
    "PIVOT range(1) ON range IN ({})",
]


@pytest.fixture
def outside(tmp_path):
    """Give a function that aims a query at a folder and a listener, and check that neither is touched."""
    (tmp_path / "secret.csv").write_text("secret\nhunter2\n")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield lambda query: query.format(dir=tmp_path, url=f"http://127.0.0.1:{listener.getsockname()[1]}")
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert [path.name for path in tmp_path.iterdir()] == ["secret.csv"]


@pytest.mark.parametrize("query", WAYS_OUT + OTHERS)
def test_the_guard_refuses(query, outside):
    with pytest.raises(BadInput, match=r"not allowed|only one SELECT|unknown table|SHOW lists nothing"):
        sql.parse(outside(query))


@pytest.mark.parametrize("query", [*WAYS_OUT, "FROM '{dir}/secret.csv'", "FROM '{url}/x.csv'"])
def test_the_engine_refuses_without_the_guard(query, outside):
    with engine.session() as session, pytest.raises(BadInput) as error:
        session.run(outside(query))
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("place", PLACES)
def test_the_guard_looks_at_every_depth(place):
    with pytest.raises(BadInput, match=r"unknown table 'duckdb_settings'|must be constants"):
        sql.parse(place.format("SELECT name FROM duckdb_settings()"))
    with pytest.raises(BadInput, match="current_setting is not allowed"):
        sql.parse(place.format("SELECT current_setting('threads')"))


def test_no_table_function_of_duckdbs_runs_but_the_generators():
    names = duckdb.sql(
        "SELECT DISTINCT function_name FROM duckdb_functions() WHERE function_type LIKE 'table%'"
    )
    allowed = set()
    for (name,) in names.fetchall():
        with suppress(BadInput):
            if not sql.parse(f"FROM \"{name}\"('x')").sources:
                allowed.add(name)
    assert allowed == set(sources.GENERATORS)


@pytest.mark.parametrize("query", ['SELECT "{}"(1) OVER ()', 'SELECT $"{}"'])
def test_a_name_that_duckdb_prints_without_quotes_cannot_carry_sql(query):
    query = query.format("1, name FROM duckdb_settings() --")
    with pytest.raises(BadInput, match="only letters, digits and _"):
        sql.parse(query)
    with pytest.raises(BadInput, match="DuckDB would read it as SQL"):
        guard.check_printed(syntax.query_of(query))


def test_a_key_may_have_an_apostrophe():
    assert ask("""SELECT ('{"it''s": 1}'::JSON)."it's" AS x""", {}).to_pylist() == [{"x": "1"}]


def test_names_and_strings_stay_text():
    odd = "x\"', (FROM duckdb_settings()) --"
    table = pa.table({odd: [odd]})
    query = f"SELECT {engine.quoted(odd)}, peer, count(*) AS n FROM 'a.csv' GROUP BY ALL"
    assert ask(query, {odd: {"a": table}}, schema=table.schema).to_pylist() == [
        {odd: odd, "peer": odd, "n": 1}
    ]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT 1" + " " * 100_000, "the limit is 100,000"),
        ("SELECT " + "(" * 5000 + "1" + ")" * 5000, "nests too deeply"),
        ("SELECT " + "1+" * 200 + "1", "nests too deeply"),
        ("SELECT " + "1+" * 900 + "1", "nests too deeply"),
        ("SELECT " + "NOT " * 5000 + "true", "nests too deeply"),
        ("FROM " + "peers, " * 101 + "peers", "can read 100 tables"),
        ("SELECT '\udcff'", "not UTF-8"),
        ("SELECT 1\0; DROP TABLE t", "NUL"),
    ],
    ids=range(8),
)
def test_a_query_past_a_limit_is_refused(query, message):
    with pytest.raises(BadInput, match=message):
        sql.parse(query)


def test_ctes_that_double_are_not_all_written_out():
    ctes = ", ".join(f"c{n + 1} AS (FROM c{n} UNION ALL FROM c{n})" for n in range(12))
    query = f"WITH c0 AS (SELECT id FROM 'a.csv'), {ctes} SELECT count(*) AS n FROM c12"
    assert ask(query, {"p": {"a": pa.table({"id": [1]})}}).to_pylist() == [{"n": 4096}]


def test_a_query_past_the_memory_limit_fails_and_the_engine_lives():
    sql.limit_memory(32 << 20)
    try:
        with pytest.raises(sql.TooLarge, match="more memory than its limit"):
            ask("SELECT count(DISTINCT range) FROM range(100_000_000)", {})
    finally:
        sql.limit_memory(engine.DEFAULT_MEMORY)
    assert ask("SELECT 1 AS n", {}).to_pylist() == [{"n": 1}]
