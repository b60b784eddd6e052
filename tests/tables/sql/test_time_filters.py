"""A filter on a subquery's times lets the peers skip rows, and never changes the answer."""

import os
import random
from datetime import timedelta

import pytest
import sql_peers
from sql_cases import START, assert_same, oracle, spread, whole
from sql_peers import ask, batches, planned

from p2pmr.tables import sql

SEEDS = int(os.environ.get("P2PMR_SQL_SEEDS", 40))
PEERS = spread(random.Random(31), 4)
LOG = "logfmt('a')"
ZONES = ["Europe/Berlin", "UTC", "Asia/Kathmandu", "America/St_Johns", "Pacific/Kiritimati"]
TIMES = [
    *("time", "time::DATE", "time::TIMESTAMP", "time::TIMESTAMP_S", "time::VARCHAR::DATE"),
    *("date_trunc('minute', time)", "date_trunc('hour', time)", "date_trunc('day', time::TIMESTAMP)"),
    *("date_trunc('hour', time)::DATE", "time + INTERVAL 3 HOUR", "timezone('Asia/Tokyo', time)"),
    *("time_bucket(INTERVAL 50 MINUTE, time)", "time_bucket('3 hours', time)", "time_bucket('1 day', time)"),
    *("time_bucket(INTERVAL 1 MONTH, time)", "time_bucket(INTERVAL 7 HOUR, time::DATE)"),
    *("time_bucket(INTERVAL 1 DAY, time, 'Asia/Dubai')", "time_bucket('2 hours', time, INTERVAL 7 MINUTE)"),
]
SHAPES = [
    "SELECT {time} AS {t}, peer, count(*) FILTER (status >= 500) AS n FROM LOG GROUP BY ALL ORDER BY 1",
    "SELECT {time} AS {t}, sum(size) AS n FROM LOG WHERE status = 200 OR ok GROUP BY 1",
    "SELECT {time} AS {t}, count(*) AS n FROM LOG GROUP BY time",
    "SELECT {time} AS {t}, median(took) AS n FROM LOG GROUP BY 1 HAVING count(*) > 1 OR max(size) > 900",
    "SELECT {time} AS {t}, count(*) AS n FROM LOG GROUP BY ROLLUP (1)",
    "SELECT {time} AS {t}, ok, count(*) AS n FROM LOG GROUP BY CUBE (1, 2)",
    "SELECT {time} AS {t}, count(*) AS n FROM LOG GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 4",
    "SELECT {time} AS {t}, id AS n FROM LOG ORDER BY id OFFSET 9",
    "SELECT {time} AS {t}, id AS n FROM LOG ORDER BY id",
    "SELECT {time} AS {t}, sum(count(*)) OVER () AS n FROM LOG GROUP BY 1",
    "SELECT {time} AS {t}, id AS n FROM LOG QUALIFY row_number() OVER (PARTITION BY path ORDER BY id) = 1",
    "SELECT DISTINCT ON (path) {time} AS {t}, id AS n FROM LOG ORDER BY id",
    "SELECT min({time}) AS {t}, count(*) AS n FROM LOG GROUP BY path",
    "SELECT {time} AS {t}, count(*) / (SELECT count(*) FROM LOG) AS n FROM LOG GROUP BY 1",
    "SELECT {time} AS {t}, count(*) AS n FROM (SELECT time FROM LOG ORDER BY id LIMIT 20) GROUP BY 1",
    "SELECT {time} AS {t}, count(*) AS n FROM (SELECT time - INTERVAL 4 HOUR AS time FROM LOG) GROUP BY 1",
    "SELECT {time} AS {t}, count(*) AS n FROM (SELECT id FROM LOG) x "
    "LEFT JOIN (SELECT id, time FROM LOG WHERE ok) y USING (id) GROUP BY 1",
    "WITH c AS (FROM LOG WHERE size > 99) SELECT {time} AS {t}, count(*) AS n FROM c GROUP BY 1",
]
CONDITIONS = [
    *["{t} BETWEEN '{first}' AND '{last}'"] * 3,
    *("{t} NOT BETWEEN '{first}' AND '{last}'", "{t} >= '{first}' AND {t} < '{last}' AND n > 0"),
    *("'{last}' > {t}", "{t} = '{first}'", "{t} IS DISTINCT FROM '{first}'", "{t} > '{last}' OR n = 1"),
    *("{t} IS NOT DISTINCT FROM NULL", "{t} > TIMESTAMPTZ '{first}' - INTERVAL 1 HOUR"),
]
NIGHT = "BETWEEN '2026-03-29 00:00' AND '2026-03-29 01:00'"


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_random_filter_keeps_just_its_rows_of_the_whole_answer(seed, monkeypatch):
    rng = random.Random(seed)
    peers, zone, name = spread(rng, 3), rng.choice(ZONES), rng.choice(["t", "time", "status"])
    monkeypatch.setattr(sql_peers, "ZONE", zone)
    inner = SHAPES[seed % len(SHAPES)].format(time=rng.choice(TIMES), t=name)
    # In two steps, so that DuckDB cannot move the filter itself.
    answer = {"answer": oracle(inner.replace("LOG", "a"), {"a": whole(peers, "a")}, zone=zone)}
    drawn = oracle(f"SELECT {name}::VARCHAR FROM answer ORDER BY {name}", answer, zone=zone)[0].drop_null()
    first, last = sorted(rng.choices(drawn.to_pylist() or [str(START)], k=2))
    where = rng.choice(CONDITIONS).format(t=name, first=first, last=last)
    query = f"SELECT * FROM ({inner}) WHERE {where}".replace("LOG", LOG)
    expected = oracle(f"FROM answer WHERE {where}", answer, zone=zone)
    assert_same(ask(query, peers, rng=rng), expected, note=f"{query} in {zone}")


