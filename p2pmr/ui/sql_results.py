"""An SQL answer for the page: its rows a page at a time, and its lines over time. Values go as text."""

import math
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from typing import Annotated, Any

import pyarrow as pa
from msgspec import Meta, Struct

from p2pmr import values
from p2pmr.errors import BadInput
from p2pmr.queries.result import Result, json_of
from p2pmr.tables import ipc
from p2pmr.tables.account import sentences
from p2pmr.tables.sql.engine import quoted, session
from p2pmr.tables.strays import unescape
from p2pmr.tables.writers import cells, chart, formats
from p2pmr.ui import showing
from p2pmr.ui.answers import Answer

PAGE_ROWS = 100
MAX_COLUMNS = 200
MAX_SERIES = 24
MAX_POINTS = 200_000
_LEAST_CELL_CHARS = 500
_LABEL_CHARS = 200
_MOSTLY = 0.9
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_LAST_SECOND = 253_402_300_800
"""The end of the year 9999. Times past it, such as `infinity`, have no place on an axis."""


class Page(Struct, forbid_unknown_fields=True):
    """The rows from `start`, in the query's order or in that of the column `by`."""

    start: Annotated[int, Meta(ge=0)] = 0
    by: Annotated[int, Meta(ge=0)] | None = None
    descending: bool = False


def split(result: Result) -> tuple[dict[str, Any] | None, Answer]:
    """Return what the page shows of a query whose output is Arrow, and its whole answer."""
    value, peers = result.value, replace(result, data=values.NONE, tree=[])
    if value is None:
        return None, Answer(lambda: json_of(peers), lambda: pa.table({}), 0)
    table, lines = ipc.table_from(value["arrow"]), value["lines"]

    def as_json() -> str:
        whole = {"columns": table.column_names, "rows": formats.plain_rows(table), "lines": lines}
        return json_of(replace(peers, form="json", data=values.to_json(whole).encode()))

    fields = list(table.schema)[:MAX_COLUMNS]
    used, *unusable = sentences(lines)
    shown = {
        "columns": [showing.cell(unescape(field.name)) for field in fields],
        "numeric": [cells.is_number(field.type) for field in fields],
        "rows": page(table, Page()),
        "total": len(table),
        "note": used if lines["read"] else "",
        "unusable": list(map(showing.start_of, unusable)),
        "cut": f"Only the first {MAX_COLUMNS} columns are here." * (table.num_columns > MAX_COLUMNS),
        "series": over_time(table),
    }
    return shown, Answer(as_json, lambda: table, table.nbytes)


def page(table: pa.Table, wanted: Page) -> list[list[str | None]]:
    if wanted.by is None:
        places = list(range(len(table))[wanted.start : wanted.start + PAGE_ROWS])
    else:
        places = _sorted(table, wanted.by, wanted)
    part = table.select(range(min(table.num_columns, MAX_COLUMNS))).take(pa.array(places, pa.int64()))
    room = showing.MAX_TABLE_CHARS // max(1, len(part) * part.num_columns)
    most = max(_LEAST_CELL_CHARS, room)
    columns = map(cells.texts, part.columns, part.schema)
    return [[text and showing.start_of(text, most) for text in row] for row in zip(*columns, strict=True)]


def _sorted(table: pa.Table, by: int, wanted: Page) -> list[int]:
    if by >= table.num_columns:
        raise BadInput("the answer has no such column")
    keys = pa.table([table.column(by)], schema=pa.schema([table.field(by).with_name("key")]))
    with session() as engine:
        engine.register("keys", keys.append_column("place", pa.arange(0, len(table))))
        order = f"key {'DESC' if wanted.descending else 'ASC'} NULLS LAST, place"
        found = engine.run(
            f"SELECT place FROM keys ORDER BY {order} LIMIT ? OFFSET ?", [PAGE_ROWS, wanted.start]
        )
    return [place for (place,) in found]


