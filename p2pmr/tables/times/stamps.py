"""Reads whole arrays of stamps.

Stamps that differ only in their digits have one shape. An expression is matched once for each shape, and
NumPy reads the digits of all its stamps.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import tzinfo
from functools import lru_cache
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from p2pmr.tables.formats import TIMESTAMP, Mask, mask_of
from p2pmr.tables.numbers import offsets_of
from p2pmr.tables.times import forms
from p2pmr.tables.times.detection import MARGIN, Place
from p2pmr.tables.times.forms import DAY, SECOND, DateOrder
from p2pmr.tables.times.zones import offsets

Integers = npt.NDArray[np.int64]

_FEW_SHAPES = 16
_ANY_CELL = forms.without_groups("|".join(forms.cell_expressions(epochs=True)))


@dataclass
class Stamps:
    """What each of some texts says about time, before its year and its zone are settled."""

    wall: Integers
    east: Integers
    zone: npt.NDArray[np.int32]
    """A number from `zones`."""
    is_found: Mask
    is_valid: Mask
    lacks_year: Mask
    is_date: Mask
    """It has no time of day."""
    zones: dict[str, int] = field(default_factory=dict)
    has_epochs: bool = False
    unordered: str | None = None
    """A stamp such as 01/03/2026, whose reading depends on the order of day, month and year."""
    unknown_zone: str | None = None
    """An abbreviation for which `times` found no meaning."""

    @classmethod
    def empty(cls, count: int) -> "Stamps":
        kinds = [np.int64, np.int64, np.int32, bool, bool, bool, bool]
        arrays: Any = [np.zeros(count, kind) for kind in kinds]
        return cls(*arrays)

    def fill(self, rows: Any, texts: pa.Array, matcher: "_Matcher", order: DateOrder | None) -> None:
        """Read `texts`, which are binary and never null, into `rows`."""
        data, starts = _buffers(texts)
        for match, members in _shapes(data, starts, matcher):
            table = _table(data, starts[:-1][members], match.end())
            reading = forms.reading(match, order, _digits(table))
            at = members if rows is None else rows[members]
            self.wall[at], self.east[at], self.is_valid[at] = reading.wall, reading.east, reading.is_valid
            self.is_found[at], self.lacks_year[at] = True, not reading.has_year
            self.zone[at] = self.zones.setdefault(reading.zone, len(self.zones))
            self.is_date[at] = match.re.groupindex.keys().isdisjoint(["hour", "epoch"])
            self.has_epochs |= "epoch" in match.re.groupindex
            if "first" in match.re.groupindex and not self.unordered:
                self.unordered = table[0, match.start("first") :].tobytes().decode(errors="replace").strip()

    def set_years(self, rows: Any, years: Any) -> None:
        self.wall[rows], self.is_valid[rows] = forms.in_year(self.wall[rows], years)

    def set_years_by_age(self, latest: Any) -> None:
        """Put each stamp that has no year in the year up to `latest`, which may differ by stamp."""
        if len(rows := np.flatnonzero(self.lacks_year & self.is_valid)):
            walls = self.wall[rows]
            if np.ndim(latest):
                years = forms.year_up_to(walls, latest[rows])
            elif (years := forms.year_up_to(int(walls.min()), latest)) != forms.year_up_to(
                int(walls.max()), latest
            ):
                years = forms.year_up_to(walls, latest)
            self.set_years(rows, years)

    def times(self, zone: tzinfo | None) -> tuple[Integers, Integers]:
        """Return each stamp's time, and how much later the clock showed the same again, which is mostly 0."""
        times, repeats = self.wall - self.east, np.zeros(len(self.wall), np.int64)
        for name, number in self.zones.items():
            if name != "UTC" and len(rows := np.flatnonzero(self.is_valid & (self.zone == number))):
                first, last, is_known = _offsets(self.wall[rows], name, zone)
                times[rows] -= first * SECOND
                repeats[rows], self.is_valid[rows] = (first - last) * SECOND, is_known
                if name.isalpha() and not is_known.all():
                    self.unknown_zone = name
        return times, repeats


