"""Divides rows among Hive's folders for --partition-by, and gives a folder's rows their columns back."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from p2pmr.errors import BadInput
from p2pmr.jobs.attempts import cell_texts, columns_of_rows
from p2pmr.jobs.shuffle import arrow_types, sorting
from p2pmr.tables import hive

MAX_FOLDERS = 100_000


def without(schema: pa.Schema, names: Sequence[str]) -> pa.Schema:
    """Return the columns that are in the files, since the folders hold the others."""
    return pa.schema([field for field in schema if field.name not in names])


def split(rows: pa.Table, names: Sequence[str]) -> Iterator[tuple[str, pa.Table]]:
    """Yield each folder, with a slash at its end, and its rows in order without the columns `names`."""
    if not (names and len(rows)):
        yield from [("", rows)] if len(rows) else ()
        return
    rest = rows.select(without(rows.schema, names).names)
    if not rest.num_columns:
        raise BadInput("--partition-by names every column of the rows, which leaves none for the files")
    keys = [sorting.whole(rows[name]) if name in rows.column_names else pa.nulls(len(rows)) for name in names]
    groups = _numbered(names[0], keys[0])
    for name, key in zip(names[1:], keys[1:], strict=True):
        groups = _numbered(name, sorting.integers(groups * len(rows) + _numbered(name, key)))
    counts = np.bincount(groups)
    check_count(len(counts))
    order = np.argsort(groups.astype(np.min_scalar_type(len(counts))), kind="stable")  # a radix sort
    edges = np.append(0, np.cumsum(counts))
    texts = zip(*(_texts(sorting.take(key, order[edges[:-1]])) for key in keys), strict=True)
    if len(counts) > 1:
        rest = sorting.take(rest, order)
    for cells, (start, end) in zip(texts, pairwise(edges.tolist()), strict=True):
        yield "".join(map(hive.folder, names, cells)), rest.slice(start, end - start)


def check_count(folders: int) -> None:
    if folders > MAX_FOLDERS:
        raise BadInput(f"--partition-by makes more than {MAX_FOLDERS:,} folders; choose a coarser column")


def _numbered(name: str, key: pa.Array) -> sorting.Integers:
    """Return for each cell a number from 0, which equal cells share."""
    if pa.types.is_nested(key.type):
        raise BadInput(f"--partition-by needs a column of plain values, and {name!r} is a {key.type}")
    if pa.types.is_null(key.type):
        return np.zeros(len(key), np.int64)
    coded = pc.dictionary_encode(getattr(key, "storage", key), null_encoding="encode")
    return arrow_types.numbers(coded.indices).astype(np.int64)


def _texts(key: pa.Array) -> list[str | None]:
    """Return the cells with no zeros ending a fraction, so that 1 and 1.0 of two tasks share a folder."""
    text = cell_texts.to_text(key)
    if pa.types.is_floating(key.type) or pa.types.is_decimal(key.type) or arrow_types.is_time(key.type):
        text = pc.replace_substring_regex(text, r"(?:(\.\d*[1-9])|\.)0*(Z?)$", r"\1\2")
    return list(text.to_pylist())


def with_columns(
    batch: pa.RecordBatch, texts: dict[str, str | None], schema: pa.Schema
) -> Iterator[pa.RecordBatch]:
    """Yield a part's rows with the table's schema. `texts` has the value of each of its folders."""
    for name, text in texts.items():
        cell = cell_texts.from_text(pa.array([text], pa.string()), schema.field(name).type)
        batch = batch.append_column(name, sorting.take(cell, np.zeros(len(batch), np.int64)))
    yield from columns_of_rows.conformed(batch, schema).to_batches()
