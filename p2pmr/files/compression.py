"""Compressed files: every member is read, and damage anywhere is an error."""

import io
import os
import re
from collections.abc import Callable, Iterator
from functools import cache, partial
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
)
# Formats that are not read, but are known so that they are not taken for text.
_OTHER_FORMATS = {
    "tar": rb".{257}ustar(?:\x0000|  \0)|[^\0].{98}\0[ 0-7]{6}[ 0-7\0]{42}[ 0-7]{6}[ 0-7\0]{2}",
    "zip": rb"PK(?:\x03\x04|\x05\x06|\x07\x08)",
    "7z": rb"7z\xbc\xaf\x27\x1c",
    "rar": rb"Rar!\x1a\x07",
    "cpio": rb"(?:07070[12][0-9A-Fa-f]{104}|070707[0-7]{70})[^\0\n]{1,400}\0|\xc7\x71.{0,24}\0",
    "ar": rb"!<arch>\n.{48}[ \d]{10}`\n",
    "cab": rb"MSCF\0\0\0\0",
    "xar": rb"xar!\0",
    "rpm": rb"\xed\xab\xee\xdb",
    "squashfs": rb"hsqs.{0,8}\0",
    "ISO 9660": rb"\x01CD001\x01",
    "lz4": rb"\x04\x22\x4d\x18|\x02\x21\x4c\x18",
    "lzma": rb"\x5d\0\0(?:\x80\0|.{2}\xff{8})",
    "lzip": rb"LZIP\x01",
    "lzop": rb"\x89LZO\0",
    "compress (.Z)": rb"\x1f\x9d[\x89-\x90]",
    "Snappy": rb"\xff\x06\0\0sNaPpY",
    "Parquet": rb"PAR1\x15",
    "Avro": rb"Obj\x01.{1,3}avro\.",
}
_INPUT_BYTES = 1 << 16  # what is left of it is copied at the end of each member
_SUFFIXES = {".gz": "gzip", ".bz2": "bzip2", ".xz": "xz", ".zst": "zstd"}


def detect(path: str, head: bytes) -> str:
    """Return a file's compression, or "". Its name counts too, so a damaged header is not read as text."""
    match = _SIGNATURE.match(head)
    return str(match.lastgroup) if match else _SUFFIXES.get(path[path.rfind(".") :], "")


def without_suffix(name: str) -> str:
    """Return the name that a file had before it was compressed."""
    stem, suffix = os.path.splitext(name)
    return stem if suffix in _SUFFIXES else name


def other_format(head: bytes) -> str:
    """Return the name of the archive or binary format that starts with `head`, or "" for text."""
    match = _other_formats().match(head)
    return list(_OTHER_FORMATS)[match.lastindex - 1] if match and match.lastindex else ""


@cache
def _other_formats() -> re.Pattern[bytes]:
    return re.compile(b"|".join(b"(%s)" % each for each in _OTHER_FORMATS.values()), re.DOTALL)


def not_text(name: str) -> OSError:
    """Return the error that refuses a file in a format that `other_format` named."""
    if name == "Parquet":
        return OSError("it is a Parquet file, which only a job with --input-format parquet reads")
    return OSError(f"{name} is not supported: unpack it, or leave it out with --exclude")


def decompress(kind: str, chunks: Iterator[bytes], chunk_bytes: int) -> Iterator[bytes]:
    """Yield the content of `chunks`, at most `chunk_bytes` at a time. Damage raises OSError."""
    if kind not in _SUFFIXES.values():
        raise not_text(kind)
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
    """Yield the content of every member of a bzip2 or xz file.

    `bz2.open` and `lzma.open` stop without a word at padding, or at a later member that is damaged.
    """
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
    """A stream that reads from an iterator of chunks."""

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
