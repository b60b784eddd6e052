"""The groups of `--group-by` and `--every`: their limits, their order and their times."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, tzinfo
from typing import Any

import msgspec

from p2pmr.common.names import order_key
from p2pmr.errors import BadInput

MAX_GROUPS = 50_000
MAX_NAME_CHARACTERS = 16 << 20
MAX_ROWS = 1_000_000
"""The most sampled lines, bins or percentiles of all groups together."""

_MONDAY = 946_857_600  # 3 January 2000, from which DuckDB's time_bucket counts too

Key = tuple[Any, ...]
"""The second at which an interval starts, if there are intervals, and then each field's text or None."""


class Groups(msgspec.Struct):
    """Numbers the groups from 0 as they are met. A question with no grouping has one group, with no name."""

    numbers: dict[Key, int] = {}
    counts: list[int] = []
    """The lines used in each."""

    def add(self, keys: Iterable[Sequence[Any]], counts: Iterable[int]) -> list[int]:
        """Count more lines in these groups, and return the groups' numbers."""
        numbers = [self.numbers.setdefault(tuple(key), len(self.numbers)) for key in keys]
        if added := len(self.numbers) - len(self.counts):
            self.counts += [0] * added
            self._check_size()
        for number, count in zip(numbers, counts, strict=True):
            self.counts[number] += count
        return numbers

    def _check_size(self) -> None:
        remedy = "group by fewer fields or a longer --every, or narrow the lines with --where or --since"
        if len(self.numbers) > MAX_GROUPS:
            raise BadInput(f"there are more than {MAX_GROUPS:,} groups: {remedy}")
        if sum(len(part) for key in self.numbers for part in key if type(part) is str) > MAX_NAME_CHARACTERS:
            raise BadInput(f"the groups' names are past {MAX_NAME_CHARACTERS:,} characters: {remedy}")


def in_order(keys: Sequence[Key]) -> list[int]:
    """Return the groups' numbers by time, then by name with p2 before p10, and absent fields last."""
    return sorted(range(len(keys)), key=lambda number: list(map(_order, keys[number])))


def _order(part: int | str | None) -> tuple[bool, Any]:
    return part is None, order_key(part) if isinstance(part, str) else part


def check_rows(count: int, option: str) -> None:
    """Raise BadInput if an answer would have too many rows."""
    if count > MAX_ROWS:
        raise BadInput(f"the answer is past {MAX_ROWS:,} rows: ask for fewer groups, or {option}")


def interval_start(second: int, length: int, zone: tzinfo) -> int:
    """Return when the interval that holds `second` starts. Intervals start at round times in `zone`."""
    clock = datetime.fromtimestamp(second, zone).replace(tzinfo=UTC).timestamp()
    into = int(clock - _MONDAY) % length
    if length <= 3600:  # the hour that repeats when summer time ends is two hours
        return second - into
    return int(datetime.fromtimestamp(clock - into, UTC).replace(tzinfo=zone).timestamp())


def time_name(second: int, zone: tzinfo) -> str:
    return datetime.fromtimestamp(second, zone).isoformat().replace("+00:00", "Z")
