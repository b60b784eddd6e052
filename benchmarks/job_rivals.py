"""The work of jobs.py in other tools, each on every core: `python job_rivals.py NAME INPUT OUTPUT [MORE]`."""

import os
import sys
import time
from collections import Counter
from operator import add

# Daft would report its use over the network.
os.environ |= {"DO_NOT_TRACK": "true", "SCARF_NO_ANALYTICS": "true", "DAFT_ANALYTICS_ENABLED": "0"}
_AS_TEXT = "FORMAT csv, HEADER false, DELIMITER e'\\t', QUOTE '', ESCAPE ''"


def _spark():
    from pyspark.sql import SparkSession

    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    cores = os.cpu_count()
    return (
        SparkSession.builder.master(f"local[{cores}]")
        .config("spark.ui.enabled", "false")
        .config("spark.driver.memory", "4g")
        .config("spark.sql.shuffle.partitions", 2 * cores)
        .getOrCreate()
    )


def _twice_in_spark(work):
    """Run the work in a new session and then again, and print the seconds of the second time."""

    def run(source, target, *more):
        import shutil

        work(spark := _spark(), source, target, *more)
        began = time.perf_counter()
        shutil.rmtree(target)
        work(spark, source, target, *more)
        print(time.perf_counter() - began)

    return run


def _part(target):
    os.mkdir(target)
    return f"{target}/part-0"


def _write_pairs(pairs, target):
    with open(_part(target), "w") as file:
        file.writelines(f"{key}\t{value}\n" for key, value in pairs)


def _write_polars(frame, target):
    frame.sink_csv(_part(target), separator="\t", include_header=False, quote_style="never")


@_twice_in_spark
def count_spark(spark, source, target):
    words = spark.sparkContext.textFile(source).flatMap(str.split)
    counts = words.map(lambda word: (word, 1)).reduceByKey(add)
    counts.map(lambda pair: f"{pair[0]}\t{pair[1]}").saveAsTextFile(target)


def pipe_pyspark(source, target, mapper, reducer):
    lines = _spark().sparkContext.textFile(source).pipe(mapper, dict(os.environ), checkCode=True)
    pairs = lines.map(lambda line: tuple(line.split("\t", 1)))
    in_order = pairs.repartitionAndSortWithinPartitions(os.cpu_count()).map("\t".join)
    in_order.pipe(reducer, dict(os.environ), checkCode=True).saveAsTextFile(target)


def _count_partition(lines):
    return Counter("".join(lines).split())


def _add_up(parts):
    total = Counter()
    for part in parts:
        total.update(part)
    return total


def count_dask(source, target):
    """A `Counter` for each partition is a little quicker than `frequencies`."""
    import dask.bag

    lines = dask.bag.read_text(source, blocksize="32MiB")
    _write_pairs(lines.reduction(_count_partition, _add_up).compute().items(), target)


def count_daft(source, target):
    import daft

    word = daft.col("word")
    words = daft.read_text(source).select(daft.col("text").replace("\t", " ").split(" ").alias("word"))
    counts = words.explode(word).where(word != "").groupby(word).agg(word.count().alias("count"))
    _write_pairs(zip(*counts.to_pydict().values(), strict=True), target)


def count_polars(source, target):
    import polars as pl

    lines = pl.scan_lines(source)
    words = lines.select(word=pl.col("line").str.replace_all("\t", " ", literal=True).str.split(" "))
    _write_polars(words.explode("word").filter(pl.col("word") != "").group_by("word").len(), target)


def count_duckdb(source, target):
    import duckdb

    lines = f"""read_csv('{source}', columns={{'line': 'VARCHAR'}}, delim=e'\\x01', quote='', escape='',
                         header=false, auto_detect=false)"""
    words = f"SELECT unnest(string_split(replace(line, chr(9), ' '), ' ')) AS word FROM {lines}"
    counts = f"SELECT word, count(*) FROM ({words}) WHERE word <> '' GROUP BY word"
    duckdb.sql(f"COPY ({counts}) TO '{_part(target)}' ({_AS_TEXT})")


def count_mrjob(source, target):
    from mrjob.job import MRJob
    from mrjob.protocol import TextProtocol

    class Count(MRJob):
        OUTPUT_PROTOCOL = TextProtocol

        def mapper(self, _, line):
            for word in line.split():
                yield word, 1

        def combiner(self, word, counts):
            yield word, sum(counts)

        def reducer(self, word, counts):
            yield word, str(sum(counts))

    with Count(["-r", "inline", "--no-conf", "-q", "--output-dir", target, source]).make_runner() as runner:
        runner.run()


@_twice_in_spark
def join_spark(spark, orders, target, customers):
    """Only the columns that the join uses are read, since each costs Spark a trip to Python."""
    left = spark.read.parquet(orders).select("customer", "product", "cents").rdd
    right = spark.read.csv(customers, header=True).rdd.map(lambda row: (int(row[0]), row[2]))
    joined = left.map(lambda row: (row[0], (row[1], row[2]))).join(right)
    totals = joined.map(lambda pair: ((pair[1][1], pair[1][0][0]), pair[1][0][1])).reduceByKey(add)
    rows = totals.map(lambda pair: (*pair[0], pair[1])).toDF("country string, product string, cents long")
    rows.write.partitionBy("country").parquet(target)


@_twice_in_spark
def join_spark_sql(spark, orders, target, customers):
    right = spark.read.csv(customers, "customer long, name string, country string", header=True)
    totals = spark.read.parquet(orders).join(right, "customer").groupBy("country", "product").sum("cents")
    totals.withColumnRenamed("sum(cents)", "cents").write.partitionBy("country").parquet(target)


def join_dask(orders, target, customers):
    import dask.dataframe as dd

    joined = dd.read_parquet(orders).merge(dd.read_csv(customers), on="customer")
    totals = joined.groupby(["country", "product"])["cents"].sum().reset_index()
    totals.to_parquet(target, partition_on="country", write_index=False)


def join_daft(orders, target, customers):
    import daft

    joined = daft.read_parquet(orders).join(daft.read_csv(customers), on="customer")
    joined.groupby("country", "product").sum("cents").write_parquet(target, partition_cols=["country"])


def join_polars(orders, target, customers):
    import polars as pl

    joined = pl.scan_parquet(orders).join(pl.scan_csv(customers), on="customer")
    totals = joined.group_by("country", "product").agg(pl.sum("cents"))
    totals.sink_parquet(pl.PartitionBy(target, key="country"), mkdir=True)


def sum_duckdb(source, target):
    import duckdb

    duckdb.sql(
        f"COPY (SELECT city, sum(cents) FROM '{source}' GROUP BY city) TO '{_part(target)}' ({_AS_TEXT})"
    )


def sum_polars(source, target):
    import polars as pl

    scan = {"csv": pl.scan_csv, "jsonl": pl.scan_ndjson, "parquet": pl.scan_parquet}[source.split(".")[-1]]
    _write_polars(scan(source).group_by("city").agg(pl.sum("cents")), target)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
