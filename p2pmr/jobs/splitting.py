"""Cuts a job's listed input into map tasks."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from typing import Any

from msgspec.structs import replace

from p2pmr import values
from p2pmr.errors import BadInput
from p2pmr.files.rotated import rotation
from p2pmr.files.splits import Split, can_cut
from p2pmr.files.text import read_split
from p2pmr.jobs.inputs import (
    csv_source,
    disk_of,
    format_of,
    head_of,
    noticing_changes,
    parquet_footer,
    reader_of,
    settings_for,
    total_weight,
    weight_of,
)
from p2pmr.jobs.state.plan import MAX_TASKS
from p2pmr.jobs.state.records import LOG_FORMATS, MapInput, Piece, Settings

LIST_TASKS = 256
MAX_COUNTED_BYTES = 256 << 20
"""--lines-per-task reads its input when the job is submitted."""
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_NOT_QUOTE_OR_END = bytes(set(range(256)) - set(b'"\n'))


def by_size(files: Sequence[Piece], size: int, settings: Settings) -> list[MapInput]:
    """Return tasks of about `size` bytes: large files are cut, and small ones are packed."""

    def tasks() -> Iterator[MapInput]:
        pieces: list[Piece] = []
        room = size
        for whole in files:
            for piece, load in _cut(whole, size, settings):
                if pieces and (load > 2 * room or piece.peer != pieces[0].peer):
                    yield MapInput(pieces)
                    pieces, room = [], size
                pieces.append(piece)
                room -= load
        yield MapInput(pieces)

    return bounded(tasks(), "--split-size")


def _cut(piece: Piece, size: int, settings: Settings) -> Iterator[tuple[Piece, int]]:
    """Yield the pieces of one file, with their weights."""
    file = piece.file
    if piece.weight or format_of(piece, settings) == "parquet":
        yield from ((part, part.weight) for part in in_row_groups(piece, settings))
        return
    first = max(piece.start, file.start)
    length = (piece.end or file.size or 0) - first
    if length <= size or not can_be_cut(piece, settings):
        yield piece, weight_of(piece)
        return
    count = math.ceil(length / size)
    edges = [first + length * part // count for part in range(1, count + 1)]
    for start, end in pairwise([piece.start, *edges]):
        yield replace(piece, start=start, end=end), size


def in_row_groups(piece: Piece, settings: Settings) -> list[Piece]:
    """Return a piece for each row group of a whole Parquet file. Any other piece stays as it is."""
    if piece.weight or format_of(piece, settings) != "parquet":
        return [piece]
    footer = parquet_footer(piece)
    return [
        replace(piece, start=group, end=group + 1, weight=max(1, footer.row_group(group).total_byte_size))
        for group in range(footer.num_row_groups)
    ]


def can_be_cut(piece: Piece, settings: Settings) -> bool:
    settings = settings_for(piece, settings)
    in_lines = settings.input_format not in ("files", "bytes", "parquet") and piece.one_line_records
    return in_lines and can_cut(piece.file) and settings.encoding == "utf-8"


def as_version_1_cut(piece: Piece, settings: Settings) -> Piece:
    """Return a file marked as version 1 did, which cut CSV only if each record was one line."""
    if settings.input_format != "csv":
        return piece
    return replace(piece, one_line_records=can_cut(piece.file) and _has_one_line_records(piece, settings))


def _header_lines(piece: Piece, settings: Settings) -> int:
    """Return the number of lines above a CSV file's rows. Raises BadInput unless each row is one line."""
    from p2pmr.tables.csv.dialect import dialect_of

    name = piece.file.name
    if not _has_one_line_records(piece, settings):
        raise BadInput(f"--lines-per-task needs one record on each line, which {name} does not have")
    return dialect_of(name, head_of(piece, settings), csv_source(settings)).header_lines


def _has_one_line_records(piece: Piece, settings: Settings) -> bool:
    """Say whether a CSV file starts with its header and has no line end in a quoted field."""
    from p2pmr.tables.csv.dialect import DELIMITERS

    nothing = f' \t"{settings.delimiter or DELIMITERS}'.encode()
    for number, text in enumerate(read_split(disk_of(piece), Split(piece.file), settings.encoding)):
        if not number and not text[: text.find(b"\n")].strip(nothing):
            return False
        if b'"' in text and b'"' in text.translate(None, _NOT_QUOTE_OR_END).replace(b'""', b""):
            return False
    return True


def by_lines(files: Sequence[Piece], lines: int, settings: Settings) -> list[MapInput]:
    """Return tasks of `lines` lines. None spans two files, and a CSV header is not counted."""
    for piece in files:
        if format_of(piece, settings) in ("files", "bytes", "parquet", *LOG_FORMATS):
            what = "another job's table" if piece.schema else f"the input format {format_of(piece, settings)}"
            raise BadInput(f"--lines-per-task does not apply to {what}")
    if total_weight(piece for piece in files if not piece.weight) > MAX_COUNTED_BYTES:
        raise BadInput(
            f"--lines-per-task is for inputs of up to {MAX_COUNTED_BYTES >> 20} MiB; use --split-size"
        )

    def tasks() -> Iterator[MapInput]:
        for piece in files:
            if piece.weight:  # its peer has counted the lines
                yield MapInput([piece])
                continue
            file = piece.file
            header = _header_lines(piece, settings) if format_of(piece, settings) == "csv" else 0
            if can_be_cut(piece, settings):
                with noticing_changes(file), rotation.opened(disk_of(piece), file) as stream:
                    stream.seek(file.start)
                    data = stream.read((file.size or 0) - file.start)
                starts = (file.start + line.start() for line in _LINE.finditer(data))
                edges = [0, *islice(starts, lines + header, (MAX_TASKS + 2) * lines, lines), file.size or 0]
                yield from (
                    MapInput([replace(piece, start=start, end=end)]) for start, end in pairwise(edges)
                )
            else:
                count = sum(text.count(b"\n") for text in reader_of(piece, settings)(Split(file)))
                edges = [0, *range(lines + header, count, lines)[: MAX_TASKS + 1], count]
                yield from (MapInput([replace(piece, lines=span)]) for span in pairwise(edges))

    return bounded(tasks(), "--lines-per-task")


def of_items(items: Sequence[Any], each: int | None) -> list[MapInput]:
    each = each or math.ceil(len(items) / LIST_TASKS) or 1
    starts = range(0, len(items) or 1, each)
    tasks = (
        MapInput(items=values.encode(items[start : start + each], sort_sets=True), first_item=start)
        for start in starts
    )
    return bounded(tasks, "lines_per_task")


def bounded(tasks: Iterator[MapInput], option: str) -> list[MapInput]:
    result = list(islice(tasks, MAX_TASKS + 1))
    if len(result) > MAX_TASKS:
        raise BadInput(f"that makes more than {MAX_TASKS:,} tasks; raise {option}")
    return result
