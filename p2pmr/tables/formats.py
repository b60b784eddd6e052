"""What a format must do.

A format of text settles its decisions once for each file, from the file's head, which gives a `Parser`.
The parser turns runs of whole lines into `Rows`. Neither opens a file.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from p2pmr.errors import BadInput
from p2pmr.files.arrow import split_lines
from p2pmr.files.file import File
from p2pmr.files.reader import Reader
from p2pmr.files.splits import Split
from p2pmr.files.text import MAX_LINE_BYTES
from p2pmr.tables.account import Account
from p2pmr.tables.source import Source

Numbers = npt.NDArray[np.intp]
Mask = npt.NDArray[np.bool_]
Read = Callable[[Split], Iterator[bytes]]
"""Gives the text of any part of a file, in runs of whole lines."""

NO_LINES: Numbers = np.empty(0, np.intp)
TIMESTAMP = pa.timestamp("us", "UTC")


def mask_of(booleans: pa.Array) -> Mask:
    """Return the booleans for NumPy. Null is false."""
    filled = booleans.fill_null(False) if booleans.null_count else booleans
    return np.asarray(filled.to_numpy(zero_copy_only=False))


def taken(array: pa.Array, rows: Numbers | None) -> pa.Array:
    """Return the values at `rows`, which ascend. None stands for all."""
    return array if rows is None or len(rows) == len(array) else array.take(rows)


def too_long(file: File) -> BadInput:
    return BadInput(f"{file.name} has a record past the limit of {MAX_LINE_BYTES >> 20} MiB")


class Limit(NamedTuple):
    """The least or the greatest value with which a row can pass a filter."""

    column: str
    upper: bool
    value: Any
    """A number. Text is bytes, and a date or a time is in microseconds."""


class Rows:
    """The rows in a run of lines. Lines are numbered from 0, and a blank one is in none of the lists."""

    starts: Numbers = NO_LINES
    """The line on which each row starts."""
    bad: Numbers = NO_LINES
    """The line on which each malformed record starts."""
    reasons: Mapping[int, str] = {}
    """What is wrong with a bad line, where there is more to say than that it is not in the format."""
    filtered: Numbers = NO_LINES
    """The lines that the format leaves out on purpose."""

    def __init__(self, text: bytes) -> None:
        self.text = text

    @cached_property
    def lines(self) -> pa.Array:
        return split_lines(self.text).view(pa.string())

    def filled(self) -> Mask:
        """Return which lines are not blank."""
        is_empty = pc.binary_length(self.lines).to_numpy() == 0
        return np.asarray(~(is_empty | mask_of(pc.ascii_is_space(self.lines))))

    def names(self) -> Sequence[str]:
        """Return the names of the columns, in order."""
        raise NotImplementedError

    def column(self, name: str) -> pa.Array | None:
        """Return a column's cells as text, or None if there is no such column. An absent cell is null."""
        raise NotImplementedError

    def type_of(self, name: str) -> pa.Field:
        """Return the narrowest field that holds a column's cells."""
        return pa.field(name, pa.string())

    def typed(self, name: str, type: pa.DataType) -> pa.Array | None:
        """Return a column in a type other than text. Raises TooNarrow if a cell does not fit."""
        cells = self.column(name)
        return None if cells is None else cells.cast(type)

    def numbers(self, name: str) -> pa.Array | None:
        """Return a column's numbers as plain text, or None if the format has no rule for them."""
        return None

    def is_number(self, name: str) -> Mask | None:
        """Return which of a column's cells are numbers, or None if the format does not say."""
        return None

    def texts(self, rows: Numbers | None = None) -> pa.Array:
        """Return some rows, or all, as they stand in the file."""
        return taken(self.lines, self.starts if rows is None else self.starts[rows])

    def stamps(self) -> pa.Array | None:
        """Return the cells that hold each row's time, or None if it is to be found in the row's text."""
        return None


class Parser:
    """The decisions about one file. Small files with equal parsers are parsed together."""

    note = ""
    """What the caller should know about the file."""
    header_bytes = 0
    """The length of the lines at the start of the file that hold no rows."""
    spans_lines = False
    """Whether a record can have several lines."""
    decisions: object = None
    """What was settled from the file's name or from `Source.named`. Cached times are kept by its repr."""

    def end_of_records(self, text: bytes) -> int:
        """Return where the last whole record ends. The rest is parsed with the text that follows, if any."""
        return len(text)

    def records(self, read: Read, split: Split, texts: Iterator[bytes]) -> Iterator[bytes]:
        """Yield runs of the whole records that belong to a split, given its `texts`."""
        skipped, rest = self.header_bytes if split.start <= split.file.start else 0, b""
        for lines in texts:
            text, skipped = rest + lines[skipped:], max(0, skipped - len(lines))
            end = self.end_of_records(text)
            yield text[:end]
            if len(rest := text[end:]) > MAX_LINE_BYTES:
                raise too_long(split.file)
        yield rest

    def can_join(self, before: bytes, after: bytes) -> bool:
        """Say whether two runs give the same rows when they are parsed as one."""
        return self.end_of_records(before) == len(before)

    def parse(self, text: bytes, names: Sequence[str] | None) -> Rows:
        """Return the rows of whole records in valid UTF-8. Only `names` will be asked for; None is all."""
        raise NotImplementedError


class Format:
    """Reads a source as a table. See `scan.py` for what the methods promise."""

    def __init__(self, source: Source) -> None:
        """Raises BadInput if the source's options are wrong."""
        self.source = source

    def describe(self, reader: Reader, whole: bool) -> pa.Schema:
        raise NotImplementedError

    def scan(
        self,
        reader: Reader,
        schema: pa.Schema,
        account: Account,
        all_columns: bool = False,
        dictionaries: bool = False,
        limits: Sequence[Limit] = (),
    ) -> Iterator[pa.RecordBatch]:
        raise NotImplementedError


class TextFormat:
    """A format of lines. `reading.py` takes it through the files."""

    whole_files = False
    """Whether a file must be read from its start, so that it is never divided among readers."""
    time_column: str | None = None
    """The column that is the row's time, if the format has one of its own."""
    time_names: Sequence[str] = ("time",)
    """The columns that `Rows.stamps` needs."""
    schema: pa.Schema = pa.schema([])
    """The columns that every file has, and so also a table of no files. The cells settle a null type."""
    other_columns: Sequence[str] | None = None
    """The columns that only some files have, or None if a file can have any."""

    def __init__(self, source: Source) -> None:
        """Raises BadInput if the source's options are wrong."""
        self.source = source

    def settle(self, file: File, head: bytes) -> Parser:
        """Return a file's parser, from its first lines: all, or about a mebibyte. May raise BadInput."""
        raise NotImplementedError
