"""From rows to the values that a question is about, with an account of every line that gave none."""

import math
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from p2pmr.builtin import conditions
from p2pmr.builtin.questions import comparing, fields, selection
from p2pmr.builtin.questions.fields import Fields, TextFields
from p2pmr.builtin.questions.findings import Findings
from p2pmr.builtin.questions.gathering import KEY
from p2pmr.builtin.questions.groups import interval_start
from p2pmr.builtin.questions.selection import MAX_VALUE_BYTES, PEER, THE_VALUE, WHOLE_LINE, Needs, Selection
from p2pmr.errors import BadInput
from p2pmr.files.reader import Reader
from p2pmr.tables.account import FILTERED, USED, Account
from p2pmr.tables.formats import TIMESTAMP, Mask, mask_of, taken
from p2pmr.tables.reading import least
from p2pmr.tables.source import FILENAME
from p2pmr.tables.times import Window

MAX_MEASURE = 1e20
SECOND = 1_000_000
EARLIEST, LATEST = -62_000_000_000, 253_000_000_000
"""The seconds that `datetime` can name in any zone. Go writes the year 1 for no time."""

_TABLE_NAME = re.compile(r"\.(?:[ct]sv(\.\w+){0,2}|parquet)$", re.IGNORECASE)


def picked(
    reader: Reader, args: Selection, needs: Needs, peer: str, now: float, findings: Findings
) -> Iterator[pa.RecordBatch]:
    """Yield what the question needs of each line that it can use, and note all lines in `findings`."""
    source, names, window = args.source(), selection.needed(args), args.window(now)
    whole_lines = (args.picked() == WHOLE_LINE and any(needs)) or WHOLE_LINE in args.asked()
    timed = args.is_timed() and args.time_field() not in args.regex_names()
    unread = Account()
    for batch in fields.read(reader, source, names, unread, whole_lines, timed, window if timed else None):
        if args.format is None and names and isinstance(batch, TextFields):
            _refuse_tables(batch.paths())
        _note_fields(batch, names, findings)
        if len(rows := Candidates(batch, args, findings).picked(needs, peer, window)):
            yield rows
    findings.account = findings.account.merged(unread)
    if window and unread.counts.get(FILTERED):
        # The time cache skipped lines. Whether the answer is an error must not depend on that.
        findings.has_time = True
        _look_at_all_lines(fields.read(reader, source, names, Account()), args, findings)


def _look_at_all_lines(batches: Iterator[Fields], args: Selection, findings: Findings) -> None:
    """Read on while a needed field has not been seen, or not with a number."""
    names = selection.needed(args)
    textual = findings.not_numbers.intersection(names)
    while (findings.absent(args) or textual - findings.numbers) and (batch := next(batches, None)):
        _note_fields(batch, names, findings)
        findings.numbers.update(name for name in textual if _has_number(batch.plain_numbers(name)))


def _has_number(cells: pa.Array) -> bool:
    return not np.isnan(comparing.numerals(cells).doubles).all()


def _refuse_tables(paths: list[str]) -> None:
    if path := next(filter(_TABLE_NAME.search, paths), None):
        raise BadInput(f"{path} is named like a table: give --header or --no-header, or --format")


def _note_fields(batch: Fields, names: list[str], findings: Findings) -> None:
    findings.has_rows = True
    for name in names:
        if name not in findings.present and batch.text(name).null_count < len(batch):
            findings.present.add(name)
    if len(findings.present) < len(names) and not findings.others:
        findings.others.update(set(batch.names()[:40]) - set(names))


