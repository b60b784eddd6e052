"""Lists a job's input as pieces, and reads them."""

import contextlib
import os
import shutil
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, cast

from msgspec import UNSET
from msgspec.structs import astuple, replace

from p2pmr.errors import BadInput
from p2pmr.files import compression, urls
from p2pmr.files.access import Access
from p2pmr.files.disk import Disk
from p2pmr.files.file import File
from p2pmr.files.listing import list_files, matches, unfinished_notes
from p2pmr.files.paths_and_urls import PathsAndUrls
from p2pmr.files.patterns import unreadable
from p2pmr.files.rotated import rotation
from p2pmr.files.rotated.copies import ROTATED_SUFFIX
from p2pmr.files.splits import Split, weight
from p2pmr.files.text import first_lines, read_range, read_split
from p2pmr.jobs.state.records import LOG_FORMATS, UNTYPED_LOGS, InputFormat, MapInput, Piece, Settings

if TYPE_CHECKING:
    from p2pmr.tables.parquet.file import ParquetFile
    from p2pmr.tables.source import Source

LISTED_AT_ONCE = 32
PREFETCHED_FILES = 64
PREFETCHED_BYTES = 64 << 20

_SUFFIXES: dict[str, InputFormat] = {
    ".csv": "csv",
    ".tsv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".parquet": "parquet",
    ".txt": "lines",
    ".log": "lines",
}
_TABLES = ("csv", "jsonl", "parquet")


@cache
def disk() -> PathsAndUrls:
    return PathsAndUrls()


_served: dict[str, Disk] = {}


def serve(peer: str, access: Access) -> None:
    """Let this process read the pieces of its peer, as far as that peer serves them."""
    _served[peer] = Disk(access)


def disk_of(piece: Piece) -> Disk:
    if piece.peer and piece.peer not in _served:
        raise BadInput(f"only {piece.peer} can read its {piece.file.name}")
    return _served[piece.peer] if piece.peer else disk()


def name_of(piece: Piece) -> str:
    """Return the piece's file as messages name it."""
    return f"{piece.peer}:{piece.file.name}" if piece.peer else piece.file.name


def split_of(piece: Piece) -> Split:
    return Split(file_of(piece), piece.start, piece.end)


def reader_of(piece: Piece, settings: Settings) -> Callable[[Split], Iterator[bytes]]:
    """Return a function that gives the text of any part of the piece's file."""
    return partial(read_split, disk_of(piece), codec=settings_for(piece, settings).encoding)


def listed(
    patterns: Sequence[str], settings: Settings, exclude: Sequence[str] = ()
) -> tuple[list[Piece], list[str]]:
    """Return each file as one piece, in order of path, and notes on what was left out."""
    with ThreadPoolExecutor(LISTED_AT_ONCE) as threads:
        each = threads.map if any(map(urls.scheme_of, patterns)) else map
        listing = list_files(disk(), patterns, [[os.getcwd()]], exclude, each)
    if listing.unreadable:
        raise BadInput(listing.unreadable[0])
    pieces, notes = as_pieces(listing.files, patterns, settings, [os.getcwd()])
    return pieces, listing.notes + unfinished_notes(piece.file for piece in pieces) + notes


def as_pieces(
    files: list[File], patterns: Sequence[str], settings: Settings, bases: Sequence[str], peer: str = ""
) -> tuple[list[Piece], list[str]]:
    """Return a piece for each file, and notes on them. Relative patterns started in `bases`."""
    if settings.input_format not in ("auto", *LOG_FORMATS):
        return _pieces(files, patterns, settings, bases, peer)
    by_format: dict[InputFormat, list[File]] = {}
    for file in files:
        by_format.setdefault(_format_by_suffix(file.name, settings.input_format), []).append(file)
    found: dict[bytes, Piece] = {}
    notes: list[str] = []
    for kind, some in by_format.items():
        pieces, more = _pieces(some, patterns, replace(settings, input_format=kind), bases, peer)
        found |= {piece.file.path: replace(piece, format=kind) for piece in pieces}
        notes = notes + more
    return [found[file.path] for file in files], notes


