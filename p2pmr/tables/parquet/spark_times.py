"""Reads the ways in which Spark and Hive store times that Arrow does not know: INT96, an old calendar."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.parquet as pq

from p2pmr.tables.parquet.leaves import leaves, with_leaves
from p2pmr.values import times

Ticks = npt.NDArray[np.int64]

_FIRST_GREGORIAN_DAY = -141_427
_FIRST_JULIAN_DAY = -2_440_588 * 86_400_000_000
_READ_AS_UNSIGNED = (2**32 * 86_400_000_000 + 2**64 // 1000) % 2**64
"""What Arrow adds to a negative day and negative nanoseconds. Spark's overflow after the year 287,000."""
_SECONDS_TO_1900 = -2_208_988_800
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def with_durations(schema: pa.Schema) -> pa.Schema:
    """Return a file's schema with a duration for each of Spark's intervals of days to seconds."""
    with suppress(ValueError, LookupError, TypeError):  # other writers have no such note
        for noted in json.loads(schema.metadata[b"org.apache.spark.sql.parquet.row.metadata"])["fields"]:
            place = schema.get_field_index(noted["name"])
            if (
                re.match("interval [dhs]|interval minute", str(noted["type"]))
                and schema.types[place] == pa.int64()
            ):
                schema = schema.set(place, schema.field(place).with_type(pa.duration("us")))
    return schema


def with_nanoseconds(coarse: pa.RecordBatch, fine: pa.RecordBatch) -> pa.RecordBatch:
    """Return a batch whose INT96 times were read in microseconds, with nanoseconds in a column that has any.

    Arrow reads either unit in silence, though one cuts digits off and the other wraps around after 2262.
    """
    for place, field in enumerate(fine.schema):
        pairs = list(_both_units(coarse.column(place), fine.column(place)))
        if any(((ns != us * 1000) & (us < 2**63 + _FIRST_JULIAN_DAY)).any() for us, ns in pairs):
            if any((ns // 1000 != us).any() for us, ns in pairs):
                raise pa.ArrowInvalid(
                    f"the column {field.name} has both nanoseconds and times outside the years 1678 to 2261, "
                    "which no one type holds"
                )
            coarse = coarse.set_column(place, field, fine.column(place))
    return coarse


def without_overflow(batch: pa.RecordBatch, are_int96: list[bool]) -> pa.RecordBatch:
    """Return a batch in which INT96 times that Spark wrote with a negative day have their value again."""

    def corrected(array: pa.Array, is_int96: bool) -> pa.Array:
        if is_int96 and array.type.unit == "us" and (is_wrong := _ticks(array) < _FIRST_JULIAN_DAY).any():
            return _like(array, _ticks(array) - is_wrong * _READ_AS_UNSIGNED)
        return array

    return _each_leaf(batch, corrected, are_int96)


def _each_leaf(
    batch: pa.RecordBatch, change: Callable[[pa.Array, bool], pa.Array], are_int96: list[bool]
) -> pa.RecordBatch:
    flags = iter(are_int96)
    columns = [with_leaves(each, lambda leaf: change(leaf, next(flags))) for each in batch.columns]
    return pa.record_batch(columns, schema=batch.schema)


def _like(array: pa.Array, ticks: Ticks) -> pa.Array:
    return pa.array(ticks, mask=array.is_null().to_numpy(zero_copy_only=False)).view(array.type)


def _both_units(coarse: pa.Array, fine: pa.Array) -> Iterator[tuple[Ticks, Ticks]]:
    pairs = zip(leaves(coarse), leaves(fine), strict=True)
    return ((_ticks(us), _ticks(ns)) for us, ns in pairs if us.type != ns.type)


class Calendar(NamedTuple):
    """Java's old calendar, the Julian until 1582. Read as the Gregorian, its 0001-01-01 is in the year 0."""

    zone: tzinfo
    """The writer's. Java gave it today's offset before 1900, where others give the local mean time."""
    int96: bool
    """Whether INT96 times are in this calendar."""
    others: bool

    @staticmethod
    def of(footer: pq.FileMetaData) -> "Calendar | None":
        """Return the old calendar, if the footer says that the file has it."""
        notes = footer.metadata or {}
        spark = notes.get(b"org.apache.spark.version", b"9")
        everywhere = spark.startswith(b"2.") or notes.get(b"writer.date.proleptic") == b"false"
        others = everywhere or b"org.apache.spark.legacyDateTime" in notes
        int96 = everywhere or b"org.apache.spark.legacyINT96" in notes or spark.startswith(b"3.0.")
        if not (int96 or others):
            return None
        zone: tzinfo = UTC
        with suppress(ValueError):  # such as Java's Z
            zone = times.zone(notes.get(b"org.apache.spark.timeZone", b"UTC").decode())
        return Calendar(zone, int96, others)

    def corrected(self, batch: pa.RecordBatch, are_int96: list[bool]) -> pa.RecordBatch:
        """Return a batch with the dates and times that its writer meant. `are_int96` is of its leaves."""
        return _each_leaf(batch, self._leaf, are_int96)

    def _leaf(self, array: pa.Array, is_int96: bool) -> pa.Array:
        kind = array.type
        if pa.types.is_date32(kind) and self.others:
            ticks: Any = _gregorian(_ticks(array)).astype(np.int32)
        elif pa.types.is_timestamp(kind) and (self.int96 if is_int96 else self.others and kind.tz):
            seconds, rest = np.divmod(_ticks(array), _PER_SECOND[kind.unit])
            if not (is_old := seconds < _SECONDS_TO_1900).any():
                return array
            seconds[is_old] = self._instants(seconds[is_old])
            ticks = seconds * _PER_SECOND[kind.unit] + rest
        else:
            return array
        return _like(array, ticks)

    def _instants(self, seconds: Ticks) -> Ticks:
        today = datetime.now(self.zone)
        standard = (today.utcoffset() or timedelta()) - (today.dst() or timedelta())
        days, clock = np.divmod(seconds + int(standard.total_seconds()), 86_400)
        local, places = np.unique(_gregorian(days) * 86_400 + clock, return_inverse=True)
        clocks = local.clip(min=-50 * 10**9).astype("M8[s]").tolist()  # no zone changed before the year 386
        offsets = [(self.zone.utcoffset(each) or timedelta()).total_seconds() for each in clocks]
        return np.asarray((local - np.array(offsets, np.int64))[places])


def _gregorian(days: Ticks) -> Ticks:
    """Return the Gregorian days that have the year, month and day which these have in the old calendar."""
    year = (4 * (days + 719_470) + 3) // 1461  # from 1 March, so that a leap day comes last
    return np.where(days < _FIRST_GREGORIAN_DAY, days + 2 - year // 100 + year // 400, days)


def _ticks(array: pa.Array) -> Ticks:
    numbers = array.view(pa.int32() if array.type.bit_width == 32 else pa.int64())
    return np.asarray(numbers.fill_null(0).to_numpy(), np.int64)
