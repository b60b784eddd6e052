"""Writes a task's results that do not go to the shuffle: to a part of the output, or to the next step."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from p2pmr import values
from p2pmr.jobs.adapters.reductions import Pairs, as_pair
from p2pmr.jobs.attempt_context import Context
from p2pmr.jobs.attempts.lines import as_text, json_line, json_lines, text_line, text_lines
from p2pmr.jobs.shuffle import arrow_types, segments, sorting

_FLUSH_BYTES = 1 << 19
PAIR = "pair"


class EncodingSink:
    """Encodes each pair as it comes, since its maker may go on to change it, and writes many at once."""

    _encode: Callable[[Any, Any], Any]

    def __init__(self, context: Context) -> None:
        self._context = context

    def add(self, pairs: Pairs) -> None:
        encode, items, size = self._encode, [], 0
        for pair in pairs:
            key, value = pair if type(pair) is tuple else as_pair(pair)
            items.append(item := encode(key, value))
            size += len(item) + 32
            if size > _FLUSH_BYTES:
                self._flush(items)
                items, size = [], 0
        if items:
            self._flush(items)

    def add_columns(self, key: pa.Array, value: pa.Array) -> None:
        for some in zip(arrow_types.slices(key), arrow_types.slices(value), strict=True):
            self.add(zip(*map(arrow_types.to_python, some), strict=True))

    def _flush(self, items: list[Any]) -> None:
        self._context.commit.records_out += len(items)
        self._context.tick()
        self._write(items)

    def _write(self, items: list[Any]) -> None:
        raise NotImplementedError


class LinesOutput(EncodingSink):
    """Writes a part of the output as lines of text or of JSON."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._is_text = context.settings.format == "text"
        self._encode = text_line if self._is_text else json_line
        self._upload = context.upload()
        self._compressor = compressor(context.settings.compress)

    def add_columns(self, key: pa.Array, value: pa.Array) -> None:
        if self._is_text:
            key, value = as_text(key), as_text(value)
        if len(key) and (text := (text_lines if self._is_text else json_lines)(key, value)) is not None:
            self.add_text(sorting.parts(text)[1], len(key))
        else:
            super().add_columns(key, value)

    def add_text(self, text: Any, lines: int) -> None:
        self._context.commit.records_out += lines
        self._put(text)

    def _write(self, items: list[str]) -> None:
        self._put("".join(items).encode(errors="surrogateescape"))

    def _put(self, data: Any) -> None:
        self._upload.write(self._compressor(data))

    def finish(self) -> None:
        if not self._upload.tell():
            self._put(b"")  # an empty file is not valid gzip
        self._context.commit.part = self._upload.finish()


def compressor(kind: str | None) -> Callable[[Any], Any]:
    """Return a function that compresses one member of a file.

    No member holds a time, so equal text gives equal bytes.
    """
    if kind == "gzip":
        from isal import igzip

        return lambda data: igzip.compress(data, mtime=0)
    if kind == "bzip2":
        import bz2

        return bz2.compress
    return pa.Codec("zstd").compress if kind == "zstd" else lambda data: data


class NextStepOutput(EncodingSink):
    """Stores a task's pairs for a map task of the next step."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        encode = values.encoder()
        # The encoder is slow on a tuple, which it would make a list of.
        self._encode = lambda key, value: encode(
            [[*key] if type(key) is tuple else key, [*value] if type(value) is tuple else value]
        )
        self._writer = segments.SegmentWriter(context.upload(), pa.schema({PAIR: pa.large_binary()}))

    def _write(self, items: list[bytes]) -> None:
        self._writer.write(pa.table({PAIR: sorting.binary(items)}))

    def finish(self) -> None:
        self._context.commit.segments.append(self._writer.finish())