@pytest.mark.parametrize(
    "query",
    [
        "FROM (SELECT time t, time + INTERVAL 2 HOUR t, time t_1 FROM LOG ORDER BY id) WHERE t_1 NIGHT",
        "FROM (SELECT time AS t, time + INTERVAL 2 HOUR AS u FROM LOG ORDER BY id) x(u, t) WHERE t NIGHT",
        "FROM (SELECT time + INTERVAL 2 HOUR AS u, u AS t FROM LOG ORDER BY id) WHERE t NIGHT",
        "FROM (SELECT time + INTERVAL 2 HOUR AS time, time AS t FROM LOG ORDER BY id) WHERE t NIGHT",
        "FROM (SELECT time::DATE AS time, time AS t, count(*) FROM LOG GROUP BY time) WHERE t NIGHT",
        "FROM (SELECT * REPLACE (time + INTERVAL 2 HOUR AS time) FROM (SELECT time FROM LOG) ORDER BY 1) "
        "WHERE time NIGHT",
        "FROM (SELECT *, time AS t FROM (SELECT id, time + to_hours(2) AS u, time FROM LOG) ORDER BY id) "
        "WHERE u NIGHT",
        "FROM (SELECT max(time) AS u, u AS t FROM LOG GROUP BY id) WHERE t NIGHT",
        "FROM (SELECT unnest({'a': id, 't': time + to_hours(2)}), time FROM LOG ORDER BY id) WHERE t NIGHT",
        "FROM (SELECT s::TIMESTAMP AS t, count(*) FROM (SELECT if(ok, time::VARCHAR, 'no') s, ok FROM LOG) "
        "WHERE s.starts_with('2') GROUP BY 1) WHERE t NIGHT",
        "FROM (SELECT time AS t, max(time) AS u FROM LOG GROUP BY 1) WHERE t >= u AND u NIGHT",
        "SELECT t + INTERVAL 2 HOUR AS t FROM (SELECT time AS t FROM LOG GROUP BY 1) WHERE t NIGHT",
        "FROM (SELECT time FROM LOG UNION SELECT time + INTERVAL 2 HOUR FROM LOG) WHERE time NIGHT",
    ],
)
def test_a_name_that_is_easy_to_mistake(query):
    query = query.replace("NIGHT", NIGHT)
    expected = oracle(query.replace("LOG", "a"), {"a": whole(PEERS, "a")})
    assert len(expected)
    assert_same(ask(query.replace("LOG", LOG), PEERS), expected)


def rows_used(query):
    """Return how many rows the peers read, and how many of those they send."""
    (step,) = planned(query.replace("LOG", LOG)).steps
    read = sum(len(batch) for own in PEERS.values() for batch in batches(step.scans[0], own))
    parts = [sql.run_map(step, [batches(step.scans[0], own)], peer=peer)[0] for peer, own in PEERS.items()]
    return read, sum(map(len, parts))


@pytest.mark.parametrize(
    "time",
    [
        "time",
        "date_trunc('minute', time)",
        "time_bucket(INTERVAL 5 MINUTE, time)",
        "time_bucket('10 minutes', time)",
    ],
)
@pytest.mark.parametrize("rest", ["GROUP BY ALL", "GROUP BY ALL HAVING count(*) > 0 ORDER BY t DESC"])
def test_the_peers_read_little_more_than_the_hour_that_is_asked_for(time, rest):
    times = whole(PEERS, "a")["time"].drop_null().to_pylist()
    near = sum(timedelta(hours=1.5) < each - START < timedelta(hours=5.5) for each in times)
    read, _ = rows_used(f"SELECT * FROM (SELECT {time} AS t, count(*) FROM LOG {rest}) WHERE t {NIGHT}")
    assert 0 < read <= near < len(times) / 2


@pytest.mark.parametrize(
    "query",
    [
        "FROM (SELECT time AS t, id FROM LOG GROUP BY ALL) WHERE t > now() + to_days((random() * 9)::INT)",
        "FROM (SELECT time_bucket(to_hours(1 + (random() * 9)::INT), time) t, id FROM LOG GROUP BY ALL) "
        "WHERE t > '2030-01-01'",
        "FROM (SELECT time AS t, id FROM LOG GROUP BY ALL) WHERE t > '2030-01-01' USING SAMPLE 5",
    ],
)
def test_what_is_random_is_not_drawn_twice(query):
    assert rows_used(query) == (len(whole(PEERS, "a")),) * 2
    assert planned(query.replace("LOG", LOG)).finish.count("random()") == query.count("random()")
