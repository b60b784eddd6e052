"""The tables that a query can name, and how their arguments become a Source."""

import difflib
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import msgspec

from p2pmr.common import flags
from p2pmr.errors import BadInput
from p2pmr.files import codec_name
from p2pmr.tables.source import FILENAME, Source
from p2pmr.tables.times import zone_named

PEER = "peer"

SYSTEM_TABLES = ("peers", "processes", "ports", "packages", "disks")
GENERATORS = ("range", "generate_series", "unnest", "json_each", "json_tree", "repeat")
"""DuckDB's own table functions that are allowed. They make rows from their arguments alone."""

FILE_TABLES = {
    "access_log": "access",
    "syslog": "syslog",
    "logfmt": "logfmt",
    "regex_log": "regex",
    "lines": "lines",
    "entries": "entries",
    "files": "files",
    **dict.fromkeys(["read_csv", "read_csv_auto"], "csv"),
    **dict.fromkeys(["read_json", "read_json_auto", "read_ndjson", "read_ndjson_auto"], "json"),
    **dict.fromkeys(["read_parquet", "parquet_scan"], "parquet"),
}
_TABLE_OF = {format: name for name, format in reversed(FILE_TABLES.items())}
_READ = ("csv", "json", "parquet")
_SUFFIXES = {
    "csv": "csv",
    "tsv": "csv",
    "json": "json",
    "jsonl": "json",
    "ndjson": "json",
    "parquet": "parquet",
}

_TEXT = ("exclude", "encoding", "time", "zone", "date_order")
_OPTIONS = {
    "access": (*_TEXT, "log_format"),
    "regex": (*_TEXT, "pattern", "decimal"),
    "logfmt": (*_TEXT, "decimal"),
    "csv": (*_TEXT, "delimiter", "header", "decimal", "all_varchar"),
    "parquet": ("exclude",),
    "files": ("exclude",),
}
_SYNONYMS = {"delim": "delimiter", "sep": "delimiter", "decimal_separator": "decimal"}
_SPELLINGS = {("delimiter", "\\t"): "\t", ("decimal", "."): "point", ("decimal", ","): "comma"}
# DuckDB's options that, with these values, ask for what our readers always do.
_ALWAYS: dict[str, tuple[Any, ...]] = {
    "auto_detect": (True,),
    "union_by_name": (True,),
    "hive_partitioning": (True,),
    "sample_size": (-1,),
    "compression": ("auto", "auto_detect", "gzip", "zstd"),
    "format": ("auto", "newline_delimited", "nd"),
    "quote": ('"',),
    "escape": ('"',),
}


@dataclass(frozen=True)
class Table:
    """One place where a query reads the peers' rows."""

    name: str
    """What the query calls it, if it gives no alias."""
    source: Source
    hidden: tuple[str, ...] = ()
    """The columns that `*` leaves out."""


def called(name: str, values: list[Any], options: dict[str, Any]) -> Table:
    """Return the table of a call such as `access_log('a.log', zone := 'UTC')`."""
    if name in SYSTEM_TABLES:
        if values or options:
            raise BadInput(f"{name} takes no arguments")
        return Table(name, Source(format=name))
    format = FILE_TABLES[name]
    positional = ["paths", "pattern"] if format == "regex" else ["paths"]
    fields = dict(zip(positional, values, strict=False))
    hidden: tuple[str, ...] = (PEER, FILENAME) if format in _READ else ()
    for option, value in options.items():
        field = _SYNONYMS.get(option, option)
        if field in _OPTIONS.get(format, _TEXT):
            value = bool(value) if field in ("header", "all_varchar") and value in (0, 1) else value
            fields[field] = _SPELLINGS.get((field, str(value)), value)
        elif format in _READ and option == FILENAME and value in (True, False):
            hidden = (PEER,) if value else hidden
        elif format not in _READ or value not in _ALWAYS.get(option, ()):
            known = _OPTIONS.get(format, _TEXT)
            shown = f"{option} = {value!r}" if option in _ALWAYS else option
            raise BadInput(
                f"{name} has no option {shown}{nearest(option, known)} Its options: {', '.join(known)}."
            )
    if len(values) > len(positional) or not all(fields.get(each) for each in positional):
        raise BadInput(
            f"write {name}({', '.join(positional)}), and give each option by name, as name := value"
        )
    for field in ("paths", "exclude"):
        if isinstance(fields.get(field), str):
            fields[field] = [fields[field]]
    try:
        source = msgspec.convert({"format": format, **fields}, Source)
    except msgspec.ValidationError as error:
        raise BadInput(f"an argument of {name} is wrong: {str(error).replace('$.', '')}") from None
    codec_name(source.encoding)
    zone_named(source.zone)
    return Table(name, source, hidden)


def by_name(name: str, others: Iterable[str]) -> Table:
    """Return the table of `FROM processes` or `FROM 'x.csv'`. `others` are the query's own tables."""
    if name.lower() in SYSTEM_TABLES:
        return called(name.lower(), [], {})
    suffix = re.search(r"\.([a-z]+)(\.(gz|zst|bz2|xz))?\*?$", name.lower())
    if suffix and suffix[1] in _SUFFIXES:
        stem = name.rpartition("/")[2].partition(".")[0]
        return Table(stem or name, Source(format=_SUFFIXES[suffix[1]], paths=(name,)), (PEER, FILENAME))
    if name.lower() in FILE_TABLES:
        raise BadInput(f"{name} needs the files to read, as in {name}('logs/*')")
    if re.search(r"[./*]", name):
        raise BadInput(
            f"unknown table {name!r}: its suffix names no format. "
            "Name one, as in access_log('PATH'), lines('PATH') or read_csv('PATH')"
        )
    raise unknown_table(name, others)


def unknown_table(name: str, others: Iterable[str] = ()) -> BadInput:
    """Return the error for a table or table function that a query cannot read."""
    known = [*others, *SYSTEM_TABLES, *FILE_TABLES, *GENERATORS]
    shown = [each for each in known if not re.search("_auto|ndjson|_scan", each) and each not in GENERATORS]
    return BadInput(f"unknown table {name!r}{nearest(name, known)} The tables: {', '.join(shown)}.")


def with_options(message: str, typed: Iterable[str] = ()) -> str:
    """Return a reader's message with its flags, such as --encoding utf-16, as the options of a table."""

    def spell(flag: flags.Flag) -> str | None:
        if flag.name == "no_header":
            return f"header := false{flag.rest}"
        if flag.name == "format" and flag.word in _TABLE_OF:
            return f"the table {_TABLE_OF[flag.word]}"
        if not any(flag.name in names for names in _OPTIONS.values()):
            return None
        if flag.word and flag.ends_clause:
            return f"{flag.name} := " + (flag.word if flag.word[0] == "'" else f"'{flag.word}'")
        return f"the option {flag.name}{flag.rest}"

    return flags.respelled(message, spell, typed)


def nearest(name: str, known: Collection[str]) -> str:
    """Return the end of a sentence about an unknown name, with the known ones that are most like it."""
    spelled = {each.lower(): each for each in known}
    near = difflib.get_close_matches(name.lower()[:200], spelled)
    return f"; did you mean {' or '.join(spelled[each] for each in near)}?" if near else "."
