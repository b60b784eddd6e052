"""Reads the row groups of one Parquet file, in batches of bounded size."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from p2pmr.errors import BadInput
from p2pmr.files.rotated.rotation import Changed
from p2pmr.tables.parquet import spark_times
from p2pmr.tables.parquet.leaves import leaves

BATCH_BYTES = 4 << 20
"""The size that a batch is meant to have."""
WORST_BATCH_BYTES = 16 << 20
"""Its size if every cell were the longest in its column's dictionary."""
MAX_BATCH_ROWS = 1 << 17


class ParquetFile:
    """An open Parquet file. Damage raises BadInput, which names the file."""

    def __init__(self, name: str, stream: BinaryIO, footer: pq.FileMetaData | None = None) -> None:
        self._name, self._stream = name, stream
        self.footer: Any = footer
        with self._naming(" as Parquet"):
            self._file = self._opened()
            self._variants: dict[tuple[int, ...], Any] = {(): self._file}
            self.footer = self._file.metadata
            self.schema: pa.Schema = spark_times.with_durations(self._file.schema_arrow)

    def batches(
        self,
        group: int,
        names: Sequence[str] | None = None,
        *,
        nanoseconds: bool = False,
        coded: Collection[str] = (),
    ) -> Iterator[pa.RecordBatch]:
        """Yield the rows of a row group, with all columns or with `names`.

        INT96 times are in microseconds, or with `nanoseconds`, in those in a batch that has any.
        The columns `coded` stay dictionaries in a row group where they are compact.
        """
        with self._naming(f", row group {group}"):
            metadata = self.footer.row_group(group)
            places = [at for name in names or () for at in self._places[name]]
            places = list(range(metadata.num_columns)) if names is None else places
            if not places:
                for left in range(metadata.num_rows, 0, -MAX_BATCH_ROWS):
                    yield pa.record_batch({"": pa.nulls(min(left, MAX_BATCH_ROWS))}).select([])
                return
            are_int96 = [metadata.column(at).physical_type == "INT96" for at in places]
            kept = tuple(self._places[name][0] for name in coded if self.is_compact(group, name))
            files = [
                self._with_dictionaries(kept),
                *([self._opened("ns")] if nanoseconds and any(are_int96) else []),
            ]
            most = self._rows_at_once(group, places, kept)
            durations = {field.name: field for field in self.schema if pa.types.is_duration(field.type)}
            calendar, count = spark_times.Calendar.of(self.footer), 0
            for batch, *fine in self._read(files, group, places, most):
                batch = spark_times.without_overflow(batch, are_int96) if any(are_int96) else batch
                batch = spark_times.with_nanoseconds(batch, fine[0]) if fine else batch
                if durations:
                    batch = batch.cast(pa.schema(durations.get(each.name, each) for each in batch.schema))
                count += len(batch)
                yield calendar.corrected(batch, are_int96) if calendar else batch
            if count != metadata.num_rows:
                raise pa.ArrowInvalid(f"it has {count:,} rows, and its footer says {metadata.num_rows:,}")

    def statistics(self, group: int, name: str) -> pq.Statistics | None:
        """Return a plain column's statistics, if they have the least and the greatest of its values."""
        chunk = self.footer.row_group(group).column(self._places[name][0])
        is_moved = pa.types.is_temporal(self.schema.field(name).type) and spark_times.Calendar.of(self.footer)
        found = None if is_moved or chunk.physical_type == "INT96" else chunk.statistics
        return found if found and found.has_min_max else None

    def is_compact(self, group: int, name: str) -> bool:
        """Say whether a column is text that a row group keeps as a small dictionary and numbers into it."""
        if self.schema.field(name).type not in (pa.string(), pa.large_string()):
            return False
        chunk = self.footer.row_group(group).column(self._places[name][0])
        # A cell that is spelt out takes four bytes for its length alone.
        return _has_dictionary(chunk) and chunk.total_uncompressed_size < 3 * chunk.num_values

    def _read(
        self, files: list[Any], group: int, places: list[int], most: int
    ) -> Iterator[tuple[pa.RecordBatch, ...]]:
        """Yield the same rows from each of `files`."""
        metadata = self.footer.row_group(group)
        # This encoding hides how long its cells are, so batches start small and follow what they find.
        is_hidden = any("DELTA_BYTE_ARRAY" in metadata.column(at).encodings for at in places)
        rows = min(most, 8) if is_hidden else most
        readers = (file.reader.iter_batches(rows, [group], places, use_threads=False) for file in files)
        for batches in zip(*readers, strict=True):
            yield batches
            if is_hidden:
                rows = max(1, min(most, 2 * rows, 8192, BATCH_BYTES * rows // (batches[0].nbytes + 1)))
                for file in files:
                    file.reader.set_batch_size(rows)

    def _rows_at_once(self, group: int, places: list[int], coded: tuple[int, ...]) -> int:
        """Return a safe number of rows. The footer counts a repeated cell once, and a batch each time."""
        metadata = self.footer.row_group(group)
        chunks = {at: metadata.column(at) for at in places}
        usual = sum(
            max(
                chunk.total_uncompressed_size, chunk.num_values * max(8, self.footer.schema.column(at).length)
            )
            for at, chunk in chunks.items()
        )
        worst = sum(
            chunk.num_values * self._longest_in_dictionary(group, at)
            for at, chunk in chunks.items()
            if at not in coded
            and chunk.num_values * chunk.total_uncompressed_size > WORST_BATCH_BYTES // len(chunks)
            and _has_dictionary(chunk)
        )
        share = min(BATCH_BYTES / (usual + 1), WORST_BATCH_BYTES / (worst + 1))
        return max(1, min(MAX_BATCH_ROWS, int(metadata.num_rows * share) + 1))

    def _longest_in_dictionary(self, group: int, place: int) -> int:
        """Return the length of a column's longest repeated cell. The first value brings the dictionary."""
        reader = self._with_dictionaries((place,)).reader
        for batch in reader.iter_batches(256, [group], [place], use_threads=False):
            for leaf in leaves(batch.column(0)):
                if pa.types.is_dictionary(leaf.type) and len(leaf.dictionary):
                    return int(pc.max(pc.binary_length(leaf.dictionary)).as_py())
                if len(leaf) > leaf.null_count:  # such as a decimal, which has a fixed size
                    return 0
        return 0

    def _with_dictionaries(self, places: tuple[int, ...]) -> Any:
        """Return the file, opened to give these stored columns as dictionaries."""
        if places not in self._variants:
            self._variants[places] = self._opened(read_dictionary=list(places))
        return self._variants[places]

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        """The stored columns that make up each column. Arrow's own lookup takes a dot for nesting."""
        places: dict[str, list[int]] = {}
        for place, path in enumerate(self._file.reader.column_paths):
            places.setdefault(path[0], []).append(place)
        return places

    def _opened(self, int96_unit: str = "us", **options: Any) -> Any:
        return pq.ParquetFile(
            self._stream,
            metadata=self.footer,
            pre_buffer=False,
            buffer_size=1 << 20,
            coerce_int96_timestamp_unit=int96_unit,
            page_checksum_verification=True,
            **options,
        )

    @contextmanager
    def _naming(self, part: str) -> Iterator[None]:
        try:
            yield
        except Changed:
            raise
        except (pa.ArrowException, OSError, ValueError) as error:
            raise BadInput(f"cannot read {self._name}{part}: {str(error).strip()}") from None


def _has_dictionary(chunk: pq.ColumnChunkMetaData) -> bool:
    return chunk.physical_type == "BYTE_ARRAY" and any(
        each.endswith("DICTIONARY") for each in chunk.encodings
    )


def byte_range(group: pq.RowGroupMetaData) -> range:
    """Return where a row group lies in its file."""
    return _span([group.column(place) for place in range(group.num_columns)])


def byte_ranges(group: pq.RowGroupMetaData, names: Collection[str] | None) -> list[range]:
    """Return where a row group lies in its file, or where its columns with these names do."""
    if names is None:
        return [byte_range(group)]
    starts = tuple(f"{name}." for name in names)
    chunks = map(group.column, range(group.num_columns))
    return [_span([chunk]) for chunk in chunks if f"{chunk.path_in_schema}.".startswith(starts)]


def _span(chunks: Sequence[pq.ColumnChunkMetaData]) -> range:
    start = min((chunk.dictionary_page_offset or chunk.data_page_offset for chunk in chunks), default=0)
    return range(start, start + sum(chunk.total_compressed_size for chunk in chunks))
