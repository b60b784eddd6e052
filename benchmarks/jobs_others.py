"""The same work in other tools: `python jobs_others.py NAME INPUT OUTPUT_FOLDER`. Each uses every core."""

import os
import sys
from collections import Counter
from operator import add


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


def count_pyspark_rdd(source, target):
    words = _spark().sparkContext.textFile(source).flatMap(str.split)
    counts = words.map(lambda word: (word, 1)).reduceByKey(add)
    counts.map(lambda pair: f"{pair[0]}\t{pair[1]}").saveAsTextFile(target)


def pipe_pyspark(source, target, mapper, reducer):
    lines = _spark().sparkContext.textFile(source).pipe(mapper, dict(os.environ), checkCode=True)
    pairs = lines.map(lambda line: tuple(line.split("\t", 1)))
    in_order = pairs.repartitionAndSortWithinPartitions(os.cpu_count()).map("\t".join)
    in_order.pipe(reducer, dict(os.environ), checkCode=True).saveAsTextFile(target)


def count_spark_sql(source, target):
    from pyspark.sql import functions as f

    words = _spark().read.text(source).select(f.explode(f.split("value", r"\s+")).alias("word"))
    counts = words.where("word <> ''").groupBy("word").count()
    counts.select(f.concat_ws("\t", "word", "count")).write.text(target)


def sort_spark_sql(source, target):
    _spark().read.text(source).sort("value").write.text(target)


def _write_counts(pairs, target):
    os.mkdir(target)
    with open(f"{target}/part-0", "w") as file:
        file.writelines(f"{word}\t{count}\n" for word, count in pairs)


def count_dask_bag(source, target):
    import dask.bag

    lines = dask.bag.read_text(source, blocksize="32MiB")
    _write_counts(lines.map(str.split).flatten().frequencies().compute(), target)


def _count_partition(lines):
    return Counter("".join(lines).split())


def _add_up(parts):
    total = Counter()
    for part in parts:
        total.update(part)
    return total


def count_dask_counter(source, target):
    import dask.bag

    lines = dask.bag.read_text(source, blocksize="32MiB")
    _write_counts(lines.reduction(_count_partition, _add_up).compute().items(), target)


def _duckdb(query, source, target):
    import duckdb

    os.mkdir(target)
    lines = """read_csv(?, columns={'line': 'VARCHAR'}, delim=e'\\x01', quote='', escape='',
                        header=false, auto_detect=false)"""
    options = "FORMAT csv, HEADER false, DELIMITER e'\\t', QUOTE '', ESCAPE ''"
    duckdb.execute(f"COPY ({query.format(lines=lines)}) TO '{target}/part-0' ({options})", [source])


def count_duckdb(source, target):
    words = "SELECT unnest(string_split(replace(line, chr(9), ' '), ' ')) AS word FROM {lines}"
    _duckdb(f"SELECT word, count(*) FROM ({words}) WHERE word <> '' GROUP BY word", source, target)


def sort_duckdb(source, target):
    _duckdb("SELECT line FROM {lines} ORDER BY line", source, target)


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


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
