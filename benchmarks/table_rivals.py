"""The work of job_tables.py in PySpark and DuckDB: python table_rivals.py NAME ORDERS CUSTOMERS TARGET."""

import csv
import sys
import time
from operator import add

from jobs_others import _spark

REPARTITION = "SELECT *, cents * quantity AS total FROM {} WHERE quantity > 1"


def _write_totals(pairs, target):
    rows = pairs.reduceByKey(add).map(lambda pair: (*pair[0], pair[1]))
    rows.toDF("country string, product string, cents long").write.partitionBy("country").parquet(target)


def shuffle_join(orders, customers, target):
    read = _spark().read
    left = read.parquet(orders).rdd.map(lambda row: (row.customer, (row.product, row.cents)))
    right = read.csv(customers, header=True).rdd.map(lambda row: (int(row.customer), row.country))
    _write_totals(left.join(right).map(lambda pair: ((pair[1][1], pair[1][0][0]), pair[1][0][1])), target)


def lookup_join(orders, customers, target):
    spark = _spark()
    with open(customers) as file:
        found = spark.sparkContext.broadcast(
            {int(row["customer"]): row["country"] for row in csv.DictReader(file)}
        )
    rows = spark.read.parquet(orders).rdd
    _write_totals(rows.map(lambda row: ((found.value[row.customer], row.product), row.cents)), target)


def spark_sql(orders, _, target):
    """Prints its seconds after the session has started."""
    spark, began = _spark(), time.perf_counter()
    spark.sql(REPARTITION.format(f"parquet.`{orders}`")).write.partitionBy("region").parquet(target)
    print(time.perf_counter() - began)


def duckdb(orders, _, target):
    import duckdb

    duckdb.sql(
        f"COPY ({REPARTITION.format(repr(orders))}) TO '{target}' (FORMAT parquet, PARTITION_BY region)"
    )


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
