"""Writes the rows of one attempt: those of the job's output, and those of its side outputs.

A column's type is known only at the end, so rows wait in memory and then in one scratch file. After that
the parts are written one by one, so no number of folders keeps more files open.
"""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import chain
from typing import IO, Any

import pyarrow as pa

from p2pmr import values
from p2pmr.errors import BadInput
from p2pmr.files import urls
from p2pmr.jobs.adapters.buffer import decode_all
from p2pmr.jobs.attempt_context import Context
from p2pmr.jobs.attempts import columns_of_rows, partitions, table_files
from p2pmr.jobs.state.records import Blob, Written

MAX_SIDE_OUTPUTS = 100
_SIDE_NAME = re.compile(r"(?!SUCCESS$)[A-Za-z0-9][\w-]{0,99}", re.ASCII)
_ENCODED_BYTES = 1 << 19
_UPLOADS_AT_ONCE = 8


class TableOutputs:
    """The tables that an attempt writes, by name, within one budget of memory. The main one has no name."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self._tables: dict[str, TableOutput] = {}

    @cached_property
    def spool(self) -> IO[bytes]:
        return self.context.cleanup.enter_context(tempfile.TemporaryFile(dir=self.context.scratch))

    def main(self) -> "TableOutput":
        return self._tables.setdefault("", TableOutput(self, self.context.spec.partition_by))

    def write(self, name: str, row: Any) -> None:
        """Add a row or a table to a side output."""
        if not (isinstance(name, str) and name and name in self._tables):
            if not (isinstance(name, str) and _SIDE_NAME.fullmatch(name)):
                raise BadInput(f"name a side output in letters, digits, - and _, not {name!r:.80}")
            if len(self._tables.keys() - {""}) >= MAX_SIDE_OUTPUTS:
                raise BadInput(f"a task may write at most {MAX_SIDE_OUTPUTS} side outputs")
            self._tables[name] = TableOutput(self, ())
        if not (isinstance(row, Mapping) or columns_of_rows.is_table(row)):
            raise BadInput(f"`write` takes a dict or an Arrow table, not {row!r:.80}")
        self._tables[name].add([row])

    def keep_within_memory(self) -> None:
        # Dividing rows among folders holds three copies of them, and the shuffle may have a share too.
        if sum(table.size for table in self._tables.values()) > self.context.memory // 10:
            for table in self._tables.values():
                table.spill()

    def finish(self) -> None:
        self.context.activity = "writing the parts"
        for table in self._tables.values():
            table.flush()
        self.context.commit.tables = [table.finish(name) for name, table in self._tables.items()]
        if "" in self._tables:
            self.context.commit.records_out += self._tables[""].rows


class TableOutput:
    """Gathers the rows of one table, and writes a part for each of its folders."""

    def __init__(self, outputs: TableOutputs, partition_by: Sequence[str]) -> None:
        self._outputs, self._context, self._partition_by = outputs, outputs.context, partition_by
        self._encode = values.encoder()
        self._encoded: list[bytes] = []
        self._encoded_bytes = 0
        self._held: list[pa.Table] = []
        self._schema = pa.schema([])
        self._spilled: dict[str, list[tuple[pa.Schema, int, int]]] = {}
        """For each folder, the schema, place and size of its batches in the scratch file."""
        self.size = self.rows = 0
        self._has_empty = False

    def add(self, items: Iterable[Any]) -> None:
        """Take rows and tables. A row is encoded at once, since its maker may go on to change it."""
        encode, encoded = self._encode, self._encoded
        for item in items:
            if not isinstance(item, dict):
                self._add_other(item)
                continue
            try:
                data = encode(item if type(item) is dict else dict(item))
            except BadInput:
                if not columns_of_rows.is_table(item):
                    raise
                self._add_other(item)
                continue
            encoded.append(data)
            self._encoded_bytes += len(data) + 32
            if self._encoded_bytes > _ENCODED_BYTES:
                self.flush()

    def _add_other(self, item: Any) -> None:
        if columns_of_rows.is_table(item):
            self.flush()
            self._hold(columns_of_rows.of_table(item, self._context.settings))
        elif isinstance(item, Mapping):
            self.add([dict(item)])
        else:
            raise BadInput(f"a job yields either rows or pairs, and this one yielded rows and {item!r:.80}")

    def flush(self) -> None:
        """Make columns of the rows that are encoded."""
        if self._encoded:
            where, self._context.where = self._context.where, None  # any of the rows may be at fault
            rows = decode_all(len(self._encoded), b"".join(self._encoded))
            self._hold(columns_of_rows.of_dicts(rows, self._context.settings))
            self._encoded.clear()
            self._encoded_bytes, self._context.where = 0, where

    def _hold(self, table: pa.Table) -> None:
        if table.schema != self._schema:
            self._schema = columns_of_rows.common_schema([self._schema, table.schema])
        self._held.append(table)
        own = [name for name in table.column_names if name not in self._partition_by]
        self._has_empty |= len(own) == 1 and table_files.has_empty_cell(table[own[0]])
        self.size += table.get_total_buffer_size() + 16 * len(table) + 1024 * table.num_columns
        self.rows += len(table)
        self._context.tick()
        self._outputs.keep_within_memory()

    def _release(self) -> Iterator[tuple[str, pa.Table]]:
        held = [columns_of_rows.conformed(table, self._schema) for table in self._held]
        self._held, self.size = [], 0
        return partitions.split(pa.concat_tables(held), self._partition_by) if held else iter(())

    def spill(self) -> None:
        spool, schema = self._outputs.spool, partitions.without(self._schema, self._partition_by)
        for folder, rows in self._release():
            for batch in rows.to_batches():
                place = schema, spool.tell(), spool.write(batch.serialize())
                self._spilled.setdefault(folder, []).append(place)
        spool.flush()
        partitions.check_count(len(self._spilled))

    def finish(self, name: str) -> Written:
        context, schema = self._context, partitions.without(self._schema, self._partition_by)
        held: dict[str, list[pa.RecordBatch]] = {folder: [] for folder in self._spilled}
        for folder, rows in self._release():
            held.setdefault(folder, []).extend(rows.to_batches())

        def write(folder: str) -> Blob:
            spilled = (
                pa.ipc.read_record_batch(os.pread(self._outputs.spool.fileno(), size, start), kind)
                for kind, start, size in self._spilled.get(folder, ())
            )
            with context.uploading() as upload:
                table_files.write(context, upload, schema, chain(spilled, held[folder]), self._has_empty)
                return upload.finish()

        # Many small parts would each wait for an object store's reply.
        waits = urls.scheme_of(context.spec.files_url) and not self._spilled
        with ThreadPoolExecutor(_UPLOADS_AT_ONCE) as threads:
            blobs = list((threads.map if waits else map)(write, held))
        return Written(name, self._schema.serialize().to_pybytes(), dict(zip(held, blobs, strict=True)))
