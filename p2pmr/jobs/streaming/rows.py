"""Turns a script's lines into rows of the shuffle and back.

Equal lines travel as one row with a count, which suits counting jobs.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from p2pmr.jobs.shuffle import sorting
from p2pmr.jobs.shuffle.segments import SORT
from p2pmr.jobs.shuffle.sorting import Integers
from p2pmr.jobs.streaming import fields
from p2pmr.jobs.streaming.job_config import Cut, JobConfig

_SAMPLE_LINES = 4096
_HASHED_LINE_BYTES = 64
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


def parsed(texts: Iterable[bytes], rule: Cut) -> Iterator[Records]:
    """Yield a record for each line, in order."""
    for lines in map(_ended_lines, texts):
        yield from _cut(lines, np.ones(len(lines), np.int64), rule)


def tallied(texts: Iterable[bytes], rule: Cut, room: int) -> Iterator[Records]:
    """Yield records with a count for equal lines, in no set order.

    Equal lines are counted within each text, which is quick while that fits the processor's cache, and then
    among as many texts as `room` bytes allow.
    """
    held: list[pa.StructArray] = []
    size = 0
    for lines in map(_ended_lines, texts):
        if not _repeats(lines):
            yield from _cut(lines, np.ones(len(lines), np.int64), rule)
            continue
        held.append(tally := lines.value_counts())
        if (size := size + 3 * tally.nbytes + _HASHED_LINE_BYTES * len(tally)) > room:
            yield from _cut(*_summed(held), rule)
            held, size = [], 0
    if held:
        yield from _cut(*_summed(held), rule)


def tallied_in_order(texts: Iterable[bytes], rule: Cut) -> Iterator[Records]:
    """Yield records in which each key's values keep their order.

    Equal lines are counted within a text if none of its keys has two different values.
    """
    for lines in map(_ended_lines, texts):
        if len(lines) and _repeats(lines):
            distinct, counts = lines.value_counts().flatten()
            keys, values = fields.cut(distinct, rule)
            if len(keys.unique()) == len(keys):
                yield Records(keys, values, np.from_dlpack(counts).view(np.int64))
                continue
        yield from _cut(lines, np.ones(len(lines), np.int64), rule)


def _repeats(lines: pa.Array) -> bool:
    """Say whether enough of the first lines are equal to make counting them worth while."""
    sample = lines[:_SAMPLE_LINES]
    return len(sample.unique()) <= 0.8 * len(sample)


def _ended_lines(text: bytes) -> pa.Array:
    """Return the lines with their line feeds, so that the text need not be copied."""
    return sorting.from_parts(np.append(0, np.flatnonzero(np.frombuffer(text, np.uint8) == 10) + 1), text)


def _summed(tallies: list[pa.StructArray]) -> tuple[pa.Array, Integers]:
    """Return the distinct lines and their total counts.

    A very common line keeps its several rows, since a row becomes text all at once.
    """
    lines, counts = pa.concat_arrays(tallies).flatten()
    # `aggregation.by_key` takes five times as long on byte strings like these, and 50 ms to import.
    encoded, counts = lines.dictionary_encode(), np.from_dlpack(counts)
    distinct, places = encoded.dictionary, np.from_dlpack(encoded.indices).view(np.int32)
    totals = np.bincount(places, counts).astype(np.int64)
    is_common = totals * np.diff(sorting.parts(distinct)[0]) > _TEXT_BYTES
    rare, common = np.flatnonzero(~is_common), np.flatnonzero(is_common[places])
    return sorting.take(distinct, np.append(rare, places[common])), np.append(totals[rare], counts[common])


def _cut(ended: pa.Array, counts: Integers, rule: Cut) -> Iterator[Records]:
    for start in range(0, len(ended), _CUT_LINES):
        some = slice(start, start + _CUT_LINES)
        yield Records(*fields.cut(ended[some], rule), counts[some])


def partitions(keys: pa.Array, config: JobConfig, count: int) -> Integers:
    if count == 1:
        return np.zeros(len(keys), np.int64)
    if config.partitioner == "hash":
        return fields.hash_partitions(keys, count)
    return fields.field_partitions(keys, config.partition_by, config.field_separator, count)


def to_table(records: Records, config: JobConfig) -> pa.Table:
    keys, values, counts = records
    order = [fields.sort_bytes(keys, config.sort_by, config.field_separator)] if config.sort_by else []
    if config.sort_by and not config.aggregate:
        order.append(keys)  # among keys that tie, a reducer must still find equal ones side by side
    if config.aggregate:
        # With equal values, and a histogram's equal items, side by side, no aggregate has to remember them.
        items = pc.replace_substring_regex(values, r"\t[^\t]*$", "")
        order += [fields.terminated(keys), fields.terminated(items), values]
    columns = {SORT: sorting.joined(*order), "key": keys} if order else {SORT: keys}
    return pa.table({**columns, "value": values, "count": sorting.integers(counts)})


def from_table(table: pa.Table) -> Records:
    keys = table["key" if "key" in table.column_names else SORT]
    counts = np.from_dlpack(sorting.whole(table["count"])).view(np.int64)
    return Records(sorting.whole(keys), sorting.whole(table["value"]), counts)


def as_text(batches: Iterable[Records], separator: bytes | None) -> Iterator[bytes]:
    """Yield lines of key, separator and value, in pieces of bounded size. With None, lines are only keys."""
    if separator is None:
        separator = b""
        batches = (Records(keys, pc.binary_slice(values, 0, 0), counts) for keys, values, counts in batches)
    for keys, values, counts in batches:
        lengths = np.diff(sorting.parts(keys)[0] + sorting.parts(values)[0]) + len(separator) + 1
        sizes = np.append(0, np.cumsum(lengths * counts))
        for start, end in pairwise(sorting.cuts(sizes, _TEXT_BYTES)):
            some = sorting.joined(keys[start:end], separator, values[start:end], b"\n")
            if counts[start:end].max() > 1:
                some = pc.binary_repeat(some, sorting.integers(counts[start:end]))
            yield sorting.parts(some)[1].tobytes()
