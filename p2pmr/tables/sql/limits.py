"""Works out a scan's bounds at the session's time: a window for text, and limits for Parquet's columns."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from p2pmr.errors import BadInput
from p2pmr.tables.formats import Limit
from p2pmr.tables.sql import syntax
from p2pmr.tables.sql.engine import Session, literal
from p2pmr.tables.sql.steps import Bound, Scan
from p2pmr.tables.times import Window

INSTANT = "TIMESTAMP WITH TIME ZONE"
_LOCAL_TIMES = ("DATE", "TIMESTAMP", "TIMESTAMP_NS")
_ANY_ZONE = 2 * 86_400
"""More seconds than a zone and the start of a day together can move a time."""


def with_limits(scan: Scan, engine: Session) -> Scan:
    """Return `scan` with the window or the limits that its bounds give."""
    columns = {name.lower(): (name, type) for name, type in scan.columns}
    limits = []
    for bound in scan.bounds:
        name, type = columns[bound.path[0]]
        with suppress(BadInput):  # a value that does not fit fails, if at all, when the query runs
            if (value := _value(bound, type, engine)) is not None:
                limits.append(Limit(name, bound.upper, value))
    if scan.source.format == "parquet" or not limits:
        return replace(scan, limits=tuple(limits))
    since = max((each.value for each in limits if not each.upper), default=None)
    until = min((each.value for each in limits if each.upper), default=None)
    return replace(scan, window=Window(since, until))


def _value(bound: Bound, type: str, engine: Session) -> Any:
    """Return a bound as `Limit.value` has it, or None if the order of the column's values does not decide."""

    def loosest(form: Callable[[str], str]) -> Any:
        found = engine.run(f"SELECT {', '.join(form(syntax.text_of(each)) for each in bound.values)}")[0]
        return None if None in found else (max if bound.upper else min)(found)

    def own(value: str) -> str:
        """Give null where DuckDB would compare in another type than the column's."""
        common = f"coalesce(NULL::{type}, {value})"
        return f"CASE WHEN typeof({common}) = {literal(type)} THEN {common} END"

    def microseconds(seconds: float | None, slack: float) -> int | None:
        if seconds is None or math.isinf(seconds):
            return None
        return round((seconds + (slack if bound.upper else -slack)) * 1e6)

    is_rounded = bound.slack != Bound.slack
    if type in _LOCAL_TIMES and not is_rounded:
        with suppress(BadInput):
            if (seconds := loosest(lambda value: f"epoch({own(value)})")) is not None:
                return microseconds(seconds, bound.slack)
    if type in (INSTANT, *_LOCAL_TIMES):
        seconds = loosest(lambda value: f"epoch(CAST({value} AS TIMESTAMPTZ))")
        return microseconds(seconds, bound.slack + _ANY_ZONE * (type != INSTANT))
    if is_rounded or syntax.find(list(bound.values), "COLLATE"):
        return None
    if type == "VARCHAR":  # stray bytes sort otherwise once they are escaped, but not against ASCII
        return text.encode() if (text := loosest(own)) is not None and text.isascii() else None
    if type in ("FLOAT", "DOUBLE"):  # NaN is the greatest, and a file's statistics leave it out
        return loosest(lambda value: f"nullif({own(value)}, 'NaN'::{type})") if bound.upper else None
    return loosest(own) if type.endswith(("INT", "INTEGER")) or type.startswith("DECIMAL") else None
