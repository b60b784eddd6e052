"""The query of `sql.py` in other tools. Each function returns the call to time, which gives sorted rows."""

import os
from collections.abc import Callable
from pathlib import Path

Rows = list[tuple]
QUERY = "SELECT path, count(*) AS n, sum(bytes) AS sent FROM {} WHERE status >= 500 GROUP BY path"
_REQUEST = r'^\S+ \S+ \S+ \[[^\]]+\] "\S+ ([^ ?]+)\S* [^"]*" (\d+) (\d+)'


def duckdb_call(file: Path) -> Callable[[], Rows]:
    import duckdb

    table = f"'{file}'"
    if file.suffix == ".log":
        lines = f"read_csv({table}, columns={{'line': 'VARCHAR'}}, delim='\x01', quote='', auto_detect=false)"
        parts = f"SELECT regexp_extract(line, '{_REQUEST}', ['path', 'status', 'bytes']) AS r FROM {lines}"
        table = f"(SELECT r.path AS path, r.status::INT AS status, r.bytes::BIGINT AS bytes FROM ({parts}))"
    database = duckdb.connect()
    database.sql("SET enable_progress_bar = false")  # it would be printed among the figures
    return lambda: sorted(database.sql(QUERY.format(table)).fetchall())


def spark_session():
    from job_rivals import _spark

    spark = _spark()
    spark.sparkContext.setLogLevel("ERROR")
    return spark


def spark_call(file: Path) -> Callable[[], Rows]:
    """Spark infers the types once, before the timing."""
    spark = spark_session()
    kind = {".csv": "csv", ".jsonl": "json", ".parquet": "parquet"}[file.suffix]
    spark.read.load(str(file), kind, header=True, inferSchema=True).createOrReplaceTempView("requests")
    return lambda: sorted(map(tuple, spark.sql(QUERY.format("requests")).collect()))


def dask_call(file: Path) -> Callable[[], Rows]:
    import dask.dataframe as dd

    def read() -> "dd.DataFrame":
        columns = ["path", "status", "bytes"]
        if file.suffix == ".csv":
            return dd.read_csv(file, usecols=columns)
        if file.suffix == ".parquet":
            return dd.read_parquet(file, columns=columns)
        return dd.read_json(os.fspath(file), blocksize=64 << 20)  # by default it would use one core

    def run() -> Rows:
        requests = read()
        groups = requests[requests.status >= 500].groupby("path").bytes.agg(["count", "sum"])
        return sorted(groups.compute().itertuples(name=None))

    return run
