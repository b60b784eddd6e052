"""Seeded queries and rows for testing SQL over peers, and the answer of DuckDB alone on all the rows.

`spread(rng)` gives each peer's rows of two tables, and `make_query(rng)` a query with `{a}` and `{b}` in
their place. It may also read `owners`, which the caller sends. The answer to each query is determined,
up to the order of its rows and the rounding of floats.
"""

import math
import random
from datetime import UTC, datetime, timedelta

import duckdb
import pyarrow as pa

START = datetime(2026, 3, 28, 20, tzinfo=UTC)  # clocks in Berlin change five hours later
ZONE = "Europe/Berlin"
PATHS = ["/", "/a", "/A", "/b/c", "/é", "it's", ""]
OWNERS = pa.table({"path": ["/", "/a", "/a", "/none", None], "team": ["web", "api", "ops", "idle", "null"]})
SCHEMA = pa.schema(
    {
        "id": pa.int64(),
        "time": pa.timestamp("us", "UTC"),
        "path": pa.string(),
        "client": pa.string(),
        "status": pa.int64(),
        "size": pa.int64(),
        "took": pa.float64(),
        "ok": pa.bool_(),
    }
)


def spread(rng, peers=None, differing=True):
    """Return {peer: {"a": table, "b": table}}, of uneven sizes, some with other columns or types."""
    result, ids = {}, iter(rng.sample(range(10_000), 10_000))
    for number in range(peers or rng.randint(1, 6)):
        result[f"p{number}"] = tables = {}
        for name in "ab":
            rows = [_row(rng, next(ids)) for _ in range(rng.choice([0, 1, 4, 15, 120]))]
            table = pa.Table.from_pylist(rows, SCHEMA)
            if differing and number and rng.random() < 0.3:
                table = table.drop_columns(rng.choice(["client", "size", "ok"]))
            if differing and number and rng.random() < 0.3:
                whole = pa.array([row["took"] and int(row["took"]) for row in rows], pa.float64())
                table = table.drop_columns("took").append_column("took", whole.cast(pa.int64()))
            tables[name] = table
    return result


def _row(rng, id):
    row = {
        "time": START + timedelta(seconds=rng.randrange(36_000)),
        "path": PATHS[min(int(rng.expovariate(0.5)), len(PATHS) - 1)],
        "client": f"10.0.0.{rng.randrange(9)}",
        "status": rng.choice([200, 200, 200, 301, 404, 500, 503]),
        "size": rng.randrange(-5, 2000),
        "took": rng.randrange(1, 80) / 8,  # sums of these are exact in any order
        "ok": rng.random() < 0.7,
    }
    return {"id": id} | {name: None if rng.random() < 0.1 else value for name, value in row.items()}


def whole(peers, name):
    """Return one table's rows of all the peers, with the column `peer`."""
    tables = [
        tables[name].append_column("peer", pa.array([peer] * len(tables[name]), pa.string()))
        for peer, tables in peers.items()
    ]
    merged = pa.concat_tables([SCHEMA.empty_table(), *tables], promote_options="permissive")
    return merged.select([*SCHEMA.names, "peer"])


def oracle(query, tables, params=None, zone=ZONE):
    """Return DuckDB's answer to `query` on plain tables, given by name."""
    with _DUCKDB.cursor() as connection:
        connection.execute(f"SET TimeZone = '{zone}'")
        for name, table in tables.items():
            connection.register("arrow", table)
            connection.execute(f"CREATE TEMP TABLE {name} AS FROM arrow")
        return connection.sql(query, params=params).to_arrow_table()


_DUCKDB = duckdb.connect(config={"threads": 1})


def assert_same(got, expected, ordered=False, note=""):
    """Assert that two tables have the same names, types and rows."""
    assert got.schema.names == expected.schema.names, note
    assert got.schema.types == expected.schema.types, note
    ours, theirs = (list(zip(*(c.to_pylist() for c in t.columns), strict=True)) for t in (got, expected))
    if not ordered:
        ours, theirs = (sorted(rows, key=lambda row: repr(_rounded(row))) for rows in (ours, theirs))
    assert len(ours) == len(theirs), f"{len(ours)} rows, not {len(theirs)}: {note}"
    for mine, right in zip(ours, theirs, strict=True):
        assert _close(mine, right), f"{mine} is not {right}: {note}"


def _rounded(value):
    if isinstance(value, list | tuple):
        return [_rounded(each) for each in value]
    return float(f"{round(value, 6):.5g}") + 0.0 if isinstance(value, float) else value


