"""Conditions such as `status>=500`, as `--where` takes them."""

import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from p2pmr.builtin.ere import MAX_PATTERN_LENGTH
from p2pmr.errors import BadInput

NUMBER = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
ORDERINGS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}

_CONDITION = re.compile(r"(.*?)(!~|!=|<=|>=|==|=~|[=~<>])(.*)", re.DOTALL)
_QUANTITY = re.compile(rf"({NUMBER}) ?(?:([KMGT])(iB|B|i|))?", re.IGNORECASE)


class Condition(NamedTuple):
    field: str
    test: str
    """"=", "~" or one of ORDERINGS."""
    negated: bool
    text: str
    number: float = 0.0
    """What an ordering compares with."""


def parse(condition: str) -> Condition:
    match = _CONDITION.fullmatch(condition)
    if not match or match[3].startswith(("<", ">", "=")):
        raise BadInput(
            f"{condition!r} is not a condition: write a field, one of = != < <= > >= ~ !~, a value"
        )
    field, sign, text = match[1].strip(), match[2], match[3]
    is_spaced = match[1].endswith(" ") and text.startswith(" ")
    is_literal = "~" in sign and not is_spaced  # in a pattern, spaces and quotes count
    text = text if is_literal else text.strip()
    if re.search(r"(?: and | or |&&|\|\|) ?[\w.$@-]+ ?[!=~<>]", text):
        raise BadInput(
            f"{condition!r} joins conditions: repeat --where for 'and', and use ~ with a|b for 'or'"
        )
    if not is_literal and len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        text = text[1:-1]
    if sign in ORDERINGS:
        return Condition(field, sign, False, text, _quantity(text, condition))
    negated = sign.startswith("!")
    if "~" in sign:
        return Condition(field, "~", negated, text)
    if re.fullmatch("[1-5](xx|XX)", text):
        return Condition(field, "~", negated, f"^{text[0]}[0-9][0-9]$")
    return Condition(field, "=", negated, text)


def check_pattern(pattern: str, given: str = "") -> None:
    """Raise BadInput unless RE2 takes the pattern. `given` is the user's, if this one was made from it."""
    if len(given := given or pattern) > MAX_PATTERN_LENGTH:
        raise BadInput(f"a pattern may have at most {MAX_PATTERN_LENGTH:,} characters")
    try:
        is_found(pattern, "")
    except ValueError as error:
        raise BadInput(f"bad pattern {given!r}: {str(error).partition(': ')[2]}") from None


def is_found(pattern: str, text: str) -> bool:
    """Return whether the pattern matches anywhere in the text. RE2 takes linear time, unlike `re`."""
    import pyarrow as pa  # only now: the peers' own imports wait for the check of the arguments
    import pyarrow.compute as pc

    encoded = pattern.encode(errors="surrogatepass")
    return bool(pc.match_substring_regex(pa.array([text.encode(errors="replace")], pa.string()), encoded)[0])


def _quantity(text: str, condition: str) -> float:
    match = _QUANTITY.fullmatch(text)
    if not match or match[0].endswith("m"):  # minutes or milli, more likely than mega
        raise BadInput(f"{condition!r} must compare with a number, such as 500, 0.25 or 4GiB")
    power = "KMGT".index(match[2].upper()) + 1 if match[2] else 0
    base = 1024.0 if (match[3] or "").lower().startswith("i") else 1000.0
    return float(match[1]) * base**power
