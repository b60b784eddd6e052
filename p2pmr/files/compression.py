"""Compressed files: every member is read, and damage anywhere is an error."""

import io
import os
import re
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_SIGNATURE = re.compile(
    rb"(?P<gzip>\x1f\x8b\x08)"
    rb"|(?P<bzip2>BZh[1-9](?:1AY&SY|\x17rE8P\x90))"
    rb"|(?P<xz>\xfd7zXZ\x00)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"
    # Not readable, but known, so that they are not taken for text.
    rb"|(?P<zip>PK\x03\x04)"
    rb"|(?P<lz4>\x04\x22\x4d\x18)"
)
_SUFFIXES = {".gz": "gzip", ".bz2": "bzip2", ".xz": "xz", ".zst": "zstd"}


def detect(path: str, head: bytes) -> str:
    """The format, or "" for none. The name counts too, so that a damaged header is not read as text."""
    match = _SIGNATURE.match(head)
    return str(match.lastgroup) if match else _SUFFIXES.get(os.path.splitext(path)[1], "")


def decompress(kind: str, chunks: Iterator[bytes], chunk_bytes: int) -> Iterator[bytes]:
    """The content of `chunks`, at most `chunk_bytes` at a time. Damage raises OSError."""
    if kind not in _SUFFIXES.values():
        raise OSError(f"{kind} is not supported: unpack it, or use gzip, bzip2, xz or zstd")
    import lzma
    import zlib

    source = io.BufferedReader(_Joined(chunks))
    try:
        if not source.peek(1):
            raise EOFError("the file is empty")
        if kind == "xz":
            yield from _xz(source, chunk_bytes)
        elif kind == "gzip":
            import gzip

            yield from iter(partial(gzip.GzipFile(fileobj=source).read, chunk_bytes), b"")
        else:
            import pyarrow as pa

            # Not Python's bz2, which stops without a word at a later member that is damaged.
            stream = pa.CompressedInputStream(source, "bz2" if kind == "bzip2" else kind)
            yield from iter(partial(stream.read, chunk_bytes), b"")
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise OSError(f"damaged or incomplete {kind} data ({error})") from None


def _xz(source: io.BufferedIOBase, chunk_bytes: int) -> Iterator[bytes]:
    """`lzma.open` stops without a word at padding, or at a later member that is damaged."""
    import lzma

    data = b""
    while data or (data := source.read(chunk_bytes)):
        if not (data := data.lstrip(b"\0")):
            continue
        member = lzma.LZMADecompressor(lzma.FORMAT_XZ)
        while not member.eof:
            if member.needs_input and not (data := data or source.read(chunk_bytes)):
                raise EOFError("the end is missing")
            yield member.decompress(data, chunk_bytes)
            data = b""
        data = member.unused_data


class _Joined(io.RawIOBase):
    """Chunks as a stream."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._chunk = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        if count := self._chunk.readinto(buffer):
            return count
        self._chunk = io.BytesIO(next(self._chunks, b""))
        return self._chunk.readinto(buffer)
