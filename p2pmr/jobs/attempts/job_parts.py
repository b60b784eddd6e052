"""Reads the parts of an earlier job as a map task's input, with the types that that job gave them."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from p2pmr import values
from p2pmr.files import compression
from p2pmr.jobs import keys
from p2pmr.jobs.attempt_context import Context
from p2pmr.jobs.shuffle import arrow_types
from p2pmr.jobs.state.records import Piece


def rows(context: Context, piece: Piece, parquet: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yield the rows of a table's part. `parquet` yields its batches if it is a Parquet file."""
    from p2pmr.jobs.attempts import columns_of_rows, partitions, table_files

    assert piece.schema
    schema, file = columns_of_rows.stored_schema(piece.schema), piece.file
    texts, batches = {name: text for name, text, _ in piece.folder_columns}, parquet
    if piece.format != "parquet":
        kind = compression.without_suffix(file.name).rpartition(".")[2].lower()
        stored = partitions.without(schema, list(texts))
        batches = table_files.read_text(
            file.name, context.checksums.read(piece), stored, kind, file.compression
        )
    for batch in filter(len, batches):
        yield from partitions.with_columns(batch, texts, schema)


def parquet_pairs(batch: pa.RecordBatch) -> list[list[Any]]:
    """Return the keys and the values in a batch of a part."""
    return [arrow_types.to_python(each, maps_as_dicts=True) for each in batch.columns]


def json_pair(line: str) -> tuple[Any, Any]:
    record = values.from_json(line)
    return keys.with_tuples(record["key"]), record["value"]
