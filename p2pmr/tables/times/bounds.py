"""The values of `--since` and `--until`."""

import re
from datetime import tzinfo
from typing import Any, NamedTuple

from p2pmr.errors import BadInput
from p2pmr.tables.times import forms
from p2pmr.tables.times.forms import DAY, SECOND
from p2pmr.tables.times.zones import offsets

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


class Window(NamedTuple):
    """The times from `since` up to, but without, `until`. None leaves that side open."""

    since: int | None = None
    until: int | None = None

    def overlaps(self, least: Any, greatest: Any) -> Any:
        """Say whether any time from `least` to `greatest` is inside. They may be arrays."""
        return (self.since is None or greatest >= self.since) & (self.until is None or least < self.until)


def window_of(since: str | None, until: str | None, zone: tzinfo | None, now: float) -> Window | None:
    """Return the window of `--since` and `--until`, or None if neither is given."""
    start, end = (None if text is None else bound(text, zone, now) for text in (since, until))
    if start is not None and end is not None and start >= end:
        raise BadInput(f"--since {since} is not before --until {until}")
    return None if start is None and end is None else Window(start, end)


def seconds_in(text: str) -> float | None:
    """Return the seconds in a length of time such as 90s or 1h30m, or None if the text is none."""
    if not re.fullmatch(r"(?:[0-9]{1,9}(?:\.[0-9]+)?[smhdw])+", text):
        return None
    return sum(float(count) * _UNITS[unit] for count, unit in re.findall(r"([0-9.]+)(.)", text))


def bound(text: str, zone: tzinfo | None, now: float) -> int:
    """Return the time that `text` means on a peer whose clock says `now` seconds."""
    if (age := seconds_in(text)) is not None:
        return max(int(now - age), -(10**11)) * SECOND  # a whole second, as most stamps are
    if text == "now":
        return (int(now) + 1) * SECOND
    if match := forms.match_cell(text.removeprefix("@")):
        wall, is_valid, east, written, has_year = forms.reading(match, None)
        if not has_year:
            wall, exists = forms.in_year(wall, forms.year_up_to(wall, int(now) * SECOND + DAY))
            is_valid &= exists
        if is_valid and (found := offsets(wall // SECOND, written, zone)):
            return int(wall - east - found[0] * SECOND)
    raise BadInput(f"{text!r} is not a time: write 90s, 15m, 1h, 2d, 2026-03-01 or 2026-03-01T14:00:00Z")
