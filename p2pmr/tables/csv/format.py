"""CSV as a format of tables: one file's parser, its rows, and how the file is cut among readers."""

import re
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from p2pmr.errors import BadInput
from p2pmr.files.file import File
from p2pmr.files.splits import Split
from p2pmr.files.text import CHUNK_BYTES, MAX_LINE_BYTES
from p2pmr.tables import strays
from p2pmr.tables.columns import FileColumns, may_have_local_dates
from p2pmr.tables.csv.dialect import DELIMITERS, Dialect, dialect_of
from p2pmr.tables.csv.quotes import Quotes, are_literal
from p2pmr.tables.csv.records import Records
from p2pmr.tables.formats import Numbers, Parser, Read, Rows, TextFormat, too_long
from p2pmr.tables.numbers import offsets_of
from p2pmr.tables.source import Source
from p2pmr.tables.times import TIME_NAMES

_POSITION = re.compile(r"-?[1-9]\d*")
_LOOKS_BACK = (1 << 16, CHUNK_BYTES, 8 * CHUNK_BYTES, MAX_LINE_BYTES + CHUNK_BYTES)
_DECIMAL_COMMA = re.compile(rb",(?<=\d,)\d")
_QUOTED_DECIMAL_COMMA = re.compile(rb'"[^"\w\n]*\d[^"\n,]*,\d')


class Csv(TextFormat):
    time_names = tuple(TIME_NAMES)

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        if source.delimiter is not None and (len(source.delimiter) != 1 or source.delimiter in '"\r\n'):
            raise BadInput(f"the delimiter must be one character and no quote, not {source.delimiter!r}")
        self._by_header: dict[bytes, Dialect] = {}

    def settle(self, file: File, head: bytes) -> "CsvParser":
        first = head[: head.find(b"\n") + 1]
        dialect = self._by_header.get(first) or dialect_of(file.name, head, self._without_folders(file))
        if dialect.header and dialect.header_lines == 1 and dialect.width > 1 and not _is_in_doubt(dialect):
            self._by_header = {first: dialect}  # the next file is likely to have the same
        header_bytes = sum(len(line[0]) for line in islice(re.finditer(rb".*\n", head), dialect.header_lines))
        columns = FileColumns(file.name, self.source, comma_is_usual=dialect.delimiter == ";")
        parser = CsvParser(dialect, header_bytes, columns, file if _has_own_ways(head, dialect) else None)
        parser.note = strays.encoding_note(file.name, head)
        return parser

    def _without_folders(self, file: File) -> Source:
        """Return the source without the named columns that Hive's folders may give in place of the header."""
        if not self.source.named or "=" not in file.name:
            return self.source
        named = tuple(
            name for name in self.source.named if f"/{name}=".lower() not in f"/{file.name}".lower()
        )
        return replace(self.source, named=named)


def _is_in_doubt(dialect: Dialect) -> bool:
    """Say whether other rows under this header may show another delimiter, or another header."""
    names = "".join(dialect.header)
    return names.startswith("#") or any(each in names for each in DELIMITERS)


def _has_own_ways(head: bytes, dialect: Dialect) -> bool:
    """Say whether a file may write its quotes, numbers or dates otherwise than others with its header."""
    if (
        len(head) > CHUNK_BYTES // 8
        or dialect.delimiter == ";"
        or (dialect.delimiter == "\t" and b'"' in head)
    ):
        return True
    comma = _QUOTED_DECIMAL_COMMA if dialect.delimiter == "," else _DECIMAL_COMMA
    return bool(comma.search(head)) or may_have_local_dates(head)


