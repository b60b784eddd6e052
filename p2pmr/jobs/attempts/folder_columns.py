"""Adds Hive's folder columns to a map task's rows. A file's own column hides a folder's of that name."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from p2pmr.jobs.state.records import Piece


def add_to_records(records: Sequence[Any], piece: Piece) -> None:
    for name, _, value in _columns(piece):
        for record in records:
            if isinstance(record, dict) and name not in record:
                record[name] = value


def added_to_batch(batch: pa.RecordBatch, piece: Piece) -> pa.RecordBatch:
    for name, kind, value in _columns(piece):
        if name not in batch.column_names:
            if isinstance(value, str):  # a job's strings hold stray bytes as they are
                value = value.encode(errors="surrogateescape")
            cell = pa.array([value], None if isinstance(value, bytes) else kind).view(kind)
            batch = batch.append_column(name, cell.take(pa.repeat(0, len(batch))))
    return batch


def _columns(piece: Piece) -> list[tuple[str, pa.DataType, Any]]:
    if not piece.folder_columns:
        return []
    from p2pmr.tables import hive, strays

    return [
        (name, pa.type_for_alias(kind), hive.value(text and strays.unescape(text), kind))
        for name, text, kind in piece.folder_columns
    ]
