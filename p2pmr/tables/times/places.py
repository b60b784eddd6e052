"""Settles which form of stamp a file's lines have, and where in the line it stands."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from p2pmr.tables.times import forms
from p2pmr.tables.times.forms import SECOND, DateOrder, compiled

TIME_NAMES = ["@timestamp", "timestamp", "time", "ts", "datetime", "date", "asctime", "time_iso8601"]
TIME_NAMES += ["time_local", "__REALTIME_TIMESTAMP"]
"""The fields that hold a record's own time, the likeliest first."""

_SEARCHED_LINES = 40
_SEARCHED_CHARACTERS = 2000
_COLOUR = r"(?:\x1b\[[0-9;]*m)*"
_START = rf"^{_COLOUR}(?:<\d+>(?:\d )?)?(?:[\[(<\"*]{_COLOUR} ?)?"
_ANYWHERE = rf"^\S.*?\s{_COLOUR}"
_KEY = r"[\w@.]+(?:=\"?|\": ?\"?|\()$"
_SPARK = r"\d\d/\d\d/\d\d \d\d:\d\d:\d\d (?:TRACE|DEBUG|INFO|WARN|ERROR|FATAL) \S+: "


class Place(NamedTuple):
    """Where the lines of a file have their stamp."""

    before: str
    """The expression of all that comes before the stamp."""
    stamp: str
    marker: str | None
    """The text after which the stamp begins in most lines. It is empty for the start of the line."""
    width: int
    """The number of bytes after the marker that are enough to read most stamps."""
    order: DateOrder | None
    """The order of the date, if the program that writes such lines is known."""


class _Found(NamedTuple):
    line: str
    form: str
    match: re.Match[str]