class CsvParser(Parser):
    spans_lines = True
    _last: "Quotes | None" = None
    """Each text is framed and then parsed. One cache for all parsers holds only one text."""

    def __init__(self, dialect: Dialect, header_bytes: int, columns: FileColumns, alone: File | None) -> None:
        """A file with its own ways is `alone`: it is parsed with no other."""
        self.dialect, self.header_bytes, self.columns = dialect, header_bytes, columns
        self.lines_left_out = 0
        """The first lines of the split, which end a record that starts before it."""
        self.decisions = dialect
        self._key = dialect, alone
        self._whole_file: Callable[[], Iterator[bytes]] = lambda: iter(())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CsvParser) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @cached_property
    def names(self) -> dict[str, int]:
        """The place of each column by its name in a table, where all have one and no two are alike."""
        names: dict[str, tuple[str, int]] = {}
        for place, title in enumerate(self.dialect.header or [""] * self.dialect.width):
            name = stem = title or f"column{place}"
            repeats = 0
            while name.lower() in names:
                name = f"{stem}_{(repeats := repeats + 1)}"
            names[name.lower()] = name, place
        return dict(names.values())

    def place(self, name: str) -> int | None:
        """Return the place of the column with this name in any case, or with this number from 1 or -1."""
        if self.columns.source.named is not None and _POSITION.fullmatch(name):
            place, width = int(name) - (int(name) > 0), self.dialect.width
            return place % width if -width <= place < width else None
        if name in self.names:
            return self.names[name]
        if places := self.dialect.places(name):
            return places[0]
        return next((place for title, place in self.names.items() if title.lower() == name.lower()), None)

    def parse(self, text: bytes, names: Sequence[str] | None) -> "CsvRows":
        places = range(self.dialect.width) if names is None else map(self.place, names)
        return self.parse_places(text, [place for place in places if place is not None])

    def parse_places(self, text: bytes, places: Sequence[int]) -> "CsvRows":
        return CsvRows(self, self._quotes(text), places)

    def end_of_records(self, text: bytes) -> int:
        return self._quotes(text).end_of_records()

    def records(self, read: Read, split: Split, texts: Iterator[bytes]) -> Iterator[bytes]:
        """Yield the records that start in the split, to their ends.

        Both readers of a cut call `_at_cut` for it. The first has read up to it, and so checks the answer.
        """
        file, parser = split.file, weakref.proxy(self)  # a cycle for each small file costs much collecting
        self._whole_file = lambda: _without(parser.header_bytes, read(Split(file)))
        self.columns.all_cells = lambda name: parser._all_cells(read, file, name)
        if not self.dialect.width:
            return
        skipped, is_inside = self._at_cut(read, file, split.start)
        texts = _without(skipped, texts)
        if split.start <= file.start and split.end in (None, file.size):
            texts = _or_blank(texts)
        if is_inside:
            left_out, text = self._rest_of_record(file, texts)
            texts, self.lines_left_out = chain([text], texts), left_out.count(b"\n")
        for text in super().records(read, Split(file, file.start + 1), texts):
            if split.end not in (None, file.size) and self._quotes(text).is_open:
                assert split.end
                if not self._at_cut(read, file, split.end)[1]:
                    raise BadInput(
                        f"{file.name} has an open quote before byte {split.end:,}, or a quoted cell there "
                        "that is itself a table of over 1 MiB; compress such a file, so that it is read whole"
                    )
                text += self._rest_of_record(file, read(Split(file, split.end)))[0]
            yield text

    def _all_cells(self, read: Read, file: File, name: str) -> Iterator[pa.Array]:
        for text in super().records(read, Split(file), read(Split(file))):
            if (cells := self.parse(text, [name]).column(name)) is not None:
                yield cells

    def _at_cut(self, read: Read, file: File, offset: int) -> tuple[int, bool]:
        """Return how much of the header follows a cut, and whether the cut is inside a quoted cell.

        The lines before it are read both as starting inside a cell and outside. Mostly the two soon agree.
        """
        if offset <= file.start:
            return self.header_bytes, False
        for size in _LOOKS_BACK:
            # On disk the header may have a byte order mark, and line ends of two bytes.
            if offset - size <= file.start + 2 * self.header_bytes + 3:
                before = b"".join(read(Split(file, 0, offset)))
                return max(0, self.header_bytes - len(before)), self._quotes(
                    before[self.header_bytes :]
                ).is_open
            before = b"".join(read(Split(file, offset - size, offset)))
            if b'"' in before and self._are_literal:
                break
            if b'"' in before.replace(b'""', b""):
                if (is_open := self._quotes(before).is_open) == self._quotes(b'"' + before).is_open:
                    return 0, is_open
            elif size >= CHUNK_BYTES and self._look_like_rows(before):
                break
        return 0, False

    def _look_like_rows(self, text: bytes) -> bool:
        lines, delimiter = text.split(b"\n", 100)[:-1], self.dialect.delimiter.encode()
        return 2 * sum(line.count(delimiter) >= self.dialect.width - 1 for line in lines) > len(lines)

    def _rest_of_record(self, file: File, texts: Iterator[bytes]) -> tuple[bytes, bytes]:
        """Take texts that start inside a quoted cell. Return the rest of its record, and what follows."""
        taken = b""
        for text in texts:
            if len(ends := self._quotes(b'"' + text).record_ends):
                return taken + text[: ends[0] - 1], text[ends[0] - 1 :]
            if len(taken := taken + text) > MAX_LINE_BYTES:
                raise too_long(file)
        return taken, b""

    def _quotes(self, text: bytes) -> Quotes:
        if (quotes := CsvParser._last) is None or text is not quotes.text:
            quotes = Quotes(text, self.dialect, are_literal=b'"' in text and self._are_literal)
            CsvParser._last = quotes
        return quotes

    @cached_property
    def _are_literal(self) -> bool:
        """Whether this is a TSV file that quotes no cell. Its first lines with quotes show that."""
        with_quotes = (text for text in self._whole_file() if b'"' in text)
        return self.dialect.delimiter == "\t" and are_literal(next(with_quotes, b""), self.dialect)


