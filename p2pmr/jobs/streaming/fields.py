"""Hadoop's rules for keys, as pure functions over arrays of byte strings: cutting, hashing and ordering."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from p2pmr.jobs.shuffle import sorting
from p2pmr.jobs.shuffle.sorting import Integers
from p2pmr.jobs.streaming.job_config import Cut, KeepingCut, KeyRange

Hashes = npt.NDArray[np.uint32]

_INVERSE_OF_31 = pow(31, -1, 1 << 32)
_NUMBER = re.compile(rb"(-?)0*(\d*)(?:\.(\d*))?")
_INVERTED = bytes(range(255, -1, -1))
# Java replaces an encoded surrogate with one character, where Python would with three.
_SURROGATE = re.compile(rb"\xed[\xa0-\xbf][\x80-\xbf]?")


class _Fields:
    """Where the fields of each row lie in the bytes of the whole array."""

    def __init__(self, rows: pa.Array, separator: bytes, most_splits: int) -> None:
        offsets, self.data = sorting.parts(rows)
        self.starts, self.ends = offsets[:-1], offsets[1:]
        pieces = pc.split_pattern(rows, separator, max_splits=most_splits)
        self._firsts = np.from_dlpack(pieces.offsets).astype(np.int64)
        self._edges, self._width = sorting.parts(pieces.values)[0], len(separator)

    def span(self, number: int) -> tuple[Integers, Integers]:
        """Return the start and end of a field. Both are the row's end where it has too few."""
        wanted, last = self._firsts[:-1] + number - 1, self._firsts[1:] - 1
        piece = np.minimum(wanted, last)
        separators = (piece - np.arange(len(piece))) * self._width
        starts = np.where(wanted > last, self.ends, self._edges[piece] + separators)
        return starts, self._edges[piece + 1] + separators

    def of_range(self, wanted: KeyRange) -> tuple[Integers, Integers]:
        """Return the start and end of a key range.

        As in Hadoop, characters count on past a field's end. A missing range starts at the row's end.
        """
        starts, ends = (
            np.minimum(self.span(wanted.first_field)[0] + wanted.first_char - 1, self.ends),
            self.ends,
        )
        if wanted.last_field:
            start, end = self.span(wanted.last_field)
            ends = np.minimum(start + wanted.last_char, ends) if wanted.last_char else end
        return starts, np.maximum(starts, ends)

    def text(self, starts: Integers, ends: Integers) -> pa.Array:
        with_gaps = sorting.from_parts(np.column_stack([starts, ends]).ravel(), self.data)
        return sorting.take(with_gaps, np.arange(0, 2 * len(starts), 2))


def cut(lines: pa.Array, rule: Cut) -> tuple[pa.Array, pa.Array]:
    """Return the keys and values of lines that end in a line feed. One with too few separators is all key."""
    fields = _Fields(lines, rule.separator, rule.fields)
    ends = fields.ends - 1
    key_ends = np.minimum(fields.span(rule.fields)[1], ends)
    value_starts = (
        key_ends if isinstance(rule, KeepingCut) else np.minimum(key_ends + len(rule.separator), ends)
    )
    return fields.text(fields.starts, key_ends), fields.text(value_starts, ends)


def hash_partitions(keys: pa.Array, count: int) -> Integers:
    """Return the partitions that Hadoop's HashPartitioner gives keys of the class Text."""
    offsets, data = sorting.parts(keys)
    return _partitions(_hashed(data.view(np.int8), [(offsets[:-1], offsets[1:])], 1), count)


def field_partitions(keys: pa.Array, ranges: Sequence[KeyRange], separator: bytes, count: int) -> Integers:
    """Return the partitions that KeyFieldBasedPartitioner gives, which sees a key as a Java string."""
    if sorting.parts(keys)[1].max(initial=0) >= 0x80:
        codec = "utf-8" if ranges else "utf-16-le"
        texts = (_SURROGATE.sub(b"\xff", key).decode(errors="replace") for key in keys.to_pylist())
        keys = sorting.binary([text.encode(codec) for text in texts])
        if not ranges:
            offsets, data = sorting.parts(keys)
            return _partitions(_hashed(data.view("<u2"), [(offsets[:-1] // 2, offsets[1:] // 2)], 0), count)
    ranges = ranges or [KeyRange()]
    fields = _fields_for(keys, ranges, separator)
    return _partitions(_hashed(fields.data.view(np.int8), list(map(fields.of_range, ranges)), 0), count)


def _fields_for(keys: pa.Array, ranges: Sequence[KeyRange], separator: bytes) -> _Fields:
    return _Fields(keys, separator, max(max(each.first_field, each.last_field) for each in ranges))


def _hashed(units: npt.NDArray[Any], spans: Sequence[tuple[Integers, Integers]], first: int) -> Hashes:
    """Return `h = 31 * h + unit` over each row's spans. 31 has an inverse, so one running sum serves all
    rows.
    """
    sums = _powers(_INVERSE_OF_31, len(units))
    sums[0] = 0
    np.multiply(sums[1:], units, out=sums[1:], dtype=np.uint32, casting="unsafe")
    np.cumsum(sums, out=sums)
    powers = _powers(31, len(units))
    hashes = np.full(len(spans[0][0]), first, np.uint32)
    for starts, ends in spans:
        hashes = hashes * powers[ends - starts] + (sums[ends] - sums[starts]) * powers[ends]
    return hashes


def _powers(base: int, highest: int) -> Hashes:
    powers = np.full(highest + 1, base, np.uint32)
    powers[0] = 1
    np.cumprod(powers, out=powers)
    return powers


def _partitions(hashes: Hashes, count: int) -> Integers:
    return (hashes & np.uint32(0x7FFFFFFF)).astype(np.int64) % count


def sort_bytes(keys: pa.Array, ranges: Sequence[KeyRange], separator: bytes) -> pa.Array:
    """Return bytes whose order is that of KeyFieldBasedComparator."""
    fields, columns = _fields_for(keys, ranges, separator), []
    for each in ranges:
        starts, ends = fields.of_range(each)
        text = fields.text(starts, ends)
        is_present = sorting.from_parts(np.arange(len(keys) + 1), (starts < fields.ends).astype(np.uint8))
        column = sorting.joined(is_present, _numbers(text) if each.numeric else terminated(text))
        if each.reverse:
            offsets, data = sorting.parts(column)
            column = sorting.from_parts(offsets, ~data)
        columns.append(column)
    return sorting.joined(*columns)


def terminated(texts: pa.Array) -> pa.Array:
    """Return texts that sort in the same order, of which none starts another, so that more may follow."""
    return sorting.joined(pc.replace_substring(texts, b"\0", b"\0\1"), b"\0\0")


def _numbers(texts: pa.Array) -> pa.Array:
    encoded = texts.dictionary_encode()
    return sorting.binary(list(map(_number, encoded.dictionary.to_pylist()))).take(encoded.indices)


def _number(text: bytes) -> bytes:
    match = _NUMBER.match(text)
    assert match
    minus, whole, fraction = match.groups(b"")
    if not (digits := whole + fraction.rstrip(b"0")):
        return b"\1"
    size = len(whole).to_bytes(4) + digits + b"\0"
    return b"\0" + size.translate(_INVERTED) if minus else b"\2" + size
