"""The arguments that all questions share, and the fields that those name."""

import re
import sys
import time
from datetime import UTC, tzinfo
from fractions import Fraction
from functools import lru_cache
from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import Meta

import p2pmr
from p2pmr.builtin import conditions
from p2pmr.errors import BadInput
from p2pmr.files import Encoding, Exclude, codec_name
from p2pmr.tables import regexes, times
from p2pmr.tables.logs import access_patterns
from p2pmr.tables.source import FILENAME, Source
from p2pmr.tables.strays import escape_text

WHOLE_LINE = "0"
THE_VALUE = ""
PEER = "peer"
MAX_VALUE_BYTES = 2048
"""Of a value that `top` counts."""
LARGEST = Fraction(sys.float_info.max)

Format = Literal["words", "csv", "json", "access", "syslog", "logfmt", "entries", "parquet"]


def is_position(name: str) -> bool:
    return bool(re.fullmatch(r"0|-?[1-9][0-9]{0,5}", name))


def plain(number: Fraction | float) -> int | float:
    """Return a whole number as an int, so that it prints as it stood in the log."""
    number = Fraction(number)
    if abs(number) > LARGEST:
        return round(number)
    return int(number) if number.denominator == 1 and abs(number) < 10**21 else float(number)


def shown(number: float | None, digits: int) -> float | None:
    return float(f"{number:.{digits}g}") if isinstance(number, float) else number


class Needs(NamedTuple):
    """What a question keeps of each line."""

    text: bool = False
    number: bool = False
    filename: bool = False
    short_text: bool = False
    """Whether a text past `MAX_VALUE_BYTES` is unusable."""


