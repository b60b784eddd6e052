"""Plans the published parts of a job's tables, and gives all parts of a table one schema."""

from collections.abc import Iterable, Sequence
from functools import cache, partial
from pathlib import Path

import pyarrow as pa

from p2pmr.errors import BadInput
from p2pmr.jobs.attempt_context import Context
from p2pmr.jobs.attempts import columns_of_rows, partitions, reader_hints, table_files
from p2pmr.jobs.publishing import publish
from p2pmr.jobs.publishing.publish import Part
from p2pmr.jobs.state.records import Blob, Published, Written


def planned(context: Context) -> dict[str, Part]:
    """Return the parts of all tables by path, and note the tables in the publisher's commit."""
    commits, by_name = context.assignment.upstream, dict[str, list[tuple[int, Written]]]()
    for task, commit in enumerate(commits):
        for table in commit.tables:
            by_name.setdefault(table.name, []).append((task, table))
    # The side outputs of earlier stages are numbered on from the last stage's tasks.
    for number, table in enumerate(context.assignment.side_outputs, len(commits)):
        by_name.setdefault(table.name, []).append((number, table))
    if any(commit.has_pairs for commit in commits):
        if others := [
            task for task, table in by_name.get("", ()) if table.files and not commits[task].has_pairs
        ]:
            raise BadInput(
                f"a job yields either rows or pairs, and task {others[0]} yielded rows, unlike others"
            )
        if context.settings.format != "csv":
            by_name.pop("", None)
    parts: dict[str, Part] = {}
    for name, tables in sorted(by_name.items()):
        parts |= _of_table(context, name, tables)
    return parts


def _of_table(context: Context, name: str, tables: Sequence[tuple[int, Written]]) -> dict[str, Part]:
    parse, partition_by = cache(columns_of_rows.stored_schema), () if name else context.spec.partition_by
    tables = [(number, table) for number, table in tables if table.files] or tables
    schema = columns_of_rows.common_schema(map(parse, dict.fromkeys(table.schema for _, table in tables)))
    unknown = [column for column in partition_by if column not in schema.names]
    if unknown and tables[0][1].files:
        raise BadInput(
            f"--partition-by: no row has the column {unknown[0]!r}; they have {schema.names!s:.300}"
        )
    folders = {folder for _, table in tables for folder in table.files}
    partitions.check_count(len(folders))
    schema = pa.schema([*schema, *(pa.field(column, pa.null()) for column in unknown)])
    common, stored = partitions.without(schema, partition_by), dict[str, tuple[Blob | None, pa.Schema]]()
    path_of = partial(publish.table_part, name, settings=context.settings)
    for number, table in tables:
        own = partitions.without(parse(table.schema), partition_by)
        stored |= {path_of(folder, number): (blob, own) for folder, blob in table.files.items()}
    if not stored:  # readers refuse a folder with no file
        stored[path_of("", 0)] = None, (common := schema)
    if empty_folder := reader_hints.text_folder(schema, folders):
        folders.add(empty_folder)
        stored[path_of(empty_folder, 0)] = None, common
    parts = {path: _part(context, *each, common) for path, each in stored.items()}
    if context.settings.table_format == "parquet" and (hint := reader_hints.pandas_metadata(schema, folders)):
        for path in reader_hints.read_first(stored):
            parts[path] = _part(context, *stored[path], common.with_metadata(hint))
    context.commit.published.append(Published(name, schema.serialize().to_pybytes(), sorted(parts)))
    return parts


def _part(context: Context, blob: Blob | None, own: pa.Schema, common: pa.Schema) -> Part:
    """Return a part that was stored with the schema `own`, or with no blob an empty one, as `common`."""
    if blob is None:
        return Part(None, partial(_write, context, common, ()))
    is_ready = not common.metadata and _reads_as(context, own, common)
    return Part(blob, None if is_ready else partial(_rewrite, context, own, common))


def _reads_as(context: Context, own: pa.Schema, common: pa.Schema) -> bool:
    """Say whether a part need not be written again. In text, a null is the same in any type."""
    is_text = context.settings.table_format != "parquet"
    return own.names == common.names and all(
        mine == final or (is_text and pa.types.is_null(mine))
        for mine, final in zip(own.types, common.types, strict=True)
    )


def _rewrite(context: Context, own: pa.Schema, common: pa.Schema, path: Path) -> None:
    with path.open("rb") as old:
        path.unlink()  # it may be a link to the file in the store
        _write(context, common, table_files.read(path.name, old, own, context.settings), path)


def _write(context: Context, schema: pa.Schema, batches: Iterable[pa.RecordBatch], path: Path) -> None:
    with path.open("xb") as file:
        table_files.write(context, file, schema, batches)