_Matcher = tuple[str, Callable[[str], re.Match[str] | None]]
"""An expression with which RE2 rules out most shapes, and a function that matches the others."""


def in_cells(texts: pa.Array, order: DateOrder | None) -> Stamps:
    """Return the stamps that fill these cells."""
    stamps = Stamps.empty(len(texts))
    stamps.fill(None, _binary(texts), (_ANY_CELL, _match_cell), order)
    return stamps


_match_cell = lru_cache(maxsize=1024)(forms.match_cell)


def in_lines(lines: pa.Array, place: Place, order: DateOrder | None) -> Stamps:
    """Return the stamps that these lines have in `place`."""
    lines, stamps = _binary(lines), Stamps.empty(len(lines))
    if place.marker is not None:
        expression = (place.before if place.marker == "" else "^") + place.stamp

        def match_start(shape: str) -> re.Match[str] | None:
            match = forms.compiled(expression).match(shape)
            return match if match and match.end() <= place.width - MARGIN else None

        stamps.fill(None, _after_marker(lines, place), (expression, match_start), order)
    for before, stamp in [(place.before, place.stamp), *place.others]:
        if len(rest := np.flatnonzero(~stamps.is_found)):
            bare = forms.without_groups(stamp)
            if len(rest := rest[mask_of(pc.match_substring_regex(lines.take(rest), before + bare))]):
                texts = pc.extract_regex(lines.take(rest), f"{before}(?P<stamp>{bare})").field(0)
                stamps.fill(rest, texts, (stamp, forms.compiled(stamp).match), order)
    return stamps


def without_repeats(texts: pa.Array) -> tuple[pa.Array, Integers | None]:
    """Return the texts that differ from the one before, and the length of each run, if that saves work."""
    texts = _binary(texts)
    starts = np.flatnonzero(np.append(True, mask_of(pc.not_equal(texts[1:], texts[:-1]))))
    if len(starts) * 2 > len(texts):
        return texts, None
    return texts.take(starts), np.diff(starts, append=len(texts))


def as_arrow(times: Integers, is_valid: Mask, runs: Integers | None = None) -> pa.Array:
    """Return timestamps, each as many times as `runs` says."""
    if runs is not None:
        times, is_valid = times.repeat(runs), is_valid.repeat(runs)
    bits = None if is_valid.all() else pa.py_buffer(np.packbits(is_valid, bitorder="little"))
    return pa.Array.from_buffers(TIMESTAMP, len(times), [bits, pa.py_buffer(times)])


def _binary(texts: pa.Array | pa.ChunkedArray) -> pa.Array:
    texts = texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts
    texts = texts.cast(pa.binary())
    return texts.fill_null(b"") if texts.null_count else texts


def _buffers(texts: pa.Array) -> tuple[npt.NDArray[np.uint8], npt.NDArray[np.int32]]:
    """Return the bytes of all the texts, and where each starts, and then where the last ends."""
    if not len(texts):
        return np.zeros(0, np.uint8), np.zeros(1, np.int32)
    starts, data = offsets_of(texts), texts.buffers()[2]
    return np.frombuffer(data or b"", np.uint8)[starts[0] : starts[-1]], starts - starts[0]


def _array(data: Any, starts: npt.NDArray[np.int32]) -> pa.Array:
    return pa.Array.from_buffers(
        pa.binary(), len(starts) - 1, [None, pa.py_buffer(starts), pa.py_buffer(data)]
    )


def _table(data: npt.NDArray[np.uint8], starts: Any, width: int) -> npt.NDArray[np.uint8]:
    """Return a row of `width` bytes from each of `starts`."""
    rows = np.ndarray(len(data) - width + 1, f"V{width}", data, strides=1)
    return np.asarray(rows[starts]).view(np.uint8).reshape(-1, width)


