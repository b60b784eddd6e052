"""CSV files as records."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from p2pmr.builtin.questions.question import Selection, is_position
from p2pmr.builtin.questions.records import TIME_NAMES, Mask, Records, Rows, array_of
from p2pmr.errors import BadInput

DELIMITERS = ",\t;|"
HEADER_WITHIN_LINES = 20
MAX_CELL_CHARACTERS = 1 << 20
_BATCH_CHARACTERS = 1 << 19


class Layout(NamedTuple):
    delimiter: str
    header: list[str]
    """Empty if there is none."""
    header_line: int = -1

    def place(self, name: str) -> int | None:
        """A name in its exact case comes first."""
        if is_position(name):
            return int(name) - (int(name) > 0)
        for spell in (str, str.casefold):
            places = [place for place, title in enumerate(self.header) if spell(title) == spell(name)]
            if len(places) > 1:
                raise BadInput(f"several columns are named {name!r}: give the number of one")
            if places:
                return places[0]
        return None


class Cells(Records):
    """A row that could not be read, or whose width is not the header's, has no cells."""

    def __init__(self, layout: Layout, texts: list[str], cells: list[list[str]]) -> None:
        self._layout, self._cells = layout, cells
        self._lines = array_of(texts)
        self.may_have_decimal_commas = layout.delimiter == ";"

    def rows(self) -> Rows:
        return np.arange(len(self._cells))

    def malformed(self, rows: Rows) -> Mask:
        return np.array([not cells for cells in self._cells], bool)[rows]

    def field(self, name: str, rows: Rows) -> pa.Array:
        place = self._layout.place(name)
        assert place is not None
        least = place + 1 if place >= 0 else -place
        chosen = map(self._cells.__getitem__, rows.tolist())
        return pc.ascii_trim_whitespace(
            array_of([row[place] if len(row) >= least else None for row in chosen])
        )

    def time(self, rows: Rows) -> pa.Array | None:
        names = [name for name in TIME_NAMES if self._layout.place(name) is not None]
        if "date" in names and "time" in names:
            return pc.binary_join_element_wise(self.field("date", rows), self.field("time", rows), " ")
        if self._layout.header and not names:
            raise BadInput(f"name the time's column with --time: {_listed(self._layout.header)}")
        return self.field(names[0], rows) if names else None


def read(path: str, texts: Iterable[bytes], args: Selection, names: Sequence[str]) -> Iterator[Cells]:
    """The records of one whole file, whose header must hold `names`."""
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    lines = chain.from_iterable(text.decode(errors="surrogatepass").split("\n")[:-1] for text in texts)
    head = list(islice(filter(str.strip, lines), 1))
    head += islice(lines, HEADER_WITHIN_LINES - 1)
    if not head:
        return
    layout = _layout(path, head, args, names)
    batch_texts = [line for line in head[: max(0, layout.header_line)] if line.strip(layout.delimiter + " ")]
    batch: list[list[str]] = [[] for _ in batch_texts]
    size, header = 0, layout.header
    for text, cells in _rows(chain(head[layout.header_line + 1 :], lines), layout.delimiter):
        if not any(cells) and not text.strip(layout.delimiter + ' \t"'):
            continue
        if header and len(cells) != len(header):
            cells = _fitted(cells, header)
        elif header and cells == header:  # files were joined
            continue
        batch_texts.append(text)
        batch.append(cells)
        if (size := size + len(text) + 1) >= _BATCH_CHARACTERS:
            yield Cells(layout, batch_texts, batch)
            batch_texts, batch, size = [], [], 0
    yield Cells(layout, batch_texts, batch)


def _fitted(cells: list[str], header: list[str]) -> list[str]:
    """Only empty cells may differ at the end. Otherwise there is no telling which cell is which."""
    is_padding = not any(cells[len(header) :]) and not any(header[len(cells) :])
    return cells if is_padding else []


def _rows(lines: Iterator[str], delimiter: str) -> Iterator[tuple[str, list[str]]]:
    """Each row's text and cells. If a quote is never closed, each line that it took in is malformed."""
    taken: list[str] = []

    def feed(line: str) -> Iterator[str]:
        for each in chain([line], lines):
            taken.append(each)
            yield each + "\n"

    dialect = csv.reader([], delimiter=delimiter, skipinitialspace=delimiter != "\t", strict=True).dialect
    for line in lines:
        if '"' not in line and delimiter != " ":
            yield line, line.split(delimiter)
            continue
        taken.clear()
        try:
            cells = next(csv.reader(feed(line), dialect))
        except csv.Error:
            yield from ((text, []) for text in taken)
        else:
            yield "\n".join(taken), cells


def _layout(path: str, head: list[str], args: Selection, names: Sequence[str]) -> Layout:
    named = [name for name in names if not is_position(name)]
    found = []
    for number, line in enumerate(head if named else head[:1]):
        for delimiter in args.delimiter or DELIMITERS:
            cells = next(_rows(iter([line]), delimiter))[1]
            found.append(Layout(delimiter, [cell.strip() for cell in cells], number))
    found.sort(key=lambda layout: (layout.header_line, -len(layout.header)))
    if not named:
        if len(found) > 1 and len(found[1].header) > 1:
            raise BadInput(f"{path} could be divided in several ways: give --delimiter")
        return found[0] if args.header else Layout(found[0].delimiter, [])
    for layout in found:
        if all(layout.place(name) is not None for name in named):
            return layout
    absent = next(name for name in named if found[0].place(name) is None)
    raise BadInput(
        f"{path} has no column {absent!r}; read as CSV, it starts with: {_listed(found[0].header)}. "
        "For other files give --delimiter, --format access or --format json"
    )


def _listed(header: list[str]) -> str:
    return ", ".join(header)[:200]
