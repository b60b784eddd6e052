"""Dates, times and durations as exact numbers and as text.

Python's own types stop at the microsecond, while Parquet, NumPy and pandas count nanoseconds. A value that
needs them is of a subclass here. So is a time in the hour that a zone shows for the second time, if it came
from where times go by their instant. Every other value is of Python's own type.
"""

import operator
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from typing import Any

import msgspec

SECOND = 10**9
DAY = 86_400 * SECOND
EPOCH = datetime(1970, 1, 1)
KINDS = ("date", "naive datetime", "aware datetime", "naive time", "aware time", "timedelta")
"""Two values can be compared only if they are of one kind."""

_EPOCH_DAY = EPOCH.toordinal()
_NANOSECONDS = re.compile(r"(?<=\.\d{6})\d+")
_SUFFIXES = re.compile(r"([^[]*)(?:\[([\w/+-]{1,64})\])?(\[fold=1\])?", re.ASCII)


def kind_of(item: Any) -> str | None:
    """Return one of `KINDS`, or None for anything else."""
    if isinstance(item, datetime):
        return "naive datetime" if item.tzinfo is None or item.utcoffset() is None else "aware datetime"
    if isinstance(item, time):
        return "naive time" if item.utcoffset() is None else "aware time"
    return "date" if isinstance(item, date) else "timedelta" if isinstance(item, timedelta) else None


def nanoseconds(item: Any) -> int:
    """Return a duration's length, or the time since 1970 or since midnight, in UTC if it has a zone."""
    if isinstance(item, timedelta):
        return item.days * DAY + item.seconds * SECOND + item.microseconds * 1000 + _extra(item)
    total: int = (item.toordinal() - _EPOCH_DAY) * DAY if isinstance(item, date) else 0
    if isinstance(item, (datetime, time)):
        total += (item.hour * 3600 + item.minute * 60 + item.second) * SECOND + item.microsecond * 1000
        total += _extra(item) - (nanoseconds(offset) if (offset := item.utcoffset()) else 0)
    return total