def over_time(table: pa.Table) -> dict[str, Any] | None:
    """Return a line for each group and measure, as `--chart` groups them, or a note on why not."""
    times, numbers = chart.times_and_numbers(table)
    if not (times and numbers and len(table)):
        return None
    if len(table) * len(numbers) > MAX_POINTS:
        return {"note": f"No chart: it has room for {MAX_POINTS:,} values. Group by a longer time."}
    time, field, count = times[0], table.field(times[0]), len(table)
    seconds = [_seconds(tick, field.type) for tick in chart.ticks_of(table, time)]
    table = table.filter(pa.array([second is not None for second in seconds]))
    ticks = chart.ticks_of(table, time)
    try:
        groups, measures = chart.groups_of(table, time, numbers, ticks)
    except BadInput as error:
        return {"note": showing.start_of(f"No chart: {error}.")}
    if not ticks or len(set(groups)) > max(MAX_SERIES, _MOSTLY * len(table)):
        return None  # nearly each row is a thing of its own, such as a process with its start
    stamps = dict(sorted(zip(ticks, cells.texts(table.column(time), field), strict=True)))
    lines = _lines(table, groups, measures, ticks)
    kept = sorted(sorted(lines, key=lambda key: -_size(lines[key]))[:MAX_SERIES])
    notes = [
        f"The {len(kept)} largest of {len(lines):,} lines are drawn." * (len(kept) < len(lines)),
        f"{count - len(table):,} of the rows have no time, and are not drawn." * (len(table) < count),
    ]

    def name(group: str, measure: int) -> str:
        title = unescape(table.column_names[measure])
        return showing.start_of(
            f"{group} {title}".strip() if len(measures) > 1 else group or title, _LABEL_CHARS
        )

    per_second = _PER_SECOND[field.type.unit] if pa.types.is_timestamp(field.type) else 0
    is_unique = [name.lower() for name in table.column_names].count(field.name.lower()) == 1
    return {
        "column": quoted(field.name) if is_unique else f"#{time + 1}",
        "title": showing.cell(", ".join(unescape(table.column_names[at]) for at in measures)),
        "zone": getattr(field.type, "tz", None),
        "times": [_seconds(tick, field.type) for tick in stamps],
        "stamps": list(stamps.values()),
        "has_buckets": has_buckets(list(stamps), [sorted(lines[key]) for key in kept], per_second),
        "lines": [{"name": name(*key), "values": list(map(lines[key].get, stamps))} for key in kept],
        "note": " ".join(filter(None, notes)),
    }


def has_buckets(ticks: list[int], lines: list[list[int]], per_second: int) -> bool:
    """Return whether sorted times lie on a grid, so that a missing one is a gap.

    Logs stamp whole seconds, so a grid as fine as that shows only by lines that mostly fill it.
    """
    grid = math.gcd(*(later - earlier for earlier, later in pairwise(ticks)))
    steps = [later - earlier for line in lines for earlier, later in pairwise(line)]
    return grid > per_second or 2 * steps.count(grid) >= len(steps)


def _lines(
    table: pa.Table, groups: list[str], measures: list[int], ticks: list[int]
) -> dict[tuple[str, int], dict[int, str]]:
    lines: defaultdict[tuple[str, int], dict[int, str]] = defaultdict(dict)
    for at in measures:
        for group, tick, text in zip(
            groups, ticks, cells.texts(table.column(at), table.field(at)), strict=True
        ):
            if text is not None:
                lines[group, at][tick] = text
    return lines


def _size(line: dict[int, str]) -> float:
    """Return a line's peak, so that a short spike is among those drawn."""
    return max((abs(number) for number in map(float, line.values()) if math.isfinite(number)), default=0)


def _seconds(tick: int | None, kind: pa.DataType) -> float | None:
    if tick is None:
        return None
    seconds = tick / _PER_SECOND[kind.unit] if pa.types.is_timestamp(kind) else tick * 86_400
    return seconds if abs(seconds) < _LAST_SECOND and abs(tick) < 2**63 - 1 else None
