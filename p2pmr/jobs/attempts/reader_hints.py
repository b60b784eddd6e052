"""Helps other programs to read a partitioned table, since they guess a folder column's type from its text."""

import json
import re
from collections.abc import Collection, Iterable, Sequence

import pyarrow as pa

from p2pmr.jobs.shuffle import arrow_types
from p2pmr.tables import hive

TEXT = "__TEXT__"
"""The value of a folder with no rows, which makes readers take its column for text."""
_NUMBER = re.compile(r"\s*[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?[df]?|0x[\da-f]+)\s*", re.ASCII | re.IGNORECASE)
_PLAIN_INTEGER = re.compile(r"0|-?[1-9]\d*", re.ASCII)


def text_folder(schema: pa.Schema, folders: Collection[str]) -> str | None:
    """Return a folder to add, if readers would make numbers of text and so change it, as `007` to 7."""
    cells = _cells(folders)
    changed = [
        name
        for name, texts in cells.items()
        if arrow_types.is_text(schema.field(name).type)
        and all(map(_NUMBER.fullmatch, known := [text for text in texts if text is not None]))
        and not all(map(_PLAIN_INTEGER.fullmatch, known))
    ]
    if not changed:
        return None
    texts = hive.texts_in(min(folders)) | dict.fromkeys(changed, TEXT)
    return "".join(map(hive.folder, texts, texts.values()))


def pandas_metadata(schema: pa.Schema, folders: Collection[str]) -> dict[str, str]:
    """Return Parquet metadata that names a dtype for each folder column that pandas cannot make a category.

    It fails on a null in one, and would show `TEXT` among the categories.
    """
    columns = [
        {
            "name": name,
            "pandas_type": "object",
            "numpy_type": _dtype(schema.field(name).type),
            "metadata": None,
        }
        for name, texts in _cells(folders).items()
        if texts & {None, TEXT}
    ]
    return {"pandas": json.dumps({"index_columns": [], "columns": columns})} if columns else {}


def read_first(paths: Iterable[str]) -> Sequence[str]:
    """Return the parts whose metadata pandas takes: the first under each folder that holds folders."""
    return list({path.rpartition("/")[0].rpartition("/")[0]: path for path in sorted(paths)[::-1]}.values())


def _cells(folders: Iterable[str]) -> dict[str, set[str | None]]:
    found: dict[str, set[str | None]] = {}
    for folder in folders:
        for name, text in hive.texts_in(folder).items():
            found.setdefault(name, set()).add(text)
    return found


def _dtype(kind: pa.DataType) -> str:
    is_known = pa.types.is_integer(kind) or kind in (pa.bool_(), pa.date32(), pa.float64())
    return f"{kind if is_known else pa.large_string()}[pyarrow]"
