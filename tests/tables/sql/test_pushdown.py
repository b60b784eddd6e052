"""Common queries send groups or a few rows, read only what they need, and account for what they drop."""

from datetime import timedelta

import pyarrow as pa
import pytest
from sql_cases import OWNERS, SCHEMA, START
from sql_peers import NOW, batches, planned

from p2pmr.errors import BadInput
from p2pmr.tables import sql
from p2pmr.tables.source import TooNarrow
from p2pmr.tables.sql import engine, execution

ROWS = pa.table(
    {
        "id": range(1200),
        "time": pa.array([START + timedelta(seconds=n) for n in range(1200)], SCHEMA.field("time").type),
        "path": ["/", "/a", "/b"] * 400,
        "client": ["x", "y"] * 600,
        "status": [200, 200, 200, 500] * 300,
        "took": [0.5, 1.5] * 600,
    }
)
LOG = "access_log('a')"


def mapped(step, **options):
    return sql.run_map(step, [batches(scan, {"a": ROWS}) for scan in step.scans], peer="p", **options)


def plan_of(query):
    return planned(query.replace("LOG", LOG), tables={"owners": OWNERS})


@pytest.mark.parametrize(
    ("query", "rows", "filtered", "columns"),
    [
        ("SELECT count(*) FROM LOG", 1, 0, ""),
        ("SELECT path, avg(took) FROM LOG WHERE status = 500 GROUP BY ALL", 3, 900, "path status took"),
        ("SELECT status // 100 c, count(*) FROM LOG WHERE c = 5 GROUP BY c", 1, 900, "status"),
        (
            "SELECT path, count(DISTINCT client), sum(id) FROM LOG GROUP BY ROLLUP (path)",
            6,
            0,
            "id path client",
        ),
        ("SELECT time_bucket(INTERVAL 5 MINUTE, time), max(time) FROM LOG GROUP BY 1", 4, 0, "time"),
        ("SELECT approx_quantile(id, 0.99), last(path ORDER BY time) FROM LOG", 1, 0, "id time path"),
        ("SELECT median(took), mode(client) FROM LOG", 2, 0, "client took"),
        ("WITH r AS (FROM LOG WHERE status > 200) SELECT peer, count(*) FROM r GROUP BY 1", 1, 900, "status"),
        ("SELECT path, count(*) FROM (FROM LOG UNION ALL FROM LOG) GROUP BY 1", 3, 0, "path"),
        ("SELECT team, count(*) FROM LOG JOIN owners USING (path) GROUP BY 1", 3, 0, "path"),
        (
            "SELECT team FROM LOG JOIN owners USING (path) WHERE status = 500 AND path = '/a'",
            200,
            1100,
            "path status",
        ),
        ("SELECT count(*) FROM LOG, unnest([1, 2, 3, 4, 5]) WHERE status = 500", 1, 900, "status"),
        ("SELECT count(*) FROM LOG JOIN owners USING (path) WHERE team = 'web'", 1, 800, "path"),
        (
            "SELECT DISTINCT ON (path) id FROM LOG WHERE status = 500 ORDER BY time DESC",
            3,
            900,
            "id time path status",
        ),
        ("SELECT path, rank() OVER (ORDER BY count(*)) FROM LOG GROUP BY 1 LIMIT 1", 3, 0, "path"),
        ("SELECT DISTINCT client FROM LOG", 2, 0, "client"),
        (
            "SELECT path FROM LOG WHERE status = 500 ORDER BY id DESC LIMIT 5 OFFSET 2",
            7,
            900,
            "id path status",
        ),
        ("FROM owners WHERE path IN (SELECT path FROM LOG)", 3, 0, "path"),
        ("PIVOT LOG ON status USING count(*) GROUP BY path", 6, 0, "path status"),
        ("SUMMARIZE SELECT id FROM LOG", 1, 0, "id"),
        ("SELECT lag(path) OVER () FROM LOG WHERE status = 500", 300, 900, "path status"),
        ("WITH r AS (SELECT *, rank() OVER (ORDER BY id) n FROM LOG) SELECT path FROM r", 1200, 0, "id path"),
        ("SELECT count(*) FROM LOG WHERE status = 500 AND random() < 0.5", 300, 900, "status"),
    ],
)
def test_what_a_peer_reads_and_sends(query, rows, filtered, columns):
    (step,) = plan_of(query).steps
    table, used = mapped(step)
    dropped = len(ROWS) * len(step.scans) - used
    assert (len(table), dropped, step.scans[0].schema.names) == (rows, filtered, columns.split())
    assert "random" not in step.map