def _close(a, b):
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(_close, a, b))
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=1e-7, abs_tol=1e-6) or (math.isnan(a) and math.isnan(b))
    return a == b


KEYS = [
    *("path", "status", "client", "ok", "peer", "status // 100", "lower(path)", "time::DATE", "hour(time)"),
    *("time_bucket(INTERVAL 2 HOUR, time)", "date_trunc('day', time)", "size > 500", "coalesce(client, '-')"),
    *("CASE WHEN took > 5 THEN 'slow' END", "[status, size % 2]", "took::DECIMAL(4, 0)", "path.upper()"),
]
FILTERS = [
    *("status >= 500", "status IN (200, 404)", "path LIKE '/a%'", "client IS NOT NULL", "NOT ok", "false"),
    *("took > 2 OR size < 100", "time > '2026-03-29 01:00'", "time::DATE = '2026-03-28'", "peer <> 'p1'"),
    "time BETWEEN '2026-03-28 22:00' AND TIMESTAMP '2026-03-29 04:00'",
    "TIMESTAMPTZ '2026-03-29 02:00Z' >= time",
    "date_trunc('hour', time) = '2026-03-28 23:00'",
    "path COLLATE nocase = '/a'",
    "path IN (SELECT path FROM owners)",
    "client IN (SELECT client FROM {b} WHERE status = 500)",
    "client NOT IN (SELECT client FROM {b} WHERE size < 50)",
    "took > (SELECT avg(took) FROM {b})",
    "len(list_filter([size, status], lambda x: x > 300)) = 1",
]
AGGREGATES = [
    *("count(*)", "count(client)", "sum(size)", "avg(took)", "min(path)", "max(time)", "sum(took)"),
    *("count(DISTINCT client)", "sum(DISTINCT status)", "count(DISTINCT (path, ok))", "stddev(size)"),
    *("count(*) FILTER (status >= 500)", "avg(size) FILTER (WHERE ok)", "median(took)", "bool_or(ok)"),
    *("quantile_cont(size, [0.5, 0.99])", "quantile_disc(took, 0.9)", "histogram(status)", "entropy(path)"),
    *("arg_max(path, id)", "max_by(path, id, 2)", "max(size, 3)", "first(path ORDER BY id)", "geomean(took)"),
    *("string_agg(client, '|' ORDER BY id DESC)", "list(DISTINCT status ORDER BY status)", "bit_xor(id)"),
    *("list_sort(list(size))", "covar_pop(size, took)", "approx_count_distinct(client)", "count_if(ok)"),
    *("sum(took::DECIMAL(9, 3))", "100.0 * sum(size) / count(*)", "max(time) - min(time)", "mad(took)"),
    *(
        "last(status ORDER BY took DESC NULLS FIRST, id)",
        "min([status, size])",
        "max({'s': size, 'p': path})",
    ),
    *("mode(status ORDER BY id) IS NULL", "any_value(client ORDER BY id DESC)", "avg(took::DECIMAL(9, 3))"),
]
COLUMNS = "id, time, path, client, status, size, took, ok, peer"


def make_query(rng: random.Random):
    """Return a query, and whether its rows come in one order."""
    query, ordered = rng.choice([_grouped, _grouped, _grouped, _rows, _rows, _other])(rng)
    if rng.random() < 0.2:
        outer = rng.choice(["SELECT * FROM ({})", "WITH q AS ({}) FROM q", "SELECT count(*) FROM ({})"])
        return outer.replace("{}", query), False
    return query, ordered


def fill(query, a, b):
    """Return `query` with the text of its two tables."""
    return query.replace("{a}", a).replace("{b}", b)


def _where(rng):
    conditions = [f"({each})" for each in rng.sample(FILTERS, rng.choice([0, 1, 1, 2]))]
    return " WHERE " + " AND ".join(conditions) if conditions else ""


