"""A map task's input, as Python records or as Arrow batches. All text comes from the one file reader."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import repeat
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from p2pmr import values
from p2pmr.bulk import delimited, inputs, tables
from p2pmr.bulk.context import Context
from p2pmr.bulk.records import Piece
from p2pmr.errors import BadInput
from p2pmr.files import arrow
from p2pmr.files.patterns import unreadable
from p2pmr.files.reader import in_blocks
from p2pmr.files.splits import Split
from p2pmr.files.text import read_split

PARQUET_BATCH_BYTES = 2 << 20
_decode_json = msgspec.json.Decoder().decode


class Chunk(NamedTuple):
    """Records of one source."""

    source: str | None
    keys: Sequence[Any] | None
    values: Sequence[Any]
    name: Callable[[int], str]
    """The position of the record with this index, in words."""

    def all_keys(self) -> Iterator[Any]:
        return repeat(None) if self.keys is None else iter(self.keys)


class Batch(NamedTuple):
    source: str | None
    data: Any
    records: int


def chunks(context: Context) -> Iterator[Chunk]:
    task = context.assignment.input
    assert task is not None
    if task.items is not None:
        yield Chunk(None, None, values.decode(task.items), lambda index: f"item {task.first_item + index}")
    for piece in task.pieces:
        yield from _CHUNKS[context.settings.input_format](context, piece)


def batches(context: Context) -> Iterator[Batch]:
    task, kind = context.assignment.input, context.settings.input_format
    assert task is not None
    if task.items is not None or kind in ("files", "bytes"):
        yield from map(as_batch, chunks(context))
    elif kind in ("lines", "blocks"):
        runs = ((Split(p.file, p.start, p.end), text) for p in task.pieces for text in texts_of(context, p))
        for block in in_blocks(runs):
            files, counts = [split.file for split, _ in block.parts], block.line_counts()
            data: Any = block
            if kind == "lines":
                paths, lines = arrow.batch(block.text, [file.path for file in files], counts).columns
                paths = pa.DictionaryArray.from_arrays(paths.indices, paths.dictionary.view(pa.string()))
                data = pa.record_batch({"path": paths, "line": lines.view(pa.string())})
            yield Batch(files[0].name, data, sum(counts))
    else:
        for piece in task.pieces:
            for data in _BATCHES[kind](context, piece):
                yield Batch(piece.file.name, data, len(data))


def as_batch(chunk: Chunk) -> Batch:
    columns = {"value": chunk.values} if chunk.keys is None else {"key": chunk.keys, "value": chunk.values}
    data = pa.record_batch({name: tables.from_python(column) for name, column in columns.items()})
    return Batch(chunk.source, data, len(data))


def texts_of(context: Context, piece: Piece) -> Iterator[bytes]:
    inputs.check_same(piece)
    texts = read_split(inputs.disk(), Split(piece.file, piece.start, piece.end), context.settings.encoding)
    if piece.lines is None:
        yield from texts
    else:
        start, end = piece.lines
        for text in texts:
            count = text.count(b"\n")
            if start < count and end > 0:
                yield b"".join(text.splitlines(keepends=True)[max(0, start) : end])
            start, end = start - count, end - count
            if end <= 0:
                break
    inputs.check_same(piece)


def _line_namer(piece: Piece) -> Callable[[int], str]:
    """Takes the number of a line within the piece. What is before the piece is counted only if need be."""

    @cache
    def before() -> int:
        if not piece.start:
            return piece.lines[0] if piece.lines else 0
        return sum(text.count(b"\n") for text in read_split(inputs.disk(), Split(piece.file, 0, piece.start)))

    return lambda line: f"{piece.file.name}, line {before() + line + 1}"


def _among(name: Callable[[int], str], lines: Sequence[int]) -> Callable[[int], str]:
    return lambda index: name(lines[index])


def _lines(context: Context, piece: Piece) -> Iterator[Chunk]:
    name, first = _line_namer(piece), 0
    for text in texts_of(context, piece):
        lines = text.decode(errors="surrogateescape").split("\n")
        lines.pop()
        yield Chunk(piece.file.name, None, lines, _among(name, range(first, first + len(lines))))
        first += len(lines)


def _whole_file(context: Context, piece: Piece) -> Iterator[Chunk]:
    path, limit = piece.file.name, context.memory // 2
    too_large = BadInput(f"{path} is too large to be one record: the limit is half of --memory")
    content: str | bytes
    if context.settings.input_format == "bytes":
        if (piece.file.size or 0) > limit:
            raise too_large
        try:
            with inputs.disk().open(os.fsdecode(piece.file.real)) as stream:
                content = stream.read(-1 if piece.file.size is None else piece.file.size)
        except OSError as error:
            raise unreadable(path, error) from None
        inputs.check_same(piece)
    else:
        data = bytearray()
        for text in texts_of(context, piece):
            data += text
            if len(data) > limit:
                raise too_large
        content = data.decode(errors="surrogateescape")
    yield Chunk(path, [path], [content], lambda _: path)


def _jsonl(context: Context, piece: Piece) -> Iterator[Chunk]:
    name, first = _line_namer(piece), 0
    for text in texts_of(context, piece):
        records, lines = _parse_json(context, text, first, name)
        yield Chunk(piece.file.name, None, records, _among(name, lines))
        first += text.count(b"\n")


def _parse_json(
    context: Context, text: bytes, first: int, name: Callable[[int], str]
) -> tuple[list[Any], Sequence[int]]:
    lines = text.split(b"\n")[:-1]
    try:
        return list(map(_decode_json, lines)), range(first, first + len(lines))
    except (ValueError, RecursionError):  # a blank line, a stray byte, NaN, or indeed bad JSON
        pass
    records, numbers = [], []
    for number, line in enumerate(lines, first):
        try:
            if line.strip():
                records.append(json.loads(line.decode(errors="surrogateescape")))
                numbers.append(number)
        except (ValueError, RecursionError) as error:
            context.bad_record(partial(name, number), f"not a line of JSON ({getattr(error, 'msg', error)})")
    return records, numbers


def _jsonl_batches(context: Context, piece: Piece) -> Iterator[pa.RecordBatch]:
    name, first = _line_namer(piece), 0
    for text in texts_of(context, piece):
        records = []
        for record, line in zip(*_parse_json(context, text, first, name), strict=True):
            if type(record) is dict:
                records.append(record)
            else:
                context.bad_record(partial(name, line), "a batch needs a JSON object on each line")
        if records:
            # Not Arrow's own parser: that turns text into dates, and long integers into floats.
            try:
                yield pa.RecordBatch.from_struct_array(tables.from_python(records))
            except BadInput as error:
                raise BadInput(f"{name(first)} and on: {error}") from None
        first += text.count(b"\n")


def _csv_parser(context: Context, piece: Piece) -> delimited.Parser:
    start = read_split(inputs.disk(), Split(piece.file), context.settings.encoding)
    has_header = not piece.start and not (piece.lines and piece.lines[0])
    return delimited.Parser(context, piece.file.name, start, _line_namer(piece), has_header)


def _csv(context: Context, piece: Piece) -> Iterator[Chunk]:
    parser = _csv_parser(context, piece)
    for records, lines in parser.records(texts_of(context, piece)):
        yield Chunk(piece.file.name, None, records, _among(parser.name, lines))


def _csv_batches(context: Context, piece: Piece) -> Iterator[pa.RecordBatch]:
    return _csv_parser(context, piece).batches(texts_of(context, piece), piece.one_line_records)


def _parquet_batches(context: Context, piece: Piece) -> Iterator[pa.RecordBatch]:
    inputs.check_same(piece, may_grow=False)
    file = inputs.open_parquet(piece)
    group = file.metadata.row_group(piece.start)
    rows = min(65_536, max(1, PARQUET_BATCH_BYTES * group.num_rows // (group.total_byte_size + 1)))
    try:
        yield from file.iter_batches(rows, [piece.start], use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise BadInput(f"cannot read {piece.file.name}, row group {piece.start}: {error}") from None
    finally:
        file.close(force=True)
    inputs.check_same(piece, may_grow=False)


def _parquet(context: Context, piece: Piece) -> Iterator[Chunk]:
    def name(row: int) -> str:
        metadata = inputs.open_parquet(piece).metadata
        before = sum(metadata.row_group(group).num_rows for group in range(piece.start))
        return f"{piece.file.name}, row {before + row + 1}"

    first = 0
    for batch in _parquet_batches(context, piece):
        for start in range(0, len(batch), 8192):
            rows = batch.slice(start, 8192).to_pylist()
            yield Chunk(piece.file.name, None, rows, _among(name, range(first, first + len(rows))))
            first += len(rows)


_CHUNKS = {
    "lines": _lines,
    "files": _whole_file,
    "bytes": _whole_file,
    "jsonl": _jsonl,
    "csv": _csv,
    "parquet": _parquet,
}
_BATCHES = {"jsonl": _jsonl_batches, "csv": _csv_batches, "parquet": _parquet_batches}