def _without(count: int, texts: Iterator[bytes]) -> Iterator[bytes]:
    """Yield the texts without their first `count` bytes."""
    for text in texts:
        yield text[count:]
        count = max(0, count - len(text))


def _or_blank(texts: Iterator[bytes]) -> Iterator[bytes]:
    """Yield a blank line if there is no other, so that a file with no rows still shows its columns."""
    yield next(filter(None, texts), b"\n")
    yield from texts


class CsvRows(Rows):
    def __init__(self, parser: CsvParser, quotes: Quotes, places: Sequence[int]) -> None:
        super().__init__(quotes.text)
        self._parser, self.records = parser, Records(quotes, parser.dialect, places)
        self.starts, self.bad, self.reasons = self.records.starts, self.records.bad, self.records.reasons
        if parser.dialect.delimiter == "\t" and (line := self.records.swallowing_line()):
            raise BadInput(
                f"{parser.columns.path} quotes some cells, but a quote that is not closed takes in the rows "
                f"after {line[:100]!r}"
            )

    def names(self) -> Sequence[str]:
        return list(self._parser.names)

    def column(self, name: str) -> pa.Array | None:
        if (place := self._parser.place(name)) is None:
            return None
        cells = self.records.column(place)
        offsets = offsets_of(cells)
        is_empty = offsets[1:] == offsets[:-1]
        return pc.if_else(is_empty, None, cells) if is_empty.any() else cells

    def type_of(self, name: str) -> pa.Field:
        return self._parser.columns[name].field(self.column(name))

    def typed(self, name: str, type: pa.DataType) -> pa.Array | None:
        cells = self.column(name)
        return None if cells is None else self._parser.columns[name].cast(cells, type)

    def numbers(self, name: str) -> pa.Array | None:
        cells = self.column(name)
        return None if cells is None else self._parser.columns[name].numbers(cells)

    def texts(self, rows: Numbers | None = None) -> pa.Array:
        return self.records.texts(rows)

    def stamps(self) -> pa.Array | None:
        parser = self._parser
        choices = [given] if (given := parser.columns.source.time) else TIME_NAMES
        names = [name for name in choices if parser.place(name) is not None]
        if "date" in names and "time" in names:
            return pc.binary_join_element_wise(self.column("date"), self.column("time"), " ")
        if parser.dialect.header and not names:
            raise BadInput(f"name the time's column with --time: {', '.join(parser.dialect.header)[:200]}")
        return pc.ascii_trim_whitespace(self.column(names[0])) if names else None
