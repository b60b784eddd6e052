"""Settles what a stamp leaves open from the order of the lines: its year, and which of two equal hours."""

import numpy as np

from p2pmr.tables.times import forms
from p2pmr.tables.times.forms import DAY, SECOND
from p2pmr.tables.times.stamps import Integers

_YEAR = 366 * DAY
LATE_DAYS = 31 * DAY
"""A line that is this much older than the one above is late, and not of the next year."""
_LATE_SECONDS = 60 * SECOND
"""A line that is this much older than the one above is late, and not of the repeated hour."""
_MOMENT = 600 * SECOND
_LONG_GAP = 7 * DAY


def new_years(walls: Integers, previous: int) -> Integers:
    """Return how many years have begun between `previous` and each of these times with no year."""
    steps = np.diff(walls, prepend=previous)
    return np.cumsum((steps < -LATE_DAYS).astype(np.int64) - (steps > _YEAR - LATE_DAYS))


def needs_counting(walls: Integers, latest: int) -> bool:
    """Say whether a file's years must be counted along its lines, given its times with no year, in order.

    They need not if the lines are in order within the year up to `latest`. They cannot be if the lines are in
    no order, as when one of several hosts has a wrong clock.
    """
    times = forms.in_year(walls, forms.year_up_to(walls, latest))[0]
    steps = np.diff(times)
    backs = np.flatnonzero(steps < -LATE_DAYS)
    if not len(backs) or len(backs) > max(5, len(times) // 4):
        return False
    if steps[backs[-1]] > LATE_DAYS - _YEAR and times[backs[-1]] > latest - 2 * DAY:
        return False  # the file was last written at the time before this step
    # A file that goes on where it was before two jumps holds stray lines between them.
    jumps = np.flatnonzero(abs(steps) > LATE_DAYS)
    left, resumed = jumps[:-1], jumps[1:] + 1
    is_busy = (abs(steps[left - 1]) <= _MOMENT) | (abs(np.append(steps, _YEAR)[resumed]) <= _MOMENT)
    is_stray = (abs(times[resumed] - times[left]) <= _MOMENT) & (abs(steps[left]) < _YEAR - LATE_DAYS)
    return not (is_busy & is_stray).any()


def may_hide_a_year(walls: Integers, latest: int) -> bool:
    """Say whether samples of a file are in order, but so far apart that a year may lie between two."""
    return bool((_steps(walls, latest) > _LONG_GAP).any()) and not goes_back(walls, latest)


def goes_back(walls: Integers, latest: int) -> bool:
    """Say whether a time is much older than the one above it, when all are in the year up to `latest`."""
    return bool((_steps(walls, latest) < -LATE_DAYS).any())


def _steps(walls: Integers, latest: int) -> Integers:
    times: Integers = forms.in_year(walls, forms.year_up_to(walls, latest))[0]
    return np.diff(times)


def second_passes(times: Integers, repeats: Integers, previous: tuple[int, bool]) -> Integers:
    """Return 1 for each time that the clock shows for the second time, and else 0.

    `times` are the earlier readings, and `repeats` how much later the others are. `previous` is the earlier
    reading of the stamp before these, and whether it was of a second pass.
    """
    steps = np.diff(times, prepend=previous[0])
    is_first = (repeats == 0) | (steps > repeats - _LATE_SECONDS) | (steps < -2 * repeats)
    is_second = ~is_first & (steps < -_LATE_SECONDS)
    last_turn = np.maximum.accumulate(np.where(is_first | is_second, np.arange(len(times)), -1))
    return np.where(last_turn < 0, previous[1], is_second[last_turn]).astype(np.int64)


def starts_late(times: Integers, repeats: Integers) -> bool:
    """Say whether the first times are of a second pass: they never turn back, and run on into the next hour.

    The last time must be one that does not repeat.
    """
    end = int(np.argmin(repeats > 0))
    if not end or second_passes(times[:end], repeats[:end], (int(times[0]), False)).any():
        return False
    return bool(-_LATE_SECONDS <= times[end] - times[end - 1] - repeats[end - 1] <= _MOMENT)
