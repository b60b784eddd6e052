"""Peers' names as people read them: in natural order, and shortened to ranges."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

KEYWORDS = ("and", "or", "not")
_LAST_NUMBER = re.compile(r"(.*?)([0-9]{1,18})([^0-9]*)")


def in_order(names: Iterable[str]) -> list[str]:
    """Return the names in natural order, with p2 before p10."""
    return sorted(names, key=order_key)


def order_key(name: str) -> list[tuple[int, str]]:
    return [(len(piece) * (place % 2), piece) for place, piece in enumerate(re.split(r"([0-9]+)", name))]


def as_target(names: Iterable[str]) -> str:
    """Return a target that matches exactly these names, such as `db1,web[01-20,22]`."""
    numbers: defaultdict[tuple[str, str, bool], list[str]] = defaultdict(list)
    for name in in_order(set(names)):
        match = _LAST_NUMBER.fullmatch(name)
        numbers[(match[1], match[3], True) if match else (name, "", False)].append(match[2] if match else "")
    terms = (
        f"{before}[{','.join(_runs(digits))}]{after}" if len(digits) > 1 else before + digits[0] + after
        for (before, after, _), digits in numbers.items()
    )
    return ",".join(f'"{term}"' if term in KEYWORDS else term for term in terms)


def _runs(numbers: list[str]) -> Iterator[str]:
    first = last = numbers[0]
    for number in [*numbers[1:], ""]:
        if number != str(int(last) + 1).zfill(len(first)):
            yield first if first == last else f"{first}-{last}"
            first = number
        last = number
