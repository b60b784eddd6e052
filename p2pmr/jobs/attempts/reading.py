"""Reads a map task's input as Python records or as Arrow batches. All text comes from the one file reader."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from itertools import groupby, repeat
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from p2pmr import values
from p2pmr.errors import BadInput
from p2pmr.files import arrow
from p2pmr.files.reader import in_blocks
from p2pmr.files.splits import Split
from p2pmr.files.text import read_split
from p2pmr.jobs import edits, inputs, keys
from p2pmr.jobs.adapters.buffer import decode_all
from p2pmr.jobs.attempt_context import Context
from p2pmr.jobs.attempts import csv_rows, folder_columns, job_parts, outputs
from p2pmr.jobs.shuffle import arrow_types, segments, sorting
from p2pmr.jobs.state.records import LOG_FORMATS, MapInput, Piece

if TYPE_CHECKING:
    from p2pmr.tables.csv.format import Csv

CHUNK_RECORDS = 8192


class Chunk(NamedTuple):
    """Some consecutive records of one source."""

    source: str | None
    keys: Sequence[Any] | None
    values: Sequence[Any]
    name: Callable[[int], str]
    """A function that says in words where the record with an index is."""

    def all_keys(self) -> Iterator[Any]:
        return repeat(None) if self.keys is None else iter(self.keys)


class Batch(NamedTuple):
    source: str | None
    data: Any
    records: int


def chunks(context: Context) -> Iterator[Chunk]:
    """Yield the task's input for a mapper."""
    task = context.assignment.input
    assert task is not None
    if task.items is not None:
        yield Chunk(None, None, values.decode(task.items), lambda index: f"item {task.first_item + index}")
    for piece in task.pieces:
        is_part = piece.schema is not None
        for chunk in (_job_part if is_part else _CHUNKS[inputs.format_of(piece, context.settings)])(
            context, piece
        ):
            if not is_part:
                folder_columns.add_to_records(chunk.values, piece)
            if chunk.keys is None and chunk.values and isinstance(chunk.values[0], dict):
                context.input_columns |= dict.fromkeys(chunk.values[0])
            yield chunk


def batches(context: Context) -> Iterator[Batch]:
    """Yield the task's input for a batch mapper."""
    task = context.assignment.input
    assert task is not None
    if task.items is not None:
        yield from map(as_batch, chunks(context))
    for (kind, is_part), pieces in groupby(
        task.pieces, lambda piece: (inputs.format_of(piece, context.settings), piece.schema is not None)
    ):
        if is_part:
            yield from (batch for piece in pieces for batch in _job_part_batches(context, piece))
        else:
            yield from _file_batches(context, kind, pieces)


def _file_batches(context: Context, kind: str, pieces: Iterable[Piece]) -> Iterator[Batch]:
    if kind in ("files", "bytes"):
        yield from (as_batch(chunk) for piece in pieces for chunk in _whole_file(context, piece))
    elif kind in ("lines", "blocks"):
        runs = ((Split(p.file, p.start, p.end), text) for p in pieces for text in texts_of(context, p))
        for block in in_blocks(runs):
            files, counts = [split.file for split, _ in block.parts], block.line_counts()
            data: Any = block
            if kind == "lines":
                paths, lines = arrow.batch(block.text, [file.path for file in files], counts).columns
                paths = pa.DictionaryArray.from_arrays(paths.indices, paths.dictionary.view(pa.string()))
                data = pa.record_batch({"path": paths, "line": lines.view(pa.string())})
            yield Batch(files[0].name, data, sum(counts))
    elif kind == "parquet":
        for _, (piece, *more) in groupby(pieces, lambda piece: (piece.file, piece.folder_columns)):
            for data in _parquet_batches(context, piece, *more):
                yield Batch(piece.file.name, folder_columns.added_to_batch(data, piece), len(data))
    else:
        for piece in pieces:
            for data in _BATCHES[kind](context, piece):
                yield Batch(piece.file.name, folder_columns.added_to_batch(data, piece), len(data))


def from_previous_step(context: Context) -> Iterator[Chunk]:
    """Yield the pairs that `NextStepOutput` stored for this task."""
    (segment,) = context.assignment.upstream[0].segments
    stored = segments.read_run(context.files, segments.open_run(context.files, segment), segments.BLOCK_BYTES)
    for table in stored:
        rows = decode_all(len(table), sorting.parts(sorting.whole(table[outputs.PAIR]))[1])
        yield _of_pairs(None, keys.all_with_tuples([row[0] for row in rows]), [row[1] for row in rows])


def as_batch(chunk: Chunk) -> Batch:
    columns = {"value": chunk.values} if chunk.keys is None else {"key": chunk.keys, "value": chunk.values}
    data = pa.record_batch({name: arrow_types.from_python(column) for name, column in columns.items()})
    return Batch(chunk.source, data, len(data))


def texts_of(context: Context, piece: Piece) -> Iterator[bytes]:
    return context.checksums.read(piece)


