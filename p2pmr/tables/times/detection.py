"""Settles which form of stamp a file's lines have, and where in the line it stands."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from p2pmr.tables.times import forms
from p2pmr.tables.times.forms import DAY, SECOND, ZEROS, DateOrder, compiled

TIME_NAMES = ["@timestamp", "timestamp", "time", "ts", "datetime", "date", "asctime", "time_iso8601"]
TIME_NAMES += ["time_local", "__REALTIME_TIMESTAMP"]
"""The fields that hold a record's own time, the likeliest first."""

_SEARCHED_LINES = 40
_SEARCHED_CHARACTERS = 2000
MARGIN = 3
"""The bytes after a stamp that show that it has ended."""
_TAIL_BYTES = 24
_COLOUR = r"(?:\x1b\[[0-9;]*m)*"
_START = rf"^{_COLOUR}(?:<\d+>(?:\d )?)?(?:[\[(<\"*]{_COLOUR} ?)?"
_ANYWHERE = rf"^\S.*?\s{_COLOUR}"
_KEY = r"[\w@.]+(?:=\"?|\": ?\"?|\()$"
_NO_TAIL = r" (?:[+-]\d|(?:[03-9]\d|1[0-8]|2[1-9])\d\d)\b(?:[^:]|$)"  # a small number, or a process id
_SPARK = r"\d\d/\d\d/\d\d \d\d:\d\d:\d\d (?:TRACE|DEBUG|INFO|WARN|ERROR|FATAL) \S+: "


_BARE = {form: forms.expression(form, has_tail=False) for form in [*forms.STAMPS, "epoch"]}
_ANY_STAMP = r"(?:(?<![\w.])|(?<=\dm))(?=[A-Za-z]|\d+[-/.: T_]|\d{10})"  # a colour's code ends in m
_ANY_STAMP += f"(?:{forms.without_groups('|'.join(_BARE.values()))})"
_SYSLOG = [rf"{_BARE[form]} [\w.-]+ [\w./()-]+(?:\[\d+\])?: " for form in ("syslog", "iso")]
"""An upgrade of rsyslog changes from one to the other in the middle of a file."""
ANY_CLOCK = r"\d[:.]\d\d?[:.]?\d|\d{6}"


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
    others: tuple[tuple[str, str], ...] = ()
    """`before` and `stamp` of other programs that write to the same file."""


class _Found(NamedTuple):
    line: str
    form: str
    match: re.Match[str]


def settle(lines: list[str], latest: int) -> Place | None:
    """Return the place of the stamps in these lines, none of which is later than `latest`."""
    lines = [line[:_SEARCHED_CHARACTERS] for line in lines if line[:1].strip()]
    if not (place := _commonest(lines, latest)):
        return None
    own = list(map(compiled(place.before + place.stamp).match, lines))
    rest = [line for line, match in zip(lines, own, strict=True) if not match]
    if (other := _commonest(rest, latest)) and not other.order:
        theirs = map(compiled(other.before + other.stamp).match, lines)
        if _keep_time(own, list(theirs)):
            return place._replace(others=((other.before, other.stamp),))
    first = next((match.string for match in own if match), "")
    is_syslog = any(compiled(each).match(first) for each in _SYSLOG)
    return place._replace(others=tuple(("^", each) for each in _SYSLOG)) if is_syslog else place


