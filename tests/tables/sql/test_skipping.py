"""Filters skip Parquet's row groups and Hive's folders, and never change an answer."""

import os
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from p2pmr.files.access import Access
from p2pmr.files.reader import Reader
from p2pmr.tables import sql
from p2pmr.tables.account import Account
from p2pmr.tables.scan import describe, scan

ZONE, START = "Pacific/Kiritimati", datetime(2026, 3, 1)
TIMES = [START + timedelta(days=n) for n in range(40)]
COLUMNS = {
    "n": pa.array(range(40), pa.int16()),
    "big": [2**53 - 9 + n for n in range(40)],
    "unsigned": pa.array([2**63 - 20 + n for n in range(40)], pa.uint64()),
    "price": [Decimal(n - 20) / 4 for n in range(40)],
    "real": [float("nan") if n == 3 else float(n) for n in range(40)],
    "word": [f"{'Aabc'[n // 10]}{n:02}" for n in range(40)],
    "digits": [str(n) for n in range(40)],
    "day": pa.array([each.date() for each in TIMES], pa.date32()),
    "local": TIMES,
    "fine": pa.array(TIMES, pa.timestamp("ns")),
    "instant": pa.array(TIMES, pa.timestamp("ms", "UTC")),
}
FOLDERS = [("eu", date(2026, 1, 1)), ("us", date(2026, 1, 2))]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two folders with 20 rows each, in row groups of 10."""
    top = tmp_path_factory.mktemp("parquet")
    for place, (region, day) in enumerate(FOLDERS):
        (inner := top / f"region={region}" / f"loaded={day}").mkdir(parents=True)
        rows = pa.table(COLUMNS | {"extra": [1] * 40} if place else COLUMNS).slice(20 * place, 20)
        pq.write_table(rows, inner / "0.parquet", row_group_size=10, store_decimal_as_integer=not place)
    return top


@pytest.mark.parametrize(
    ("condition", "skipped"),
    [
        ("n >= 30", 30),
        ("n = '9'", 30),
        ("n BETWEEN 9 AND 10", 20),
        ("n IN (25, 12)", 20),
        ("n > 100", 40),
        ("n > 29.5", 0),
        ("n < 5 OR n > 35", 0),
        ("n NOT IN (1, 2)", 0),
        ("big <= 9007199254740992::DOUBLE", 0),
        ("unsigned >= 9223372036854775808::UBIGINT", 20),
        ("price < -3.00", 30),
        ("real > 35", 0),
        ("real < 5", 30),
        ("real IN (1, 'NaN'::DOUBLE)", 0),
        ("word = 'b25'", 30),
        ("word = 'a05' COLLATE nocase", 0),
        ("digits = 7", 0),
        ("day = '2026-03-10'", 30),
        ("day >= now() - INTERVAL 5 DAY", 30),
        ("local < '2026-03-10 12:00'", 30),
        ("local <= TIMESTAMPTZ '2026-03-10 10:00Z'", 20),
        ("fine > '2026-03-30 01:00'", 30),
        ("price > 2.25", 20),
        ("instant >= '2026-03-31 14:00'", 30),
        ("instant::DATE = '2026-03-05'", 30),
        ("region = 'us'", 20),
        ("region IN ('eu', 'asia')", 20),
        ("loaded = '2026-01-01'", 20),
        ("extra = 1", 20),
    ],
)
def test_a_filter_skips_only_what_cannot_match(folder, condition, skipped):
    reader, account = Reader(Access(roots=(os.fsencode(folder),))), Account()
    statement = sql.parse(f"SELECT n FROM read_parquet('**/*.parquet') WHERE {condition} ORDER BY n")
    now = datetime(2026, 4, 9, tzinfo=UTC)
    plan = sql.plan(statement, [describe(reader, statement.sources[0])], now, ZONE)
    (wanted,) = plan.steps[0].scans
    rows = scan(reader, wanted.source, wanted.schema, account, limits=wanted.limits, dictionaries=True)
    answer = sql.run_finish(plan, [sql.run_map(plan.steps[0], [rows], peer="p")[0]])
    with duckdb.connect() as oracle:
        oracle.sql(f"SET TimeZone = '{ZONE}'")
        oracle.sql(f"CREATE TABLE t AS FROM read_parquet('{folder}/**/*.parquet', union_by_name := true)")
        where = condition.replace("now()", f"TIMESTAMPTZ '{now}'")
        expected = oracle.sql(f"SELECT n FROM t WHERE {where} ORDER BY n").fetchall()
    assert [(n,) for n in answer["n"].to_pylist()] == expected
    assert (account.report()["read"], account.report()["filtered"]) == (40, skipped)
