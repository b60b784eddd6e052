"""The arguments that all questions share, the fields that those name, and the account of the lines read."""

import re
import sys
import time
from collections import Counter
from fractions import Fraction
from functools import lru_cache
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

import p2pmr
from p2pmr.builtin import conditions
from p2pmr.builtin.questions import entries, times
from p2pmr.errors import BadInput
from p2pmr.files import Encoding, Exclude, codec_name

WHOLE_LINE = "0"
MAX_TOP_VALUE_BYTES = 2048
LARGEST = Fraction(sys.float_info.max)

Format = Literal["words", "csv", "json", "access"]

FAULTS = {
    "malformed": "not in the format",
    "no_field": "without the field",
    "no_duration": "with no duration in seconds (for another unit, give its place, as in --by -1)",
    "no_time": "without a time that can be read",
    "not_number": "where the field is not a plain number (see --decimal)",
    "too_long": f"with a value past {MAX_TOP_VALUE_BYTES:,} bytes",
}


THE_VALUE = ""

_PATTERN_TOKEN = re.compile(
    r"\\Q.*?(?:\\E|$)|\\.|\[\^?+\]?+(?:\\.|\[:\^?\w+:\]|[^]])*+\]|(?P<opens>\((?:\?P?<(?P<name>\w+)>|(?!\?)))",
    re.DOTALL,
)


def is_position(name: str) -> bool:
    return bool(re.fullmatch(r"0|-?[1-9][0-9]{0,5}", name))


def plain(number: Fraction | float) -> int | float:
    """A whole number as an int, so that it prints as it stood in the log."""
    number = Fraction(number)
    if abs(number) > LARGEST:
        return round(number)
    return int(number) if number.denominator == 1 and abs(number) < 10**21 else float(number)


def shown(number: float | None, digits: int) -> float | None:
    return float(f"{number:.{digits}g}") if isinstance(number, float) else number


class Selection(msgspec.Struct, forbid_unknown_fields=True):
    """Which lines a question is about, and which field of each."""

    paths: p2pmr.Paths
    column: Annotated[
        str | None,
        Meta(description="The field: a number from 1 (-1 is the last), or a name in a CSV or access log."),
    ] = None
    key: Annotated[str | None, Meta(description="The field in JSON Lines, such as request.url.")] = None
    regex: Annotated[
        str | None,
        Meta(description="The field: the first group of this RE2 pattern, in the line, --column or --key."),
    ] = None
    where: Annotated[
        list[str],
        Meta(description="Only lines where FIELD is = != < <= > >= ~ !~ a value, as in status=5xx. Repeats."),
    ] = []
    since: Annotated[
        str | None, Meta(description="Only lines from this time on: 15m, 1h, 2d, or 2026-03-01T14:00Z.")
    ] = None
    until: Annotated[str | None, Meta(description="Only lines before this time.")] = None
    time: Annotated[str | None, Meta(description="The field that holds a line's time.")] = None
    zone: Annotated[
        str | None, Meta(description="The zone of times that name none. Each peer's own by default.")
    ] = None
    format: Annotated[
        Format | None, Meta(description="How lines are divided. access is Apache's and nginx's access log.")
    ] = None
    delimiter: Annotated[str | None, Meta(description="The character between CSV cells, or tab.")] = None
    header: Annotated[bool | None, Meta(description="Whether each CSV file starts with a header.")] = None
    decimal: Annotated[
        Literal["point", "comma"] | None,
        Meta(description="Read numbers such as 1,234.5 (point) or 1.234,5 (comma)."),
    ] = None
    encoding: Encoding = "utf-8"
    exclude: Exclude = []

    def __post_init__(self) -> None:
        codec_name(self.encoding)
        if self.column is not None and self.key is not None:
            raise p2pmr.BadInput("give --column or --key, not both")
        if self.delimiter in ("tab", r"\t"):
            self.delimiter = "\t"
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise p2pmr.BadInput("--delimiter is one character, or the word tab")
        as_csv = self.delimiter is not None or self.header is not None
        if self.format is None and self.key is not None:
            self.format = "json"
        elif self.format is None and (as_csv or not is_position(self.picked())):
            self.format = "csv"
        if as_csv and self.format != "csv":
            raise p2pmr.BadInput(f"--delimiter and --header are for CSV, not for {self.format}")
        since, until = self.window(time.time())
        if since >= until:
            raise p2pmr.BadInput(f"--since {self.since} is not before --until {self.until}")
        check(self)

    def picked(self) -> str:
        """The field that is the value, or that `regex` looks in."""
        return field_name(next((name for name in (self.key, self.column) if name is not None), WHOLE_LINE))

    def conditions(self) -> list[conditions.Condition]:
        return [each._replace(field=field_name(each.field)) for each in map(conditions.parse, self.where)]

    def time_field(self) -> str | None:
        return self.time and field_name(self.time)

    def measured(self) -> str | None:
        """A numeric field that is read beside the value."""
        return None

    def is_timed(self) -> bool:
        return self.since is not None or self.until is not None

    def window(self, now: float) -> tuple[float, float]:
        zone = times.zone_named(self.zone)
        return (
            float("-inf") if self.since is None else times.bound(self.since, zone, now),
            float("inf") if self.until is None else times.bound(self.until, zone, now),
        )


