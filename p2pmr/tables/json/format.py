"""JSON Lines as a format of tables. Each line is an object, and its keys are the columns."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from p2pmr.errors import BadInput
from p2pmr.files.file import File
from p2pmr.files.splits import Split
from p2pmr.tables.columns import FileColumns, may_have_local_dates
from p2pmr.tables.formats import TIMESTAMP, Mask, Parser, Read, Rows, TextFormat
from p2pmr.tables.json.values import NUMBER, TEXT, Objects, Values, keys_of
from p2pmr.tables.source import Source
from p2pmr.tables.times import TIME_NAMES

MAX_COLUMNS = 2000

_JOURNAL_TIMES = ("__REALTIME_TIMESTAMP", "_SOURCE_REALTIME_TIMESTAMP")
_JOURNAL_KEY = b"__REALTIME_TIMESTAMP"
_SAMPLE_BYTES = 1 << 12
_TIME_KEY = re.compile('"({})"'.format("|".join(TIME_NAMES)).encode())


class Json(TextFormat):
    time_names = tuple(TIME_NAMES)

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._with_points = replace(source, decimal="point")
        self._likely: dict[str, type | None] = {}
        self._of_texts: dict[object, JsonParser] = {}

    def settle(self, file: File, head: bytes) -> Parser:
        times = frozenset(_TIME_KEY.findall(head, 0, head.find(b"\n")))
        sample = head[:_SAMPLE_BYTES]
        is_journal = _JOURNAL_KEY in sample or _JOURNAL_KEY in times
        if not self.source.all_varchar:
            return self._parser(times, is_journal, file if may_have_local_dates(sample) else None, file.name)
        if (key := (times, is_journal)) not in self._of_texts:  # with no casts, no file needs its own
            self._of_texts[key] = self._parser(*key, None, ", ".join(self.source.paths))
        return self._of_texts[key]

    def _parser(
        self, times: frozenset[bytes], is_journal: bool, alone: File | None, name: str
    ) -> "JsonParser":
        return JsonParser(times, is_journal, alone, FileColumns(name, self._with_points), self._likely)


@dataclass
class JsonParser(Parser):
    times: frozenset[bytes]
    """The usual names of a time that the first line has. Others are decoded only for a row with no time."""
    is_journal: bool
    alone: File | None
    """The file, if it may write dates in its own way, so that it is parsed with no other."""
    columns: FileColumns = field(compare=False)
    likely: dict[str, type | None] = field(compare=False)
    """The type that a key has had on every line of the table so far, or None once a line has differed."""

    @cached_property
    def unlikely(self) -> set[str]:
        return {name for name in TIME_NAMES if name.encode() not in self.times}

    def records(self, read: Read, split: Split, texts: Iterator[bytes]) -> Iterator[bytes]:
        self.columns.all_cells = lambda name: (
            Objects(text, keys_of(name)).named(name).text() for text in read(Split(split.file))
        )
        return texts

    def parse(self, text: bytes, names: Sequence[str] | None) -> "JsonRows":
        keys = None if names is None else {key for name in names for key in keys_of(name)}
        if keys and keys.issuperset(TIME_NAMES):
            keys -= self.unlikely
        likely = frozenset((key, kind) for key, kind in self.likely.items() if kind)
        objects = Objects(text, keys, likely)
        self.likely |= {key: None for key, _ in likely if key not in objects.types}
        return JsonRows(self, text, objects)


class JsonRows(Rows):
    def __init__(self, parser: JsonParser, text: bytes, objects: Objects) -> None:
        super().__init__(text)
        self._parser, self._objects = parser, objects
        self.reasons = {line: problem for line, problem in objects.decoded.problems.items() if problem}
        self.starts, self.bad = objects.decoded.lines(), np.fromiter(self.reasons, np.intp)
        self._found: dict[str, Values] = {}

    def names(self) -> Sequence[str]:
        if len(names := self._objects.names) > MAX_COLUMNS:
            raise BadInput(f"{self._parser.columns.path} has more than {MAX_COLUMNS:,} different keys")
        return names

    def column(self, name: str) -> pa.Array:
        if (texts := self._objects.of_type(name, str)) is not None:
            return texts
        if ((values := self._values(name)).kinds == TEXT).all() and "." not in name:
            self._parser.likely.setdefault(name, str)
        return values.text()

    def is_number(self, name: str) -> Mask:
        if kind := self._objects.types.get(name):
            return np.full(len(self.starts), kind is int)
        return np.asarray(self._values(name).kinds == NUMBER)

    def type_of(self, name: str) -> pa.Field:
        if self._parser.is_journal and name in _JOURNAL_TIMES:
            return pa.field(name, TIMESTAMP)
        return self._values(name).field(name, name, self._parser.columns)

    def typed(self, name: str, type: pa.DataType) -> pa.Array:
        if type == pa.int64() and (integers := self._objects.of_type(name, int)) is not None:
            return integers
        found = self._values(name).typed(type, name, self._parser.columns)
        if type == pa.int64() and not found.null_count and "." not in name:
            self._parser.likely.setdefault(name, int)
        return found

    def stamps(self) -> pa.Array:
        if name := self._parser.columns.source.time:
            return self.column(name)
        found = pa.nulls(len(self.starts), pa.string())
        for name in sorted(TIME_NAMES, key=self._parser.unlikely.__contains__):
            if found.null_count and (name not in self._parser.unlikely or f'"{name}"'.encode() in self.text):
                cells = self._objects.exactly(name).text()
                found = pc.coalesce(found, pc.if_else(pc.equal(cells, ""), None, cells))
        return found

    def _values(self, name: str) -> Values:
        if name not in self._found:
            values = self._objects.named(name)
            self._found[name] = values.with_bytes_as_text() if self._parser.is_journal else values
        return self._found[name]
