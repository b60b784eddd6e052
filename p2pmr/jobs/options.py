"""The options of a job, as the command line and Python both give them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal, get_args

from msgspec import UNSET, UnsetType
from msgspec.structs import asdict

from p2pmr import values
from p2pmr.common import python_options
from p2pmr.common.config import size
from p2pmr.errors import BadInput
from p2pmr.files import codec_name
from p2pmr.jobs.job import Job
from p2pmr.jobs.state.records import (
    LOG_FORMATS,
    Compression,
    DateOrder,
    InputFormat,
    Limits,
    LogOptions,
    OutputFormat,
    Settings,
)

MIN_MEMORY = 1 << 20
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclass(frozen=True, kw_only=True)
class Options:
    reducers: int | None = None
    sorted: bool = False
    args: Mapping[str, Any] = field(default_factory=dict)
    split_size: int | str | None = None
    lines_per_task: int | None = None
    memory: int | str = "512MiB"
    input_format: str | None = None
    exclude: str | Sequence[str] = ()
    encoding: str = "utf-8"
    delimiter: str | None = None
    log_format: str | None = None
    log_pattern: str | None = None
    zone: str | None = None
    date_order: str | None = None
    skip_bad_records: bool = False
    format: str = "text"
    compress: str | None = None
    partition_by: str | Sequence[str] = ()
    overwrite: bool = False
    side_files: Sequence[str | os.PathLike[str]] = ()
    seed: int = 0
    attempts: int = 3
    task_timeout: float = 600.0
    second_attempts: bool = True
    keep_going: bool = False
    alive: bool = False
    peer_wait: float = 60.0
    files: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if self.split_size is not None and self.lines_per_task is not None:
            raise BadInput("give --split-size or --lines-per-task, not both")
        for name, least in {"reducers": 0, "lines_per_task": 1, "attempts": 1, "seed": 0}.items():
            given = getattr(self, name)
            if given is not None and not (isinstance(given, int) and least <= given < 1 << 63):
                raise BadInput(f"--{name.replace('_', '-')} must be a whole number, {least} or more")
        if not self.task_timeout >= 0:
            raise BadInput("--task-timeout must be a number of seconds, or 0 for none")
        if not self.peer_wait >= 0:
            raise BadInput("--peer-wait must be a number of seconds, 0 or more")

    def limits(self) -> Limits:
        memory = size(self.memory, "--memory")
        if memory < MIN_MEMORY:
            raise BadInput("--memory must be at least 1MiB")
        return Limits(
            memory=memory,
            attempts=self.attempts,
            task_timeout=float(self.task_timeout),
            overwrite=bool(self.overwrite),
            second_attempts=bool(self.second_attempts),
            keep_going=bool(self.keep_going),
            alive=bool(self.alive),
            peer_wait=float(self.peer_wait),
        )

    def excluded(self) -> tuple[str, ...]:
        return (self.exclude,) if isinstance(self.exclude, str) else tuple(self.exclude)

    def partition_columns(self) -> tuple[str, ...]:
        names = (self.partition_by,) if isinstance(self.partition_by, str) else tuple(self.partition_by or ())
        if not all(name and isinstance(name, str) for name in names) or len(set(names)) < len(names):
            raise BadInput("--partition-by takes names of columns, each once")
        return names

    def settings(self, job: type[Job]) -> Settings:
        delimiter = "\t" if self.delimiter in ("tab", "\\t") else self.delimiter
        if delimiter is not None and (len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n'):
            raise BadInput("--delimiter must be one ASCII character, or the word tab")
        if self.format == "parquet" and self.compress == "bzip2":
            raise BadInput("Parquet has no bzip2; use gzip or zstd")
        implied = "access" if self.log_format else "regex" if self.log_pattern else None
        input_format = self.input_format or implied or job.input_format
        if job.input_format == "blocks" and input_format not in ("lines", "blocks"):
            raise BadInput(f"this job reads only lines, not {input_format}")
        return Settings(
            input_format=_one_of(
                "blocks" if job.input_format == "blocks" else input_format, InputFormat, "input format"
            ),
            encoding=codec_name(self.encoding),
            delimiter=delimiter,
            skip_bad_records=bool(self.skip_bad_records),
            format=_one_of(self.format, OutputFormat, "output format"),
            compress=_one_of(self.compress, Compression, "compression") if self.compress else None,
            seed=self.seed,
            args=encoded_arguments(job, self.args),
            log=self._log_options(job, input_format),
        )

    def _log_options(self, job: type[Job], input_format: str) -> LogOptions | UnsetType:
        uses = {
            "log_format": ["access"],
            "log_pattern": ["regex"],
            "zone": LOG_FORMATS,
            "date_order": LOG_FORMATS,
        }
        for name, formats in uses.items():
            if getattr(self, name) is not None and input_format not in formats:
                raise BadInput(
                    f"--{name.replace('_', '-')} is only for the input format {', '.join(formats)}"
                )
        if input_format not in LOG_FORMATS:
            return UNSET
        pattern = (self.log_pattern or job.log_pattern) if input_format == "regex" else None
        if input_format == "regex" and not pattern:
            raise BadInput("the input format regex needs --log-pattern, with a named group for each column")
        return LogOptions(
            log_format=(self.log_format or job.log_format) if input_format == "access" else None,
            pattern=pattern,
            zone=self.zone,
            names=(job.log_columns,) if isinstance(job.log_columns, str) else tuple(job.log_columns),
            date_order=_one_of(self.date_order, DateOrder, "date order") if self.date_order else None,
        )


def changed_limits(limits: Limits, changes: Mapping[str, Any]) -> Limits:
    """Return the limits with the options in `changes` that are not None."""
    given = {name: value for name, value in changes.items() if value is not None}
    return Options(**asdict(limits) | given).limits()


KINDS = {each.name: each.annotation for each in python_options.parameters(Options)} | {
    "engine": Literal["local", "pool", "ray", "dask"],
    "input_format": InputFormat,
    **dict.fromkeys(["workers", "address", "on", "bundle", "store"]),
}
"""Every option that a job's error may name."""


def _one_of(given: str, choices: Any, what: str) -> Any:
    if given not in get_args(choices):
        raise BadInput(f"unknown {what} {given!r}: use {', '.join(get_args(choices))}")
    return given


def encoded_arguments(job: type[Job], given: Mapping[str, Any]) -> bytes:
    return values.encode(_arguments(job.args, given), values.MAX_ARGUMENT_BYTES, sort_sets=True)


def _arguments(declared: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the job's arguments: the given ones over the declared defaults.

    Text is read as the type of its default. A bare type declares an argument that has no default.
    """
    result = {**declared, **dict(sorted(given.items()))}
    for name, value in result.items() if declared else ():
        if name not in declared:
            raise BadInput(f"unknown argument {name!r}; the job takes: {', '.join(declared)}")
        if isinstance(value, type):
            raise BadInput(f"the job needs --arg {name}=...")
        kind = declared[name] if isinstance(declared[name], type) else type(declared[name])
        if kind is Decimal and isinstance(value, int | float):
            value = str(value)  # 0.1 as it was written, and not its binary neighbour
        if isinstance(value, str) and kind in (bool, int, float, list, dict, *values.READERS):
            try:
                read: Any = values.from_json if kind in (list, dict) else values.READERS.get(kind, kind)
                result[name] = _BOOLEANS[value.lower()] if kind is bool else read(value)
            except (KeyError, ValueError):
                raise BadInput(
                    f"the argument {name} must be of type {kind.__name__}, not {value!r}"
                ) from None
    return result
