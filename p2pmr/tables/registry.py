"""Finds the class that reads each format. Importing this loads neither Arrow nor NumPy."""

from importlib import import_module
from typing import TYPE_CHECKING

from p2pmr.errors import BadInput
from p2pmr.tables.source import Source

if TYPE_CHECKING:
    from p2pmr.tables.formats import Format, TextFormat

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


def format_of(source: Source) -> "Format | TextFormat":
    """Return the format that reads `source`. Raises BadInput if its options are wrong."""
    if source.format not in FORMATS:
        raise BadInput(f"unknown format {source.format!r}; the formats are {', '.join(FORMATS)}")
    module, name = FORMATS[source.format].split(":")
    format: Format | TextFormat = getattr(import_module(f"p2pmr.tables.{module}"), name)(source)
    return format