def _keep_time(own: list[re.Match[str] | None], theirs: list[re.Match[str] | None]) -> bool:
    """Say whether a second kind of stamp is in step with the first, as dates in messages are not."""
    pairs = [(mine is None, mine or other) for mine, other in zip(own, theirs, strict=True)]
    readings = [(is_theirs, forms.reading(match, None)) for is_theirs, match in pairs if match]
    steps = []
    for (was_theirs, before), (is_theirs, after) in pairwise(readings):
        if was_theirs != is_theirs:
            step = after.wall - before.wall
            if not (before.has_year and after.has_year):
                step = (step + DAY // 2) % DAY - DAY // 2
            steps.append(step >= -SECOND or step - after.east + before.east >= -SECOND)
    return len(steps) > 3 and sum(steps) >= 0.9 * len(steps)


def _commonest(lines: list[str], latest: int) -> Place | None:
    """Return the place where most of these lines have a stamp.

    Of several, the first wins. Stamps that start lines need only a tenth as many, if one comes before all
    others: the lines under them may be the rest of an entry.
    """
    if not any(map(compiled(ANY_CLOCK).search, lines)):
        return None
    starts = _at_start(lines, latest)
    if starts and len(starts) * (10 if starts[0].line is lines[0] else 1.9) >= len(lines):
        return _place(_START, "", starts)
    sample = lines[:: len(lines) // _SEARCHED_LINES + 1]
    places: dict[tuple[str, str, str | None], list[_Found]] = defaultdict(list)
    for stamps in _stamps_in(sample, latest):
        found = {key: each for each in stamps[::-1] for key in _places_of(each)}
        for key, each in found.items():
            places[key].append(each)
    counts = {key: len(found) * (0.7 if key[1] == _ANYWHERE else 1) for key, found in places.items()}
    counts = {key: count for key, count in counts.items() if _is_credible(key[2], places[key], len(sample))}
    most = max(counts.values(), default=0)
    if not most:
        return _place(_START, "", starts) if starts else None

    def rank(key: tuple[str, str, str | None]) -> tuple[bool, float]:
        is_named = (key[2] or "").strip('=": ') in TIME_NAMES
        return not is_named, sum(each.match.start() for each in places[key]) / len(places[key])

    best = min((key for key, count in counts.items() if count >= 0.9 * most), key=rank)
    is_first = starts and lines.index(starts[0].line) <= lines.index(places[best][0].line)
    if len(starts) * (10 if is_first else 1) * len(sample) >= most * len(lines):
        return _place(_START, "", starts)
    return _place(best[1], best[2], places[best])


def _at_start(lines: list[str], latest: int) -> list[_Found]:
    """Return the stamps that start lines, in the commonest form."""
    best: list[_Found] = []
    for form, stamp in _BARE.items():
        matches = map(compiled(_START + stamp).match, lines)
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
    found = _stamps_in([each.line for each in numbers[:_SEARCHED_LINES]], latest)
    return len(numbers) * 2 > lines and all(each and each[0].form == "epoch" for each in found)


def _stamps_in(lines: list[str], latest: int) -> list[list[_Found]]:
    """Return the stamps in each line. Where lines have dates, a bare number must tell the same second."""
    hits = ((_named(line, hit.start()) for hit in compiled(_ANY_STAMP).finditer(line)) for line in lines)
    found = [[each for each in line if _is_time(each, latest)] for line in hits]
    seconds = [next((_second(each) for each in line if each.form != "epoch"), None) for line in found]
    if seconds.count(None) > 0.1 * len(lines):
        return found
    return [
        [each for each in line if each.form != "epoch" or each.match["fraction"] or _second(each) == second]
        for line, second in zip(found, seconds, strict=True)
    ]


def _named(line: str, start: int) -> _Found:
    matches = ((form, compiled(each).match(line, start)) for form, each in _BARE.items())
    return next(_Found(line, form, match) for form, match in matches if match)


def first_stamp(line: bytes) -> object:
    """Return a value that is equal for lines whose first stamps have the same form, place and tail."""
    start = line[:_SEARCHED_CHARACTERS].translate(ZEROS)
    clock = re.search(rb"0:00", start)
    return _first_stamp(start[: clock.end() + _TAIL_BYTES if clock else None].decode("latin-1"))


@lru_cache(maxsize=4096)
def _first_stamp(shape: str) -> object:
    if not (hit := compiled(_ANY_STAMP).search(shape)):
        return None
    found = _named(shape, hit.start())
    return next(_places_of(found), None), found.match.start() > 0, _tail_end(found) > found.match.end()


def _tail_end(found: _Found) -> int:
    """Return where a stamp ends with its tail, or 0 if it cannot be read so."""
    match = compiled(forms.expression(found.form, has_tail=True)).match(found.line, _start(found))
    if not match or compiled(_NO_TAIL).match(found.line, found.match.end()):
        return 0
    return max(map(match.end, match.groupdict()))


def _start(found: _Found) -> int:
    """Return where a stamp starts, after any decoration at the start of its line."""
    lead = None if found.match.start() else compiled(_START).match(found.line)
    return lead.end() if lead else found.match.start()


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
    return len(found) >= max(2, 0.8 * lines) and (marker is None or marker[0] in "[]")


def _place(before: str, marker: str | None, found: list[_Found]) -> Place:
    form, found = found[0].form, found[:_SEARCHED_LINES]
    stamp, ends, room = _BARE[form], [each.match.end() for each in found], MARGIN
    tails = list(map(_tail_end, found))
    if sum(tail > end for tail, end in zip(tails, ends, strict=True)) * 2 > len(found):
        stamp, ends, room = forms.expression(form, has_tail=True), tails, 3 * MARGIN
    width = max(end - each.match.start() for end, each in zip(ends, found, strict=True)) + room
    is_spark = marker == "" and any(compiled(_SPARK).match(each.line) for each in found)
    return Place(before, stamp, marker, width, "ymd" if is_spark else None)
