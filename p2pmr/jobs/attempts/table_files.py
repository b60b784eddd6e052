"""Writes one part of a table as CSV, JSON Lines or Parquet, and reads it back with its types."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from p2pmr.errors import BadInput
from p2pmr.files import compression
from p2pmr.jobs.attempt_context import Context
from p2pmr.jobs.attempts import cell_texts, columns_of_rows, parquet
from p2pmr.jobs.attempts.cell_texts import joined
from p2pmr.jobs.attempts.outputs import compressor
from p2pmr.jobs.shuffle import arrow_types, sorting
from p2pmr.jobs.state.records import Settings

_BLOCK_BYTES = 1 << 20
_SAMPLE_ROWS = 2048
_NEEDS_QUOTES = r'[",;|\t\r\n]|^[ #\x{feff}]|^$'
"""More than RFC 4180 asks for, since readers guess at delimiters, comments and padding."""


def write(
    context: Context, file: Any, schema: pa.Schema, batches: Iterable[pa.RecordBatch], has_empty: bool = False
) -> None:
    """Write the batches in the job's format, with the columns and types of `schema`.

    Readers drop an empty line, so in a CSV of one column a null is `""`. If that column `has_empty` text,
    `""` stands for that instead, and needless quotes around the header's name say so.
    """
    kind = context.settings.table_format
    conformed = (each for b in batches for each in columns_of_rows.conformed(b, schema).to_batches())
    if kind == "parquet":
        first = list(islice(conformed, 1))
        repeating = _repeating_columns(first[0]) if first else True
        return parquet.write(context, file, schema, chain(first, conformed), use_dictionary=repeating)
    compress = compressor(context.settings.compress)

    def put(lines: pa.Array) -> None:
        file.write(compress(sorting.parts(arrow_types.as_binary(lines))[1]))
        context.tick()

    if kind == "csv" and schema.names:
        has_empty = has_empty and len(schema) == 1 and not _is_odd(pa.array(schema.names)).true_count
        header = [f'"{schema.names[0]}"\n'] if has_empty else None
        put(pa.array(header) if header else _csv_lines([pa.array([name]) for name in schema.names]))
    try:
        for batch in _in_blocks(conformed):
            if kind == "csv":
                if len(schema) == 1 and (batch[0].null_count if has_empty else has_empty_cell(batch[0])):
                    raise BadInput(
                        f"a CSV file whose only column is {schema.names[0]!r} cannot tell empty text from "
                        "null; yield `text or None`, add a column, or give --format jsonl or parquet"
                    )
                put(_csv_lines(batch.columns))
            else:
                put(joined(cell_texts.json_objects(schema.names, batch.columns), "\n"))
    except pa.ArrowNotImplementedError as error:
        raise BadInput(f"--format {kind} cannot hold these rows: {error}") from None
    if not file.tell():
        file.write(compress(b""))  # an empty file is not valid gzip
    return None


def has_empty_cell(column: pa.Array | pa.ChunkedArray) -> bool:
    """Say whether a column has text or bytes of no length."""
    has_length = arrow_types.is_text(column.type) or arrow_types.is_bytes(column.type)
    return has_length and pc.min(pc.binary_length(column)).as_py() == 0


def _is_odd(text: pa.Array) -> pa.Array:
    return pc.match_substring_regex(text, _NEEDS_QUOTES)


def _repeating_columns(batch: pa.RecordBatch) -> list[str] | bool:
    """Return the columns that repay a dictionary, or True for all. On the others it doubles the work."""
    if len(batch) < _SAMPLE_ROWS or any(kind.num_fields for kind in batch.schema.types):
        return True

    def is_varied(column: pa.Array) -> bool:
        can_count = not (pa.types.is_null(column.type) or isinstance(column.type, pa.BaseExtensionType))
        return can_count and len(column[:_SAMPLE_ROWS].unique()) > 0.9 * _SAMPLE_ROWS

    return [name for name in batch.column_names if not is_varied(batch[name])]


def _in_blocks(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yield the rows in batches that are small enough to hold several copies of as text."""
    for batch in filter(len, batches):
        step = _BLOCK_BYTES * len(batch) // (batch.nbytes + len(batch)) + 1
        yield from (batch.slice(start, step) for start in range(0, len(batch), step))


