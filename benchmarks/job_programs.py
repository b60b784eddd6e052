"""The jobs of jobs.py, as a user would write them."""

import csv
import zlib

import p2pmr


class Totals(p2pmr.Job):
    def add(self, key, cents):
        yield key, sum(cents)

    def row(self, key, cents):
        yield {"country": key[0], "product": key[1], "cents": sum(cents)}


class ShuffleJoin(Totals):
    input_format = "auto"

    def steps(self):
        return [
            p2pmr.Step(mapper=self.tag, reducer=self.join),
            p2pmr.Step(combiner=self.add, reducer=self.row),
        ]

    def tag(self, _, row):
        if self.source.endswith(".csv"):
            yield int(row["customer"]), row["country"]
        else:
            yield row["customer"], (row["product"], row["cents"])

    def join(self, _, values):
        values = list(values)
        for country in [value for value in values if isinstance(value, str)]:
            for value in values:
                if not isinstance(value, str):
                    yield (country, value[0]), value[1]


class LookupJoin(Totals):
    input_format = "parquet"

    def steps(self):
        return [p2pmr.Step(mapper_init=self.load, mapper=self.look_up, combiner=self.add, reducer=self.row)]

    def load(self):
        with open(self.side_file("customers.csv")) as file:
            self.countries = {int(row["customer"]): row["country"] for row in csv.DictReader(file)}

    def look_up(self, _, row):
        yield (self.countries[row["customer"]], row["product"]), row["cents"]


class Revenue(p2pmr.Job):
    input_format = "auto"
    aggregate = "sum"

    def batch_mapper(self, batch):
        yield batch["city"], batch["cents"].cast("int64")


class OneKey(p2pmr.Job):
    def mapper(self, _, line):
        yield "all", line

    def reducer(self, key, lines):
        yield key, sum(zlib.crc32(line.encode()) for line in lines)