def _format_by_suffix(path: str, asked: InputFormat) -> InputFormat:
    """Return a file's format under `auto`, or beside logs, with which a job may join a table."""
    name = compression.without_suffix(path.lower())
    suffix = os.path.splitext(name)[1]
    if asked != "auto":
        return _SUFFIXES[suffix] if _SUFFIXES.get(suffix) in _TABLES and suffix != ".json" else asked
    # Not for CSV, since numbered parts of one may lack its header.
    if (rotated := _SUFFIXES.get(os.path.splitext(ROTATED_SUFFIX.sub("", name))[1])) in ("lines", "jsonl"):
        return rotated
    if suffix not in _SUFFIXES:
        raise BadInput(
            f"--input-format auto knows no format for {path}: a name must end in {', '.join(_SUFFIXES)}, "
            "or in one of those and a compression's suffix; rename it, or leave it out with --exclude"
        )
    return _SUFFIXES[suffix]


def settings_for(piece: Piece, settings: Settings) -> Settings:
    """Return the settings by which a piece is read. --encoding is not about another job's parts."""
    if not piece.format:
        return settings
    encoding = settings.encoding if piece.schema is None else "utf-8"
    return replace(settings, input_format=piece.format, encoding=encoding)


def format_of(piece: Piece, settings: Settings) -> InputFormat:
    return piece.format or settings.input_format


def _pieces(
    files: list[File], patterns: Sequence[str], settings: Settings, bases: Sequence[str], peer: str
) -> tuple[list[Piece], list[str]]:
    if settings.input_format in ("parquet", "bytes"):
        files = [replace(file, is_unfinished=False) for file in files]
    elif other := next((file for file in files if file.other_format), None):
        if other.other_format == "Parquet":
            raise BadInput(f"{other.name} is a Parquet file; give --input-format parquet")
        raise unreadable(other.name, compression.not_text(other.other_format))
    pieces = [Piece(file, file.modified, file.tail_checksum or 0, peer=peer) for file in files]
    if settings.input_format in _TABLES:
        pieces = _with_folder_columns(pieces, patterns, bases)
    notes: list[str] = []
    if settings.input_format == "csv" and pieces:
        from p2pmr.tables import strays
        from p2pmr.tables.csv.dialect import dialect_of

        head = head_of(pieces[0], settings)
        notes += filter(None, [strays.encoding_note(files[0].name, strays.escape(head))])
        with contextlib.suppress(BadInput):  # its task fails, and says why
            header = tuple(dialect_of(files[0].name, head, csv_source(settings)).header)
            if all(map(str.isprintable, header)):
                pieces[0] = replace(pieces[0], header=header)
    return pieces, notes


def _with_folder_columns(pieces: list[Piece], patterns: Sequence[str], bases: Sequence[str]) -> list[Piece]:
    from p2pmr.tables import hive

    folders = hive.Folders(patterns, bases)
    return _with_columns(pieces, [folders.texts(piece.file.name) for piece in pieces])


def with_same_folder_columns(pieces: list[Piece]) -> list[Piece]:
    """Return the pieces of several listings, with the folder columns that one listing would give them."""
    texts = [{name: text for name, text, _ in piece.folder_columns} for piece in pieces]
    alike = _with_columns(pieces, texts) if any(texts) else pieces
    return [new if old.format in (None, *_TABLES) else old for old, new in zip(pieces, alike, strict=True)]


def log_columns(pieces: Sequence[Piece], settings: Settings) -> bytes:
    """Return the schema of the pieces' rows, if they are in a log format whose types follow from the values.

    It reads them through, since a key that was a number in one task and text in another would be two keys.
    """
    if not (pieces := [piece for piece in pieces if format_of(piece, settings) in UNTYPED_LOGS]):
        return b""
    from p2pmr.jobs import log_rows

    each = (log_rows.batches(settings, reader_of(piece, settings), split_of(piece)) for piece in pieces)
    return log_rows.columns(chain.from_iterable(each), settings)


def with_log_columns(settings: Settings, schemas: Iterable[bytes]) -> Settings:
    """Return the settings with columns that hold the rows of these schemas too."""
    if settings.log is UNSET or not (known := list(filter(None, [settings.log.columns, *schemas]))):
        return settings
    from p2pmr.jobs import log_rows

    return replace(settings, log=replace(settings.log, columns=log_rows.merged(known)))


