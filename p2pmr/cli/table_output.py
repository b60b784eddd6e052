"""Prints an Arrow table, or writes it to a file, in the format that the user chose."""

import io
import shutil
import sys
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from p2pmr.cli import output
from p2pmr.common.atomic import drafting
from p2pmr.errors import BadInput
from p2pmr.tables.writers import cells
from p2pmr.tables.writers.formats import WRITERS


def write_table(table: pa.Table, kind: str = "table", path: Path | None = None) -> None:
    """Write a table, a chart, or one of `WRITERS` to stdout or a file, which appears whole or not at all."""
    if path is not None:
        try:
            if path.exists() and not path.is_file():  # such as a pipe, which must not be replaced
                with path.open("wb") as file:
                    return _write(table, kind, file)
            with drafting(path.resolve()) as draft, draft.open("wb") as file:
                return _write(table, kind, file)
        except OSError as error:
            raise BadInput(f"cannot write {path}: {error.strerror or error}") from None
    if kind == "parquet" and sys.stdout.isatty():
        raise BadInput("Parquet is not for a terminal; give -o FILE")
    if kind not in WRITERS or sys.stdout.isatty():
        _write(table, kind, buffer := io.BytesIO())
        return output.say(buffer.getvalue().decode(errors="surrogateescape").removesuffix("\n"))
    sys.stdout.flush()
    _write(table, kind, sys.stdout.buffer)
    return sys.stdout.buffer.flush()


def _write(table: pa.Table, kind: str, file: BinaryIO) -> None:
    if kind in WRITERS:
        WRITERS[kind](table, file)
    elif kind == "chart":
        from p2pmr.tables.writers.chart import draw

        file.write(f"{draw(table, shutil.get_terminal_size().columns)}\n".encode())
    else:
        rows, numeric = cells.shown_rows(table)
        file.write(f"{output.table_text(table.column_names, rows, set(numeric))}\n".encode())
