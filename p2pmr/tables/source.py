"""What a table is made from. Importing this loads neither Arrow nor NumPy."""

from typing import Literal

import msgspec

from p2pmr.errors import Error

FILENAME = "filename"


class Source(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Some files, and how to read them as one table. What is None is settled from each file."""

    format: str
    paths: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    encoding: str = "utf-8"
    log_format: str | None = None
    """For access: nginx's `log_format` or Apache's `LogFormat`."""
    pattern: str | None = None
    """For regex: RE2, with a named group for each column."""
    delimiter: str | None = None
    header: bool | None = None
    named: tuple[str, ...] | None = None
    """For csv: columns that the header must have. If this is given, 3 and -1 name columns by position."""
    all_varchar: bool = False
    """Every column is text."""
    decimal: Literal["point", "comma"] | None = None
    time: str | None = None
    """The column that holds each row's time."""
    zone: str | None = None
    """The zone of stamps that name none. The peer's own by default."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None


class TooNarrow(Error):
    """A cell does not fit its column's type, or a file has a column that the schema lacks.

    The remedy is to describe the whole files, and to scan again.
    """