def _with_columns(pieces: list[Piece], texts: list[dict[str, str | None]]) -> list[Piece]:
    from p2pmr.tables import hive

    kinds = hive.kinds(texts).items()
    return [
        replace(piece, folder_columns=tuple((name, own.get(name), kind) for name, kind in kinds))
        for piece, own in zip(pieces, texts, strict=True)
    ]


def file_of(piece: Piece) -> File:
    """Return the piece's file. Jobs of version 1 kept two of its fields in the piece alone."""
    if piece.file.modified or not piece.modified:
        return piece.file
    return replace(piece.file, modified=piece.modified, tail_checksum=piece.tail_checksum)


def downloaded(pattern: str, folder: str) -> str:
    """Copy the objects that match into `folder`, and give the pattern that matches the copies."""
    for real, _ in matches(disk(), [pattern], []):
        path = Path(folder, *urls.parse(real))
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with disk().open(real) as stream, path.open("wb") as copy:
                shutil.copyfileobj(stream, copy, 8 << 20)
        except OSError as error:
            raise unreadable(real, error) from None
    return os.path.join(folder, *urls.parse(pattern))


def refuse_subfolders(pattern: str, remedy: str) -> None:
    """Raise BadInput if a URL matches a folder that holds another folder."""
    depth = len(Path(urls.parse(pattern).key).parts)
    for real, _ in matches(disk(), [pattern], []):
        if len(names := urls.parse(real).key.split("/")) > depth + 1:
            raise BadInput(f"the input {pattern} holds the folder {names[depth]}; {remedy}")


def check_same(piece: Piece) -> None:
    """Raise unless the listed bytes are to be found, under any name and with anything after them.

    A piece on another peer passes, since its own attempts check it.
    """
    if piece.file.size is not None and (not piece.peer or piece.peer in _served):
        opened(piece).close()


def has_changed(piece: Piece) -> bool:
    try:
        check_same(piece)
    except BadInput:
        return True
    return False


def texts_of(piece: Piece, settings: Settings) -> Iterator[bytes]:
    """Yield the piece's text, a run of lines at a time."""
    texts = reader_of(piece, settings)(split_of(piece))
    try:
        yield from texts if piece.lines is None else _some_lines(texts, *piece.lines)
    except BadInput as error:
        raise _explained(error, piece.file) from None


def _some_lines(texts: Iterable[bytes], start: int, end: int) -> Iterator[bytes]:
    for text in texts:
        count = text.count(b"\n")
        if start < count and end > 0:
            yield b"".join(text.splitlines(keepends=True)[max(0, start) : end])
        start, end = start - count, end - count
        if end <= 0:
            break


def bytes_of(piece: Piece, settings: Settings, columns: Collection[str] | None = None) -> Iterator[bytes]:
    """Yield the raw bytes of the piece's whole file, or of its Parquet row group with all or some columns."""
    file = file_of(piece)
    places = [(0, file.size)]
    if format_of(piece, settings) == "parquet":
        from p2pmr.tables.parquet.file import byte_ranges

        found = byte_ranges(parquet_footer(piece).row_group(piece.start), columns)
        places = [(place.start, min(file.size or 0, place.stop)) for place in found]
    with noticing_changes(file), rotation.opened(disk_of(piece), file) as stream:
        for start, end in places:
            yield from read_range(stream, start, end)


def comparable(tasks: Sequence[MapInput], version: int) -> list[Any]:
    """Return the tasks as this version's fingerprint has them. An inode may differ by host or mount."""

    @cache
    def bare(file: File) -> Any:
        """Return the fields that count. A `File` would be encoded with every field that it has gained."""
        inode = file.inode if version == 1 or file.is_object else 0
        fields = file.path, file.real, file.size, file.compression, inode, file.head_checksum
        return (*fields, True) if file.is_unfinished else fields

    def counted(piece: Piece) -> Any:
        """Return the fields up to the folder columns, which follow from the path, and any schema."""
        fields = astuple(piece)[1 : Piece.__struct_fields__.index("folder_columns")]
        return (bare(piece.file), *fields, *([] if piece.schema is None else [piece.schema]))

    return [
        (list(map(counted, task.pieces)), task.items, task.first_item, *filter(None, [task.peer]))
        for task in tasks
    ]


