"""Finds the quoted cells in CSV text, and so where its records end.

A quote opens a cell only at the cell's start. Text after a closing quote breaks the record, which then ends
with that line.
"""

import re
from functools import cached_property, lru_cache

import numpy as np

from p2pmr.tables.csv.dialect import Dialect
from p2pmr.tables.formats import NO_LINES, Numbers

_QUOTE, _LINE_FEED = b'"\n'


class Quotes:
    """The quotes of some whole lines that start with a record."""

    def __init__(self, text: bytes, dialect: Dialect, *, are_literal: bool = False) -> None:
        self.text, self.codes, self.are_literal = text, np.frombuffer(text, np.uint8), are_literal
        self.edges = self.broken = NO_LINES
        """The offsets of opening and closing quotes in turn, and of closing quotes that text follows."""
        self.are_regular = True
        """Whether every quote is as a program would write it."""
        if are_literal or b'"' not in text:
            return
        self.edges = np.flatnonzero(self.codes == _QUOTE)
        outside = (
            self.codes.take(self.edges[::2] - 1).tobytes() + self.codes[1:].take(self.edges[1::2]).tobytes()
        )
        delimiter = dialect.delimiter.encode()
        self.are_regular = not outside.translate(None, b'"\n' + (delimiter if len(delimiter) == 1 else b""))
        if not self.are_regular:
            cells = list(_quoted_cell(delimiter, dialect.is_padded).finditer(text))
            edges = (cell.start(quote) for cell in cells for quote in (1, 2) if cell[quote])
            self.edges = np.fromiter(edges, np.intp)
            self.broken = np.fromiter((cell.start(2) for cell in cells if cell[3]), np.intp)

    @property
    def is_open(self) -> bool:
        """Whether the text ends inside a quoted cell."""
        return len(self.edges) % 2 == 1

    def unquoted(self, offsets: Numbers) -> Numbers:
        """Return those of the offsets that are in no quoted cell."""
        return offsets[self.edges.searchsorted(offsets) % 2 == 0] if len(self.edges) else offsets

    @cached_property
    def line_ends(self) -> Numbers:
        """The offset after each line."""
        return np.flatnonzero(self.codes == _LINE_FEED) + 1

    @cached_property
    def record_ends(self) -> Numbers:
        return self.unquoted(self.line_ends - 1) + 1

    def end_of_records(self) -> int:
        return int(self.record_ends.max(initial=0)) if self.is_open else len(self.text)


@lru_cache(8)
def _quoted_cell(delimiter: bytes, is_padded: bool) -> re.Pattern[bytes]:
    each = re.escape(delimiter)
    # A pattern that starts with its quote is searched for far more quickly.
    opening = rb'(?:^|(?<=%b)) *(")' % each if is_padded else rb'(")(?:(?<=%b")|(?<=^"))' % each
    return re.compile(opening + rb'(?:[^"]++|"")*+(?:(")((?!%b).+)?)?' % each, re.MULTILINE)


def are_literal(text: bytes, dialect: Dialect) -> bool:
    """Say whether these lines of a TSV file show that it quotes no cell, so that a quote is plain text."""
    lines = [line for line in text.split(b"\n") if b'"' in line]
    if dialect.width < 2 or any(line.count(b"\t") != dialect.width - 1 for line in lines):
        return False
    return not Quotes(text, dialect).are_regular or any(line.count(b'"') % 2 for line in lines[:-1] or lines)
