"""From files to the values that a question is about, with an account of every line that gave none."""

import re
import time
from collections.abc import Callable, Iterator
from datetime import tzinfo
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from p2pmr.builtin import conditions
from p2pmr.builtin.matching import with_strays_as_characters
from p2pmr.builtin.questions import selection, tables, times
from p2pmr.builtin.questions.records import (
    TIME_NAMES,
    AccessLog,
    JsonLines,
    Mask,
    Records,
    Rows,
    Words,
    array_of,
    mask_of,
    texts_of,
)
from p2pmr.builtin.questions.selection import THE_VALUE, WHOLE_LINE, Selection, Tally
from p2pmr.errors import BadInput
from p2pmr.files import Reader
from p2pmr.files.file import File

EXAMPLE_CHARACTERS = 200
MAX_MEASURE = 1e20

_TABLE_NAME = re.compile(r"\.[ct]sv(\.\w+){0,2}$", re.IGNORECASE)


class Picked(NamedTuple):
    path: str
    """Sure only if the question needs paths."""
    values: pa.Array
    """Strings, or for a numeric question finite doubles."""
    numbers: pa.Array
    """The measured field beside each, or None if there is none."""


class Scan:
    """One peer's pass over its files. A line is judged by format, conditions, time and value, in turn."""

    def __init__(self, args: Selection, now: float, numeric: bool, max_value_bytes: int | None) -> None:
        self._args, self._numeric, self._max_value_bytes = args, numeric, max_value_bytes
        self._conditions, self._names = args.conditions(), selection.needed(args)
        self._window, self._zone = args.window(now), times.zone_named(args.zone)
        self.tally = Tally()

    def read(self, reader: Reader, needs_paths: bool) -> Iterator[Picked]:
        args = self._args
        is_csv = args.format == "csv"  # a cell may span lines, so each file is read whole
        blocks = reader.blocks(args.paths, args.encoding, whole=is_csv, exclude=args.exclude)
        if is_csv:
            parts = (part for block in blocks for part in block.texts())
            for file, same in groupby(parts, key=lambda part: part[0].file):
                texts = (with_strays_as_characters(text) for _, text in same)
                for cells in tables.read(file.name, texts, args, self._names):
                    yield self._pick(cells, [file], np.zeros_like)
            return
        for block in blocks:
            for part in block.by_file() if needs_paths else [block]:
                files = [split.file for split, _ in part.parts]
                yield self._pick(self._records([file.name for file in files], part.text), files, part.owners)

    def _records(self, paths: list[str], text: bytes) -> Records:
        format = self._args.format
        if format is None and self._names and (path := next(filter(_TABLE_NAME.search, paths), None)):
            raise BadInput(f"{path} is named like a table: give --header or --no-header, or --format words")
        if format == "json":
            return JsonLines(text, self._names + TIME_NAMES * self._args.is_timed())
        kind = AccessLog if format == "access" else Words if self._names else Records
        return kind(with_strays_as_characters(text))

    def _pick(self, records: Records, files: list[File], owners: Callable[[Rows], Rows]) -> Picked:
        """`owners` gives the place in `files` of each row's file."""
        rows = records.rows()
        rows = self._without(records, rows, records.malformed(rows), "malformed")
        rows = self._meeting_conditions(records, rows)
        if self._args.is_timed():
            rows = self._in_window(records, rows, list(map(_written, files)), owners(rows))
        values = self._field(records, THE_VALUE, rows)
        lengths = pc.binary_length(values).fill_null(0).to_numpy()
        faults = {"no_field": lengths == 0}
        if self._numeric:
            numbers = _numbers(values, self._args.decimal, records)
            values, faults["not_number"] = pa.array(numbers), np.isnan(numbers)
        if measured := self._args.measured():
            texts = self._field(records, measured, rows)
            numbers = _numbers(texts, self._args.decimal, records)
            faults["no_field"] |= mask_of(texts.is_null())
            faults["not_number"] = ~(abs(numbers) < MAX_MEASURE)
        if self._max_value_bytes:
            faults["too_long"] = lengths > self._max_value_bytes
        usable = np.ones(len(rows), bool)
        for kind, faulty in faults.items():
            self._without(records, rows, faulty & usable, kind)
            usable &= ~faulty
        values = values if usable.all() else values.filter(usable)
        self.tally.add("used", len(values))
        return Picked(files[0].name, values, pa.array(numbers[usable]) if measured else None)

    def _meeting_conditions(self, records: Records, rows: Rows) -> Rows:
        """A line that fails one condition is filtered out, even if another cannot be tested on it."""
        if not self._conditions:
            return rows
        absent = not_number = np.zeros(len(rows), bool)
        for condition in self._conditions:
            texts = self._field(records, condition.field, rows)
            is_absent = mask_of(texts.is_null())
            if condition.test in conditions.ORDERINGS:
                numbers = _numbers(texts, self._args.decimal, records)
                holds = conditions.ORDERINGS[condition.test](numbers, condition.number)
                untestable = np.isnan(numbers)
            else:
                holds, untestable = _matches(condition, texts), np.zeros(len(rows), bool)
            kept = holds | untestable | is_absent
            absent, not_number = (absent | is_absent)[kept], (not_number | untestable)[kept]
            rows = self._without(records, rows, ~kept, "filtered")
        rows = self._without(records, rows, absent, "no_field")
        return self._without(records, rows, not_number[~absent], "not_number")

    def _in_window(self, records: Records, rows: Rows, written: list[float], owners: Rows) -> Rows:
        name = self._args.time_field()
        texts = self._field(records, name, rows) if name else records.time(rows)
        stamps, seconds = (records.lines(rows), 0.0) if texts is None else _split_seconds(texts.fill_null(""))
        seconds += _seconds(stamps, texts is not None, self._zone, written, owners)
        untimed = np.isnan(seconds)
        rows, seconds = self._without(records, rows, untimed, "no_time"), seconds[~untimed]
        since, until = self._window
        return self._without(records, rows, (seconds < since) | (seconds >= until), "filtered")

    def _field(self, records: Records, name: str, rows: Rows) -> pa.Array:
        args, group = self._args, None
        if args.regex:
            expression, places = selection.groups(args.regex)
            group = places.get("value", 0) if name == THE_VALUE else places.get(name)
        if name == THE_VALUE or group is not None:
            name = args.picked()
        texts = records.lines(rows) if name == WHOLE_LINE else records.field(name, rows)
        return texts if group is None else pc.extract_regex(texts, expression).flatten()[group]

    def _without(self, records: Records, rows: Rows, dropped: Mask, kind: str) -> Rows:
        if not dropped.any():
            return rows
        if kind == "no_field" and isinstance(records, AccessLog) and "duration" in self._names:
            lacking = mask_of(records.field("duration", rows[dropped]).is_null())
            self._count(records, rows[dropped][lacking], "no_duration")
            self._count(records, rows[dropped][~lacking], kind)
        else:
            self._count(records, rows[dropped], kind)
        return rows[~dropped]

    def _count(self, records: Records, rows: Rows, kind: str) -> None:
        example = None
        if kind != "filtered" and len(rows):
            least = pc.min(records.lines(rows).view(pa.binary())).as_py()
            example = least.decode(errors="surrogatepass")[:EXAMPLE_CHARACTERS]
        self.tally.add(kind, len(rows), example)


