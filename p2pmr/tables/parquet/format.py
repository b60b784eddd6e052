"""The format `parquet`: many files as one table, whose columns match by name."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import reduce

import pyarrow as pa

from p2pmr.errors import BadInput
from p2pmr.files.file import File
from p2pmr.files.patterns import unreadable
from p2pmr.files.reader import Reader
from p2pmr.files.splits import Split
from p2pmr.tables.account import USED, Account
from p2pmr.tables.formats import Format
from p2pmr.tables.parquet import casts
from p2pmr.tables.parquet.file import ParquetFile, byte_range
from p2pmr.tables.path_columns import PathColumns
from p2pmr.tables.schemas import merge_schemas
from p2pmr.tables.source import TooNarrow, Window

SAMPLE_FILES = 64


class Parquet(Format):
    def describe(self, reader: Reader, whole: bool) -> pa.Schema:
        files = list(dict.fromkeys(split.file for split in self._splits(reader)))
        sample = files if whole else files[:: len(files) // SAMPLE_FILES + 1]
        schema = _merged_schema(reader, sample)
        if len(sample) < len(files) and (not schema.names or pa.null() in schema.types):
            schema = _merged_schema(reader, files)
        return PathColumns(reader, self.source).added_to(schema, files)

    def scan(
        self, reader: Reader, schema: pa.Schema, account: Account, window: Window | None, all_columns: bool
    ) -> Iterator[pa.RecordBatch]:
        paths = PathColumns(reader, self.source)
        for split in self._splits(reader):
            before = account.counts.get(USED)
            try:
                with _opened(reader, split.file) as file:
                    for batch in _batches(file, split, schema, paths, all_columns):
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


def _merged_schema(reader: Reader, files: list[File]) -> pa.Schema:
    schemas: list[pa.Schema] = []
    for file in files:
        with suppress(BadInput), _opened(reader, file) as opened:  # the scan meets it again, and names it
            if opened.schema not in schemas[-4:]:
                schemas.append(opened.schema)
    return reduce(merge_schemas, (pa.schema(map(casts.plain_field, each)) for each in schemas), pa.schema([]))


def _batches(
    file: ParquetFile, split: Split, schema: pa.Schema, paths: PathColumns, all_columns: bool
) -> Iterator[pa.RecordBatch]:
    """Yield the row groups whose middle lies in the split, so that readers of one file share them out."""
    name, wanted = split.file.name, {name.lower() for name in schema.names}
    own = {name.lower(): name for name in file.schema.names}
    if all_columns and (missed := {*own, *map(str.lower, paths.names([split.file]))} - wanted):
        raise TooNarrow(f"the sample had no column {min(missed)!r}")
    for key, count in Counter(map(str.lower, file.schema.names)).items():
        if count > 1 and key in wanted:
            raise BadInput(f"{name} has {count} columns named {key}, which SQL cannot tell apart")
    routes = {key: _route(key, own) for key in wanted}
    constants = {f.name: paths.column(f, [split.file])[0] for f in schema if not routes[f.name.lower()]}
    needed = list(dict.fromkeys(route[0] for route in routes.values() if route))
    size = split.file.size or 0
    for group in range(file.footer.num_row_groups):
        place = byte_range(file.footer.row_group(group))
        if not split.start <= min(size - 1, max(0, place.start + len(place) // 2)) < (split.end or size):
            continue
        for batch in file.batches(group, needed):
            columns = [
                pa.repeat(constants[field.name], len(batch))
                if field.name in constants
                else _column(batch, routes[field.name.lower()], field, name)
                for field in schema
            ]
            yield pa.record_batch(columns, schema=schema) if columns else batch


def _route(name: str, own: dict[str, str]) -> list[str]:
    """Return the column that a name means, and after it the fields that its dots lead to. Or nothing."""
    first, *inner = [name] if name in own else name.split(".")
    return [own[first], *inner] if first in own else []


def _column(batch: pa.RecordBatch, route: list[str], field: pa.Field, path: str) -> pa.Array:
    column = batch[route[0]]
    for name in route[1:]:
        fields = (
            zip(column.type.names, column.flatten(), strict=True) if pa.types.is_struct(column.type) else ()
        )
        column = next((each for key, each in fields if key.lower() == name), pa.nulls(len(column)))
    try:
        return casts.cast(column, field)
    except pa.ArrowException as error:
        raise TooNarrow(f"{path}, column {field.name}, does not fit the type {field.type}: {error}") from None
