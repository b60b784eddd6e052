"""Reads a split as clean text: UTF-8, in whole lines, each ended by one line feed."""

import codecs
import io
import os
import re
from collections.abc import Iterable, Iterator
from typing import Annotated, BinaryIO

import msgspec

from p2pmr.errors import BadInput
from p2pmr.files import compression, private
from p2pmr.files.access import Private
from p2pmr.files.disk import Disk
from p2pmr.files.file import File
from p2pmr.files.patterns import unreadable
from p2pmr.files.rotated import rotation
from p2pmr.files.splits import Split

CHUNK_BYTES = 1 << 20
MAX_LINE_BYTES = 64 << 20
_SCAN_BYTES = 1 << 13
_KERNEL_BYTES = 1 << 16
_PEEK_BYTES = 1 << 12
_MARK_BYTES = 24

Encoding = Annotated[str, msgspec.Meta(description="The files' text encoding, such as utf-16 or cp1252.")]
"""The type of an `Args` field that names an encoding."""

_LINE_END = re.compile(rb"\r\n?|\n")
# A byte order mark, or else ASCII with a zero beside every character.
_WIDE_TEXT = re.compile(rb"\xff\xfe|\xfe\xff|(?:[\t-~](?:\0|\0\0\0)){4}")


def codec_name(encoding: str) -> str:
    """Return Python's own name for `encoding`. Raises BadInput if it is no text encoding."""
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
        return codecs.lookup(encoding).name.removesuffix("-sig")
    except (LookupError, ValueError):
        raise BadInput(f"unknown encoding {encoding!r}") from None


def read_split(fs: Disk, split: Split, codec: str = "utf-8") -> Iterator[bytes]:
    """Yield a split's text, a run of lines at a time. Only plain UTF-8 files may be read in parts."""
    file = split.file
    try:
        if file.other_format:
            raise compression.not_text(file.other_format)
        if file.size == file.start and not file.compression:
            return
        if codec == "utf-8" and _is_small(split) and (data := rotation.read_in_place(fs, file)):
            if text := _clean_text(data, file):
                yield text
            return
        with rotation.opened(fs, file) as stream:
            chunks = stored_lines(stream, split)
            if file.compression:
                chunks = compression.decompress(file.compression, chunks, CHUNK_BYTES)
                chunks = _checked_content(chunks, fs.is_served)
            if split.start > file.start:  # the file's start shows whether it is wide text
                if file.modified:  # of an object it would cost a request, and only a job reads those
                    head_end = min(file.size or 0, file.start + _MARK_BYTES)
                    cleaned_head(b"".join(read_range(stream, file.start, head_end)), file.name)
            elif not codec.startswith(("utf-16", "utf-32")):
                chunks = _without_mark(chunks, file)
            if codec != "utf-8":
                chunks = _without_mark(_as_utf8(chunks, codec, is_whole=not file.is_unfinished), file)
            yield from whole_lines(chunks, MAX_LINE_BYTES, _too_long(file), is_whole=not file.is_unfinished)
    except OSError as error:
        raise unreadable(file.name, error) from None
    except UnicodeError as error:
        reason = getattr(error, "reason", error)
        raise BadInput(f"{file.name} is not {codec} text ({reason}): check --encoding") from None