def test_each_side_of_a_join_is_filtered_and_sends_only_its_own_columns():
    plan = plan_of(
        "SELECT x.id, y.took FROM LOG x LEFT JOIN LOG y ON x.path = y.path AND y.id < 9 WHERE x.status = 500"
    )
    assert [mapped(step)[0].shape for step in plan.steps] == [(300, 2), (9, 3)]


def test_describe_reads_no_rows():
    assert plan_of("DESCRIBE FROM LOG").steps == ()


HOUR_AGO, MIDNIGHT = NOW.timestamp() - 3600, START.timestamp() + 3 * 3600


@pytest.mark.parametrize(
    ("query", "window"),
    [
        ("FROM LOG WHERE time > now() - INTERVAL 1 HOUR AND status = 500", (HOUR_AGO, None)),
        ("FROM LOG l WHERE l.time BETWEEN '2026-03-29' AND now()", (MIDNIGHT, NOW.timestamp())),
        (
            "WITH r AS (SELECT time AS t FROM LOG) SELECT count(*) FROM r WHERE current_date > t",
            (None, MIDNIGHT),
        ),
        ("FROM LOG WHERE time > now() OR status = 500", None),
        ("FROM (SELECT time + INTERVAL 1 DAY AS time FROM LOG) WHERE time > now()", None),
        ("FROM (FROM LOG ORDER BY id LIMIT 5) WHERE time > now()", None),
        ("FROM read_parquet('a') WHERE time > now()", None),
    ],
)
def test_the_window_comes_from_the_filter(query, window):
    found = plan_of(query).steps[0].scans[0].window
    assert (found and tuple(end and round(end / 1e6, 2) for end in found)) == window


def test_a_window_names_its_column_where_the_format_has_none():
    schema = pa.schema({"time": SCHEMA.field("time").type, "Ended": SCHEMA.field("time").type})
    (scan,) = planned("FROM 'a.csv' WHERE ended > now()", schema=schema).steps[0].scans
    assert (scan.source.time, round(scan.window.since / 1e6)) == ("Ended", NOW.timestamp())


def test_a_kept_plan_follows_the_clock():
    statement = sql.parse(f"SELECT count(*) FROM {LOG} WHERE time >= now()")
    for seconds in (200, 1000):
        (step,) = sql.plan(statement, [SCHEMA], START + timedelta(seconds=seconds), "UTC").steps
        assert sql.run_map(step, [ROWS.select(["time"]).to_batches()], peer="p")[1] == len(ROWS) - seconds


def test_a_bare_limit_ends_the_scan():
    (step,) = plan_of("SELECT id FROM LOG LIMIT 3").steps
    stream = iter(ROWS.select(["id"]).to_batches() * 1000)
    assert len(sql.run_map(step, [stream], peer="p")[0]) == 3
    assert len(list(stream)) > 900


def test_too_many_rows_are_refused_before_all_are_read():
    (step,) = plan_of("SELECT id FROM LOG").steps
    stream = iter(ROWS.select(["id"]).to_batches() * 10_000)
    with pytest.raises(sql.TooLarge, match="add a LIMIT"):
        sql.run_map(step, [stream], peer="p", max_bytes=100_000)
    assert len(list(stream)) > 5000