def field_name(name: str) -> str:
    """Those who know awk write $9."""
    return "-1" if name == "$NF" else name[1:] if name.startswith("$") and is_position(name[1:]) else name


class Tally(msgspec.Struct):
    """Each line that is not blank or a header is counted once: as used, as filtered, or under its fault."""

    counts: dict[str, int] = {}
    examples: dict[str, str] = {}
    """Of each fault the least line, which is the same in any order of reading."""

    def add(self, kind: str, count: int, example: str | None = None) -> None:
        self.counts[kind] = self.counts.get(kind, 0) + count
        if example is not None:
            self.examples[kind] = min(example, self.examples.get(kind, example))

    def report(self) -> dict[str, Any]:
        counts = Counter(self.counts)
        unusable = {kind: counts[kind] for kind in FAULTS if counts[kind]}
        report = {"read": counts.total(), "used": counts["used"], "filtered": counts["filtered"]}
        return report | {"unusable": unusable, "examples": {kind: self.examples[kind] for kind in unusable}}


def check(args: Selection) -> None:
    """Raise BadInput for what no line could satisfy."""
    patterns = [each.text for each in args.conditions() if each.test == "~"]
    for pattern in [*patterns, *filter(None, [args.regex])]:
        conditions.check_pattern(pattern)
    if args.regex:
        conditions.check_pattern(groups(args.regex)[0].decode(errors="surrogatepass"), given=args.regex)
    names = needed(args)
    named = [name for name in names if not is_position(name)]
    if args.format in (None, "words") and named:
        raise BadInput(
            f"no field {named[0]!r}: use a column's number or a group of --regex, or give --format csv, "
            "json or access"
        )
    if args.format == "access" and (unknown := [name for name in named if name not in entries.FIELDS]):
        raise BadInput(f"an access log has no field {unknown[0]!r}; it has: {', '.join(entries.FIELDS)}")
    if args.format == "csv" and named and args.header is False:
        raise BadInput(f"with --no-header, {named[0]!r} must be a column's number")
    if args.format == "csv" and not named and args.header is None:
        raise BadInput("the first row of a CSV file may be data or a header: give --header or --no-header")


def needed(args: Selection) -> list[str]:
    """The fields that the lines' format must provide."""
    others = {THE_VALUE, *(groups(args.regex)[1] if args.regex else ())}
    asked = [*(each.field for each in args.conditions()), args.time_field() or THE_VALUE]
    asked.append(args.measured() or THE_VALUE)
    names = [args.picked(), *(name for name in asked if name not in others)]
    return [name for name in names if name != WHOLE_LINE]


@lru_cache(maxsize=8)
def groups(pattern: str) -> tuple[bytes, dict[str, int]]:
    """`pattern` with a name for each group, as Arrow demands, and the places of the names that it had."""
    places: dict[str, int] = {}
    count = 0

    def rename(match: re.Match[str]) -> str:
        nonlocal count
        if not match["opens"]:
            return match[0]
        if match["name"]:
            places[match["name"]] = count
        count += 1
        return f"(?P<g{count}>"

    renamed = _PATTERN_TOKEN.sub(rename, pattern)
    return encoded(renamed if count else f"(?P<all>{pattern})"), places


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