def _csv_lines(columns: list[pa.Array]) -> pa.Array:
    pieces: list[Any] = []
    for column in columns:
        text = cell_texts.to_text(column)
        is_plain = pa.types.is_primitive(column.type)
        if not is_plain and (is_odd := _is_odd(text)).true_count:
            text = pc.if_else(is_odd, joined('"', pc.replace_substring(text, '"', '""'), '"'), text)
        pieces += text.fill_null("" if len(columns) > 1 else '""'), ","  # readers drop an empty line
    return joined(*pieces[:-1], "\n")


def read(name: str, file: BinaryIO, schema: pa.Schema, settings: Settings) -> Iterator[pa.RecordBatch]:
    """Yield the rows of a part that was written with this schema and these settings."""
    if settings.table_format != "parquet":
        chunks = iter(partial(file.read, _BLOCK_BYTES), b"")
        yield from read_text(name, chunks, schema, settings.table_format, settings.compress)
        return
    from p2pmr.tables.parquet.file import ParquetFile

    opened = ParquetFile(name, file)
    for group in range(opened.footer.num_row_groups):
        yield from opened.batches(group)


def read_text(
    name: str, chunks: Iterator[bytes], schema: pa.Schema, kind: str, compress: str | None
) -> Iterator[pa.RecordBatch]:
    """Yield the rows of a part in CSV or JSON Lines, from its bytes."""
    if compress:
        chunks = compression.decompress(compress, chunks, _BLOCK_BYTES)
    quoted_is_null = len(schema) == 1
    try:
        for number, text in enumerate(_whole_rows(chunks, is_csv=kind == "csv")):
            if kind == "csv":
                if quoted_is_null and not number and text.startswith(b'"'):  # as `write` explains
                    quoted_is_null = bool(_is_odd(pa.array(schema.names)).true_count)
                yield from _parsed_csv(text, schema, quoted_is_null, has_header=not number)
            else:
                rows = cell_texts.parse_json("[" + text[:-1].decode().replace("\n", ",") + "]")
                yield pa.RecordBatch.from_struct_array(cell_texts.from_json(rows, pa.struct(schema)))
    except (pa.ArrowException, ValueError, KeyError, TypeError) as error:
        raise BadInput(f"{name} is not as its job wrote it: {error!s:.200}") from None


def _whole_rows(chunks: Iterator[bytes], *, is_csv: bool) -> Iterator[bytes]:
    """Yield the text in pieces that end where a row does, which is never inside quotes."""
    data = b""
    for chunk in chunks:
        data += chunk
        end = data.rfind(b"\n") + 1
        quotes = data.count(b'"', 0, end) if is_csv else 0
        while quotes % 2:
            earlier = data.rfind(b"\n", 0, data.rfind(b'"', 0, end)) + 1
            quotes, end = quotes - data.count(b'"', earlier, end), earlier
        if end:
            yield data[:end]
            data = data[end:]
    if data:
        raise ValueError("it ends in the middle of a row")


def _parsed_csv(
    text: bytes, schema: pa.Schema, quoted_is_null: bool, *, has_header: bool
) -> Iterator[pa.RecordBatch]:
    from pyarrow import csv

    cells = csv.read_csv(
        pa.py_buffer(text),
        csv.ReadOptions(column_names=schema.names, block_size=len(text) + 1, use_threads=False),
        csv.ParseOptions(newlines_in_values=True),
        csv.ConvertOptions(
            column_types=dict.fromkeys(schema.names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=quoted_is_null,
        ),
    )
    for batch in cells.slice(int(has_header)).to_batches():
        yield pa.record_batch(list(map(cell_texts.from_text, batch.columns, schema.types)), schema=schema)
