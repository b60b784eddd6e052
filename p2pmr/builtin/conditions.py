"""Conditions such as `status>=500`, as `--where` takes them."""

import operator
import re
from collections.abc import Callable
from contextlib import suppress
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Any, NamedTuple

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
    """What an ordering compares with. An integer is exact."""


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
    return Condition(field, "=", negated, text)


def number_in(text: str) -> float | None:
    """Return the number that the text is, if any. An integer is exact."""
    if not re.fullmatch(NUMBER, text):
        return None
    return int(text) if re.fullmatch(r"[+-]?[0-9]{1,200}", text) else float(text)


def status_pattern(condition: Condition) -> str | None:
    """Return a pattern for the statuses that an equality names, as 5xx, 50x and 500,502 do.

    A list with no class in it could be a number, so it counts only for a field that may be a status.
    """
    items = [item.strip() for item in condition.text.lower().split(",")]
    if not all(re.fullmatch("[1-5](?:[0-9][0-9x]|xx)", item) for item in items):
        return None
    may_be_status = re.search(r"(?i)status|code|^-?[0-9]*$", condition.field)
    if "x" in "".join(items) or (len(items) > 1 and may_be_status):
        return f"^(?:{'|'.join(items).replace('x', '[0-9]')})$"
    return None


def networks(condition: Condition) -> list[IPv4Network | IPv6Network]:
    """Return the networks that an equality names, as 10.0.0.0/8 does, or for a client a list of addresses."""
    if "/" in condition.text or ("," in condition.text and condition.field == "client"):
        with suppress(ValueError):
            return [ip_network(item.strip(), strict=False) for item in condition.text.split(",")]
    return []


def hint(condition: Condition) -> str | None:
    """Return advice for an equality that matched nothing, if it looks like a wildcard or a list."""
    if condition.test != "=" or not {"*", ","} & set(condition.text):
        return None
    if status_pattern(condition) or networks(condition):
        return None
    choices = (".*".join(map(re.escape, item.strip().split("*"))) for item in condition.text.split(","))
    sign = "!~" if condition.negated else "~"
    return (
        f"No line's {condition.field or 'value'} is exactly {condition.text}. "
        f"For a pattern or a choice, use ~ as in '{condition.field}{sign}^({'|'.join(choices)})$'."
    )


def _quantity(text: str, condition: str) -> float:
    match = _QUANTITY.fullmatch(text)
    if not match or match[0].endswith("m"):  # minutes or milli, more likely than mega
        raise BadInput(f"{condition!r} must compare with a number, such as 500, 0.25 or 4GiB")
    power = "KMGT".index(match[2].upper()) + 1 if match[2] else 0
    base = 1024 if (match[3] or "").lower().startswith("i") else 1000
    scale: int = base**power
    return (number_in(match[1]) or 0) * scale
