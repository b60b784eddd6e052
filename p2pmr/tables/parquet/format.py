"""The format `parquet`: many files as one table, whose columns match by name."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

import pyarrow as pa

from p2pmr.errors import BadInput
from p2pmr.files.file import File
from p2pmr.files.patterns import unreadable
from p2pmr.files.reader import Reader
from p2pmr.files.splits import Split
from p2pmr.tables.account import FILTERED, USED, Account
from p2pmr.tables.formats import Format, Limit
from p2pmr.tables.parquet import casts, skipping
from p2pmr.tables.parquet.file import ParquetFile, byte_range
from p2pmr.tables.path_columns import PathColumns
from p2pmr.tables.schemas import merge_schemas
from p2pmr.tables.source import TooNarrow

SAMPLE_FILES = 64


class Parquet(Format):
    def describe(self, reader: Reader, whole: bool) -> pa.Schema:
        files = list(dict.fromkeys(split.file for split in self._splits(reader)))
        sample = files if whole else files[:: len(files) // SAMPLE_FILES + 1]
        schema, damage = _merged_schema(reader, sample)
        if len(sample) < len(files) and (not schema.names or pa.null() in schema.types):
            schema, damage = _merged_schema(reader, files)
        if damage and not schema.names:  # else the scan names it, and reads the other files
            raise damage
        return PathColumns(reader, self.source).added_to(schema, files)

    def scan(
        self,
        reader: Reader,
        schema: pa.Schema,
        account: Account,
        all_columns: bool = False,
        dictionaries: bool = False,
        limits: Sequence[Limit] = (),
    ) -> Iterator[pa.RecordBatch]:
        paths = PathColumns(reader, self.source)
        for split in self._splits(reader):
            before = account.counts.get(USED)
            try:
                with _opened(reader, split.file) as file:
                    if dictionaries:
                        schema, dictionaries = _with_dictionaries(schema, file), False
                    for batch in _batches(file, split, schema, paths, all_columns, limits, account):
                        account.add(USED, len(batch))
                        yield batch
            except BadInput as error:
                has_begun = account.counts.get(USED) != before
                reader.unreadable.append(
                    f"{error}; only a part of it is counted" if has_begun else str(error)
                )

    def _splits(self, reader: Reader) -> list[Split]:
        return reader.splits(self.source.paths, self.source.exclude, cut=True)


@contextmanager
def _opened(reader: Reader, file: File) -> Iterator[ParquetFile]:
    try:
        with closing(reader.open(file)) as stream:
            yield ParquetFile(file.name, stream)
    except OSError as error:
        raise unreadable(file.name, error) from None


def _merged_schema(reader: Reader, files: list[File]) -> tuple[pa.Schema, BadInput | None]:
    """Return the columns of the files that can be read, and the error of the first that cannot."""
    merged, last, damage = pa.schema([]), None, None
    for file in files:
        try:
            with _opened(reader, file) as opened:
                if opened.schema != last:
                    last = opened.schema
                    merged = merge_schemas(merged, pa.schema(map(casts.plain_field, last)))
        except BadInput as error:
            damage = damage or error
    return merged, damage


def _with_dictionaries(schema: pa.Schema, first: ParquetFile) -> pa.Schema:
    """Return `schema` with dictionaries for the text that the first file repeats. They group faster."""
    names = [
        name for name in first.schema.names if first.schema.names.count(name) == 1 and name in schema.names
    ]
    compact = {name for name in names if first.footer.num_row_groups and first.is_compact(0, name)}
    return pa.schema(
        f.with_type(casts.CODED_TEXT) if f.name in compact and f.type == pa.string() else f for f in schema
    )


def _batches(
    file: ParquetFile,
    split: Split,
    schema: pa.Schema,
    paths: PathColumns,
    all_columns: bool,
    limits: Sequence[Limit],
    account: Account,
) -> Iterator[pa.RecordBatch]:
    """Yield the row groups whose middle lies in the split, so that readers of one file share them out.

    Those that `limits` rule out are only counted, as filtered.
    """
    name, wanted = split.file.name, {name.lower() for name in schema.names}
    own = {name.lower(): name for name in file.schema.names}
    if all_columns and (missed := {*own, *map(str.lower, paths.names([split.file]))} - wanted):
        raise TooNarrow(f"the sample had no column {min(missed)!r}")
    for key, count in Counter(map(str.lower, file.schema.names)).items():
        if count > 1 and key in wanted:
            raise BadInput(f"{name} has {count} columns named {key}, which SQL cannot tell apart")
    constants = {f.name: _constant(f, split.file, paths) for f in schema if f.name.lower() not in own}
    needed = [own[key] for key in own if key in wanted]
    coded = [own[f.name.lower()] for f in schema if f.type == casts.CODED_TEXT and f.name.lower() in own]
    size = split.file.size or 0

    def rules_out(limit: Limit, group: int) -> bool:
        if limit.column in constants:
            return skipping.rules_out_value(limit, constants[limit.column])
        kind = schema.field(limit.column).type
        return skipping.rules_out_group(limit, file, group, own[limit.column.lower()], kind)

    for group in range(file.footer.num_row_groups):
        place = byte_range(file.footer.row_group(group))
        if not split.start <= min(size - 1, max(0, place.start + len(place) // 2)) < (split.end or size):
            continue
        if any(rules_out(limit, group) for limit in limits if limit.column in schema.names):
            account.add(FILTERED, file.footer.row_group(group).num_rows)
            continue
        for batch in file.batches(group, needed, coded=coded):
            columns = [
                constants[field.name].take(pa.repeat(0, len(batch)))
                if field.name in constants
                else _cast(batch[own[field.name.lower()]], field, name)
                for field in schema
            ]
            yield pa.record_batch(columns, schema=schema) if columns else batch


def _constant(field: pa.Field, file: File, paths: PathColumns) -> pa.Array:
    """Return the one value of a column that a file lacks: its path's, or null."""
    plain = field.with_type(pa.string()) if field.type == casts.CODED_TEXT else field
    return paths.column(plain, [file]).cast(field.type)


def _cast(column: pa.Array, field: pa.Field, path: str) -> pa.Array:
    try:
        return casts.cast(column, field)
    except pa.ArrowException as error:
        raise TooNarrow(f"{path}, column {field.name}, does not fit the type {field.type}: {error}") from None
