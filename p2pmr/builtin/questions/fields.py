"""One view of a batch of rows, whether they come from text or from Parquet."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from p2pmr.files.reader import Reader
from p2pmr.tables import reading
from p2pmr.tables.account import Account
from p2pmr.tables.formats import TIMESTAMP, Format, Mask, Numbers, taken
from p2pmr.tables.numbers import DecimalMark
from p2pmr.tables.path_columns import WITH_FOLDER_COLUMNS, PathColumns
from p2pmr.tables.registry import format_of
from p2pmr.tables.source import FILENAME, Source
from p2pmr.tables.times import TIME_NAMES, Window, zone_named


class TextFields:
    def __init__(self, batch: reading.Batch, paths: PathColumns) -> None:
        self._batch, self._paths = batch, paths
        self._texts: dict[str, pa.Array] = {}

    def __len__(self) -> int:
        return len(self._batch)

    def names(self) -> Sequence[str]:
        return self._batch.rows.names()

    def text(self, name: str) -> pa.Array:
        """Return a field of every row, or null where a row lacks it."""
        if name not in self._texts:
            self._texts[name] = self._text(name)
        return self._texts[name]

    def _text(self, name: str) -> pa.Array:
        cells = self._batch.rows.column(name)
        if cells is None:
            return self._of_folders(name)
        if self._batch.format.source.format == "csv":
            return pc.ascii_trim_whitespace(cells.fill_null("") if cells.null_count else cells)
        return self._of_folders(name) if cells.null_count == len(cells) else cells

    def _of_folders(self, name: str) -> pa.Array:
        batch = self._batch
        if batch.format.source.format not in WITH_FOLDER_COLUMNS or name == FILENAME:
            return pa.nulls(len(self), pa.string())
        texts = self._paths.column(pa.field(name, pa.string()), [run.split.file for run in batch.runs])
        return texts.take(batch.owners(batch.rows.starts))

    def value(self, name: str, texts: pa.Array, rows: Numbers) -> pa.Array:
        """Return these rows' texts of a field with each number in one form: in JSON, 9.90 is 9.9."""
        if (is_number := self._batch.rows.is_number(name)) is None or not is_number.any():
            return texts
        coded = texts.dictionary_encode()
        is_loose = pc.match_substring_regex(coded.dictionary, r"^-?\d+(?:\.\d*0|(?:\.\d+)?[eE][+-]?\d+)$")
        if not is_loose.true_count:
            return texts
        short = [
            repr(float(text)).removesuffix(".0") for text in coded.dictionary.filter(is_loose).to_pylist()
        ]
        forms = pc.replace_with_mask(coded.dictionary, is_loose, pa.array(short))
        return pc.if_else(is_number[rows], forms.take(coded.indices), texts)

    def plain_numbers(self, name: str) -> pa.Array:
        """Return a field with its numbers written as in -1234.5."""
        if (cells := self._batch.rows.numbers(name)) is not None:
            return cells
        texts, decimal = self.text(name), self._batch.format.source.decimal
        return pc.if_else(self.is_number(name), texts, plain(texts, decimal)) if decimal else texts

    def is_number(self, name: str) -> Mask | bool:
        """Return where a field is a number by its format, and not text that may look like one."""
        schema = self._batch.format.schema
        if name in schema.names:
            return _is_numeric(schema.field(name).type)
        found = self._batch.rows.is_number(name)
        return False if found is None else found

    def lines(self, rows: Numbers) -> pa.Array:
        return self._batch.rows.texts(None if len(rows) == len(self) else rows)

    def filenames(self) -> pa.DictionaryArray:
        return self._batch.filenames()

    def paths(self) -> list[str]:
        return [run.split.file.name for run in self._batch.runs]

    def time(self) -> pa.Array:
        return self._batch.time()

    def written(self) -> Numbers:
        """Return the second at which each row's file was last modified."""
        seconds = np.array([run.split.file.modified // 10**9 for run in self._batch.runs])
        return seconds[self._batch.owners(self._batch.rows.starts)]


class TypedFields:
    """As `TextFields`, for typed columns. A dot leads into a struct, and a line is a JSON object."""

    def __init__(self, batch: pa.RecordBatch, source: Source, names: Sequence[str]) -> None:
        self._batch, self._source, self._names = batch, source, names

    def __len__(self) -> int:
        return len(self._batch)

    def names(self) -> Sequence[str]:
        return self._names

    def text(self, name: str) -> pa.Array:
        return _as_text(self._column(name))

    def value(self, name: str, texts: pa.Array, rows: Numbers) -> pa.Array:
        return texts

    def plain_numbers(self, name: str) -> pa.Array:
        if _is_numeric((column := self._column(name)).type):
            return column.cast(pa.string())
        return plain(_as_text(column), self._source.decimal)

    def is_number(self, name: str) -> Mask | bool:
        return _is_numeric(self._column(name).type)

    def lines(self, rows: Numbers) -> pa.Array:
        return _as_text(taken(self._batch.drop_columns([FILENAME]), rows).to_struct_array())

    def filenames(self) -> pa.DictionaryArray:
        return self._batch[FILENAME].dictionary_encode()

    def time(self) -> pa.Array:
        from p2pmr.tables.times.cells import read_times

        source = self._source
        columns = map(self._column, [source.time] if source.time else TIME_NAMES)
        column = next((each for each in columns if each.type != pa.null()), pa.nulls(len(self)))
        if pa.types.is_timestamp(column.type) and column.type.tz:
            return column.cast(TIMESTAMP, safe=False)
        return read_times(_as_text(column), zone_named(source.zone), source.date_order)

    def written(self) -> Numbers:
        return np.zeros(len(self), np.intp)

    def _column(self, name: str) -> pa.Array:
        found = _at(self._batch.to_struct_array(), name.lower())
        return pa.nulls(len(self)) if found is None else found


Fields = TextFields | TypedFields


def plain(texts: pa.Array, decimal: str | None) -> pa.Array:
    """Return numbers that are written with this decimal mark, if one is given, as in -1234.5."""
    return DecimalMark(given=decimal).plain(texts) if decimal else texts


def _at(struct: pa.StructArray, path: str) -> pa.Array | None:
    for place, key in enumerate(map(str.lower, struct.type.names)):
        if key == path:
            return pc.struct_field(struct, [place])
        if path.startswith(f"{key}.") and pa.types.is_struct(struct.type[place].type):
            return _at(pc.struct_field(struct, [place]), path[len(key) + 1 :])
    return None


def _is_numeric(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def _as_text(column: pa.Array) -> pa.Array:
    from p2pmr.tables.parquet import casts

    return casts.cast(column, pa.field("", pa.string()))


def read(
    reader: Reader,
    source: Source,
    names: Sequence[str],
    account: Account,
    whole_lines: bool = False,
    timed: bool = False,
    window: Window | None = None,
) -> Iterator[Fields]:
    """Yield this reader's rows. Only the lines that give no row are counted in `account`."""
    format = format_of(source)
    if not isinstance(format, Format):
        found = reading.batches(reader, format, names, account, timed=timed, window=window)
        yield from map(partial(TextFields, paths=PathColumns(reader, source)), found)
        return
    schema = format.describe(reader, whole=True)
    paths = [f"{name.lower()}." for name in [*names, *TIME_NAMES * timed]]
    wanted = [
        each for each in schema if whole_lines or any(p.startswith(f"{each.name.lower()}.") for p in paths)
    ]
    columns = pa.schema([*(each for each in wanted if each.name != FILENAME), (FILENAME, pa.string())])
    batches = format.scan(reader, columns, Account())
    yield from map(partial(TypedFields, source=source, names=schema.names), batches)
