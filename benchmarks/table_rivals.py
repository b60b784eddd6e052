"""The work of job_tables.py in PySpark and DuckDB: python table_rivals.py NAME ORDERS CUSTOMERS TARGET."""

import csv
import sys
import tempfile
import time
from operator import add

from jobs_others import _spark

REPARTITION = "SELECT *, cents * quantity AS total FROM {} WHERE quantity > 1"


def _write_totals(pairs, target):
    rows = pairs.reduceByKey(add).map(lambda pair: (*pair[0], pair[1]))
    rows.toDF("country string, product string, cents long").write.partitionBy("country").parquet(target)


def _orders(spark, path):
    """Only the columns that the joins use, since each costs Spark a trip to Python."""
    return spark.read.parquet(path).select("customer", "product", "cents").rdd


def shuffle_join(orders, customers, target):
    spark = _spark()
    left = _orders(spark, orders).map(lambda row: (row[0], (row[1], row[2])))
    right = spark.read.csv(customers, header=True).rdd.map(lambda row: (int(row[0]), row[2]))
    _write_totals(left.join(right).map(lambda pair: ((pair[1][1], pair[1][0][0]), pair[1][0][1])), target)


def lookup_join(orders, customers, target):
    spark = _spark()
    with open(customers) as file:
        found = spark.sparkContext.broadcast(
            {int(row["customer"]): row["country"] for row in csv.DictReader(file)}
        )
    _write_totals(_orders(spark, orders).map(lambda row: ((found.value[row[0]], row[1]), row[2])), target)


def spark_sql(orders, _, target):
    """Prints its seconds after the session has started, and has loaded its classes on a few rows."""
    spark, query = _spark(), REPARTITION.format(f"parquet.`{orders}`")
    with tempfile.TemporaryDirectory() as folder:
        spark.sql(query).limit(1000).write.partitionBy("region").parquet(f"{folder}/out")
    began = time.perf_counter()
    spark.sql(query).write.partitionBy("region").parquet(target)
    print(time.perf_counter() - began)


def duckdb(orders, _, target):
    import duckdb

    duckdb.sql(
        f"COPY ({REPARTITION.format(repr(orders))}) TO '{target}' (FORMAT parquet, PARTITION_BY region)"
    )


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