def _source(rng):
    """Return a WITH clause and a FROM clause that has all of COLUMNS."""
    kind = rng.choice(["", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI"])
    inner = f"SELECT {COLUMNS} FROM {{a}}{_where(rng)}"
    other = f"SELECT {COLUMNS} FROM {{b}}{_where(rng)}"
    shifted = "time + INTERVAL 3 HOUR AS time, size * 2 AS size"
    swapped = COLUMNS.replace("path, client", "client, path")
    return rng.choice(
        [
            *[("", "{a} t")] * 5,
            ("", f"({inner}) t"),
            (f"WITH c AS ({inner}) ", "c t"),
            (f"WITH c AS ({inner}), d AS (FROM c{_where(rng)}) ", "d t"),
            (f"WITH c AS (SELECT *, peer AS host FROM ({inner}) UNION ALL BY NAME {other}) ", "c t"),
            ("", f"({inner} UNION ALL {other}) t"),
            ("", f"({inner} UNION ALL SELECT {swapped} FROM {{b}}) t"),
            ("", f"({inner} UNION {other}) t"),
            ("", f"(SELECT * REPLACE ({shifted}) FROM ({inner})) t"),
            ("", f"({inner} ORDER BY id LIMIT 20) t"),
            ("", f"({inner} QUALIFY row_number() OVER (PARTITION BY path ORDER BY id) <= 3) t"),
            (
                "",
                f"{{a}} t {kind} JOIN (SELECT path p, min(team) FROM owners GROUP BY 1) o ON p = path",
            ),
            ("", f"{{a}} t {kind} JOIN (FROM owners WHERE team <> 'ops') o USING (path)"),
            (
                "",
                f"{{a}} t {kind} JOIN (SELECT DISTINCT status s FROM {{b}}) ON s = status AND size > 900",
            ),
        ]
    )


def _grouped(rng):
    ctes, source = _source(rng)
    keys = rng.sample(KEYS, rng.choice([0, 1, 1, 2]))
    aggregates = rng.sample(AGGREGATES, rng.randint(1, 3))
    items = [f"{key} AS k{i}" for i, key in enumerate(keys)]
    items += [each + rng.choice(["", f" AS v{i}"]) for i, each in enumerate(aggregates)]
    spelled = ", ".join(keys)
    groups = [
        *("ALL", spelled, f"ROLLUP ({spelled})", f"CUBE ({spelled})", f"GROUPING SETS (({spelled}), ())"),
        ", ".join(str(i + 1) for i in range(len(keys))),
        ", ".join(f"k{i}" for i in range(len(keys))),
        f"{spelled}, t.status",
    ]
    group = rng.choice(groups) if keys else ""
    if group != "ALL" and rng.random() < 0.2:
        items.append(rng.choice(["sum(count(*)) OVER ()", "rank() OVER (ORDER BY sum(t.size))"]))
    if "(" in group[:15] and group[0].isupper() and group[:4] != "CASE" and rng.random() < 0.5:
        items.append(f"grouping({keys[0]})")
    having = rng.choice(["", "", " HAVING count(*) > 2", " HAVING max(t.size) > 900 OR min(took) IS NULL"])
    query = (
        f"{ctes}SELECT {', '.join(items)} FROM {source}{_where(rng)}{group and ' GROUP BY ' + group}{having}"
    )
    if keys and group == spelled and rng.random() < 0.6:
        order = ", ".join(f"k{i}" for i in range(len(keys)))
        return f"{query} ORDER BY count(*) DESC, {order} LIMIT 3", True
    return query, False


def _rows(rng):
    ctes, source = _source(rng)
    items = ", ".join(rng.sample([*KEYS, "-size AS size", "took * 2 AS double", "t.took"], rng.randint(1, 3)))
    limit = rng.choice(["", " LIMIT 5", " LIMIT 3 OFFSET 2", " LIMIT 0", " OFFSET 4", " LIMIT 30%"])
    rest = f"FROM {source}{_where(rng)}"
    order = rng.choice(
        ["size", "-size", "took DESC NULLS FIRST", "1 DESC", "t.size", "lower(client)", "time"]
    )
    return rng.choice(
        [
            (f"{ctes}SELECT {items} {rest}", False),
            (f"{ctes}SELECT DISTINCT {items} {rest}", False),
            (f"{ctes}SELECT DISTINCT {items} {rest} ORDER BY ALL DESC{limit}", True),
            (f"{ctes}SELECT {items} {rest} ORDER BY {order}, id, path{limit}", True),
            (
                f"{ctes}{rest.replace('FROM ' + source, f'FROM {source} SELECT id, path', 1)} ORDER BY ALL",
                True,
            ),
            (f"{ctes}SELECT t.* EXCLUDE (client) {rest} ORDER BY id, path{limit}", False),
            (f"{ctes}SELECT DISTINCT ON (status) status, id {rest} ORDER BY status, id", True),
            (f"{ctes}SELECT {items} {rest} QUALIFY rank() OVER (PARTITION BY ok ORDER BY time) < 3", False),
            (f"{ctes}SELECT id, sum(size) OVER (PARTITION BY path ORDER BY id) {rest}", False),
            (f"{ctes}SELECT unnest([size, status]) AS n {rest} ORDER BY n{limit}", True),
            (f"{ctes}SELECT min(COLUMNS('^(size|took)$')) {rest}", False),
        ]
    )


def _other(rng):
    where, kind = _where(rng), rng.choice(["", "LEFT", "RIGHT", "FULL"])
    sides = ["x.status = 500", "y.status IS NULL", "y.size > 1000", "x.took < y.took", "x.ok", "true"]
    on, above = rng.choice(sides), rng.choice(sides)
    operator = rng.choice(["UNION", "UNION ALL", "EXCEPT", "INTERSECT", "EXCEPT ALL"])
    queries = [
        f"SELECT x.id, y.id FROM {{a}} x {kind} JOIN {{b}} y ON x.client = y.client AND {on} WHERE {above}",
        f"SELECT path, count(*) FROM {{a}} x {kind} JOIN {{b}} y USING (path) WHERE path > '/' GROUP BY 1",
        f"SELECT o.team, t.path, o.path, sum(size) FROM {{a}} t {kind} JOIN owners o "
        "ON t.path = o.path GROUP BY ALL",
        f"SELECT team, count(DISTINCT client) FROM owners {kind} JOIN {{a}} USING (path) GROUP BY team",
        f"SELECT path, status FROM {{a}}{where} {operator} SELECT path, status FROM {{b}}{_where(rng)}",
        f"SELECT id FROM {{a}} x WHERE EXISTS (FROM {{b}} y WHERE y.size = x.size AND {on})",
        "SELECT id, (SELECT count(*) FROM {b} y WHERE y.path = x.path AND ok) AS n FROM {a} x",
        "SELECT path, (SELECT max(size) FROM {b} y WHERE y.path = x.path) m, count(*) FROM {a} x GROUP BY 1",
        "SELECT (SELECT sum(x.size)) AS s FROM {a} x",
        f"WITH c AS (FROM {{a}}{where}) SELECT path, count(*) / (FROM c SELECT count(*)) f FROM c GROUP BY 1",
        f"WITH c AS (SELECT path, count(*) n FROM {{a}}{where} GROUP BY 1) "
        "SELECT x.path, y.path FROM c x JOIN c y ON x.n < y.n",
        "WITH RECURSIVE r(n) AS (SELECT min(status) FROM {a} UNION ALL SELECT n + 100 FROM r "
        "WHERE n < (SELECT max(status) FROM {b})) FROM r",
        f"PIVOT (SELECT path, status, size FROM {{a}}{where}) ON status IN (200, 500) USING sum(size)",
        "PIVOT {a} ON status // 100, ok USING count(*) AS n, sum(size) GROUP BY path",
        "PIVOT {a} ON status IN (SELECT unnest([500, 200]) UNION SELECT status FROM {b} "
        "WHERE status = 404 ORDER BY 1) USING max(took) GROUP BY path",
        f"SELECT * EXCLUDE (avg, std, q25, q50, q75) FROM (SUMMARIZE SELECT {COLUMNS} FROM {{a}}{where})",
        f"DESCRIBE SELECT path, sum(size), max(time) FROM {{a}}{where} GROUP BY 1",
        "WITH r AS (SELECT *, rank() OVER (PARTITION BY path ORDER BY took) AS n FROM {a}), "
        "s AS (FROM r WHERE ok) SELECT s.id, r.client FROM s JOIN r USING (status) WHERE s.n = 1",
        f"SELECT count(*) FROM {{a}} x, {{b}} y WHERE {above}",
        "UNPIVOT (SELECT id, size, status FROM {a}) ON size, status",
        f"SELECT status // 100 AS c, count(*) AS n, n * 2 FROM {{a}} WHERE c > {rng.randrange(6)} GROUP BY c",
        f"SELECT sum(size) size, status + 1 status FROM {{a}}{where} GROUP BY status HAVING status > 300",
        "SELECT part, count(*) FROM {a}, unnest(string_split(path, '/')) u(part) GROUP BY 1",
        "SELECT x.id, y.took FROM {a} x ASOF JOIN {b} y ON x.id >= y.id WHERE y.ok",
        "SELECT x.id, n FROM {a} x, LATERAL (SELECT count(*) n FROM {b} y WHERE y.status = x.status)",
        f"SELECT count(*) FROM (SELECT * FROM {{a}}{where} LIMIT 7)",
        "SELECT count(*) FROM {a} USING SAMPLE 5 ROWS",
        "SELECT x.n, count(*) FROM (SELECT id, size, path FROM {a}) x(i, n) WHERE i % 2 = 0 GROUP BY 1",
    ]
    return rng.choice(queries), False
