"""Parses whole CSV records into columns of text, and sets the bad ones apart."""

import codecs
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from p2pmr.files.arrow import one_value, pieces
from p2pmr.tables.csv.dialect import Dialect
from p2pmr.tables.csv.quotes import Quotes
from p2pmr.tables.formats import NO_LINES, Mask, Numbers, mask_of, taken
from p2pmr.tables.numbers import bytes_of, offsets_of

OPEN_QUOTE = "a quote is not closed properly"

_STAND_IN = "\x1f"
"""Arrow takes only a delimiter of ASCII, so any other changes places with this one."""
_DECORATION = re.compile(b'[ "]|' + codecs.BOM_UTF8)


class Records:
    """The good and the bad records of a text. Empty rows, and a repeated header, are neither."""

    def __init__(self, quotes: Quotes, dialect: Dialect, places: Sequence[int]) -> None:
        """The columns at `places` are parsed at once, and any other when it is asked for."""
        self._written, self._swapped = (
            quotes,
            b"" if dialect.delimiter.isascii() else dialect.delimiter.encode(),
        )
        if self._swapped:
            dialect = dialect._replace(delimiter=_STAND_IN)
            quotes = Quotes(_swap(quotes.text, self._swapped), dialect)
        self._quotes, self._dialect, self._good = quotes, dialect, quotes.text
        self.bad = NO_LINES
        self.reasons: dict[int, str] = {}
        self._columns: dict[int, pa.Array] = {}
        places = sorted(set(places)) or [0]
        if not (quotes.is_open or len(quotes.broken)):
            with suppress(pa.ArrowInvalid):
                self._parse(places)
        self.line_count = count = int(np.count_nonzero(quotes.codes == ord("\n")))
        if self._columns and len(self._columns[places[0]]) == count and not self._may_hold_no_record():
            self.starts = self._kept = np.arange(count)
        else:
            self._sort_out()
            self._columns.clear()
            self._parse(places)

    def column(self, place: int) -> pa.Array:
        """Return the cells of the good records. An empty cell is empty text."""
        if place not in self._columns:
            self._parse([place])
        cells = self._columns[place]
        if self._swapped:
            swapped = [_swap(cell, self._swapped) for cell in cells.view(pa.binary()).to_pylist()]
            return pa.array(swapped, pa.binary()).view(pa.string())
        return cells

    def texts(self, rows: Numbers | None) -> pa.Array:
        """Return some good records, or all, as they are written."""
        ends = self._written.record_ends
        records = pieces(self._written.text, np.append(0, ends)[:-1], ends - 1).view(pa.string())
        return taken(records, self._kept if rows is None else self._kept[rows])

    def swallowing_line(self) -> str:
        """Return the first line of a record whose several lines would each be a whole row, or nothing."""
        if len(self._written.edges) and len(self._written.record_ends) < len(self._written.line_ends):
            texts, gaps = self.texts(None).view(pa.binary()), self._dialect.width - 1
            for record in texts.filter(pc.match_substring(texts, "\n")).to_pylist() if gaps else ():
                lines = record.decode(errors="replace").split("\n")
                if all(line.count(self._dialect.delimiter) == gaps for line in lines):
                    return str(lines[0])
        return ""

    def _parse(self, places: Sequence[int]) -> None:
        text, dialect = self._good, self._dialect
        if not text:
            self._columns |= dict.fromkeys(places, pa.array([], pa.string()))
            return
        if dialect.is_padded:
            quoted = "" if self._quotes.are_literal else '"(?:[^"]|"")*"'
            padding = rf"([\n{re.escape(dialect.delimiter)}]) *({quoted})?"
            text = pc.replace_substring_regex(one_value(b"\n" + text), padding, r"\1\2")[0].as_py()
        elif text.startswith(codecs.BOM_UTF8):  # which Arrow would drop
            text = b"\n" + text
        names = list(map(str, range(dialect.width)))
        wanted = [names[place] for place in places]
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char=not self._quotes.are_literal and '"',
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(wanted, pa.string()), include_columns=wanted, check_utf8=False
            ),
        )
        for place, cells in zip(places, table.columns, strict=True):
            self._columns[place] = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()

    def _may_hold_no_record(self) -> bool:
        """Say whether, by the parsed columns, some row may be empty or be the header again."""
        header, found = self._dialect.header, None
        place, cells = min(self._columns.items(), key=lambda each: each[1].nbytes)
        data = bytes_of(cells)
        is_bare = not any(map(data.__contains__, b" \t\n\v\f")) and np.diff(offsets_of(cells)).all()
        if is_bare and not (header and header[place] and header[place][-1].encode() in data):
            return False
        for place, cells in self._columns.items():
            title = header[place] if header else ""
            cells = pc.ascii_trim_whitespace(cells)
            is_odd = pc.binary_length(cells).to_numpy() == 0
            if title and title.encode() in bytes_of(cells):
                is_odd |= mask_of(pc.ends_with(pc.ascii_rtrim(cells, '"'), title))
            if not (found := is_odd if found is None else found & is_odd).any():
                return False
        return True

    def _sort_out(self) -> None:
        """Keep the good records, each without the empty cells past the header's, and note the bad."""
        quotes, width, delimiter = self._quotes, self._dialect.width, self._dialect.delimiter
        ends = np.append(quotes.record_ends, len(quotes.text)) if quotes.is_open else quotes.record_ends
        starts = np.append(0, ends)[:-1]
        firsts, lasts = (quotes.line_ends.searchsorted(each, "right") for each in (starts, ends - 1))
        gaps = quotes.unquoted(np.flatnonzero(quotes.codes == ord(delimiter)))
        gaps_before = gaps.searchsorted(starts)
        widths = gaps.searchsorted(ends) - gaps_before + 1
        cuts = ends - 1
        cuts[widths > width] = gaps[(gaps_before + width - 1)[widths > width]]
        is_broken = np.zeros(len(ends), bool)
        is_broken[ends.searchsorted(quotes.broken, "right")] = True
        is_broken[-1] |= quotes.is_open
        records = pieces(quotes.text, starts, cuts)
        fits = ~is_broken & (widths >= width) & self._are_empty(pieces(quotes.text, cuts, ends))
        is_empty = self._are_empty(pieces(quotes.text, starts, ends))
        self._kept = np.flatnonzero(fits & ~is_empty & ~self._are_headers(records))
        self.starts = firsts[self._kept]
        self._good = bytes_of(pc.binary_join_element_wise(taken(records, self._kept), b"", b"\n"))
        for at in np.flatnonzero(~fits & ~is_empty).tolist():
            first, last = int(firsts[at]), int(lasts[at])
            if is_broken[at] and last > first:  # these lines may have been any number of records
                self.reasons |= dict.fromkeys(range(first, last + 1), OPEN_QUOTE)
            else:
                fields = f"{widths[at]} fields, where the header has {width}"
                self.reasons[first] = "bad quotes" if is_broken[at] else fields
        self.bad = np.fromiter(self.reasons, np.intp)

    def _are_empty(self, texts: pa.Array) -> Mask:
        gap = re.escape(self._dialect.delimiter)
        cell = r"\s*" if self._quotes.are_literal else r'\s*(?:"[ \n]*"\s*)?'
        return mask_of(pc.match_substring_regex(texts, rf"^{cell}(?:{gap}{cell})*$"))

    def _are_headers(self, records: pa.Array) -> Mask:
        """Return which are the header, which stands again, perhaps with its mark, where files were joined."""
        found, header = np.zeros(len(records), bool), self._dialect.header
        word = max(header[-1].split('"'), key=len) if len(header) > 1 else ""
        if word and word.encode() in self._quotes.text:
            rows = np.flatnonzero(mask_of(pc.match_substring(records, word)))
            bare = _DECORATION.sub(b"", self._dialect.delimiter.join(header).encode())
            found[rows] = [_DECORATION.sub(b"", each) == bare for each in records.take(rows).to_pylist()]
        return found


def _swap(text: bytes, delimiter: bytes) -> bytes:
    other = _STAND_IN.encode()
    return other.join(part.replace(other, delimiter) for part in text.split(delimiter))