class Candidates:
    """The rows of a batch that no filter has dropped yet. A field is worked out for those rows only.

    A row that fails one filter is filtered out, even if another cannot be tested on it.
    """

    def __init__(self, batch: Fields, args: Selection, findings: Findings) -> None:
        self._batch, self._args, self._findings = batch, args, findings
        self._rows = np.arange(len(batch))
        self._faults: list[tuple[str, Mask]] = []
        """Each has a flag for every row of the batch. A row is counted under its first."""
        self._texts: dict[str, pa.Array] = {}
        self._seconds = np.empty(0, np.int64)

    def picked(self, needs: Needs, peer: str, window: Window | None) -> pa.RecordBatch:
        """Return the usable rows that pass all filters, as `summary.Summary` takes them but with keys."""
        self._filter(window)
        columns = self._keys(peer) | self._values(needs)
        usable = self._count_faults()
        batch = pa.record_batch(columns)
        return batch if usable is None else batch.filter(usable)

    def _filter(self, window: Window | None) -> None:
        args, late = self._args, self._args.regex_names()
        for is_late in (False, True):  # the pattern is slow, so all that can go before it does
            if is_late and args.regex:
                self._apply_regex(args.regex)
            if args.is_timed() and (args.time_field() in late) == is_late:
                self._apply_time(window or Window(), is_late)
            for place, condition in enumerate(args.conditions()):
                if (condition.field in late) == is_late:
                    self._apply_condition(place, condition)

    def _apply_regex(self, regex: str) -> None:
        expression, places = selection.groups(regex)
        texts = self._text(self._args.picked())
        found = pc.extract_regex(texts, expression)
        parts = found.flatten()
        self._texts |= {name: parts[place] for name, place in places.items()}
        self._texts[THE_VALUE] = parts[places.get("value", 0)]
        if found.null_count:
            self._keep(mask_of(found.is_valid()) | self._lacking(self._args.picked(), texts))

    def _apply_time(self, window: Window, is_in_regex: bool) -> None:
        times = self._times_in_regex() if is_in_regex else taken(self._batch.time(), self._rows)
        self._findings.has_time |= times.null_count < len(times) or not len(times)
        micros = times.view(pa.int64()).fill_null(0).to_numpy()
        untimed = mask_of(times.is_null())
        if self._args.every:
            untimed = untimed | (is_far := (micros < EARLIEST * SECOND) | (micros > LATEST * SECOND))
            micros = np.where(is_far, 0, micros)
        self._fault("no_time", untimed)
        self._seconds = np.zeros(len(self._batch), np.int64)
        self._seconds[self._rows] = micros // SECOND
        since, until = -math.inf if window.since is None else window.since, window.until
        self._keep(untimed | (micros >= since) & (until is None or micros < until))

    def _times_in_regex(self) -> pa.Array:
        from p2pmr.tables.times.cells import read_times

        args, hours = self._args, self._batch.written()[self._rows] // 3600  # which give stamps their year
        texts, times = self._text(args.time_field() or THE_VALUE), pa.nulls(len(hours), TIMESTAMP)
        for hour in np.unique(hours).tolist():
            some = read_times(texts.filter(hours == hour), args.time_zone(), args.date_order, hour * 3600)
            times = pc.replace_with_mask(times, hours == hour, some)
        return times

    def _apply_condition(self, place: int, condition: conditions.Condition) -> None:
        name = self._resolved(condition.field)
        texts = self._text(name)
        untestable = self._lacking(name, texts)
        if condition.test in conditions.ORDERINGS:
            numbers = self._numerals(name)
            untestable = self._fault("not_number", np.isnan(numbers.doubles)) | untestable
            self._keep(numbers.compared(condition.test, condition.number) | untestable)
            return
        holds = comparing.matching(condition, texts)
        number = conditions.number_in(condition.text) if condition.test == "=" else None
        if number is not None and self._is_own(name) and np.any(is_number := self._batch.is_number(name)):
            is_number = np.broadcast_to(is_number, len(self._batch))[self._rows]
            holds = holds | is_number & comparing.numerals(texts).compared("=", number)
        if holds.any():
            self._findings.matched.add(place)
        self._keep((holds != condition.negated) | untestable)

    def _keys(self, peer: str) -> dict[str, pa.Array]:
        parts = [self._interval_starts(length)] if (length := self._args.interval()) else []
        for name in self._args.group_by:
            if name == PEER:
                parts.append(pa.repeat(pa.scalar(peer, pa.string()), len(self._rows)))
            elif name == FILENAME:
                parts.append(taken(self._batch.filenames(), self._rows).dictionary_decode())
            else:
                parts.append(self._value(self._resolved(selection.own_field(name))))
        return {f"{KEY}{place}": part for place, part in enumerate(parts)}

    def _interval_starts(self, length: int) -> pa.Array:
        step, zone = math.gcd(length, 900), self._args.zone_of_intervals()  # zones differ by quarter hours
        coded = pa.array(self._seconds[self._rows] // step).dictionary_encode()
        starts = [interval_start(slot * step, length, zone) for slot in coded.dictionary.to_pylist()]
        return pa.array(starts, pa.int64()).take(coded.indices)

    def _values(self, needs: Needs) -> dict[str, pa.Array]:
        columns, name, measured = {}, self._resolved(THE_VALUE), self._args.measured()
        if needs.text or needs.number:
            values = self._text(name)
            self._lacking(name, values)
            lengths = pc.binary_length(values).to_numpy(zero_copy_only=False)
            self._fault("no_field", lengths == 0)
        if needs.text:
            columns["value"] = self._value(name)
        if needs.number or measured:
            name = self._resolved(measured or THE_VALUE)
            self._lacking(name, self._text(name))
            doubles, rests = self._numerals(name)
            self._fault("not_number", ~(abs(doubles) < (MAX_MEASURE if measured else math.inf)))
            columns["number"] = pa.array(doubles)
            columns["rest"] = (
                pa.nulls(len(doubles), pa.float64())
                if rests is None
                else pa.array(rests, mask=np.isnan(rests))
            )
        if needs.short_text:
            self._fault("too_long", lengths > MAX_VALUE_BYTES)
        if needs.filename:
            columns[FILENAME] = taken(self._batch.filenames(), self._rows)
        return columns

    def _count_faults(self) -> Mask | None:
        """Count the rows that are left. Return which are usable, or None if all are."""
        usable = np.ones(len(self._rows), bool)
        for kind, flags in self._faults:
            if len(rows := self._rows[flags[self._rows] & usable]):
                self._findings.account.add(kind, len(rows), least(self._batch.lines(rows)))
                usable &= ~flags[self._rows]
        self._findings.account.add(USED, used := int(np.count_nonzero(usable)))
        return None if used == len(usable) else usable

    def _keep(self, kept: Mask) -> None:
        if not kept.all():
            places = np.flatnonzero(kept)
            self._findings.account.add(FILTERED, len(kept) - len(places))
            self._rows = self._rows[places]
            late = self._args.regex_names()
            self._texts = {name: texts.take(places) for name, texts in self._texts.items() if name in late}

    def _fault(self, kind: str, faulty: Mask) -> Mask:
        """Flag these rows as unusable, and return them."""
        if faulty.any():
            flags = np.zeros(len(self._batch), bool)
            flags[self._rows] = faulty
            self._faults.append((kind, flags))
        return faulty

    def _lacking(self, name: str, texts: pa.Array) -> Mask | bool:
        """Flag the rows that lack a field, and return them."""
        if not texts.null_count:
            return False
        is_duration = name == "duration" and self._args.format == "access"
        return self._fault("no_duration" if is_duration else "no_field", mask_of(texts.is_null()))

    def _resolved(self, name: str) -> str:
        return self._args.picked() if name == THE_VALUE and not self._args.regex else name

    def _is_own(self, name: str) -> bool:
        """Return whether a field is one of the format's."""
        return name != WHOLE_LINE and name not in self._args.regex_names()

    def _text(self, name: str) -> pa.Array:
        if name not in self._texts:
            is_line = name == WHOLE_LINE
            self._texts[name] = (
                self._batch.lines(self._rows) if is_line else taken(self._batch.text(name), self._rows)
            )
        return self._texts[name]

    def _value(self, name: str) -> pa.Array:
        texts = self._text(name)
        return self._batch.value(name, texts, self._rows) if self._is_own(name) else texts

    def _numerals(self, name: str) -> comparing.Numerals:
        """Return a field's numbers, and note whether it has any, even in a row that was filtered out."""
        if self._is_own(name):
            cells = self._batch.plain_numbers(name)
            numbers = comparing.numerals(taken(cells, self._rows))
        else:
            numbers = comparing.numerals(cells := fields.plain(self._text(name), self._args.decimal))
        if name not in self._findings.numbers and len(cells):
            is_text = np.isnan(numbers.doubles).all() and not _has_number(cells)
            (self._findings.not_numbers if is_text else self._findings.numbers).add(name)
        return numbers