class Selection(msgspec.Struct, forbid_unknown_fields=True):
    """Which lines a question is about, and which field of each."""

    paths: p2pmr.Paths
    column: Annotated[
        str | None,
        Meta(description="The field: a number from 1 (-1 is the last), or its name in the format."),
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
    group_by: Annotated[
        list[str], Meta(description="Answer for each value of this field, or each peer or filename. Repeats.")
    ] = []
    every: Annotated[str | None, Meta(description="Answer for each interval of time: 10s, 1m, 1h, 1d.")] = (
        None
    )
    since: Annotated[
        str | None, Meta(description="Only lines from this time on: 15m, 1h, 2d, or 2026-03-01T14:00Z.")
    ] = None
    until: Annotated[str | None, Meta(description="Only lines before this time.")] = None
    time: Annotated[str | None, Meta(description="The field that holds a line's time.")] = None
    zone: Annotated[
        str | None, Meta(description="The zone of stamps that name none. Each peer's own by default.")
    ] = None
    query_zone: Annotated[
        str | None, Meta(description="The zone of --since, --until and --every. By default --zone, or yours.")
    ] = None
    date_order: Annotated[
        times.DateOrder | None,
        Meta(description="The order of day, month and year in dates such as 01/03/2026."),
    ] = None
    format: Annotated[
        Format | None, Meta(description="How lines are divided. access is Apache's and nginx's access log.")
    ] = None
    log_format: Annotated[
        str | None, Meta(description="An access log's own format: nginx's log_format or Apache's LogFormat.")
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
        self.format = self.format or self._implied_format(as_csv)
        if self.log_format is not None and self.format != "access":
            raise p2pmr.BadInput(f"--log-format is for access logs, not for {self.format}")
        if as_csv and self.format != "csv":
            raise p2pmr.BadInput(f"--delimiter and --header are for CSV, not for {self.format}")
        self.window(time.time())
        self.interval()
        self.time_zone()
        check(self)

    def _implied_format(self, as_csv: bool) -> Format | None:
        if self.log_format is not None:
            return "access"
        if not as_csv and all(path.endswith(".parquet") for path in self.paths):
            return "parquet"
        if self.key is not None:
            return "json"
        return "csv" if as_csv or not is_position(self.picked()) else None

    def source(self) -> Source:
        return Source(
            format=self.format or ("words" if needed(self) else "lines"),
            paths=tuple(self.paths),
            exclude=tuple(self.exclude),
            encoding=self.encoding,
            log_format=self.log_format,
            delimiter=self.delimiter,
            header=self.header,
            named=tuple(name for name in needed(self) if not is_position(name)),
            all_varchar=self.format == "json",
            decimal=self.decimal,
            time=None if self.time_field() in self.regex_names() else self.time_field(),
            date_order=self.date_order,
            zone=self.zone,
        )

    def picked(self) -> str:
        """Return the field that is the value, or that `regex` looks in."""
        return field_name(next((name for name in (self.key, self.column) if name is not None), WHOLE_LINE))

    def conditions(self) -> list[conditions.Condition]:
        return [each._replace(field=field_name(each.field)) for each in map(conditions.parse, self.where)]

    def time_field(self) -> str | None:
        return self.time and field_name(self.time)

    def measured(self) -> str | None:
        """Return a numeric field that is read beside the value."""
        return None

    def asked(self) -> list[str]:
        """Return the fields that options name beside the picked one."""
        fields = [*(each.field for each in self.conditions()), self.time_field(), self.measured()]
        return [name for name in [*fields, *self.group_fields()] if name]

    def regex_names(self) -> set[str]:
        """Return the fields that `regex` gives."""
        return {THE_VALUE, *groups(self.regex)[1]} if self.regex else set()

    def group_fields(self) -> list[str]:
        """Return the lines' own fields that are grouped by."""
        return [own_field(name) for name in self.group_by if name not in (PEER, FILENAME)]

    def group_names(self) -> list[str]:
        """Return the names of the parts of a group's key."""
        return ["time"] * (self.every is not None) + self.group_by

    def is_grouped_with_no_value(self) -> bool:
        """Return whether there are groups and no picked field, and whole lines make no sense as values."""
        picks = (self.column, self.key, self.regex, self.measured())
        has_fields = self.format not in (None, "words", "entries") or self.every or self.group_fields()
        return bool(self.group_names() and has_fields) and all(pick is None for pick in picks)

    def interval(self) -> int | None:
        """Return the seconds of `--every`."""
        if self.every is None:
            return None
        seconds = times.seconds_in(self.every)
        if not seconds or seconds % 1 or seconds > 366 * 86400:
            raise BadInput(
                f"--every takes whole seconds up to a year, as in 10s, 1m or 1d, not {self.every!r}"
            )
        return int(seconds)

    def time_zone(self) -> tzinfo | None:
        return times.zone_named(self.zone)

    def zone_of_intervals(self) -> tzinfo:
        return times.zone_named(self.query_zone) or self.time_zone() or UTC

    def is_timed(self) -> bool:
        return any(each is not None for each in (self.since, self.until, self.every))

    def window(self, now: float) -> times.Window | None:
        return times.window_of(
            self.since, self.until, times.zone_named(self.query_zone) or self.time_zone(), now
        )


def own_field(name: str) -> str:
    """Return the field that `--group-by` names. A dot in front tells a line's own `peer` from the pool's."""
    return name[1:] if name in (f".{PEER}", f".{FILENAME}") else field_name(name)


def field_name(name: str) -> str:
    """Return a field's name, which those who know awk write as $9."""
    return "-1" if name == "$NF" else name[1:] if name.startswith("$") and is_position(name[1:]) else name


def check(args: Selection) -> None:
    """Raise BadInput for what no line could satisfy."""
    patterns = [each.text for each in args.conditions() if each.test == "~"]
    for pattern in [*patterns, *filter(None, [args.regex])]:
        regexes.check_pattern(pattern)
    if args.regex:
        regexes.check_pattern(groups(args.regex)[0], given=args.regex)
    if len(set(keys := args.group_names())) < len(keys):
        raise BadInput(f"the groups would have {max(keys, key=keys.count)!r} twice in their names")
    names = needed(args)
    named = [name for name in names if not is_position(name)]
    if args.format in (None, "words") and named:
        raise BadInput(
            f"no field {named[0]!r}: use a column's number or a group of --regex, or give --format"
        )
    if args.format == "access" and args.log_format is None:
        known = ", ".join(access_patterns.COLUMNS)
        for name in named:
            if name not in access_patterns.COLUMNS and f"<{name}>" not in access_patterns.HAPROXY:
                raise BadInput(f"an access log has no field {name!r}; it has: {known}")
    if args.format == "csv" and named and args.header is False:
        raise BadInput(f"with --no-header, {named[0]!r} must be a column's number")
    if args.format == "csv" and not named and args.header is None:
        raise BadInput("the first row of a CSV file may be data or a header: give --header or --no-header")


def needed(args: Selection) -> list[str]:
    """Return the fields that the lines' format must provide."""
    others = {THE_VALUE, *args.regex_names()}
    names = [args.picked(), *(name for name in args.asked() if name not in others)]
    return [name for name in dict.fromkeys(names) if name != WHOLE_LINE]


@lru_cache(maxsize=8)
def groups(pattern: str) -> tuple[str, dict[str, int]]:
    """Return `pattern` with a name for each group, as Arrow demands, and the places of its own names."""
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

    renamed = regexes.TOKEN.sub(rename, pattern)
    return escape_text(renamed if count else f"(?P<all>{pattern})"), places
