"""Draws a table with block characters: a bar for each row, or a series over time for each group.

A chart needs no colour, so it reads the same in a terminal, a pipe and a mail from cron.
"""

import math
from collections import defaultdict
from itertools import accumulate, pairwise
from typing import Any

import pyarrow as pa
from rich.cells import cell_len, set_cell_size

from p2pmr import values
from p2pmr.errors import BadInput
from p2pmr.tables.writers import cells

MAX_SERIES = 64
GAP = "·"
_ACROSS, _UP = " ▏▎▍▌▋▊▉█", " ▁▂▃▄▅▆▇█"

Series = dict[int, float | None]
"""The values of one group, by their time."""


def draw(table: pa.Table, width: int = 80) -> str:
    """Return a chart of `width` columns. Raises BadInput if the table has no shape that can be drawn."""
    kinds = table.schema.types
    times, numbers = times_and_numbers(table)
    if not numbers or len(kinds) < 2:
        raise BadInput(
            "a chart needs a label or a time, and a number, as in: SELECT path, count(*) ... GROUP BY path; "
            f"the result has only {', '.join(f'{field.name} ({field.type})' for field in table.schema)}"
        )
    if not len(table):
        return "no rows"
    width = max(width, 40)
    if times:
        return "\n".join(_over_time(table, times[0], numbers, width))
    # A number that comes before a label, or first of all, is a label too, such as a status.
    last_label = max(set(range(len(kinds))) - set(numbers), default=0)
    measures = [at for at in numbers if at > last_label] or numbers
    labels = _labels(table, [at for at in range(len(kinds)) if at not in measures])
    return "\n\n".join("\n".join(_bars(table, at, labels, width)) for at in measures)


def times_and_numbers(table: pa.Table) -> tuple[list[int], list[int]]:
    """Return the places of the dates and timestamps, and those of the numbers."""
    kinds = table.schema.types
    times = [at for at, kind in enumerate(kinds) if pa.types.is_timestamp(kind) or pa.types.is_date(kind)]
    return times, [at for at, kind in enumerate(kinds) if cells.is_number(kind)]


def ticks_of(table: pa.Table, time: int) -> list[int]:
    """Return a column of times as integers, in the unit of its type."""
    column = table.column(time).combine_chunks()
    return list(column.view(pa.int32() if column.type.bit_width == 32 else pa.int64()).to_pylist())