def _split_seconds(stamps: pa.Array) -> tuple[pa.Array, Any]:
    """Stamps and the seconds to add to each. Cut to their minute, few differ and have to be searched."""
    for form, place in times.SECOND_PLACES.items():
        if all(pc.all(pc.match_substring_regex(some, form)).as_py() for some in (stamps[:1], stamps)):
            data = stamps.view(pa.binary())
            minute, second, rest = (
                pc.binary_slice(data, start, stop).view(pa.string())
                for start, stop in pairwise([0, place, place + 2, 99])
            )
            zone = pc.ascii_ltrim(rest, ".,0123456789")
            return pc.binary_join_element_wise(minute, zone, "00"), second.cast(pa.int8()).to_numpy() * 1.0
    return stamps, 0.0


def _seconds(
    texts: pa.Array, is_field: bool, zone: tzinfo | None, written: list[float], owners: Rows
) -> npt.NDArray[np.float64]:
    """NaN where a text has no time. Python reads each minute once for each file, whose age gives the year."""
    coded = texts.dictionary_encode()
    found = pc.extract_regex(coded.dictionary, times.stamp_expression(in_field=is_field))
    parts = {each.name: part.fill_null("") for each, part in zip(found.type, found.flatten(), strict=True)}
    second = pc.ascii_lpad(parts.pop("second"), 1, "0").cast(pa.float64()).take(coded.indices).to_numpy()
    stamps = pc.binary_join_element_wise(*parts.values(), "").dictionary_encode()
    names, count = texts_of(stamps.dictionary), len(written)
    pairs = stamps.indices.take(coded.indices).to_numpy().astype(np.int64) * count + owners
    pairs, places = np.unique(pairs, return_inverse=True)
    minutes = [times.seconds_of(names[pair // count], zone, written[pair % count]) for pair in pairs.tolist()]
    return np.where(second > 60, np.nan, np.array(minutes, float)[places] + np.minimum(second, 59))


def _written(file: File) -> float:
    return file.modified / 1e9 or time.time()


def _matches(condition: conditions.Condition, texts: pa.Array) -> Mask:
    if condition.test == "~":
        holds = pc.match_substring_regex(texts, selection.encoded(condition.text))
    else:
        holds = pc.equal(texts, array_of([condition.text])[0])
    return np.not_equal(mask_of(holds), condition.negated)


def _numbers(texts: pa.Array, decimal: str | None, records: Records) -> npt.NDArray[np.float64]:
    """NaN where a text is not a finite decimal number."""
    texts = pc.ascii_trim_whitespace(texts)
    if decimal:
        mark, other = (".", ",") if decimal == "point" else (",", ".")
        between = rf"[{other} '\x{{a0}}\x{{202f}}]"
        written = rf"^[+-]?(?:\d*|\d{{1,3}}(?:{between}\d\d\d)+)(?:[{mark}]\d*)?(?:[eE][+-]?\d+)?$"
        bare = pc.replace_substring(pc.replace_substring_regex(texts, between, ""), mark, ".")
        texts = pc.if_else(pc.match_substring_regex(texts, written), bare, "")
    if not decimal and records.may_have_decimal_commas:  # 4.500 may be four and a half thousand
        texts = pc.if_else(pc.match_substring_regex(texts, r"^[+-]?[1-9]\d?\d?\.\d\d\d$"), None, texts)
    try:
        doubles = texts.cast(pa.float64())
    except pa.ArrowInvalid:
        is_number = pc.match_substring_regex(texts, f"^{conditions.NUMBER}$")
        doubles = pc.if_else(is_number, texts, None).cast(pa.float64())
    numbers = doubles.to_numpy(zero_copy_only=False)
    return np.where(np.isfinite(numbers), numbers + 0.0, np.nan)  # no negative zero
