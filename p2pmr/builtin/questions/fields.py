"""The fields that a question's options name, and whether any line could have them."""

import re
from functools import lru_cache

from p2pmr.builtin import conditions
from p2pmr.builtin.questions import entries
from p2pmr.builtin.questions.question import WHOLE_LINE, Selection, is_position
from p2pmr.errors import BadInput

THE_VALUE = ""

_PATTERN_TOKEN = re.compile(
    r"\\Q.*?(?:\\E|$)|\\.|\[\^?+\]?+(?:\\.|\[:\^?\w+:\]|[^]])*+\]|(?P<opens>\((?:\?P?<(?P<name>\w+)>|(?!\?)))",
    re.DOTALL,
)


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
