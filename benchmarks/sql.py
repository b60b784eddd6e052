"""A filtered GROUP BY on a running pool of two, beside warm rivals; and SQL's other figures.

python benchmarks/sql.py [--megabytes 500] [formats] [hour] [peers] [interfaces] [memory]

The requests are made up, with a fixed seed. They fill a day, and lie in the page cache. `--megabytes` is the
size of the access log, and the other formats hold the same requests.
"""

import argparse
import json
import operator
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import duckdb
import grpc
import numpy as np
import pyarrow as pa
import sql_rivals
from harness import (
    DATA,
    P2PMR,
    fair_environment,
    interleaved,
    median_seconds,
    peak_of,
    print_comparisons,
    print_table,
)
from logs import AGENTS
from sql_rivals import QUERY, Rows

import p2pmr
from p2pmr.queries.net import mapreduce_pb2 as wire
from p2pmr.queries.net import mapreduce_pb2_grpc as stubs

PEERS, MANY_PEERS, GROUPS = 2, 64, 1000
REQUESTS_PER_MEGABYTE = 6200
_LINES = """SELECT printf('%s - - [%s] "GET %s HTTP/1.1" %d %d "-" "%s" %.3f',
    client, strftime(time, '%d/%b/%Y:%H:%M:%S +0000'), path, status, bytes, agent, duration) FROM requests"""
_WRITTEN_AS = {
    ".log": f"({_LINES}) TO '{{}}' (FORMAT csv, HEADER false, QUOTE '', DELIMITER '\x01')",
    ".csv": "requests TO '{}' (FORMAT csv)",
    ".jsonl": "requests TO '{}' (FORMAT json)",
    ".parquet": "requests TO '{}' (FORMAT parquet)",
}
Comparison = tuple[str, float, str, float]


def requests_file(megabytes: float, suffix: str) -> Path:
    """A day of requests for 1,000 paths with Zipf's frequencies, of which one in 30 failed."""
    path = DATA / f"requests-{megabytes:g}{suffix}"
    if path.exists():
        return path
    count, random = int(megabytes * REQUESTS_PER_MEGABYTE), np.random.default_rng(0)
    drawn = {
        "ip": random.integers(1 << 20, size=count),
        "second": np.arange(count) * 86_400 // count,
        "item": random.zipf(1.2, count) % GROUPS,
        "status": random.choice([200, 304, 404, 500, 503], count, p=[0.8, 0.1, 0.067, 0.022, 0.011]),
        "bytes": random.lognormal(8, 2, count).astype(int),
        "agent": random.integers(len(AGENTS), size=count),
        "duration": random.lognormal(-3, 1, count).round(3),
    }
    DATA.mkdir(exist_ok=True)
    with duckdb.connect() as database:
        database.sql("SET enable_progress_bar = false")
        database.register("drawn", pa.table(drawn))
        database.sql(f"""CREATE VIEW requests AS SELECT
            printf('10.%d.%d.%d', ip >> 16, ip >> 8 & 255, ip & 255) AS client,
            TIMESTAMP '2026-03-01' + to_seconds(second) AS time, '/item/' || item AS path, status, bytes,
            {AGENTS}[agent + 1] AS agent, duration FROM drawn""")
        database.sql("COPY " + _WRITTEN_AS[suffix].replace("{}", f"{path}.part"))
    return Path(f"{path}.part").rename(path)


def table_of(file: Path) -> str:
    return f"access_log('{file}')" if file.suffix == ".log" else f"'{file}'"


def rows_of(client: p2pmr.Client, query: str) -> Rows:
    result = client.sql(query, timeout=600)
    assert not result.lines["unusable"]
    return sorted(zip(*result.value.to_pydict().values(), strict=True))


def warm_seconds(call: Callable[[], object], expected: object) -> float:
    return median_seconds(call, lambda answer: answer == expected, warm_ups=1, runs=3, seconds=1)


@contextmanager
def pool_of(size: int) -> Iterator[tuple[p2pmr.LocalPool, p2pmr.Client]]:
    with p2pmr.LocalPool(size) as pool, p2pmr.Client(pool.addresses[0]) as client:
        yield pool, client


def formats(megabytes: float, scratch: Path) -> None:
    names = {".log": "access log", ".csv": "CSV", ".jsonl": "JSON Lines", ".parquet": "Parquet"}
    rows: list[Comparison] = []
    # Spark starts first, since its fork would not survive a process that has used gRPC.
    with sql_rivals.spark_session(), pool_of(PEERS) as (_, client):
        for suffix, name in names.items():
            file = requests_file(megabytes, suffix)
            expected, query = sql_rivals.duckdb_call(file)(), QUERY.format(table_of(file))
            assert client.sql(query).lines["read"] == int(megabytes * REQUESTS_PER_MEGABYTE)
            rivals = {"DuckDB with `regexp_extract`": sql_rivals.duckdb_call}
            if suffix != ".log":
                rivals = {
                    "DuckDB": sql_rivals.duckdb_call,
                    "Spark SQL": sql_rivals.spark_call,
                    "Dask": sql_rivals.dask_call,
                }
            work = f"{name}, {file.stat().st_size / 1e6:.0f} MB"
            calls = {"p2pmr": partial(rows_of, client, query)}
            calls |= {rival: call(file) for rival, call in rivals.items()}
            assert all(call() == expected for call in calls.values())  # and now each is warm
            turn = partial(median_seconds, check=partial(operator.eq, expected), seconds=0.5)
            times = interleaved({name: partial(turn, call) for name, call in calls.items()})
            rows += [(work, times["p2pmr"], rival, times[rival]) for rival in rivals]
    print_comparisons(rows)