@pytest.mark.parametrize(
    "query",
    [
        "SELECT team, sum(id) FROM LOG JOIN owners USING (path) GROUP BY 1",
        "SELECT team, sum(id) FROM owners RIGHT JOIN LOG USING (path) WHERE id >= 0 GROUP BY 1",
        "SELECT DISTINCT ON (path) path, id FROM LOG ORDER BY path, time DESC, id",
    ],
)
def test_a_peer_does_not_hold_its_rows(query):
    (step,) = plan_of(query).steps
    stream = ROWS.select(step.scans[0].schema.names).to_batches() * 1500
    sql.limit_memory(20 << 20)
    try:
        assert len(sql.run_map(step, [stream], peer="p")[0]) <= 4
    finally:
        sql.limit_memory(engine.DEFAULT_MEMORY)


def test_a_readers_error_comes_through_as_it_is():
    def failing():
        yield from ROWS.select(["id"]).to_batches()
        raise TooNarrow("1.5 is no integer")

    with pytest.raises(TooNarrow, match=r"1\.5 is no integer"):
        sql.run_map(plan_of("SELECT sum(id) FROM LOG").steps[0], [failing()], peer="p")


def test_folds_stay_small():
    (step,) = plan_of("SELECT id, count(*) FROM LOG GROUP BY 1").steps
    folded = part = mapped(step)[0]
    for _ in range(20):
        folded = sql.run_reduce(step, [folded, part])
        assert len(folded) <= execution.SMALL_ROWS


def test_states_of_other_types_or_versions_are_refused():
    query = f"SELECT sum(took) FROM {LOG}"
    plan, other = planned(query), planned(query, schema=pa.schema({"took": pa.int64()}))
    ours = mapped(plan.steps[0])[0]
    theirs = sql.run_map(other.steps[0], [pa.table({"took": [1]}).to_batches()], peer="q")[0]
    with pytest.raises(BadInput, match="planned this query differently"):
        sql.run_reduce(plan.steps[0], [ours, theirs])
    with pytest.raises(BadInput, match=r"DuckDB 9\.9 and"):
        sql.run_finish(plan, [ours.replace_schema_metadata(ours.schema.metadata | {b"duckdb": b"9.9"})])


def test_explain_says_what_runs_where():
    query = """SELECT path, count(*) n, median(took) FROM LOG WHERE time > now() - INTERVAL 1 HOUR
        GROUP BY path ORDER BY n DESC LIMIT 10"""
    assert sql.explain(plan_of(query)).splitlines() == [
        "On each peer:",
        "  read time, path and took from a (access)",
        "  skip the blocks that are known to lie before 2026-03-29 04:30:00+02:00",
        '  keep the rows where ("time" > (now() - INTERVAL 1 hour))',
        "  send one row for each path and took, with count(*)",
        "In the relays:",
        "  merge equal groups",
        "At the entry peer:",
        "  finish the groups",
        "  compute median(took)",
        "  sort",
        "  apply the limit",
    ]


def test_a_top_n_counts_the_used_rows_of_a_long_scan():
    (step,) = plan_of("SELECT id FROM LOG WHERE status = 500 AND path LIKE '%a' ORDER BY id LIMIT 1").steps
    stream = ROWS.select(step.scans[0].schema.names).to_batches() * 500
    assert sql.run_map(step, [stream], peer="p")[1] == 100 * 500


def test_text_may_come_coded_or_plain():
    plan = plan_of("SELECT path, count(*) AS n FROM LOG GROUP BY 1 ORDER BY 1 LIMIT 1")
    plain = ROWS.select(["path"]).to_batches()[0]
    coded = pa.record_batch({"path": plain["path"].dictionary_encode()})
    parts = [sql.run_map(plan.steps[0], [each], peer="p")[0] for each in ([coded, plain], [plain, coded])]
    assert sql.run_finish(plan, [sql.run_reduce(plan.steps[0], parts)]).to_pylist() == [
        {"path": "/", "n": 1600}
    ]