def _after_marker(lines: pa.Array, place: Place) -> pa.Array:
    """Return the bytes of each line where its stamp is likely to be."""
    if not place.marker:
        return pc.binary_slice(lines, 0, place.width)
    data, starts = _buffers(lines)
    if len(data) <= place.width:
        return pc.binary_slice(lines, 0, 0)
    found = pc.find_substring(lines, place.marker).to_numpy()
    begins = starts[:-1] + found + len(place.marker)
    table = _table(data, begins.clip(max=len(data) - place.width), place.width)
    # What is left out here is searched in full: a marker in an indented line, or at the end of a longer key.
    is_doubtful = (
        (found < 0) | (begins + place.width > starts[1:]) | (data.take(starts[:-1], mode="clip") <= ord(" "))
    )
    if place.marker[0] not in "[]":
        is_doubtful |= (found > 0) & ~np.isin(data.take(starts[:-1] + found - 1, mode="clip"), list(b' ",\t'))
    table[is_doubtful] = 0
    return _array(table, np.arange(len(lines) + 1, dtype=np.int32) * place.width)


def _shapes(
    data: npt.NDArray[np.uint8], starts: npt.NDArray[np.int32], matcher: _Matcher
) -> Iterator[tuple[re.Match[str], Any]]:
    """Yield each match that the texts' shapes have, and the rows that have it."""
    expression, match_shape = matcher
    coded = _array(data.tobytes().translate(forms.ZEROS), starts).dictionary_encode()
    shapes, codes = coded.dictionary, coded.indices.to_numpy()
    numbers: Any = range(len(shapes))
    if len(shapes) > _FEW_SHAPES:
        numbers = np.flatnonzero(mask_of(pc.match_substring_regex(shapes, expression)))
    matches: dict[str, tuple[int, re.Match[str]]] = {}
    groups = np.zeros(
        len(shapes), np.min_scalar_type(len(shapes))
    )  # 0 for no match; small types sort quickly
    for number in numbers:
        if match := match_shape(shapes[number].as_py().decode("latin-1")):
            groups[number] = matches.setdefault(match[0], (len(matches) + 1, match))[0]
    if len(matches) == 1:
        yield matches.popitem()[1][1], slice(None) if groups.all() else np.flatnonzero(groups.take(codes))
    elif matches:
        of_rows = groups.take(codes)
        rows, ends = np.argsort(of_rows, kind="stable"), np.bincount(of_rows).cumsum()
        yield from ((match, rows[ends[group - 1] : ends[group]]) for group, match in matches.values())


def _digits(table: npt.NDArray[np.uint8]) -> Callable[[int, int], Any]:
    """Return a function that gives the number in some columns of each row, or one number if all are alike."""
    columns = np.ascontiguousarray(table.T)
    least, greatest = columns.min(axis=1).tolist(), columns.max(axis=1).tolist()

    def number(start: int, end: int) -> Any:
        value: Any = 0
        for place in range(start, end):
            is_constant = least[place] == greatest[place]
            value = value * 10 - ord("0") + (least[place] if is_constant else columns[place].astype(np.int64))
        return value

    return number


def _offsets(walls: Integers, written: str, zone: tzinfo | None, step: int = DAY) -> Any:
    """Return three rows: the first and the last offset of each time, and whether they are known.

    The zone is asked about each day, and about each minute only of a day on which its offset changes.
    """
    steps = walls // step
    starts, places = np.unique(steps, return_inverse=True) if np.ptp(steps) else (steps[:1], steps * 0)
    seconds = (starts * (step // SECOND)).tolist()
    found = [offsets(second, written, zone) for second in seconds]
    result = np.array([(*each, 1) if each else (0, 0, 0) for each in found]).T.take(places, axis=1)
    if step == DAY:
        ends = [offsets(second + DAY // SECOND - 1, written, zone) for second in seconds]
        is_changing = np.array([start != end for start, end in zip(found, ends, strict=True)])
        if is_changing.any():
            rows = is_changing[places]
            result[:, rows] = _offsets(walls[rows], written, zone, 60 * SECOND)
    return result