def settle(lines: list[str], latest: int) -> Place | None:
    """Return the place of the stamps in these lines, none of which is later than `latest`.

    The stamp that most lines have in one place wins, and of several the first. A stamp at the start of a line
    needs only a tenth of the lines, since the others may be the rest of an entry.
    """
    lines = [line[:_SEARCHED_CHARACTERS] for line in lines if line[:1].strip()]
    starts = _at_start(lines, latest)
    if starts and len(starts) * 10 >= len(lines):
        return _place(_START, "", starts)
    sample = lines[:: len(lines) // _SEARCHED_LINES + 1]
    places: dict[tuple[str, str, str | None], list[_Found]] = defaultdict(list)
    for line in sample:
        found = {key: each for each in _stamps_in(line, latest)[::-1] for key in _places_of(each)}
        for key, each in found.items():
            places[key].append(each)
    counts = {key: len(found) * (0.8 if key[1] == _ANYWHERE else 1) for key, found in places.items()}
    counts = {key: count for key, count in counts.items() if _is_credible(key[2], places[key], len(sample))}
    most = max(counts.values(), default=0)
    if len(starts) * 10 * len(sample) >= most * len(lines):
        return _place(_START, "", starts) if starts else None

    def rank(key: tuple[str, str, str | None]) -> tuple[bool, float]:
        is_named = (key[2] or "").strip('=": ') in TIME_NAMES
        return not is_named, sum(each.match.start() for each in places[key]) / len(places[key])

    best = min((key for key, count in counts.items() if count >= 0.9 * most), key=rank)
    return _place(best[1], best[2], places[best])


def _at_start(lines: list[str], latest: int) -> list[_Found]:
    """Return the stamps that start lines, in the commonest form."""
    best: list[_Found] = []
    for form in [*forms.STAMPS, "epoch"]:
        matches = map(compiled(_START + forms.expression(form, has_tail=False)).match, lines)
        found = [_Found(match.string, form, match) for match in matches if match]
        if len(found) > len(best) and _is_time(found[0], latest) and _is_credible(None, found, len(found)):
            is_bare = form == "epoch" and not found[0].match["fraction"]
            if not is_bare or _leads(found, len(lines), latest):
                best = found
        if len(best) * 2 > len(lines):
            break
    return best


def _leads(numbers: list[_Found], lines: int, latest: int) -> bool:
    """Say whether the numbers that start lines are their times, and not ids before their stamps."""
    sample = numbers[:_SEARCHED_LINES]
    firsts = (_stamps_in(each.line, latest)[:1] for each in sample)
    return len(numbers) * 2 > lines and all(first and first[0].form == "epoch" for first in firsts)


def _stamps_in(line: str, latest: int) -> list[_Found]:
    """Return the stamps in a line. Beside a date, a number counts only if it tells the same second."""
    expressions = {form: forms.expression(form, has_tail=False) for form in [*forms.STAMPS, "epoch"]}
    anything = forms.without_groups("|".join(expressions.values()))
    found = []
    for hit in compiled(
        rf"(?:(?<![\w.])|(?<=\dm))(?=[0-9A-Za-z]{{0,9}}[ ,]{{0,2}}[0-9A-Z])(?:{anything})"
    ).finditer(line):
        matches = ((form, compiled(each).match(line, hit.start())) for form, each in expressions.items())
        found.append(next(_Found(line, form, match) for form, match in matches if match))
    found = [each for each in found if _is_time(each, latest)]
    if not (dates := [each for each in found if each.form != "epoch"]):
        return found
    second = _second(dates[0])
    return [
        each for each in found if each.form != "epoch" or each.match["fraction"] or _second(each) == second
    ]


def _second(found: _Found) -> int:
    return int(forms.reading(found.match, None).wall // SECOND % 60)


def _is_time(found: _Found, latest: int) -> bool:
    """Say whether a stamp is more than a number that happens to look like one."""
    if found.form not in ("epoch", "hdfs", "packed"):
        return True
    reading = forms.reading(found.match, None)
    return bool(reading.is_valid and (reading.wall <= latest or found.match["fraction"]))


def _places_of(found: _Found) -> Iterator[tuple[str, str, str | None]]:
    """Yield the form, the expression and the marker of each way to describe where a stamp stands."""
    before = found.line[: found.match.start()]
    if marker := compiled(rf"{_KEY}|\[$|\] +$").search(before[-40:]):
        text = marker[0]
        edge = r"(?:\S.*?)??" if text[0] in "[]" else r"(?:[^\s\w]|\S.*?[^\w@.])??"
        yield found.form, f"^{edge}{re.escape(text.rstrip())} *", text
        return
    fields = len(compiled(r"\S+\s+").findall(before))
    if fields < 100:
        lead = "" if before[-1:].isspace() else r"(?:\S*?[^\w.\s])??"
        yield found.form, rf"^(?:\S+\s+){{{fields}}}{lead}{_COLOUR}", None
    if before[-1:].isspace() and found.form != "epoch":
        yield found.form, _ANYWHERE, None


def _is_credible(marker: str | None, found: list[_Found], lines: int) -> bool:
    """Say whether enough lines have a stamp in one place. A bare number needs nearly all, or a name."""
    if found[0].form != "epoch" or found[0].match["fraction"] or (marker or "").strip('=": ') in TIME_NAMES:
        return len(found) * 5 >= lines
    return len(found) >= max(2, 0.9 * lines) and (marker is None or marker[0] in "[]")


def _place(before: str, marker: str | None, found: list[_Found]) -> Place:
    form, found = found[0].form, found[:_SEARCHED_LINES]
    stamp, ends = forms.expression(form, has_tail=False), [each.match.end() for each in found]
    longer = forms.expression(form, has_tail=True)
    tails = [compiled(before + longer).match(each.line) for each in found]
    tails_ends = [max(map(tail.end, tail.groupdict())) if tail else 0 for tail in tails]
    room = 2
    if sum(tail > end for tail, end in zip(tails_ends, ends, strict=True)) * 2 > len(found):
        stamp, ends, room = longer, tails_ends, 8
    width = max(end - each.match.start() for end, each in zip(ends, found, strict=True)) + room
    is_spark = marker == "" and compiled(_SPARK).match(found[0].line)
    return Place(before, stamp, marker, width, "ymd" if is_spark else None)