def first_lines(texts: Iterator[bytes]) -> bytes:
    """Take a file's first lines, from which its format is settled: all, or at least half a mebibyte."""
    return joined_head(texts, CHUNK_BYTES // 2)


def _is_small(split: Split) -> bool:
    """Say whether the split is a whole, small, plain file on a disk. Streaming one would cost double."""
    file = split.file
    is_whole = not (split.start or file.start) and split.end in (None, file.size)
    return is_whole and 0 < (file.size or 0) <= CHUNK_BYTES and not (file.compression or file.is_object)


def _clean_text(data: bytes, file: File) -> bytes:
    """Return the lines of a whole file."""
    text = line_feeds(cleaned_head(data, file.name))
    if not text or text.endswith(b"\n"):
        return text
    return text[: text.rfind(b"\n") + 1] if file.is_unfinished else text + b"\n"


def stored_lines(stream: BinaryIO, split: Split) -> Iterator[bytes]:
    """Yield the bytes of a split's lines, as they are stored."""
    file = split.file
    start = _next_line_start(stream, file, split.start)
    end = file.size if split.end is None else _next_line_start(stream, file, split.end)
    return read_range(stream, start, end)


def _checked_content(chunks: Iterator[bytes], is_served: bool) -> Iterator[bytes]:
    """Yield a compressed file's content. Raise if it is an archive, or a bundle to be served."""
    head = joined_head(chunks, private.SEARCHED_BYTES)
    if name := compression.other_format(head):
        raise compression.not_text(name)
    if inner := compression.detect("", head):
        raise compression.not_text(f"{inner} inside a compressed file")
    if is_served and private.holds_key(head[: private.SEARCHED_BYTES]):
        raise Private(private.HOLDS_KEY)
    yield head
    yield from chunks


def line_offsets(fs: Disk, split: Split) -> Iterator[int]:
    """Yield the offset of each line of `read_split`, after decompression. One more may follow."""
    file = split.file
    with rotation.opened(fs, file) as stream:
        position, after_return = _next_line_start(stream, file, split.start), False
        chunks = read_range(stream, position, file.size)
        if file.compression:
            chunks = compression.decompress(file.compression, chunks, CHUNK_BYTES)
        yield position
        for chunk in filter(None, chunks):
            if after_return and not chunk.startswith(b"\n"):
                yield position
            after_return = chunk.endswith(b"\r")
            ends = (match.end() for match in _LINE_END.finditer(chunk))
            yield from (position + end for end in ends if not (after_return and end == len(chunk)))
            position += len(chunk)


def _next_line_start(stream: BinaryIO, file: File, offset: int) -> int:
    """Return the first offset at or after `offset` where a line begins, or the listed end."""
    if offset <= file.start or offset == file.size:
        return max(offset, file.start)
    assert file.size is not None
    for position in range(offset - 1, file.size, _SCAN_BYTES):
        if position - offset > MAX_LINE_BYTES:
            raise _too_long(file)
        # One byte more, to see the line feed after a carriage return.
        window = b"".join(read_range(stream, position, min(position + _SCAN_BYTES + 1, file.size)))
        if (match := _LINE_END.search(window)) and match.start() < _SCAN_BYTES:
            return position + match.end()
    return file.size


def read_range(stream: BinaryIO, start: int, end: int | None) -> Iterator[bytes]:
    """Yield the bytes from `start` to `end`. With no `end`, as in /proc, read until there are no more."""
    if end is None:
        # Unlike the stream, this raises when a file such as /proc/kmsg has nothing to give yet.
        yield from iter(lambda: os.read(stream.fileno(), _KERNEL_BYTES), b"")
        return
    if hasattr(stream, "will_read_until"):  # each read of an object is a request
        stream.will_read_until(end)
    while start < end:
        stop = start + CHUNK_BYTES
        if stop < end:  # a chunk that ends with a line is passed on without a copy
            stream.seek(stop)
            stop += stream.read(_PEEK_BYTES).find(b"\n") + 1
        stream.seek(start)
        if not (chunk := stream.read(min(end, stop) - start)):
            raise rotation.Changed
        start += len(chunk)
        yield chunk


def _as_utf8(chunks: Iterable[bytes], codec: str, *, is_whole: bool) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(codec)("surrogateescape")
    for chunk in chunks:
        yield decoder.decode(chunk).encode(errors="surrogateescape")
    yield decoder.decode(b"", is_whole).encode(errors="surrogateescape")


def joined_head(chunks: Iterator[bytes], least: int) -> bytes:
    """Take chunks until they have `least` bytes, and return them joined."""
    taken, length = [], 0
    while length < least and (chunk := next(chunks, None)) is not None:
        taken.append(chunk)
        length += len(chunk)
    return b"".join(taken)


def _without_mark(chunks: Iterator[bytes], file: File) -> Iterator[bytes]:
    """Yield the chunks without leading zeros or a byte order mark."""
    head = next((chunk for chunk in chunks if chunk[:1].strip(b"\0") or chunk != bytes(len(chunk))), b"")
    head = head.lstrip(b"\0")
    yield cleaned_head(head + joined_head(chunks, _MARK_BYTES - len(head)), file.name)
    yield from chunks


def cleaned_head(head: bytes, path: str) -> bytes:
    """Return the start of a file without zeros or a byte order mark. Raises BadInput if it is wide text."""
    if _WIDE_TEXT.match(head := head.lstrip(b"\0")):
        raise BadInput(f"{path} looks like UTF-16 or UTF-32 text: name it, as in --encoding utf-16")
    return head.removeprefix(codecs.BOM_UTF8)


def line_feeds(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text


def _with_line_feeds(chunks: Iterable[bytes]) -> Iterator[bytes]:
    after_return = False
    for chunk in filter(None, chunks):
        text = chunk.removeprefix(b"\n") if after_return else chunk
        after_return = chunk.endswith(b"\r")
        yield line_feeds(text)


def whole_lines(
    chunks: Iterable[bytes], longest: int, too_long: Exception, *, is_whole: bool = True
) -> Iterator[bytes]:
    """Yield runs of lines, each ended by a line feed. An unended last line counts if `is_whole`."""
    begun: list[bytes] = []
    length = 0
    for chunk in _with_line_feeds(chunks):
        first_end = chunk.find(b"\n")
        length += len(chunk) if first_end < 0 else first_end
        if length > longest:
            raise too_long
        if first_end < 0:
            begun.append(chunk)
            continue
        cut = chunk.rfind(b"\n") + 1
        yield chunk if cut == len(chunk) and not any(begun) else b"".join([*begun, memoryview(chunk)[:cut]])
        begun, length = [chunk[cut:]], len(chunk) - cut
    if length and is_whole:
        yield b"".join([*begun, b"\n"])


def _too_long(file: File) -> BadInput:
    return BadInput(f"{file.name} has a line past the limit of {MAX_LINE_BYTES >> 20} MiB")
