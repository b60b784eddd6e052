"""The whole answers of recent runs, which the page downloads and pages through."""

import io
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import cachetools
import pyarrow as pa

from p2pmr import values
from p2pmr.errors import BadInput
from p2pmr.queries.result import Result, json_of
from p2pmr.queries.task import Table
from p2pmr.tables.strays import escape_text
from p2pmr.tables.writers.formats import write_csv
from p2pmr.ui.feeds import Line, Recording

MAX_BYTES = 256 << 20
MAX_ANSWERS = 200


class Answer(NamedTuple):
    """How to make a run's JSON and its table, and about how many bytes these two functions hold."""

    json: Callable[[], str]
    table: Callable[[], pa.Table]
    size: int

    def file(self, kind: str) -> bytes:
        if kind == "json":
            return f"{self.json()}\n".encode()
        if kind != "csv":
            raise BadInput("an answer is saved as json or csv")
        write_csv(self.table(), file := io.BytesIO())
        return file.getvalue()


class Answers:
    """Answers by their run's id. Those that were used longest ago make room."""

    def __init__(self) -> None:
        self._kept = cachetools.LRUCache[str, Answer](
            MAX_BYTES, lambda answer: min(max(answer.size, MAX_BYTES // MAX_ANSWERS), MAX_BYTES)
        )

    def keep(self, id: str, answer: Answer) -> None:
        self._kept[id] = answer

    def __getitem__(self, id: str) -> Answer:
        if id not in self._kept:
            raise BadInput("the dashboard no longer holds this answer; run the query again")
        return self._kept[id]


def split(both: Result) -> tuple[Result, Answer]:
    """Return the rendering and the whole answer of a result in the form "both" or "rendered"."""
    rendering, data = both.value if both.form == "both" else (both.data, both.data)
    rendered = replace(both, form="rendered", data=rendering)
    # Each use works on a copy, so that the decoded value is not held.
    whole = replace(both, form="value", data=data, tree=[])
    return rendered, Answer(
        lambda: json_of(replace(whole)),
        lambda: text_table(*whole_rows(replace(rendered).value, values.decode(data))),
        len(rendering) + len(data),
    )


def of_lines(result: Result, recording: Recording) -> Answer:
    """Return the answer that holds a run's lines. Its JSON has them beside the result's other keys."""
    rest = replace(result, tree=[])

    def as_json() -> str:
        lines = {"lines": [line._asdict() for line in recording.lines], "lines_left_out": recording.dropped}
        return f"{json_of(rest)[:-1]}, {values.to_json(lines)[1:]}"

    return Answer(as_json, lambda: text_table(Line._fields, recording.lines), recording.size)


def whole_rows(rendering: Table | str, value: Any) -> tuple[Sequence[str], Sequence[Sequence[Any]]]:
    """Return the columns and rows to save: the value's own, if it is a table that its rendering shortens."""
    shown = Table([], [[rendering]]) if isinstance(rendering, str) else rendering
    columns, rows = values.tabulate(value)
    is_flat = not any(isinstance(item, dict | list) for row in rows for item in row)
    if is_flat and len(rows) > len(shown.rows):
        return columns, rows
    return shown.columns, shown.rows


def text_table(columns: Sequence[Any], rows: Sequence[Sequence[Any]]) -> pa.Table:
    """Return rows of any values as a table of their texts, in which None is NULL."""
    width = max([len(columns), *map(len, rows)])
    names = [_text(columns[at]) if at < len(columns) else f"column{at + 1}" for at in range(width)]
    texts = ([_text(row[at]) if at < len(row) else None for row in rows] for at in range(width))
    return pa.table([pa.array(column, pa.string()) for column in texts], names=names)


def _text(item: Any) -> str | None:
    if isinstance(item, bytes):
        item = item.decode(errors="surrogateescape")
    return None if item is None else escape_text(item if isinstance(item, str) else values.to_text(item))
