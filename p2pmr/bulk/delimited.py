"""CSV with a header. Every field is text: no type is guessed."""

import csv
import io
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, filterfalse, islice
from typing import Any

import pyarrow as pa

from p2pmr.bulk import sorting, tables
from p2pmr.bulk.context import Context
from p2pmr.errors import BadInput
from p2pmr.files.text import CHUNK_BYTES, MAX_LINE_BYTES

_CHUNK_RECORDS = 8192
_PROBED_ROWS = 20
_DELIMITERS = {",": ",", ";": "';'", "\t": "tab", "|": "'|'"}


class Parser:
    """For one piece of a file. `start` is the file's text from its beginning, which has the header."""

    def __init__(
        self,
        context: Context,
        path: str,
        start: Iterable[bytes],
        name: Callable[[int], str],
        has_header: bool,
    ) -> None:
        csv.field_size_limit(MAX_LINE_BYTES)
        self._context, self.name, self._before_header = context, name, has_header
        self._delimiter = context.settings.delimiter
        rows = filterfalse(_is_empty, self._reader(start))
        try:
            header: list[str] = next(rows, [])
        except csv.Error as error:
            raise BadInput(f"{path}: its header is not CSV ({error}); see --delimiter") from None
        self._fields = _field_names(header, path, self._delimiter)
        # Under a title every record is bad, and skipping them all would pass for a success.
        with suppress(csv.Error):
            too_wide = [not _is_empty(row[len(self._fields) :]) for row in islice(rows, _PROBED_ROWS)]
            if len(too_wide) > 1 and 2 * sum(too_wide) > len(too_wide):
                raise BadInput(
                    f"{path}: most rows have more fields than the first; remove what is above the header"
                )

    def records(
        self, texts: Iterable[bytes], first: int = 0
    ) -> Iterator[tuple[list[dict[str, str]], list[int]]]:
        """Records, with the line on which each begins."""
        reader, fields = self._reader(texts), self._fields
        records: list[dict[str, str]] = []
        lines: list[int] = []
        line, size = first, 0
        while True:
            try:
                for row in reader:
                    if not (row and row[0].strip()) and _is_empty(row):
                        pass
                    elif self._before_header:
                        self._before_header = False
                    elif len(row) == len(fields) or (
                        len(row) > len(fields) and _is_empty(row[len(fields) :])
                    ):
                        records.append(dict(zip(fields, row, strict=False)))
                        lines.append(line)
                        size += len("".join(row))
                    else:
                        problem = f"{len(row)} fields, where the header has {len(fields)}"
                        self._context.bad_record(partial(self.name, line), problem)
                    line = first + reader.line_num
                    if len(records) >= _CHUNK_RECORDS or size >= CHUNK_BYTES:
                        yield records, lines
                        records, lines, size = [], [], 0
                break
            except csv.Error as error:
                if first + reader.line_num > line + 1:  # skipping would lose an unknown number of records
                    raise BadInput(f"{self.name(line)}: a quote is not closed properly ({error})") from None
                self._context.bad_record(partial(self.name, line), f"bad quotes ({error})")
                line = first + reader.line_num
        if records:
            yield records, lines

    def batches(self, texts: Iterable[bytes], one_line_records: bool) -> Iterator[pa.RecordBatch]:
        if not one_line_records:
            yield from self._slow_batches(texts, 0)
            return
        first = 0
        for text in texts:
            if (batch := self._quick_batch(text)) is None:
                yield from self._slow_batches([text], first)
            else:
                self._before_header = False
                yield batch
            first += text.count(b"\n")

    def _slow_batches(self, texts: Iterable[bytes], first: int) -> Iterator[pa.RecordBatch]:
        for records, _ in self.records(texts, first):
            yield pa.RecordBatch.from_struct_array(tables.from_python(records))

    def _quick_batch(self, text: bytes) -> pa.RecordBatch | None:
        """By Arrow's parser, or None if the text has anything that it would treat unlike `records`."""
        import pyarrow.compute as pc
        import pyarrow.csv

        if b'"' in text:  # Arrow reads on after a closing quote
            delimiter = rf"\x{ord(self._delimiter):02x}"
            field = rf'"([^"\n]|"")*"|[^"\n{delimiter}][^\n{delimiter}]*|'
            rows = rf"\A(({field})[\n{delimiter}])*\z"
            if not pc.match_substring_regex(sorting.binary([text]), rows)[0].as_py():
                return None
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(text),
                pyarrow.csv.ReadOptions(
                    use_threads=False,
                    block_size=len(text) + 1,
                    column_names=self._fields,
                    skip_rows=int(self._before_header),
                ),
                pyarrow.csv.ParseOptions(delimiter=self._delimiter),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(self._fields, pa.string()), check_utf8=False
                ),
            )
        except (pa.ArrowInvalid, UnicodeError):
            return None
        if not len(table):
            return None
        longest = pc.max_element_wise(*(pc.binary_length(pc.ascii_trim_whitespace(c)) for c in table.columns))
        return table.combine_chunks().to_batches()[0] if pc.min(longest).as_py() else None

    def _reader(self, texts: Iterable[bytes]) -> Any:
        lines = chain.from_iterable(io.StringIO(text.decode(errors="surrogateescape")) for text in texts)
        return csv.reader(lines, delimiter=self._delimiter, strict=True)


def _is_empty(row: list[str]) -> bool:
    return not "".join(row).strip()


def _field_names(header: list[str], path: str, delimiter: str) -> list[str]:
    names = [name.strip() for name in header]
    if len(names) == 1:
        for other, spelling in _DELIMITERS.items():
            if other != delimiter and other in header[0]:
                raise BadInput(
                    f"{path}: its header is one field, {names[0]!r:.80}; try --delimiter {spelling}"
                )
    while names and not names[-1]:  # spreadsheets add columns that once had a format
        names.pop()
    for name, times in Counter(names).items():
        if times > 1:
            raise BadInput(
                f"{path}: the header has the name {name!r} {times} times; it must be the first row"
            )
    return names
