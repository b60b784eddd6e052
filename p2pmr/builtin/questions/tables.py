"""CSV files as records."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from p2pmr.builtin.questions.records import TIME_NAMES, Mask, Records, Rows, taken
from p2pmr.builtin.questions.selection import Selection, is_position
from p2pmr.errors import BadInput
from p2pmr.files import delimited, dialect
from p2pmr.files.arrow import split_lines, strings


class Cells(Records):
    """The good rows, and after them the bad."""

    def __init__(self, layout: dialect.Layout, rows: delimited.Rows) -> None:
        self._layout, self._good = layout, rows
        self._bad = [text for bad in rows.bad for text in bad.texts]
        self.may_have_decimal_commas = layout.delimiter == ";"

    @cached_property
    def _lines(self) -> pa.Array:
        source = self._good.source
        good = split_lines(source).view(pa.string()) if isinstance(source, bytes) else strings(source)
        return pa.concat_arrays([good, strings(self._bad)])

    def rows(self) -> Rows:
        return np.arange(len(self._good.starts) + len(self._bad))

    def malformed(self, rows: Rows) -> Mask:
        return rows >= len(self._good.starts)

    def field(self, name: str, rows: Rows) -> pa.Array:
        place = int(name) - (int(name) > 0) if is_position(name) else self._layout.place(name)
        if place is None or not -self._layout.width <= place < self._layout.width:
            return pa.nulls(len(rows), pa.string())
        return pc.ascii_trim_whitespace(taken(self._good.columns[place], rows))

    def time(self, rows: Rows) -> pa.Array | None:
        names = [name for name in TIME_NAMES if self._layout.place(name) is not None]
        if "date" in names and "time" in names:
            return pc.binary_join_element_wise(self.field("date", rows), self.field("time", rows), " ")
        if self._layout.header and not names:
            raise BadInput(f"name the time's column with --time: {self._layout.listed()}")
        return self.field(names[0], rows) if names else None


def read(path: str, texts: Iterator[bytes], args: Selection, names: Sequence[str]) -> Iterator[Cells]:
    """The records of one whole file, whose header must hold `names`."""
    start: list[bytes] = []

    def kept() -> Iterator[bytes]:
        for text in texts:
            start.append(text)
            yield text

    named = [name for name in names if not is_position(name)]
    layout = dialect.layout_of(path, kept(), args.delimiter, named=named, has_header=args.header is not False)
    if layout:
        yield from (Cells(layout, rows) for rows in delimited.read(chain(start, texts), layout))