def _bars(table: pa.Table, measure: int, labels: list[str], width: int) -> list[str]:
    numbers, shown = _numbers(table, measure), _labels(table, [measure])
    known = [number for number in numbers if number is not None]
    low, high = min([0, *known]), max([0, *known])
    label_width, number_width = min(max(map(cell_len, labels)), width // 2), max(map(len, shown))
    scale = max(width - label_width - number_width - 4, 10) / (high - low or 1)
    zero = round(-low * scale)
    lines = [values.cell(table.column_names[measure])]
    for label, text, number in zip(labels, shown, numbers, strict=True):
        length = abs(number or 0) * scale
        if number and number < 0:
            bar = ("█" * max(1, round(length))).rjust(zero)
        else:
            whole, eighths = divmod(max(round(length * 8), bool(number)), 8)
            bar = " " * zero + "█" * whole + _ACROSS[eighths]
        lines.append(f"{_fitted(label, label_width)}  {text:>{number_width}}  {bar}".rstrip())
    return lines


def _over_time(table: pa.Table, time: int, numbers: list[int], width: int) -> list[str]:
    if undated := table.column(time).null_count:
        table = table.filter(table.column(time).is_valid())
    if not len(table):
        raise BadInput(f"no chart: {table.column_names[time]} is NULL in every row")
    ticks = ticks_of(table, time)
    groups, measures = groups_of(table, time, numbers, ticks)
    if len(set(groups)) * len(measures) > MAX_SERIES:
        raise BadInput(f"a chart has room for {MAX_SERIES} series; keep fewer groups with WHERE or HAVING")
    slots = _slots(sorted(set(ticks)))
    lines = []
    for measure in measures:
        series: defaultdict[str, Series] = defaultdict(dict)
        for group, tick, number in zip(groups, ticks, _numbers(table, measure), strict=True):
            series[group][slots[tick]] = number
        lines += _series_lines(values.cell(table.column_names[measure]), series, width)
    stamps = dict(zip(ticks, _labels(table, [time]), strict=True))
    lines.append(f"{stamps[min(ticks)]} to {stamps[max(ticks)]}; {GAP} marks a time with no value")
    return lines + [f"{undated:,} of the rows have no time, and are not drawn"] * bool(undated)


def groups_of(
    table: pa.Table, time: int, numbers: list[int], ticks: list[int]
) -> tuple[list[str], list[int]]:
    """Return each row's group, and the columns to draw. Numbers group too, until no time is repeated."""
    for count in range(len(numbers)):
        measures = numbers[count:]
        groups = _labels(table, [at for at in range(table.num_columns) if at not in (time, *measures)])
        if len(set(zip(groups, ticks, strict=True))) == len(table):
            return groups, measures
    name = table.column_names[time]
    raise BadInput(f"a chart needs one row for each {name} in a group; GROUP BY {name} and the labels")


def _slots(ticks: list[int]) -> dict[int, int]:
    """Return each time's place on the axis. Steps are rounded one by one, since months differ in length."""
    steps = [later - earlier for earlier, later in pairwise(ticks)]
    least = min(steps, default=1)
    return dict(zip(ticks, accumulate((round(step / least) for step in steps), initial=0), strict=True))


def _series_lines(title: str, series: dict[str, Series], width: int) -> list[str]:
    """Draw all the series of one measure on one scale."""
    known = [number for each in series.values() for number in each.values() if number is not None]
    low, high = min([0, *known]), max([0, *known])
    height = max(1, min(8, 16 // len(series)))
    notes = {group: _range(each) for group, each in series.items()}
    label_width = min(max(map(cell_len, series)), width // 4)
    room = max(width - label_width - max(map(len, notes.values())) - 4, 10)
    count = 1 + max(map(max, series.values()))
    together, repeats = math.ceil(count / room), min(4, max(1, room // count))
    lines = [f"{title} (each column shows the greatest of {together:,} steps)" if together > 1 else title]
    for group, each in series.items():
        eighths = [0] * math.ceil(count / together)
        for slot, number in each.items():
            if number is not None:
                level = 1 + round((number - low) / (high - low or 1) * (height * 8 - 1))
                eighths[slot // together] = max(eighths[slot // together], level)
        for row in reversed(range(height)):
            marks = (_UP[min(8, max(0, n - row * 8))] if n or row else GAP for n in eighths)
            label, note = ("", "") if row else (group, notes[group])
            plot = "".join(mark * repeats for mark in marks)
            lines.append(f"{_fitted(label, label_width)}  {plot}  {note}".rstrip())
    return lines


def _range(series: Series) -> str:
    known = [number for number in series.values() if number is not None]
    ends = dict.fromkeys((min(known), max(known))) if known else ()
    return " to ".join(f"{end:.0f}" if 1000 <= abs(end) < 1e15 else f"{end:.4g}" for end in ends)


def _numbers(table: pa.Table, place: int) -> list[float | None]:
    """Return a column as floats, with None for what has no length: NULL, NaN and infinity."""
    items: list[Any] = cells.plain_values(table.column(place), table.field(place))
    return [float(item) if item is not None and math.isfinite(item) else None for item in items]


def _labels(table: pa.Table, places: list[int]) -> list[str]:
    columns = [cells.shown(table.column(at), table.field(at)) for at in places]
    return [" ".join(column[row] for column in columns) for row in range(len(table))]


def _fitted(label: str, width: int) -> str:
    """Return a label of `width` columns. A long one loses its middle, since names often differ at the end."""
    if cell_len(label) > width:
        end = set_cell_size(label[::-1], width // 2)[::-1]
        label = f"{set_cell_size(label, width - width // 2 - 1)}…{end}"
    return set_cell_size(label, width)
