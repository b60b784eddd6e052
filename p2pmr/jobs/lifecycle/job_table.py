"""`JobTable`: the output of a finished job, or a side output, as a table and as the input of another job."""

import glob
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Self

from msgspec.structs import replace

from p2pmr.common import logs
from p2pmr.errors import BadInput, JobFailed, JobPartial
from p2pmr.files import compression
from p2pmr.files.patterns import unreadable
from p2pmr.jobs import inputs
from p2pmr.jobs.lifecycle.stored_job import StoredJob
from p2pmr.jobs.state.progress import Phase
from p2pmr.jobs.state.records import InputFormat, Piece, Published, Settings

if TYPE_CHECKING:
    import pyarrow as pa


class JobTable:
    """What a job wrote to its output, or with a `name` to that side output."""

    def __init__(self, job: StoredJob, name: str = "", accepts_partial: bool = False) -> None:
        self.stored_job, self._name, self._accepts_partial = job, name, accepts_partial

    def __repr__(self) -> str:
        return f"JobTable({self.stored_job.id!r}, {self._name!r})"

    def accept_partial(self) -> Self:
        """Allow reading an output that lacks the results of failed tasks, and return this object."""
        self._accepts_partial = True
        return self

    def _partial(self, message: str) -> JobPartial:
        error = JobPartial(message)
        error.job = self
        return error

    def _done(self) -> Phase:
        if self.stored_job.spec.is_map:
            raise BadInput(f"job {self.stored_job.id} is a `p2pmr.map`; call that again to get its results")
        if (phase := self.stored_job.phase()).state == "partial" and not self._accepts_partial:
            raise self._partial(
                f"the output of job {self.stored_job.id} is partial; `retry()` completes it, and "
                "after `accept_partial()` it can be read as it is"
            )
        if phase.state not in ("done", "partial"):
            raise JobFailed(f"job {self.stored_job.id} has no output: its state is {phase.state}")
        return phase

    @property
    def _published(self) -> Published | None:
        return self.stored_job.tables(self._done()).get(self._name)

    @property
    def _has_rows(self) -> bool:
        """Whether it holds rows, and not pairs."""
        return bool(self._name or self._published)

    def _names(self) -> list[str]:
        job, phase = self.stored_job, self._done()
        if not job.has_output():
            raise BadInput(
                f"the output of job {job.id} in {job.output.location} has been removed or replaced"
            )
        if table := self._published:
            return table.parts
        if not self._name:
            return job.pair_parts(phase)
        others = ", ".join(filter(None, job.tables(phase))) or "none"
        logs.warning(f"job {job.id} wrote nothing to the side output {self._name!r}; it has: {others}")
        return []

    def parts(self) -> list[Path | str]:
        """Return the paths or URLs of its files, in order."""
        return list(map(self.stored_job.output.part, self._names()))

    @property
    def _schema(self) -> "pa.Schema":
        """The columns of its rows. A side output to which nothing was written has none."""
        import pyarrow as pa

        return pa.ipc.read_schema(pa.py_buffer(self._published.schema)) if self._published else pa.schema([])

    def _batches(self) -> Iterator["pa.RecordBatch"]:
        """Yield its rows, with the columns of --partition-by and the types that the job gave them."""
        from p2pmr.jobs.attempts import partitions, table_files
        from p2pmr.tables import hive

        schema, output = self._schema, self.stored_job.output
        for name in self._names():
            path, texts = str(output.part(name)), hive.texts_in(name)
            with _opened(path) as file:
                stored = partitions.without(schema, list(texts))
                for batch in table_files.read(path, file, stored, self.stored_job.spec.settings):
                    yield from partitions.with_columns(batch, texts, schema)

    def to_arrow(self) -> "pa.Table":
        """Return one Arrow table. Pairs have the columns `key` and `value`, and text has `line`."""
        import pyarrow as pa

        if self._has_rows:
            return pa.Table.from_batches(self._batches(), self._schema)
        from p2pmr.jobs.attempts import parquet

        kind = self.stored_job.spec.settings.format
        if kind == "parquet":
            return pa.concat_tables(self._pair_tables())
        if kind == "text":
            return pa.table({"line": parquet.typed_column(list(self.output()))})
        return parquet.pair_table(list(self.output()))

    def _pair_tables(self) -> Iterator["pa.Table"]:
        import pyarrow.parquet as pq

        for path in self.parts():
            with _opened(path) as file:
                parquet = pq.ParquetFile(file)
                yield parquet.schema_arrow.empty_table()
                yield from map(parquet.read_row_group, range(parquet.num_row_groups))

    def to_pandas(self) -> Any:
        """Return what `to_arrow` does as a DataFrame."""
        return as_data_frame(self.to_arrow())

    def output(self) -> Iterator[Any]:
        """Yield rows as dicts, pairs of key and value, or for text output its lines without their ends."""
        kind = self.stored_job.spec.settings.format
        if kind == "text" and not self._has_rows:
            yield from self._lines()
            return
        from p2pmr.jobs.attempts import job_parts
        from p2pmr.jobs.shuffle import arrow_types

        if self._has_rows:
            for batch in self._batches():
                yield from arrow_types.to_dicts(batch)
        elif kind == "parquet":
            for batch in (each for table in self._pair_tables() for each in table.to_batches(1 << 16)):
                yield from zip(*job_parts.parquet_pairs(batch), strict=True)
        else:
            yield from map(job_parts.json_pair, self._lines())

    def _lines(self) -> Iterator[str]:
        rest = b""
        for chunk in self.text():
            *lines, rest = (rest + chunk).split(b"\n")
            yield from (line.decode(errors="surrogateescape") for line in lines)

    def text(self) -> Iterator[bytes]:
        """Yield the output, decompressed, in pieces. Rows are shown as CSV, and Parquet's pairs as JSON."""
        settings = self.stored_job.spec.settings
        if self._has_rows:
            yield from self._csv()
        elif settings.format == "parquet":
            from p2pmr.jobs.attempts.lines import json_line

            yield from (json_line(*pair).encode() for pair in self.output())
        else:
            for path in self.parts():
                with _opened(path) as file:
                    chunks: Iterator[bytes] = iter(lambda: file.read(8 << 20), b"")
                    if settings.compress:
                        chunks = compression.decompress(settings.compress, chunks, 1 << 20)
                    yield from chunks

    def _csv(self) -> Iterator[bytes]:
        """Yield its rows as CSV with one header, in which a spreadsheet runs no formula."""
        import pyarrow as pa

        from p2pmr.tables.writers.formats import write_csv

        def written(table: pa.Table, header: bool) -> bytes:
            write_csv(table, file := io.BytesIO(), header=header)
            return file.getvalue()

        if self._names() and self._schema.names:
            yield written(self._schema.empty_table(), True)
            for batch in self._batches():
                yield from (written(pa.table(some), False) for some in pa.table(batch).to_batches(8192))

    def pieces(self, settings: Settings, *, as_text: bool = False) -> list[Piece]:
        """Return its files as the input of a job with these settings, which may read only text."""
        from p2pmr.tables import hive

        output, made = self.stored_job.output, self.stored_job.spec.settings
        names = {str(output.part(name)): name for name in self._names()}
        patterns = list(map(glob.escape, names))
        if as_text or settings.input_format == "blocks":
            return inputs.listed(patterns, settings)[0] if names else []
        kind: InputFormat = "parquet" if made.format == "parquet" else "bytes" if self._has_rows else "lines"
        schema = self._published.schema if self._published else None if made.format == "text" else b""
        return [
            replace(
                piece,
                format=kind,
                schema=schema,
                folder_columns=tuple(
                    (column, text, "")
                    for column, text in hive.texts_in(names[os.fsdecode(piece.file.path)]).items()
                ),
            )
            for piece in (inputs.listed(patterns, Settings(input_format="bytes"))[0] if names else ())
        ]


@contextmanager
def _opened(path: Path | str) -> Iterator[BinaryIO]:
    try:
        with inputs.disk().open(str(path)) as file:
            yield file
    except OSError as error:
        raise unreadable(str(path), error) from None


def as_data_frame(table: "pa.Table") -> Any:
    """Return a DataFrame. Integers with nulls stay integers, where floats would round the long ones."""
    import pyarrow as pa

    try:
        import pandas as pd
    except ImportError:
        raise BadInput("to_pandas needs pandas: pip install pandas") from None
    frame = table.to_pandas(integer_object_nulls=True)
    for field, column in zip(table.schema, table.columns, strict=True):
        if pa.types.is_integer(field.type) and column.null_count:
            frame[field.name] = pd.array(frame[field.name], str(field.type).title().replace("Ui", "UI"))
    return frame