def _lines_before(piece: Piece) -> int:
    if not piece.start:
        return piece.lines[0] if piece.lines else 0
    texts = read_split(inputs.disk_of(piece), Split(piece.file, 0, piece.start))
    return sum(text.count(b"\n") for text in texts)


def _line_namer(piece: Piece) -> Callable[[int], str]:
    """Return a function that names a line by its number within the piece.

    The lines before the piece are counted only when it is called.
    """
    before = cache(partial(_lines_before, piece))
    return lambda line: f"{inputs.name_of(piece)}, line {before() + line + 1}"


def _among(name: Callable[[int], str], lines: Any) -> Callable[[int], str]:
    """Return `name` for records that stand on these lines."""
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
        content = b"".join(context.checksums.read(piece))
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
        chunk, lines = _json_chunk(context, piece, text, name, first)
        yield chunk
        first += lines


def _json_chunk(
    context: Context, piece: Piece, text: bytes, name: Callable[[int], str], first: int
) -> tuple[Chunk, int]:
    """Return the records in a text that starts at the line `first`, and the number of its lines."""
    from p2pmr.tables.json.lines import decode

    decoded = decode(text)
    for index, problem in decoded.problems.items():
        if problem:
            context.bad_record(partial(name, first + index), f"not a line of JSON ({problem})")
    chunk = Chunk(piece.file.name, None, decoded.values, _among(name, decoded.lines() + first))
    return chunk, len(decoded.values) + len(decoded.problems)


def _jsonl_batches(context: Context, piece: Piece) -> Iterator[pa.RecordBatch]:
    """Yield batches. Arrow's own parser would turn text into dates, and long integers into floats."""
    name, first, used = _line_namer(piece), 0, context.commit.used_columns
    for text in texts_of(context, piece):
        if batch := used and _some_keys(text, used):
            lines = len(batch)
        else:
            chunk, lines = _json_chunk(context, piece, text, name, first)
            batch = _objects_as_batch(context, chunk, used)
        if batch:
            yield batch
        first += lines


def _some_keys(text: bytes, keys: frozenset[str]) -> pa.RecordBatch | None:
    """Return a row for each line, or None if a line is unusual or a key has no value, so may be absent."""
    from p2pmr.tables.json.lines import values_of

    with suppress(BadInput):
        columns = {key: arrow_types.from_python(items) for key, items in values_of(text, keys).items()}
        if columns and all(column.null_count < len(column) for column in columns.values()):
            return pa.record_batch(columns)
    return None


def _objects_as_batch(context: Context, chunk: Chunk, keys: frozenset[str] | None) -> pa.RecordBatch | None:
    records = []
    for index, record in enumerate(chunk.values):
        if type(record) is dict:
            records.append({key: record[key] for key in keys if key in record} if keys else record)
        else:
            context.bad_record(partial(chunk.name, index), "a batch needs a JSON object on each line")
    try:
        return pa.RecordBatch.from_struct_array(arrow_types.from_python(records)) if records else None
    except BadInput as error:
        raise BadInput(f"{chunk.name(0)} and on: {error}") from None


@lru_cache(1)
def _csv_format(source: Any) -> "Csv":
    """Return the format, which remembers the last file's header."""
    from p2pmr.tables.csv.format import Csv

    return Csv(source)


def _csv_rows(context: Context, piece: Piece) -> Iterator[tuple[pa.RecordBatch, Callable[[int], str]]]:
    """Yield batches, each with a function that names the line of a row."""
    from p2pmr.tables.csv.records import OPEN_QUOTE

    file, settings = inputs.file_of(piece), context.settings
    read = inputs.reader_of(piece, settings)
    parser = _csv_format(inputs.csv_source(settings)).settle(file, inputs.head_of(piece, settings))
    header, first = parser.dialect.header, 0
    csv_rows.check_header(file.name, header)
    context.headers[file.name] = list(header)
    used = {name.casefold() for name in context.commit.used_columns or ()}
    titles = [title for title in header if title.casefold() in used] or header
    places = list(map(header.index, titles))
    if piece.lines and piece.lines[0]:  # the header is in the first task
        parser.header_bytes = 0
    before = cache(lambda: max(_lines_before(piece), parser.dialect.header_lines) + parser.lines_left_out)

    def name(line: int) -> str:
        return f"{inputs.name_of(piece)}, line {before() + line + 1}"

    for text in filter(
        None, parser.records(read, Split(file, piece.start, piece.end), texts_of(context, piece))
    ):
        records = parser.parse_places(text, places).records
        for line, problem in records.reasons.items():
            if problem == OPEN_QUOTE:  # skipping would lose an unknown number of records
                raise BadInput(f"{name(first + line)}: {problem}")
            context.bad_record(partial(name, first + line), problem)
        if len(records.starts):
            yield (
                pa.record_batch(list(map(records.column, places)), titles),
                _among(name, records.starts + first),
            )
        first += records.line_count


