"""What a table is made from, and the registry of formats. Importing this loads neither Arrow nor NumPy."""

from importlib import import_module
from typing import TYPE_CHECKING, Literal

import msgspec

from p2pmr.errors import BadInput, Error

if TYPE_CHECKING:
    from p2pmr.tables.formats import Format, TextFormat

FILENAME = "filename"

FORMATS = {
    "access": "logs.access:Access",
    "syslog": "logs.syslog:Syslog",
    "logfmt": "logs.logfmt:Logfmt",
    "regex": "logs.patterns:Regex",
    "lines": "logs.plain:Lines",
    "entries": "logs.entries:Entries",
    "words": "logs.words:Words",
    "csv": "csv.format:Csv",
    "json": "json.format:Json",
    "parquet": "parquet.format:Parquet",
    "peers": "system.host:Peers",
    "processes": "system.host:Processes",
    "ports": "system.host:Ports",
    "disks": "system.host:Disks",
    "packages": "system.packages:Packages",
    "files": "system.files:Files",
}
"""Where each format's class is, under `p2pmr.tables`. It is imported on first use."""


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


def format_of(source: Source) -> "Format | TextFormat":
    """Return the format that reads `source`. Raises BadInput if its options are wrong."""
    if source.format not in FORMATS:
        raise BadInput(f"unknown format {source.format!r}; the formats are {', '.join(FORMATS)}")
    module, name = FORMATS[source.format].split(":")
    format: Format | TextFormat = getattr(import_module(f"p2pmr.tables.{module}"), name)(source)
    return format
