"""Records as rows of the shuffle. Equal lines travel as one row with a count, which suits counting jobs."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from p2pmr.bulk import sorting
from p2pmr.bulk.segments import SORT
from p2pmr.bulk.sorting import Integers
from p2pmr.files.arrow import split_lines
from p2pmr.streaming import fields
from p2pmr.streaming.recipe import Cut, Recipe

_SAMPLE_LINES = 4096
_TEXT_BYTES = 1 << 20
_CUT_LINES = 1 << 15
"""Cutting and ordering take some 200 bytes for each line, however short it is."""


class Records(NamedTuple):
    keys: pa.Array
    values: pa.Array
    counts: Integers

    @property
    def total(self) -> int:
        return int(self.counts.sum())


def once_each(keys: pa.Array, values: pa.Array) -> Records:
    return Records(keys, values, np.ones(len(keys), np.int64))


def lines_of(text: bytes) -> pa.Array:
    return split_lines(text).cast(pa.large_binary())


def parsed(texts: Iterable[bytes], rule: Cut, *, in_order: bool) -> Iterator[Records]:
    for lines in map(split_lines, texts):
        sample, counts = lines[:_SAMPLE_LINES], None
        if not in_order and len(sample.unique()) <= 0.8 * len(sample):
            lines, tally = lines.value_counts().flatten()
            counts = np.from_dlpack(tally).view(np.int64)
        for start in range(0, len(lines), _CUT_LINES):
            some = slice(start, start + _CUT_LINES)
            keys, values = fields.cut(lines[some].cast(pa.large_binary()), rule)
            yield once_each(keys, values) if counts is None else Records(keys, values, counts[some])


def partitions(keys: pa.Array, recipe: Recipe, count: int) -> Integers:
    if count == 1:
        return np.zeros(len(keys), np.int64)
    if recipe.partitioner == "hash":
        return fields.hash_partitions(keys, count)
    return fields.field_partitions(keys, recipe.partition_by, recipe.field_separator, count)


def to_table(records: Records, recipe: Recipe) -> pa.Table:
    keys, values, counts = records
    order = [fields.sort_bytes(keys, recipe.sort_by, recipe.field_separator)] if recipe.sort_by else []
    if recipe.sort_by and not recipe.aggregate:
        order.append(keys)  # among keys that tie, a reducer must still find equal ones side by side
    if recipe.aggregate:
        # With equal values, and a histogram's equal items, side by side, no aggregate has to remember them.
        items = pc.replace_substring_regex(values, r"\t[^\t]*$", "")
        order += [fields.terminated(keys), fields.terminated(items), values]
    columns = {SORT: sorting.joined(*order), "key": keys} if order else {SORT: keys}
    return pa.table({**columns, "value": values, "count": sorting.integers(counts)})


def from_table(table: pa.Table) -> Records:
    keys = table["key" if "key" in table.column_names else SORT]
    counts = np.from_dlpack(sorting.whole(table["count"])).view(np.int64)
    return Records(sorting.whole(keys), sorting.whole(table["value"]), counts)


def as_text(batches: Iterable[Records], separator: bytes) -> Iterator[bytes]:
    """Lines of key, separator and value, in pieces of bounded size."""
    for keys, values, counts in batches:
        lengths = np.diff(sorting.parts(keys)[0] + sorting.parts(values)[0]) + len(separator) + 1
        sizes = np.append(0, np.cumsum(lengths * counts))
        for start, end in pairwise(sorting.cuts(sizes, _TEXT_BYTES)):
            some = sorting.joined(keys[start:end], separator, values[start:end], b"\n")
            if counts[start:end].max() > 1:
                some = pc.binary_repeat(some, sorting.integers(counts[start:end]))
            yield sorting.parts(some)[1].tobytes()
