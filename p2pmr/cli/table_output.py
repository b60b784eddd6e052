"""Prints an Arrow table, or writes it to a file, in the format that the user chose."""

import io
import shutil
import sys
from contextlib import nullcontext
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
            _write_file(table, kind, path)
        except OSError as error:
            raise BadInput(f"cannot write {path}: {error.strerror or error}") from None
    elif kind in WRITERS and not sys.stdout.isatty():
        sys.stdout.flush()
        _write(table, kind, sys.stdout.buffer)
        sys.stdout.buffer.flush()
    elif kind == "parquet":
        raise BadInput("Parquet is not for a terminal; give -o FILE")
    else:
        _write(table, kind, buffer := io.BytesIO())
        output.say(buffer.getvalue().decode(errors="surrogateescape").removesuffix("\n"))


def _write_file(table: pa.Table, kind: str, path: Path) -> None:
    is_special = path.exists() and not path.is_file()  # such as a pipe, which must not be replaced
    with nullcontext(path) if is_special else drafting(path.resolve()) as target, target.open("wb") as file:
        _write(table, kind, file)


def _write(table: pa.Table, kind: str, file: BinaryIO) -> None:
    if kind in WRITERS:
        WRITERS[kind](table, file)
    elif kind == "chart":
        from p2pmr.tables.writers.chart import draw

        file.write(f"{draw(table, shutil.get_terminal_size().columns)}\n".encode())
    else:
        rows, numeric = cells.shown_rows(table)
        file.write(f"{output.table_text(table.column_names, rows, set(numeric))}\n".encode())