def duration(count: int) -> Any:
    """Return the timedelta of `count` nanoseconds."""
    return with_nanoseconds(timedelta(microseconds=count // 1000), count % 1000)


def with_nanoseconds(item: Any, extra: int) -> Any:
    """Return `item` with `extra` nanoseconds, from 0 to 999, past its microsecond."""
    return _exact(item, extra) if extra else item


def by_instant(item: datetime) -> Any:
    """Return an equal datetime that compares by its instant.

    Python compares two times of one zone by their clock, which shows an hour twice when summer time ends.
    """
    return _exact(item, _extra(item))


def standard(item: Any) -> Any:
    """Return a time of NumPy's, of pandas' or of any other subclass as one of ours. NaT gives None."""
    if type(item) in TYPES:
        return item
    if item != item:
        return None
    if kind_of(item):
        is_repeated = isinstance(item, datetime) and item.fold and item.tzinfo
        return by_instant(item) if is_repeated else with_nanoseconds(_base(item), _extra(item))
    unit = item.dtype.name.partition("[")[2].rstrip("]").lstrip("0123456789")
    is_duration = item.dtype.kind == "m"
    if unit == "ns":
        length = duration(int(item.astype(f"{item.dtype.kind}8[ns]").astype("i8")))
        return length if is_duration else length + EPOCH
    if not kind_of(result := item.item()):
        raise ValueError(f"{item!r} is out of the range of Python's {'timedelta' if is_duration else 'date'}")
    return result


def zone_name(zone: tzinfo | None) -> str | None:
    """Return a name such as Europe/Oslo, if the zone has one. The second attribute is pytz's."""
    return getattr(zone, "key", None) or getattr(zone, "zone", None)


def zone(name: str) -> tzinfo:
    """Return the zone with a name such as Europe/Oslo or +01:00. Raises ValueError if it is unknown."""
    if name == "UTC":
        return UTC
    if name.startswith(("+", "-")):
        return time.fromisoformat(f"00:00{name}").tzinfo or UTC
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(name)
    except (KeyError, OSError):
        raise ValueError(f"this machine does not know the time zone {name}") from None


def text(item: Any) -> str:
    """Return the ISO 8601 form, and after it in brackets what that cannot hold: a zone's name, and `fold`."""
    if isinstance(item, timedelta):
        seconds, rest = divmod(abs(count := nanoseconds(item)), SECOND)
        return f"{'-' * (count < 0)}PT{seconds}{f'.{rest:09}'.rstrip('0').rstrip('.')}S"
    result: str = item.isoformat()
    if not isinstance(item, (datetime, time)):
        return result
    if item.tzinfo is not None and (name := zone_name(item.tzinfo)) and _SUFFIXES.fullmatch(f"[{name}]"):
        result += f"[{name}]"
    if isinstance(item, ExactDatetime) and item.tzinfo:  # its offset says it all
        return result
    return result + "[fold=1]" if item.fold else result


def parse_clock(kind: type[datetime] | type[time], given: str) -> Any:
    """Return the datetime or time that `text` wrote."""
    if len(given) <= 26 and "[" not in given and kind is datetime and given[4:5] == "-":  # the commonest
        return kind.fromisoformat(given)
    if not (parts := _SUFFIXES.fullmatch(given)):
        raise ValueError(f"{given!r:.80} is not in ISO 8601")
    stamp, extra = _without_nanoseconds(parts[1])
    item = kind.fromisoformat(stamp)
    if parts[3]:
        item = item.replace(fold=1)
    if parts[2] and item.tzinfo is None:
        item = item.replace(tzinfo=zone(parts[2]))
    elif parts[2]:
        # The offset has the last word, so the instant is the same on a host with other rules for the zone.
        with suppress(ValueError):
            named = (item.replace(tzinfo=zone(parts[2]), fold=fold) for fold in (item.fold, 1 - item.fold))
            item = next((each for each in named if each.utcoffset() == item.utcoffset()), item)
        if item.fold and not parts[3]:
            return _exact(item, extra)
    return with_nanoseconds(item, extra)


def parse_duration(given: str) -> Any:
    """Return the timedelta that is written in ISO 8601."""
    stamp, extra = _without_nanoseconds(given)
    item = msgspec.convert(stamp, timedelta)
    return duration(nanoseconds(item) + (-extra if given[0] == "-" else extra)) if extra else item


def _without_nanoseconds(given: str) -> tuple[str, int]:
    if not (digits := _NANOSECONDS.search(given)):
        return given, 0
    return given[: digits.start()] + given[digits.end() :], int(digits[0][:3].ljust(3, "0"))


def _extra(item: Any) -> int:
    """Return the nanoseconds past the microsecond, which have the names that pandas gives them."""
    return getattr(item, "nanoseconds" if isinstance(item, timedelta) else "nanosecond", 0)


def _base(item: Any, is_exact: bool = False) -> Any:
    """Return a copy without the nanoseconds, of Python's own type or of our subclass."""
    if isinstance(item, timedelta):
        return (ExactTimedelta if is_exact else timedelta)(item.days, item.seconds, item.microseconds)
    if not isinstance(item, (datetime, time)):
        return date(item.year, item.month, item.day)
    clock = (item.hour, item.minute, item.second, item.microsecond, item.tzinfo)
    if isinstance(item, time):
        return (ExactTime if is_exact else time)(*clock, fold=item.fold)
    return (ExactDatetime if is_exact else datetime)(item.year, item.month, item.day, *clock, fold=item.fold)


def _exact(item: Any, extra: int) -> Any:
    result = _base(item, is_exact=True)
    setattr(result, "nanoseconds" if isinstance(item, timedelta) else "nanosecond", extra)
    return result


def _comparison(compare: Callable[[Any, Any], bool]) -> Any:
    def method(self: Any, other: Any) -> Any:
        if kind_of(other) == kind_of(self):
            return compare(nanoseconds(self), nanoseconds(other))
        return compare(_base(self), other)  # unequal, or Python's own error

    return method


def _sum(left: Any, right: Any, sign: int) -> Any:
    if not (kind_of(left) and kind_of(right)):
        return NotImplemented
    if sign < 0 and kind_of(left) == kind_of(right) == "aware datetime":
        return duration(nanoseconds(left) - nanoseconds(right))
    rough = _base(left) + _base(right) if sign > 0 else _base(left) - _base(right)
    carry, extra = divmod(_extra(left) + sign * _extra(right), 1000)
    if type(rough) is date:
        return rough
    return with_nanoseconds(rough + timedelta(microseconds=carry) if carry else rough, extra)


class _Exact:
    """Makes comparisons, sums and copies count the nanoseconds."""

    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = map(
        _comparison, (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
    )

    def __hash__(self) -> int:
        base = _base(self)
        if _extra(self):
            return hash(nanoseconds(self))
        is_aware = isinstance(base, datetime) and base.utcoffset() is not None
        return hash(base.replace(tzinfo=timezone(base.utcoffset())) if is_aware else base)

    def __add__(self, other: Any) -> Any:
        return _sum(self, other, 1)

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return _sum(self, other, -1)

    def __rsub__(self, other: Any) -> Any:
        return _sum(other, self, -1)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _exact, (_base(self), _extra(self))

    def __repr__(self) -> str:
        return f"{_base(self)!r} + {_extra(self)} ns" if _extra(self) else repr(_base(self))


class _ExactClock(_Exact):
    nanosecond = 0

    def isoformat(self, *arguments: Any, **options: Any) -> str:
        base = _base(self)
        if not self.nanosecond or "timespec" in options or len(arguments) > isinstance(base, datetime):
            return str(base.isoformat(*arguments, **options))
        head, _, tail = base.isoformat(*arguments, **options, timespec="microseconds").partition(".")
        return f"{head}.{tail[:6]}{self.nanosecond:03}{tail[6:]}"

    def replace(self, *arguments: Any, **fields: Any) -> Any:
        """Return a copy with other fields.

        Setting `microsecond` clears the nanoseconds, since that is how a time is cut to the second.
        """
        extra = 0 if "microsecond" in fields else self.nanosecond
        result = _base(self).replace(*arguments, **fields)
        return _exact(result, extra) if extra or result.fold else result


class ExactDatetime(_ExactClock, datetime):
    """A datetime with a `nanosecond`, which compares by its instant."""

    def astimezone(self, tz: tzinfo | None = None) -> Any:
        return with_nanoseconds(_base(self).astimezone(tz), self.nanosecond)


class ExactTime(_ExactClock, time):
    """A time with a `nanosecond`."""


class ExactTimedelta(_Exact, timedelta):
    """A timedelta with `nanoseconds`."""

    nanoseconds = 0

    def total_seconds(self) -> float:
        return nanoseconds(self) / SECOND

    def __bool__(self) -> bool:
        return bool(nanoseconds(self))

    def __neg__(self) -> Any:
        return duration(-nanoseconds(self))

    def __abs__(self) -> Any:
        return duration(abs(nanoseconds(self)))

    def __mul__(self, factor: float) -> Any:
        return duration(round(nanoseconds(self) * factor))

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> Any:
        count = nanoseconds(self)
        return count / nanoseconds(other) if isinstance(other, timedelta) else duration(round(count / other))

    def __str__(self) -> str:
        return f"{_base(self)}{'' if self.microseconds else '.000000'}{self.nanoseconds:03}"


TYPES = frozenset({date, datetime, time, timedelta, ExactDatetime, ExactTime, ExactTimedelta})