def hour(megabytes: float, scratch: Path) -> None:
    log = Path(shutil.copy(requests_file(megabytes, ".log"), scratch))
    since = "time >= '2026-03-01 23:00:00Z'"
    with duckdb.connect() as database:
        database.sql("SET TimeZone = 'UTC'")
        in_hour = f"(FROM '{requests_file(megabytes, '.parquet')}' WHERE {since})"
        expected = sorted(database.sql(QUERY.format(in_hour)).fetchall())
    query = QUERY.format(table_of(log))
    with pool_of(PEERS) as (_, client):

        def last_hour() -> Rows:
            return rows_of(client, query.replace("WHERE", f"WHERE {since} AND"))

        def after_append() -> Rows:
            with log.open("a") as file:
                file.write('10.0.0.1 - - [01/Mar/2026:23:59:59 +0000] "GET / HTTP/1.1" 200 1 "-" "-" 0.001\n')
            return last_hour()

        whole = warm_seconds(lambda: rows_of(client, query), rows_of(client, query))
        works = {
            "the last hour of a day's log, asked again": last_hour,
            "after the log has grown": after_append,
        }
        rows = [
            (work, warm_seconds(call, expected), "p2pmr's full scan", whole) for work, call in works.items()
        ]
    log.unlink()
    print_comparisons(rows)


def peers(megabytes: float, scratch: Path) -> None:
    """Each peer has a five-hundredth of the log to read."""
    log = requests_file(megabytes * MANY_PEERS / 500, ".log")
    query = f"SELECT path, count(*) AS n FROM {table_of(log)} GROUP BY path ORDER BY n DESC LIMIT 10"
    asked = {"paths": [str(log)], "format": "access", "column": "path"}
    with pool_of(MANY_PEERS) as (_, client):

        def by_top() -> Rows:
            found = client.run("top", asked, timeout=600).value["top"]
            return sorted((row["value"], row["count"]) for row in found)

        calls, answers = (by_top, lambda: rows_of(client, query)), []
        assert client.run("count").value == MANY_PEERS  # so that neither pays for opening the links
        their_first, our_first = (median_seconds(lambda c=c: answers.append(c()) or True) for c in calls)
        theirs, ours = (warm_seconds(call, answers[0]) for call in calls)
        assert answers[0] == answers[1]
    print_comparisons(
        [
            (f"{MANY_PEERS} peers, {GROUPS:,} groups", ours, "p2pmr's `top`", theirs),
            ("the first such query on the pool", our_first, "p2pmr's first `top`", their_first),
        ]
    )


def interfaces(megabytes: float, scratch: Path) -> None:
    pem = [(scratch / "pem" / name).read_bytes() for name in ("ca.pem", "client.key", "client.pem")]
    credentials, authority = grpc.ssl_channel_credentials(*pem), [("grpc.ssl_target_name_override", "p2pmr")]
    rows = []
    with (
        pool_of(PEERS) as (pool, client),
        grpc.secure_channel(pool.addresses[0], credentials, authority) as rpc,
    ):

        def by_start(query: str) -> Rows:
            asked = wire.StartRequest(task_name="sql", map_arg_json=json.dumps({"query": query}))
            return sorted(map(tuple, json.loads(stubs.MapReduceStub(rpc).Start(asked).value_json)["rows"]))

        def by_command(query: str, *options: str) -> int:
            command = [*P2PMR, "sql", "--peer", pool.addresses[0], *options, query]
            return subprocess.run(command, capture_output=True, check=True).stdout.count(b"\n") - 1

        for size in (0.1, megabytes):
            query = QUERY.format(table_of(requests_file(size, ".log")))
            expected = rows_of(client, query)
            ways = [
                (lambda query=query: rows_of(client, query), expected),
                (lambda query=query: by_start(query), expected),
                (lambda query=query: by_command(query), len(expected)),
                (lambda query=query: by_command(query, "--format", "csv"), len(expected)),
            ]
            rows.append([f"{size:g} MB", *(warm_seconds(*way) for way in ways)])
    print_table(
        ["Access log", "`client.sql`, s", "`Start`, s", "`p2pmr sql`, s", "with `--format csv`, s"], rows
    )


def memory(megabytes: float, scratch: Path) -> None:
    def peak_mebibytes(file: Path) -> int:
        with pool_of(PEERS) as (pool, client):
            assert rows_of(client, QUERY.format(table_of(file)))
            return peak_of(pool)

    sizes = (megabytes / 5, megabytes)
    rows = [
        [suffix, *(peak_mebibytes(requests_file(size, suffix)) for size in sizes)] for suffix in _WRITTEN_AS
    ]
    print_table(
        ["Peak memory of a task's process", *(f"as a log of {size:g} MB, MiB" for size in sizes)], rows
    )


def main() -> None:
    parts = {part.__name__: part for part in (formats, hour, peers, interfaces, memory)}
    parser = argparse.ArgumentParser()
    parser.add_argument("--megabytes", type=float, default=500)
    parser.add_argument("parts", nargs="*", default=list(parts))
    given = parser.parse_args()
    with fair_environment() as scratch:
        for name in sorted(given.parts, key=list(parts).index):
            parts[name](given.megabytes, scratch)
            print(flush=True)


if __name__ == "__main__":
    main()