def _csv(context: Context, piece: Piece) -> Iterator[Chunk]:
    for batch, name in _csv_rows(context, piece):
        for start in range(0, len(batch), CHUNK_RECORDS):
            rows = csv_rows.to_dicts(batch.slice(start, CHUNK_RECORDS))
            yield Chunk(piece.file.name, None, rows, _among(name, range(start, len(batch))))


def _csv_batches(context: Context, piece: Piece) -> Iterator[pa.RecordBatch]:
    return (batch for batch, _ in _csv_rows(context, piece))


def _log_rows(context: Context, piece: Piece) -> Iterator[tuple[pa.RecordBatch, Callable[[int], str]]]:
    from p2pmr.jobs.attempts import log_input

    return log_input.rows(context, piece, _line_namer(piece))


def _log(context: Context, piece: Piece) -> Iterator[Chunk]:
    for batch, name in _log_rows(context, piece):
        yield Chunk(piece.file.name, None, arrow_types.to_dicts(batch), name)


def _log_batches(context: Context, piece: Piece) -> Iterator[pa.RecordBatch]:
    return (batch for batch, _ in _log_rows(context, piece))


def _parquet_batches(context: Context, *pieces: Piece) -> Iterator[pa.RecordBatch]:
    """Yield the rows of some row groups of one file."""
    used = context.commit.used_columns or ()
    with inputs.open_parquet(pieces[0], inputs.parquet_footer(pieces[0])) as file:
        names = [name for name in dict.fromkeys(file.schema.names) if name in used] or None
        # A dictionary is always of `string`, and a name that the file has twice has no one type.
        times = Counter(file.schema.names)
        coded = [
            field.name
            for field in file.schema
            if field.name in context.coded_columns and field.type == pa.string() and times[field.name] == 1
        ]
        for piece in pieces:
            # Arrow reads the file, so it cannot be summed on the way.
            context.checksums.read_through(edits.can_be_edited(MapInput([piece])))
            for batch in file.batches(piece.start, names, nanoseconds=True, coded=coded):
                yield from _small_when_decoded(batch) if coded else [batch]
    inputs.check_same(pieces[0])


def _small_when_decoded(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Yield slices of a batch, since a few long texts in a dictionary may stand for gigabytes."""
    from p2pmr.tables.parquet.file import WORST_BATCH_BYTES

    texts = (column.dictionary for column in batch.columns if pa.types.is_dictionary(column.type))
    longest = sum(pc.max(pc.binary_length(text)).as_py() or 0 for text in texts if text.type == pa.string())
    rows = WORST_BATCH_BYTES // (longest + 1) + 1
    return (batch.slice(start, rows) for start in range(0, len(batch), rows))


def _parquet(context: Context, piece: Piece) -> Iterator[Chunk]:
    return _as_dicts(piece, _parquet_batches(context, piece))


def _job_part(context: Context, piece: Piece) -> Iterator[Chunk]:
    """Yield the rows or the pairs in a part of another job's output."""
    if piece.schema:
        yield from _as_dicts(piece, job_parts.rows(context, piece, _parquet_batches(context, piece)))
    elif piece.format == "parquet":
        for batch in _parquet_batches(context, piece):
            yield _of_pairs(piece.file.name, *job_parts.parquet_pairs(batch))
    else:
        for chunk in _lines(context, piece):
            pairs = list(map(job_parts.json_pair, chunk.values))
            yield _of_pairs(chunk.source, [key for key, _ in pairs], [value for _, value in pairs])


def _job_part_batches(context: Context, piece: Piece) -> Iterator[Batch]:
    found = _parquet_batches(context, piece)
    if piece.schema:
        found = job_parts.rows(context, piece, found)
    elif piece.format != "parquet":
        return map(as_batch, _job_part(context, piece))
    return (Batch(piece.file.name, batch, len(batch)) for batch in found)


def _of_pairs(source: str | None, names: list[Any], items: list[Any]) -> Chunk:
    return Chunk(source, names, items, lambda index: f"mapping the key {names[index]!r:.200}")


def _as_dicts(piece: Piece, found: Iterator[pa.RecordBatch]) -> Iterator[Chunk]:
    def name(row: int) -> str:
        before = sum(inputs.parquet_footer(piece).row_group(group).num_rows for group in range(piece.start))
        return f"{inputs.name_of(piece)}, row {before + row + 1}"

    first = 0
    for batch in found:
        for start in range(0, len(batch), CHUNK_RECORDS):
            rows = arrow_types.to_dicts(batch.slice(start, CHUNK_RECORDS))
            yield Chunk(piece.file.name, None, rows, _among(name, range(first, first + len(rows))))
            first += len(rows)


_CHUNKS = {
    "lines": _lines,
    "files": _whole_file,
    "bytes": _whole_file,
    "jsonl": _jsonl,
    "csv": _csv,
    "parquet": _parquet,
    **dict.fromkeys(LOG_FORMATS, _log),
}
_BATCHES = {"jsonl": _jsonl_batches, "csv": _csv_batches}
_BATCHES |= dict.fromkeys(LOG_FORMATS, _log_batches)
