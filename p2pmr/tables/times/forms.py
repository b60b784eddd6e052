"""The forms in which times are written, and the arithmetic from their digits to a time.

Python and RE2 read each expression alike. None tells one digit from another, so stamps that differ only in
their digits share one match, and the arithmetic takes arrays as well as numbers.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, Literal, NamedTuple

from p2pmr.tables.times.zones import ABBREVIATIONS

SECOND = 10**6
DAY = 86_400 * SECOND
NO_YEAR = 2000
"""The year of a stamp that has none, until its file settles it. It has a 29 February."""

ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
"""Turns a stamp into its shape."""

DateOrder = Literal["dmy", "mdy", "ymd"]
ORDERS: tuple[DateOrder, ...] = ("dmy", "mdy", "ymd")

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NUMBERS = {name[:3]: number for number, name in enumerate(_MONTHS, 1)}
_MONTH = f"(?P<name>(?i:{'|'.join(f'{name[:3]}(?:{name[3:]})?' for name in _MONTHS)}|sept))"
_WEEKDAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6},? +)?"
_YEAR = r"(?P<year>\d{4})"

_DATES = {
    "iso": rf"{_YEAR}[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    "day first": rf"{_WEEKDAY}(?P<day>\d\d?)[-/ ]{_MONTH}[-/ ]{_YEAR}",
    "month first": rf"{_WEEKDAY}{_MONTH} +(?P<day>\d\d?),? {_YEAR}",
    "year first": rf"{_YEAR}[-/ ]{_MONTH}[-/ ] ?(?P<day>\d\d?)",
    "numbers": r"(?P<first>\d\d?)[-/.](?P<middle>\d\d?)[-/.](?P<last>\d{4}|\d\d)",
}
_BETWEEN = r"(?:[Tt_:|;@-]|,? +(?:- |\| |at |time=)?|[,\t]|\] ?\[|\",\")"
_FRACTION = r"(?:[.,](?P<fraction>\d+)|:(?P<millis>\d{1,3})\b)?"
_HOUR = r"(?P<hour>\d\d?)"
_CLOCK = rf"{_HOUR}:(?P<minute>\d\d)(?::(?P<second>\d\d){_FRACTION})?"
_FULL_CLOCK = rf"{_HOUR}:(?P<minute>\d\d?):(?P<second>\d\d?){_FRACTION}"
_PACKED_CLOCK = rf"(?P<hour>\d\d):?(?P<minute>\d\d):?(?P<second>\d\d){_FRACTION}"
_PACKED_DAY = r"(?P<month>\d\d)(?P<day>\d\d)"

STAMPS = {name: date + _BETWEEN + _CLOCK for name, date in _DATES.items()} | {
    "syslog": rf"{_WEEKDAY}{_MONTH} +(?P<day>\d\d?),? {_CLOCK}",
    "dotted": rf"{_DATES['iso']}[-T ]{_HOUR}\.(?P<minute>\d\d)\.(?P<second>\d\d){_FRACTION}",
    "packed date": rf"[IWEF]?{_YEAR}{_PACKED_DAY}[-T ]{_FULL_CLOCK}",
    "packed": rf"{_YEAR}{_PACKED_DAY}[-T_ ]{_PACKED_CLOCK}",
    "hdfs": rf"(?P<year>\d\d){_PACKED_DAY} +{_HOUR}:?(?P<minute>\d\d):?(?P<second>\d\d){_FRACTION}",
    "klog": rf"[IWEF]{_PACKED_DAY} {_FULL_CLOCK}",
    "android": rf"(?P<month>\d\d)[-.](?P<day>\d\d) {_FULL_CLOCK}",
    # Found, so that its year is not taken for syslog's day, and read only in a given order.
    "short year": rf"(?P<first>\d\d)[-/ ]{_MONTH}[-/ ](?P<last>\d\d)[ :]{_CLOCK}",
}
EPOCH = r"(?P<epoch>\d{10})(?:(?P<part>\d{3}|\d{6}|\d{9})|\.(?P<fraction>\d+))?"

_PLACE = r"(?:Africa|America|Antarctica|Asia|Atlantic|Australia|Europe|Indian|Pacific|Etc|US)/[A-Z][\w/+-]*"
_OFFSET = r"(?:UTC|GMT)?(?P<sign>[+-])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?"
_ZONE = rf"(?:{_OFFSET}|(?P<zone>z|{_PLACE}|{'|'.join(ABBREVIATIONS)}))\b"
_ANY_ABBREVIATION = "[A-Z]{2,4}T"
"""For the places where no other word stands."""
_OTHER_ENDINGS = "|".join(name for name in ABBREVIATIONS if not re.fullmatch(_ANY_ABBREVIATION, name))
_JOINED_ZONE = rf"(?:{_OFFSET}|(?P<zone>z|{_PLACE}|{_ANY_ABBREVIATION}|{_OTHER_ENDINGS}))\b"
_HALF = r"(?: ?(?P<half>[AaPp])[Mm])?"


def expression(form: str, *, has_tail: bool) -> str:
    """Return the expression of a stamp in a line. The tail is what follows a space: PM, a zone or a year."""
    if form == "epoch":
        return rf"{EPOCH}\b"
    if not has_tail:
        return rf"{STAMPS[form]}(?:{_JOINED_ZONE}|\b|[A-Za-z_])"
    # A host named pm-1 is no time of day, and one named 2001:db8::1 no year.
    joining = ".:-" if form == "syslog" else ".-"
    word_end = rf"(?:[^\w{joining}]|[{joining}]\s|[{joining}]?$)"
    return rf"{STAMPS[form]}{_HALF}(?: ?{_ZONE})?{_late_year(form)}{word_end}"


def _late_year(form: str) -> str:
    return rf"(?:(?: (?P<late_zone>{_ANY_ABBREVIATION}))? {_YEAR})?" if form == "syslog" else ""


def cell_expressions(*, epochs: bool) -> list[str]:
    """Return the expressions of all that a cell may hold: a stamp, a date, or a count since 1970."""
    # Go and JavaScript repeat the zone after its offset, and Java names it.
    again = r"(?: [A-Z]{3,5}| [+-]\d+| \([\w ]+\)|\[[\w/+-]+\])?(?: m=[+-][\d.]+)?"
    stamps = [rf"{stamp}{_HALF}(?: ?{_ZONE}{again})?{_late_year(form)}" for form, stamp in STAMPS.items()]
    return [rf"^\s*\[?{each}\]?\s*$" for each in [*stamps, *_DATES.values(), *[EPOCH] * epochs]]


def without_groups(expression: str) -> str:
    return re.sub(r"\(\?P<\w+>", "(?:", expression)


@cache
def compiled(expression: str) -> re.Pattern[str]:
    return re.compile(expression, re.ASCII)


def match_cell(text: str, *, epochs: bool = True) -> re.Match[str] | None:
    return next(filter(None, (compiled(each).match(text) for each in cell_expressions(epochs=epochs))), None)


class Reading(NamedTuple):
    """What one stamp says, or an array of stamps that differ only in their digits."""

    wall: Any
    """The time that the clock showed, as if it were in UTC."""
    is_valid: Any
    east: Any
    """The offset that the stamp gives, in microseconds, or 0."""
    zone: str
    """The name of the zone, which is UTC if there is an offset, and empty if there is neither."""
    has_year: bool


def reading(
    match: re.Match[str], order: DateOrder | None, digits: Callable[[int, int], Any] | None = None
) -> Reading:
    """Return what a stamp says. `digits` gives the number between two positions, in place of its own."""
    found = {name: text for name, text in match.groupdict().items() if text}

    def number(name: str, most: int = 10) -> Any:
        if name not in found:
            return 0
        text, start = found[name][:most], match.start(name)
        return digits(start, start + len(text)) if digits else int(text)

    part = "part" if "part" in found else "fraction"
    micros = number(part, 6) * 10 ** max(0, 6 - len(found.get(part, ""))) + number("millis") * 1000
    if "epoch" in found:
        seconds = number("epoch")
        return Reading(seconds * SECOND + micros, seconds // 10**9 == 1, 0, "UTC", True)

    names = {"y": "year", "m": "month", "d": "day"}
    is_valid: Any = True
    if "first" in found:
        names = dict(zip(order or "dmy", ["first", "middle", "last"], strict=True))
        is_valid = order is not None and len(found[names["d"]]) <= 2 and len(found.get(names["y"], "")) > 1
    has_year = names["y"] in found
    year = number(names["y"]) if has_year else NO_YEAR
    if len(found.get(names["y"], "")) == 2:
        year = year + 1900 + 100 * (year < 69)
    month, day, hour = number(names["m"]), number(names["d"]), number("hour")
    if "name" in found:
        month, is_valid = _MONTH_NUMBERS[found["name"][:3].lower()], is_valid and names["m"] != "first"
    if "half" in found:
        hour = hour % 12 + 12 * (found["half"] in "Pp")
    minute, second = number("minute"), number("second")
    east = (number("hours") * 60 + number("minutes")) * 60 * SECOND * (-1 if found.get("sign") == "-" else 1)
    days = days_since_1970(year, month, day)
    is_valid = is_valid & (year > 0) & (month > 0) & (month <= 12) & (day > 0) & (abs(east) < DAY)
    is_valid = is_valid & (days < days_since_1970(year, month + 1, 1))
    is_valid = is_valid & (hour < 24) & (minute < 60) & (second <= 60)
    wall = days * DAY + ((hour * 60 + minute) * 60 + second - (second == 60)) * SECOND + micros
    written = found.get("zone") or found.get("late_zone", "")
    zone = "UTC" if "sign" in found or written in ("Z", "z") else written
    return Reading(wall, is_valid, east, zone, has_year)


def days_since_1970(year: Any, month: Any, day: Any) -> Any:
    """Return the number of a day. Years are counted from March here, so that a leap day comes last."""
    is_early = month < 3
    year, month = year - is_early, month + 12 * is_early - 3
    return year * 365 + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 + day - 719_469


def in_year(wall: Any, year: Any) -> tuple[Any, Any]:
    """Return a time of `NO_YEAR` moved to `year`, and whether that year has such a day."""
    march = days_since_1970(NO_YEAR, 3, 1)
    month = 1 + 2 * (wall >= march * DAY)
    moved = wall + (days_since_1970(year, month, 1) - days_since_1970(NO_YEAR, month, 1)) * DAY
    return moved, (month == 3) | (moved < days_since_1970(year, 3, 1) * DAY)


def year_up_to(wall: Any, latest: Any) -> Any:
    """Return the last year in which a time of `NO_YEAR` is not after `latest`."""
    year = 1971 + latest // (DAY * 146_097 // 400)
    for _ in range(3):
        year = year - (in_year(wall, year)[0] > latest)
    return year
