"""The stored configuration of a streaming job, with every flag and property resolved."""

from typing import Literal

from msgspec import Struct


class KeyRange(Struct, frozen=True):
    """One `-k` option.

    It counts from 1, and a last field or character of 0 means the end of the key or field.
    """

    first_field: int = 1
    first_char: int = 1
    last_field: int = 0
    last_char: int = 0
    numeric: bool = False
    reverse: bool = False


class Cut(Struct, frozen=True):
    """The rule that splits a line: its key ends at the separator after this many fields."""

    separator: bytes = b"\t"
    fields: int = 1


class KeepingCut(Cut, frozen=True):
    """A cut that leaves the separator with the value, so that key and value make up the line as it was."""


WHOLE_LINE = Cut(b"\n")


class Shipped(Struct, frozen=True):
    """A side file, and its place in a task's working directory."""

    stored_as: str
    name: str
    archive_format: str = ""


class JobConfig(Struct, frozen=True, kw_only=True):
    mapper: list[str]
    """A program and its arguments. Empty for one that passes records on as they are."""
    combiner: list[str]
    reducer: list[str]
    aggregate: bool

    input_cut: Cut | None
    """How KeyValueTextInputFormat splits an input line. Without it, a line's key is its offset."""
    sends_key: bool
    lines_per_map: int
    packs_files: bool
    maps: int
    least_split: int
    nodes: int
    """A small input is spread over at least this many tasks."""

    map_input_separator: bytes | None
    """What a script reads between key and value, or None if it reads only keys."""
    map_output: Cut
    reduce_input_separator: bytes | None
    reduce_output: Cut
    output_separator: bytes
    output_is_verbatim: bool
    lazy_output: bool

    field_separator: bytes
    partitioner: Literal["hash", "fields"]
    partition_by: list[KeyRange]
    sort_by: list[KeyRange]

    shipped: list[Shipped]
    unshipped: list[tuple[str, int, int]]
    """Path, size and time of the files that commands name in place. A job is not resumed if they differ."""
    environment: dict[str, str]
    properties: dict[str, str]
    exit_status_counts: bool
    reporter_prefix: bytes
