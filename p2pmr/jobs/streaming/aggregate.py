"""The functions of Hadoop's `-reducer aggregate`.

Each function takes one key's values in order, each with how often it came.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from itertools import groupby
from operator import itemgetter

from p2pmr.errors import BadInput

Values = Iterable[tuple[bytes, int]]
_WHOLE_NUMBER = re.compile(rb"[+-]?\d+")


def aggregated(records: Iterable[tuple[bytes, bytes, int]]) -> Iterator[tuple[bytes, bytes]]:
    """Yield each id and its result, from sorted records of `Type:id`, value and count."""
    for key, group in groupby(records, itemgetter(0)):
        kind, colon, name = key.partition(b":")
        if not (colon and (function := _BY_LOWER_NAME.get(kind.lower()))):
            raise BadInput(f"aggregate needs keys of the form TYPE:id, not {key!r:.200}; {_KNOWN}")
        try:
            yield name, function(map(itemgetter(1, 2), group))
        except ValueError as error:
            raise BadInput(f"cannot aggregate {key!r:.200}: {error!s:.200}") from None


def _long(text: bytes) -> int:
    if not _WHOLE_NUMBER.fullmatch(text):
        raise ValueError(f"{text!r} is not a whole number")
    return int(text)


def java_double(number: float) -> bytes:
    """Return a number as Java prints a double."""
    if not math.isfinite(number):
        return {"inf": b"Infinity", "-inf": b"-Infinity", "nan": b"NaN"}[repr(number)]
    if not number or 1e-3 <= abs(number) < 1e7:
        return repr(number).encode()
    digits, _, exponent = f"{Decimal(repr(number)).normalize():E}".partition("E")
    return f"{digits if '.' in digits else digits + '.0'}E{int(exponent)}".encode()


def _histogram(values: Values) -> bytes:
    """Return the number of items, then the least, median, greatest, mean and deviation of their counts."""

    def weighted() -> Iterator[tuple[bytes, int]]:
        for value, count in values:
            item, tab, weight = value.rpartition(b"\t")
            yield (item, _long(weight) * count) if tab else (value, count)

    totals = Counter(sum(map(itemgetter(1), group)) for _, group in groupby(weighted(), itemgetter(0)))
    items, below, squares = totals.total(), 0, 0.0
    mean = sum(total * times for total, times in totals.items()) / items
    for total, times in sorted(totals.items()):
        if below <= items // 2:
            median = total
        below += times
        for _ in range(times):  # one at a time, to round as Hadoop does
            squares += (total - mean) * (total - mean)
    deviation = java_double(math.sqrt(squares / items))
    return b"%d\t%d\t%d\t%d\t%s\t%s" % (items, min(totals), median, max(totals), java_double(mean), deviation)


_FUNCTIONS: dict[str, Callable[[Values], bytes]] = {
    "LongValueSum": lambda values: b"%d" % sum(_long(value) * count for value, count in values),
    "LongValueMax": lambda values: b"%d" % max(_long(value) for value, _ in values),
    "LongValueMin": lambda values: b"%d" % min(_long(value) for value, _ in values),
    "DoubleValueSum": lambda values: java_double(sum(float(value) * count for value, count in values)),
    "StringValueMax": lambda values: max(values)[0],
    "StringValueMin": lambda values: min(values)[0],
    "UniqValueCount": lambda values: b"%d" % sum(1 for _ in groupby(values, itemgetter(0))),
    "ValueHistogram": _histogram,
}
_BY_LOWER_NAME = {name.lower().encode(): function for name, function in _FUNCTIONS.items()}
_KNOWN = f"the types are {', '.join(_FUNCTIONS)}"
