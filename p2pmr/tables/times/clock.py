"""The times of a log's lines, which are the same however the file is divided among blocks and peers."""

import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from datetime import tzinfo
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from p2pmr.errors import BadInput
from p2pmr.files.arrow import split_lines
from p2pmr.files.file import File
from p2pmr.files.splits import Split, can_cut
from p2pmr.tables.formats import Mask
from p2pmr.tables.times import detection, forms, rollovers
from p2pmr.tables.times.cells import only_order
from p2pmr.tables.times.forms import DAY, ORDERS, SECOND, DateOrder
from p2pmr.tables.times.stamps import Integers, Stamps, as_arrow, in_cells, in_lines, without_repeats

Read = Callable[[Split], Iterable[bytes]]
"""Gives the text of any part of a file, in runs of whole lines."""

_DECISIONS = ("place", "order", "first_year", "starts_late")
_HEAD_BYTES = 1 << 16
_SEARCHED_RUNS = 16
_PROBES = 32
_PROBE_BYTES = 1 << 11


class FileStamps:
    """What holds for all the stamps of one file. Each decision reads the file when it is first needed.

    Stamps are looked for in whole lines. For a format that has its time in a field, `cells` gives that field
    of each line in a run of text. `can_seek` is False if `read` takes only the whole file.
    """

    def __init__(
        self,
        read: Read,
        file: File,
        zone: tzinfo | None = None,
        order: DateOrder | None = None,
        cells: Callable[[bytes], pa.Array] | None = None,
        can_seek: bool = True,
    ) -> None:
        self.read, self.file, self.zone, self.cells = read, file, zone, cells
        self._given_order, self.can_seek = order, can_seek and can_cut(file)
        self.latest = (file.modified // 1000 or int(time.time()) * SECOND) + DAY  # room for a wrong zone
        self._seems_in_order = False

    @cached_property
    def place(self) -> detection.Place | None:
        """The place of the stamp in a line, as the first lines with stamps show it."""
        head = Split(self.file, 0, min(self.file.start + _HEAD_BYTES, self.file.size or 0))
        for split in [head] * self.can_seek + [Split(self.file)]:
            for text in islice(self.read(split), _SEARCHED_RUNS):
                lines = text[: text.find(b"\n", _HEAD_BYTES) + 1 or None].decode("latin-1").split("\n")
                if place := detection.settle(lines, self.latest):
                    return place
        return None

    @cached_property
    def order(self) -> DateOrder | None:
        """The order of dates such as 01/03/2026. Raises BadInput if the file has more than one reading."""
        if self._given_order or (not self.cells and self.place and self.place.order):
            return self._given_order or "ymd"
        batches = map(self.texts, self.read(Split(self.file)))
        return only_order(
            ({each: self._parse(texts, each) for each in ORDERS} for texts in batches), self.file.name
        )

    @cached_property
    def first_year(self) -> int | None:
        """The year of the first stamp that has none, or None if all are in the year up to `latest`."""
        walls = self._walls(self._probes())
        if rollovers.needs_counting(walls, self.latest) or rollovers.may_hide_a_year(walls, self.latest):
            return self._counted_year
        self._seems_in_order = not rollovers.goes_back(walls, self.latest)
        return None

    def check_years(self) -> None:
        """Raise BadInput if the samples missed a year. This may read the whole file."""
        if self._seems_in_order and self._counted_year is not None:
            raise BadInput(
                f"{self.file.name}: its stamps have no year, and about a year passes in a few of its lines; "
                "split the file at those lines"
            )

    @cached_property
    def _counted_year(self) -> int | None:
        walls = self._walls(self.read(Split(self.file)))
        if not rollovers.needs_counting(walls, self.latest):
            return None
        return int(forms.year_up_to(walls[-1], self.latest) - rollovers.new_years(walls, walls[0])[-1])

    @cached_property
    def starts_late(self) -> bool:
        """Whether the file begins in the second pass of a repeated hour, as one of hourly logs does."""
        found = []
        for text in self.read(Split(self.file)):
            stamps = self.parse(self.texts(text))
            stamps.set_years_by_age(self.latest)
            found.append(np.array(stamps.times(self.zone))[:, stamps.is_valid])
            if not found[-1][1].all():
                break
        times, repeats = np.hstack([*found, np.array([[self.latest - DAY], [0]])])
        return rollovers.starts_late(times, repeats)

    def decisions(self) -> dict[str, int]:
        """Return a checksum of each thing that has had to be settled so far."""
        return {name: self._decision(name) for name in _DECISIONS if name in vars(self)}

    def still_holds(self, decisions: dict[str, int], span: tuple[int, int] | None) -> bool:
        """Say whether lines that gave these times, when the file was older, would give them again."""
        if any(self._decision(name) != value for name, value in decisions.items()):
            return False
        is_by_age = "first_year" in decisions and self.first_year is None
        return not (is_by_age and span) or self.latest - 365 * DAY < span[0] <= span[1] <= self.latest

    def _decision(self, name: str) -> int:
        value = getattr(self, name)
        value = value._replace(width=0) if isinstance(value, detection.Place) else value
        return zlib.crc32(repr(value).encode())

    def texts(self, text: bytes) -> pa.Array:
        """Return the lines or the cells of a run of text."""
        return self.cells(text) if self.cells else split_lines(text)

    def parse(self, texts: pa.Array) -> Stamps:
        stamps = self._parse(texts, self.__dict__.get("order"))
        is_settled = "order" in self.__dict__
        return self._parse(texts, self.order) if stamps.unordered and not is_settled else stamps

    def _parse(self, texts: pa.Array, order: DateOrder | None) -> Stamps:
        if self.cells:
            return in_cells(texts, order)
        return in_lines(texts, self.place, order) if self.place else Stamps.empty(len(texts))

    def _probes(self) -> Iterator[bytes]:
        """Yield whole lines from the start of the file, its end and places between."""
        start, size = self.file.start, self.file.size or 0
        if not self.can_seek:
            for number, text in enumerate(self.read(Split(self.file))):
                yield text[text.rfind(b"\n", 0, -_PROBE_BYTES) + 1 :] if number else text
        elif size - start <= 4 * _HEAD_BYTES:
            yield from self.read(Split(self.file))
        else:
            starts = np.linspace(start + _HEAD_BYTES, size - _PROBE_BYTES, _PROBES).astype(int).tolist()
            ranges = [(start, start + _HEAD_BYTES), *((each, each + _PROBE_BYTES) for each in starts)]
            yield b"".join(text for each in ranges for text in self.read(Split(self.file, *each)))

    def _walls(self, runs: Iterable[bytes]) -> Integers:
        """Return the times with no year in some text, but only the first two and last two of each day."""
        kept = [np.zeros(0, np.int64)]
        for text in runs:
            stamps = self.parse(self.texts(text))
            walls = stamps.wall[stamps.lacks_year & stamps.is_valid]
            days = np.pad(walls // DAY, 2)
            kept.append(
                walls[(days[:-4] != days[2:-2]) | (days[4:] != days[2:-2]) | (days[1:-3] != days[3:-1])]
            )
        return np.concatenate(kept)


def inherited(times: Integers, stamps: Stamps, entry: int | None) -> tuple[Integers, Mask]:
    """Return the times, with that of the stamp above for each line that has none, and which are valid."""
    above = np.maximum.accumulate(np.where(stamps.is_found, np.arange(len(times)), -1))
    return np.append(times, entry or 0)[above], np.append(stamps.is_valid, entry is not None)[above]


class ClockState(NamedTuple):
    """All that the times of later lines take from the lines above."""

    entry: int | None = None
    """The time of the last stamp, if it could be read."""
    hour: tuple[int, bool] | None = None
    """The earlier reading of the last stamp, and whether it was in the second pass of a repeated hour."""
    year: tuple[int, int] | None = None
    """Where years are counted, the last time with no year and the year that it got."""


class Clock:
    """Gives the time of each line from byte `start` of a file on. It must be given all of them, in order.

    A whole line with no stamp has the time of the entry above it, and an empty cell has none.
    """

    def __init__(self, stamps: FileStamps, start: int = 0) -> None:
        self.stamps, self._start = stamps, start
        self._is_sure = False
        """Whether it has read a stamp that does not depend on those above it."""

    @cached_property
    def state(self) -> ClockState:
        """At first, this reads as many lines before `start` as it depends on."""
        file, before = self.stamps, None
        start, reach = self._start, _PROBE_BYTES
        while start > file.file.start and (file.cells or file.place):
            start, before = max(self._start - reach, file.file.start), Clock(file)
            for text in file.read(Split(file.file, start, self._start)):
                before.read(file.texts(text))
            if before._is_sure and not before.state.year:
                break
            reach = self._start if before.state.year else reach * 8
        return before.state if before else ClockState()

    def read(self, texts: pa.Array) -> pa.Array:
        """Return the times of the next lines or cells, as timestamps in UTC."""
        return self.entries(texts)[0]

    def entries(self, texts: pa.Array) -> tuple[pa.Array, Mask]:
        """Return the times of the next lines or cells, and which of them have a stamp of their own."""
        texts, runs = without_repeats(texts) if self.stamps.cells else (texts, None)
        stamps = self.stamps.parse(texts)
        times, is_valid, is_found = self._times(stamps), stamps.is_valid, stamps.is_found
        if not self.stamps.cells and len(times):
            if not is_found.all():
                times, is_valid = inherited(times, stamps, self.state.entry)
            self.state = self.state._replace(entry=int(times[-1]) if is_valid[-1] else None)
        return as_arrow(times, is_valid, runs), is_found if runs is None else is_found.repeat(runs)

    def _times(self, stamps: Stamps) -> Integers:
        if len(rows := np.flatnonzero(stamps.lacks_year & stamps.is_valid)):
            self._set_years(stamps, rows)
        times, repeats = stamps.times(self.stamps.zone)
        if stamps.unknown_zone:
            raise BadInput(
                f"{self.stamps.file.name}: it is not sure which zone {stamps.unknown_zone} means: "
                "name it, as in --zone Asia/Bangkok"
            )
        if len(rows := np.flatnonzero(stamps.is_valid)):
            last, passes = int(times[rows[-1]]), np.zeros(1, np.int64)
            if repeats.any():
                hour = self.state.hour or (int(times[rows[0]]), self.stamps.starts_late)
                passes = rollovers.second_passes(times[rows], repeats[rows], hour)
                times[rows] += passes * repeats[rows]
            self.state = self.state._replace(hour=(last, bool(passes[-1] and repeats[rows[-1]])))
            self._is_sure |= not repeats[rows].all()
        return times

    def _set_years(self, stamps: Stamps, rows: Integers) -> None:
        if (first := self.stamps.first_year) is None:
            stamps.set_years_by_age(self.stamps.latest)
            walls = np.append(self.state.hour[:1] if self.state.hour else stamps.wall[:0], stamps.wall[rows])
            if (np.diff(walls) < -rollovers.LATE_DAYS).any():
                self.stamps.check_years()
            return
        walls = stamps.wall[rows]
        previous, year = self.state.year or (int(walls[0]), first)
        years = year + rollovers.new_years(walls, previous)
        stamps.set_years(rows, years)
        self.state = self.state._replace(year=(int(walls[-1]), int(years[-1])))
