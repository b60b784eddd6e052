"""Lines divided at runs of spaces and tabs, as awk divides them."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from p2pmr.files.arrow import pieces
from p2pmr.files.file import File
from p2pmr.tables.formats import Numbers, Parser, Rows, TextFormat, taken

_POSITION = re.compile(r"-?[1-9][0-9]{0,5}")


class WordRows(Rows):
    """A column's name is its position: 1 is the first word, and -1 the last."""

    def __init__(self, text: bytes) -> None:
        super().__init__(text)
        codes = np.frombuffer(text, np.uint8)
        gaps = np.flatnonzero(codes <= 32)
        kinds = codes.take(gaps)
        if not (is_gap := (kinds == 32) | (kinds - np.uint8(9) < 2)).all():
            gaps, kinds = gaps[is_gap], kinds[is_gap]
        # Piece i lies between edges i and i + 1. A word is a piece that is not empty.
        self._edges = np.empty(len(gaps) + 1, np.int32)
        self._edges[0], self._edges[1:] = -1, gaps
        self._line_edges = np.concatenate([[0], np.flatnonzero(kinds == 10) + 1])
        is_word = self._edges[1:] - self._edges[:-1] > 1
        self._words = None if is_word.all() else np.flatnonzero(is_word)
        firsts = self._line_edges if self._words is None else self._words.searchsorted(self._line_edges)
        self._firsts, self._counts = firsts[:-1], np.diff(firsts)
        self.starts = np.flatnonzero(self._counts)

    def names(self) -> Sequence[str]:
        return []

    def column(self, name: str) -> pa.Array | None:
        if not _POSITION.fullmatch(name):
            return None
        position, counts = int(name), self._counts[self.starts]
        present = counts >= abs(position)
        words = (self._firsts[self.starts] + (position - 1 if position > 0 else counts + position))[present]
        gaps = words if self._words is None else self._words[words]
        found = self._between(gaps, gaps + 1)
        return found if present.all() else found.take(pa.array(np.cumsum(present) - 1, mask=~present))

    def texts(self, rows: Numbers | None = None) -> pa.Array:
        lines = self.starts if rows is None else self.starts[rows]
        return self._between(self._line_edges[lines], self._line_edges[lines + 1])

    def _between(self, left: Numbers, right: Numbers) -> pa.Array:
        return pieces(self.text, self._edges[left] + 1, self._edges[right]).view(pa.string())


def word_of(rows: Rows, name: str) -> pa.Array | None:
    """Return a word of each row of another format, or None if `name` is no position."""
    if not _POSITION.fullmatch(name):
        return None
    words = WordRows(rows.text)
    return taken(words.column(name), words.starts.searchsorted(rows.starts))


class Words(TextFormat, Parser):
    def settle(self, file: File, head: bytes) -> Parser:
        return self

    def parse(self, text: bytes, names: Sequence[str] | None) -> Rows:
        return WordRows(text)
