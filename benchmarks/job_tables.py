"""Jobs that read and write tables, as whole commands, beside PySpark and DuckDB.

python benchmarks/job_tables.py [--rows 5000000]
"""

import argparse
import shutil
import statistics
import sys
from pathlib import Path

import duckdb
from harness import P2PMR, fair_environment, print_comparisons, time_command

HERE = Path(__file__).parent


def make_inputs(orders: Path, customers: Path, rows: int) -> None:
    """Orders of 40 products in 12 regions, and a customer for every 50 orders in one of 20 countries."""
    people = max(1, rows // 50)
    duckdb.sql(f"""COPY (
        SELECT i AS id, (hash(i, 'c') % {people})::BIGINT AS customer,
            'product ' || hash(i * 3 + 1) % 40 AS product, 'region' || hash(i * 5 + 2) % 12 AS region,
            DATE '2026-01-01' + (i * 365 // {rows})::INT AS day,
            (hash(i * 7 + 3) % 100000)::BIGINT AS cents, (1 + hash(i * 11 + 4) % 9)::BIGINT AS quantity
        FROM range({rows}) t(i)) TO '{orders}'""")
    duckdb.sql(f"""COPY (
        SELECT i AS customer, 'Customer ' || i AS name, 'country' || hash(i) % 20 AS country
        FROM range({people}) t(i)) TO '{customers}'""")


def fingerprint(query: str, columns: str) -> object:
    return duckdb.sql(f"SELECT count(*), sum(hash({columns})) FROM ({query})").fetchall()


def main(rows: int) -> None:
    with fair_environment() as scratch:
        orders, customers, target = scratch / "orders.parquet", scratch / "customers.csv", scratch / "out"
        printed = scratch / "stdout"
        make_inputs(orders, customers, rows)

        def timed(command: list[str | Path], answer: tuple[str, str], runs: int = 1) -> float:
            times = []
            for _ in range(runs):
                times.append(time_command(command, printed, runs=1))
                found = fingerprint(f"FROM '{target}/*/*.parquet'", answer[1])
                assert found == fingerprint(*answer), f"a wrong answer from {command}"
                shutil.rmtree(target)
                print(f"{times[-1]:.2f} s: {' '.join(map(str, command))}", file=sys.stderr, flush=True)
            return statistics.median(times)

        def ours(job: str, column: str, *more: str | Path) -> list[str | Path]:
            options = ["-i", orders, *more, "-o", target, "--format", "parquet", "--partition-by", column]
            return [*P2PMR, "job", "run", f"{HERE}/table_jobs.py:{job}", *options]

        def rival(name: str) -> list[str | Path]:
            return [sys.executable, HERE / "table_rivals.py", name, orders, customers, target]

        joined = f"'{orders}' JOIN '{customers}' USING (customer)"
        totals = f"SELECT country, product, sum(cents) AS cents FROM {joined} GROUP BY ALL"
        join = totals, "country, product, cents::BIGINT"
        kept = f"SELECT *, cents * quantity AS total FROM '{orders}' WHERE quantity > 1"
        copy = kept, "id, customer, product, region, day, cents, quantity, total"
        results = []
        for how, job, option, name in (
            ("through the shuffle", "ShuffleJoin", "-i", "shuffle_join"),
            ("by a lookup", "LookupJoin", "--side-file", "lookup_join"),
        ):
            work = f"join {rows:,} Parquet rows with a CSV {how}, group, partition"
            seconds = timed(ours(job, "country", option, customers), join)
            results.append((work, seconds, "PySpark RDD", timed(rival(name), join)))
        work = f"{rows:,} rows from Parquet to partitioned Parquet, in batches"
        seconds = timed(ours("Repartition", "region"), copy, runs=3)
        timed(rival("spark_sql"), copy)
        results.append((work, seconds, "Spark SQL, once started", float(printed.read_text().split()[-1])))
        results.append((work, seconds, "DuckDB", timed(rival("duckdb"), copy, runs=3)))
    print_comparisons(results)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    main(parser.parse_args().rows)
