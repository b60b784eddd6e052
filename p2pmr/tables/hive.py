"""Hive's folder columns: the rows of a file in `country=no/` have the column `country`.

A column has a type only if every value is written as that type prints it, so `no`, `007` and `1.10` are text.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from p2pmr.errors import BadInput
from p2pmr.files.patterns import shortener
from p2pmr.tables.strays import escape_text

_NULL = "__HIVE_DEFAULT_PARTITION__"
_MAX_NAME = 255


class Kind(NamedTuple):
    arrow_name: str
    pattern: str
    parse: Callable[[str], Any]


KINDS = (
    Kind("int64", r"0|-?[1-9]\d{0,17}", int),
    Kind("double", r"(?!-0$)(?=.{1,16}$)-?(0|[1-9]\d*)(\.(0|\d*[1-9]))?", float),
    Kind("bool", "true|false", "true".__eq__),
    Kind("date32", r"\d{4}-\d\d-\d\d", date.fromisoformat),
    Kind("timestamp[us]", r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d{1,6}0{0,3})?", datetime.fromisoformat),
    Kind("string", r"(?s:.*)", str),
)
_BY_NAME = {kind.arrow_name: kind for kind in KINDS}


class Folders:
    """Reads the columns in the paths of the files that `patterns` matched.

    Folders in `bases`, where relative patterns start, are not the caller's concern and give no column.
    """

    def __init__(self, patterns: Sequence[str], bases: Iterable[str]) -> None:
        self._shortened = shortener(patterns, bases)

    def texts(self, path: str) -> dict[str, str | None]:
        """Return the text of each column of a file, or None for null. Of two folders the inner one counts."""
        if "=" not in path:
            return {}
        return texts_in(self._shortened(path))


def texts_in(path: str) -> dict[str, str | None]:
    """Return the text of the column in each folder of a path, or None for null."""
    pairs = (folder.partition("=") for folder in path.split("/")[:-1])
    return {_unescaped(k): None if v == _NULL else _unescaped(v) for k, sign, v in pairs if k and sign}


def folder(name: str, text: str | None) -> str:
    """Return the folder for a column's value, with a slash at its end."""
    key = _escaped(name, also_first=name[0] in "._")  # readers would take it for hidden
    cell = _NULL if text is None else _escaped(text, also_first=text.upper() in (_NULL, "NULL"))
    if len(key) + len(cell) >= _MAX_NAME:
        raise BadInput(f"the value {text!r:.60} of {name!r:.60} is too long for the name of a folder")
    return f"{key}={cell}/"


def _escaped(text: str, *, also_first: bool) -> str:
    """Return text with only ASCII letters, digits and `_.-~`, and all else as %XX."""
    return f"%{ord(text[0]):02X}{quote(text[1:], safe='')}" if also_first else quote(text, safe="")


def kinds(files: Iterable[Mapping[str, str | None]]) -> dict[str, str]:
    """Return the name of each column's Arrow type, from the `Folders.texts` of all the files."""
    columns: dict[str, set[str | None]] = {}
    for texts in files:
        for name, text in texts.items():
            columns.setdefault(name, set()).add(text)
    return {name: _kind_of(texts - {None}) for name, texts in columns.items()}


def value(text: str | None, kind: str) -> Any:
    """Return a folder's value in a type. Raises ValueError if it is not written as that type prints it."""
    if text is None:
        return None
    if kind not in _BY_NAME or not re.fullmatch(_BY_NAME[kind].pattern, text, re.ASCII):
        raise ValueError(f"{text!r} is not of the type {kind}")
    return _BY_NAME[kind].parse(text)


def _kind_of(texts: set[str | None]) -> str:
    for kind in _BY_NAME if texts else ():
        with suppress(ValueError):
            for text in texts:
                value(text, kind)
            return kind
    return "null"


def _unescaped(text: str) -> str:
    return escape_text(unquote(text, errors="surrogateescape"))