def opened(piece: Piece) -> BinaryIO:
    """Open the piece's file, wherever it is now."""
    file = file_of(piece)
    with noticing_changes(file):
        if file.size in (None, file.start) or file.is_object:
            return cast(BinaryIO, rotation.opened(disk_of(piece), file))
        return rotation.find(disk_of(piece), file).stream


@contextlib.contextmanager
def noticing_changes(file: File) -> Iterator[None]:
    """Turn a failure to read `file` into BadInput, which says what to do if it has changed."""
    try:
        yield
    except (OSError, BadInput) as error:
        raise _explained(error, file) from None


def _explained(error: OSError | BadInput, file: File) -> BadInput:
    if isinstance(error, rotation.Changed) or isinstance(error.__context__, rotation.Changed):
        return changed(file.name)
    return error if isinstance(error, BadInput) else unreadable(file.name, error)


def changed(what: str) -> BadInput:
    return BadInput(f"{what} has changed since the job was submitted; run the job again")


def prefetch(task: MapInput, settings: Settings) -> None:
    """Have the kernel start to read a task's input, without waiting for it."""
    pieces = [piece for piece in task.pieces[:PREFETCHED_FILES] if format_of(piece, settings) != "parquet"]

    def advise() -> None:
        for piece in pieces:
            with contextlib.suppress(OSError), disk().open(os.fsdecode(piece.file.real)) as stream:
                length = min((piece.end or piece.file.size or 0) - piece.start, PREFETCHED_BYTES)
                if length > 0:
                    os.posix_fadvise(stream.fileno(), piece.start, length, os.POSIX_FADV_WILLNEED)

    if hasattr(os, "posix_fadvise") and pieces and not any(p.file.is_object or p.peer for p in pieces):
        threading.Thread(target=advise, daemon=True).start()


def total_weight(files: Iterable[Piece]) -> int:
    return sum(map(weight_of, files))


def weight_of(piece: Piece) -> int:
    """Return about how many bytes a listed piece has. A peer that shares a file lists only a range of it."""
    return piece.weight or (weight(piece.file) if piece.end is None else max(1, piece.end - piece.start))


def csv_source(settings: Settings) -> "Source":
    from p2pmr.tables.source import Source

    return Source(format="csv", delimiter=settings.delimiter, header=True)


def head_of(piece: Piece, settings: Settings) -> bytes:
    """Return the first lines of the piece's file, from which a CSV file's dialect is found."""
    with noticing_changes(piece.file):
        return first_lines(read_split(disk_of(piece), Split(file_of(piece)), settings.encoding))


def parquet_footer(piece: Piece) -> Any:
    return _footer(replace(piece, start=0, end=None, weight=0))


@lru_cache(1)
def _footer(piece: Piece) -> Any:
    """Return a Parquet file's footer. It is cached, since every row group needs it."""
    with open_parquet(piece) as file:
        return file.footer


@contextlib.contextmanager
def open_parquet(piece: Piece, footer: Any = None) -> Iterator["ParquetFile"]:
    from p2pmr.tables.parquet.file import ParquetFile

    with opened(piece) as stream:
        if stream.seek(0, os.SEEK_END) != piece.file.size:  # its footer is another
            raise changed(piece.file.name)
        with noticing_changes(piece.file):
            yield ParquetFile(piece.file.name, stream, footer)


def describe(task: MapInput, settings: Settings) -> str:
    if not task.pieces:
        return f"the files of {task.peer}" if task.peer else f"the list from item {task.first_item}"
    first, names = task.pieces[0], list(dict.fromkeys(map(name_of, task.pieces)))
    if len(names) > 1:
        return ", ".join(names) if len(names) <= 3 else f"{len(names):,} files from {names[0]} to {names[-1]}"
    if first.lines:
        return f"{names[0]}, lines {first.lines[0] + 1} to {first.lines[1]}"
    if first.end is None:
        return names[0]
    unit = "row groups" if format_of(first, settings) == "parquet" else "bytes"
    return f"{names[0]}, {unit} {first.start:,} to {task.pieces[-1].end:,}"
