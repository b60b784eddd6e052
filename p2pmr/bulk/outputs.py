"""A part of the output as text or JSON Lines, and the records that one step hands to the next."""

import re
from collections.abc import Callable, Iterator
from json.encoder import encode_basestring_ascii
from typing import Any

import pyarrow as pa

from p2pmr import values
from p2pmr.bulk import keys, segments, sorting, tables
from p2pmr.bulk.buffer import decode_all
from p2pmr.bulk.calling import Pairs
from p2pmr.bulk.context import Context
from p2pmr.bulk.reading import Chunk
from p2pmr.job import To

_FLUSH_BYTES = 1 << 19
_PAIR = "pair"
_SHORT_INTEGER = 1 << 64
_SHORT_TUPLE = 4
# Line ends, and surrogates that stand for no byte.
_BREAKS_A_LINE = re.compile("[\n\r\ud800-\udc7f\udd00-\udfff]").search


def text_line(key: Any, value: Any) -> str:
    if type(key) is str and type(value) is int and key.isprintable() and abs(value) < _SHORT_INTEGER:
        return f"{key}\t{value}\n"
    if type(key) is tuple and type(value) is int and abs(value) < _SHORT_INTEGER:
        return f"{_json(key)}\t{value}\n"
    if key is None or value is None:
        return "\n" if key is value else _field(value if key is None else key) + "\n"
    first = _json(key) if isinstance(key, str) and "\t" in key else _field(key)
    return f"{first}\t{_field(value)}\n"


def json_line(key: Any, value: Any) -> str:
    return f'{{"key": {_json(key)}, "value": {_json(value)}}}\n'


def _field(item: Any) -> str:
    return str.__str__(item) if isinstance(item, str) and not _BREAKS_A_LINE(item) else _json(item)


def _json(item: Any) -> str:
    kind = type(item)
    if (kind is int or kind is float) and -_SHORT_INTEGER < item < _SHORT_INTEGER:
        return repr(item)
    if kind is str:
        return encode_basestring_ascii(item)
    if kind is tuple and len(item) <= _SHORT_TUPLE:
        return f"[{', '.join([encode_basestring_ascii(p) if type(p) is str else _json(p) for p in item])}]"
    if kind is To:
        raise keys.not_a_key(item)
    return values.to_json(item)


class EncodingSink:
    """Encodes each pair as it comes, since its maker may go on to change it, and writes many at once."""

    _encode: Callable[[Any, Any], Any]

    def __init__(self, context: Context) -> None:
        self._context = context

    def add(self, pairs: Pairs) -> None:
        encode, items, size = self._encode, [], 0
        for key, value in pairs:
            items.append(item := encode(key, value))
            size += len(item) + 32
            if size > _FLUSH_BYTES:
                self._flush(items)
                items, size = [], 0
        if items:
            self._flush(items)

    def add_columns(self, key: pa.Array, value: pa.Array) -> None:
        for start in range(0, len(key), 1 << 15):
            some = (tables.to_python(column.slice(start, 1 << 15)) for column in (key, value))
            self.add(zip(*some, strict=True))

    def _flush(self, items: list[Any]) -> None:
        self._context.commit.records_out += len(items)
        self._context.tick()
        self._write(items)

    def _write(self, items: list[Any]) -> None:
        raise NotImplementedError


class LinesOutput(EncodingSink):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._is_text = context.settings.format == "text"
        self._encode = text_line if self._is_text else json_line
        self._upload = context.upload()
        self._compressor = _compressor(context.settings.compress)

    def add_columns(self, key: pa.Array, value: pa.Array) -> None:
        if self._is_text and len(key) and (text := _plain_text(key, value)) is not None:
            self.add_text(text, len(key))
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


def _compressor(kind: str | None) -> Callable[[Any], Any]:
    """Each call makes one member of the file. None holds a time, so equal text gives equal bytes."""
    if kind == "gzip":
        from isal import igzip

        return lambda data: igzip.compress(data, mtime=0)
    if kind == "bzip2":
        import bz2

        return bz2.compress
    return pa.Codec("zstd").compress if kind == "zstd" else lambda data: data


def _plain_text(key: pa.Array, value: pa.Array) -> Any:
    """What `text_line` would give, if the columns are text or integers that need no quotes. Else None."""
    present = [column for column in (key, value) if column.null_count < len(column)]
    fields: list[Any] = []
    for column in present:
        if column.null_count or not (tables.is_text(column.type) or pa.types.is_integer(column.type)):
            return None
        field = tables.as_binary(column if tables.is_text(column.type) else column.cast(pa.large_string()))
        text = sorting.parts(field)[1].tobytes()
        if b"\n" in text or b"\r" in text or (len(present) == 2 and not fields and b"\t" in text):
            return None
        fields += [field, b"\t"]
    return sorting.parts(sorting.joined(*fields[:-1], b"\n"))[1] if fields else None


class Handover(EncodingSink):
    """To the next step."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        encode = values.encoder()
        self._encode = lambda key, value: encode((key, value))
        self._writer = segments.SegmentWriter(context.upload(), pa.schema({_PAIR: pa.large_binary()}))

    def _write(self, items: list[bytes]) -> None:
        self._writer.write(pa.table({_PAIR: sorting.binary(items)}))

    def finish(self) -> None:
        self._context.commit.segments.append(self._writer.finish())


def handed_over(context: Context) -> Iterator[Chunk]:
    (segment,) = context.assignment.upstream[0].segments
    stored = segments.read_run(context.files, segments.open_run(context.files, segment), segments.BLOCK_BYTES)
    for table in stored:
        rows = decode_all(len(table), sorting.parts(sorting.whole(table[_PAIR]))[1])
        yield _chunk([keys.with_tuples(row[0]) for row in rows], [row[1] for row in rows])


def _chunk(names: list[Any], items: list[Any]) -> Chunk:
    return Chunk(None, names, items, lambda index: f"mapping the key {names[index]!r:.200}")
