"""Compressed files: every member is read, and damage anywhere is an error."""

import io
import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bz2 import BZ2Decompressor
    from lzma import LZMADecompressor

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
_INPUT_BYTES = 1 << 16  # what is left of it is copied at the end of each member
_SUFFIXES = {".gz": "gzip", ".bz2": "bzip2", ".xz": "xz", ".zst": "zstd"}


def detect(path: str, head: bytes) -> str:
    """The format, or "" for none. The name counts too, so that a damaged header is not read as text."""
    match = _SIGNATURE.match(head)
    return str(match.lastgroup) if match else _SUFFIXES.get(os.path.splitext(path)[1], "")


def decompress(kind: str, chunks: Iterator[bytes], chunk_bytes: int) -> Iterator[bytes]:
    """The content of `chunks`, at most `chunk_bytes` at a time. Damage raises OSError."""
    if kind not in _SUFFIXES.values():
        raise OSError(f"{kind} is not supported: unpack it, or use gzip, bzip2, xz or zstd")
    import bz2
    import lzma

    from isal import igzip, isal_zlib

    source = io.BufferedReader(_Joined(chunks))
    try:
        if not source.peek(1):
            raise EOFError("the file is empty")
        if kind == "xz":
            yield from _members(source, partial(lzma.LZMADecompressor, lzma.FORMAT_XZ), chunk_bytes)
        elif kind == "bzip2":
            yield from _members(source, bz2.BZ2Decompressor, chunk_bytes)
        else:
            stream = igzip.open(source) if kind == "gzip" else _open_zstd(source)  # type: ignore[no-untyped-call]
            yield from iter(partial(stream.read, chunk_bytes), b"")
    except (OSError, EOFError, isal_zlib.error, lzma.LZMAError) as error:  # type: ignore[misc]
        raise OSError(f"damaged or incomplete {kind} data ({error})") from None


def _open_zstd(source: io.BufferedIOBase) -> Any:
    import pyarrow as pa

    return pa.CompressedInputStream(source, "zstd")


def _members(
    source: io.BufferedIOBase, begin: "Callable[[], BZ2Decompressor | LZMADecompressor]", chunk_bytes: int
) -> Iterator[bytes]:
    """`bz2.open` and `lzma.open` stop without a word at padding, or at a later member that is damaged."""
    data = b""
    while data or (data := source.read(_INPUT_BYTES)):
        if not (data := data.lstrip(b"\0")):
            continue
        member = begin()
        while not member.eof:
            if member.needs_input and not (data := data or source.read(_INPUT_BYTES)):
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
