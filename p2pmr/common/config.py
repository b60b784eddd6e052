"""A peer's options as TOML files hold them, and how several sources of them combine."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import msgspec

from p2pmr.errors import BadInput

MAX_BYTES = 1 << 20
NEVER_TAGS = {
    "advertise",
    "allow_exec",
    "bundle",
    "data_dirs",
    "join",
    "listen",
    "log_format",
    "log_level",
    "shared_dirs",
}
"""A setting that is added at the end of a file lands in its last table."""

_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?(?:([kmgt])(ib|b|i)?|b)?", re.IGNORECASE)

Options = dict[str, Any]


class _Stored(msgspec.Struct, omit_defaults=True):
    bundle: str | None = None
    listen: str | None = None
    advertise: str | None = None
    outbound_only: bool | None = None
    join: list[str] | str | None = None
    name: str | None = None
    tags: dict[str, str] | None = None
    data_dirs: list[str] | str | None = None
    shared_dirs: list[str] | str | None = None
    tasks: list[str] | str | None = None
    allow_exec: bool | None = None
    fanout: int | None = None
    patience: float | None = None
    forget_after: float | None = None
    reader_memory: int | str | None = None
    ephemeral: bool | None = None
    metrics: str | None = None
    log_format: Literal["text", "json"] | None = None
    log_level: Literal["debug", "info", "warning", "error"] | None = None
    insecure: bool | None = None


def read_toml(path: Path) -> dict[str, Any]:
    import tomllib

    if "-----BEGIN" in str(path):  # naming it in an error would put its key in a log
        raise BadInput("a bundle is given by the path of its file, not by its text")
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise BadInput(f"{path} is past the limit of {MAX_BYTES >> 20} MiB")
        return tomllib.loads(data.decode("utf-8-sig"))
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text; save it in that encoding") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BadInput(f"{path} is not valid TOML: {error}") from None


def options_in(table: Mapping[str, Any], path: Path) -> Options:
    """Return the checked options of a table, with relative paths taken from the file's folder."""
    options = as_written(table, path)
    for key in options.keys() & {"data_dirs", "tasks"}:
        options[key] = [_beside(path, each) for each in options[key]]
    if "shared_dirs" in options:
        named = map(name_and_path, options["shared_dirs"])
        options["shared_dirs"] = [f"{name}=" * bool(name) + _beside(path, folder) for name, folder in named]
    return options | {key: _beside(path, options[key]) for key in options.keys() & {"bundle"}}


def as_written(table: Mapping[str, Any], path: Path) -> Options:
    if "credentials" in table:
        raise BadInput(f"{path} is a bundle, so give it with --bundle")
    if isinstance(tags := table.get("tags"), dict):
        for key in tags.keys() & _Stored.__struct_fields__:
            if key in NEVER_TAGS or not isinstance(tags[key], str):
                raise out_of_place(key, path)
    for key in table.keys() - set(_Stored.__struct_fields__):
        import difflib

        near = difflib.get_close_matches(key.lower(), _Stored.__struct_fields__, n=1)
        raise BadInput(
            f"{path} has the unknown setting {key!r}" + "".join(f"; did you mean {n}?" for n in near)
        )
    try:
        options: Options = msgspec.to_builtins(msgspec.convert(table, _Stored))
    except msgspec.ValidationError as error:
        raise BadInput(f"{path}: {error}".replace("`$.", "`")) from None
    for key in options.keys() & {"join", "data_dirs", "shared_dirs", "tasks"}:
        options[key] = [options[key]] if isinstance(options[key], str) else options[key]
    return options


def name_and_path(shared_dir: str) -> tuple[str, str]:
    """Split `NAME=DIR`. The name is "" if there is none, as in `./a=b` or `/a=b`."""
    match = re.fullmatch(r"(\w[\w./-]*)=(.+)", shared_dir, re.DOTALL)
    return (match[1], match[2]) if match else ("", shared_dir)


def out_of_place(key: str, path: Path) -> BadInput:
    return BadInput(f"{path} has {key!r} out of place; settings go at the top, above any [table]")


def layered(*sources: Mapping[str, Any]) -> Options:
    """Combine sources of options. The first that has an option decides it; tags are decided one by one."""
    options: Options = {}
    for source in reversed(sources):
        given = {key: value for key, value in source.items() if value not in (None, (), {})}
        tags = {**options.get("tags", {}), **given.get("tags", {})}
        options |= given | ({"tags": tags} if tags else {})
    return options


def size(given: int | str, option: str) -> int:
    """Return a size in bytes. K, KiB and so on are powers of 1024; KB and so on of 1000."""
    match = _SIZE.fullmatch(str(given).strip())
    if match:
        base = 1000 if (match[3] or "").lower() == "b" else 1024
        result = int(float(match[1]) * base ** " kmgt".index((match[2] or " ").lower()))
        if 0 < result < 1 << 62:
            return result
    raise BadInput(f"{option} must be a size such as 4096, 64KiB or 512MiB, not {given!r}")


def _beside(file: Path, path: str) -> str:
    return os.path.join(file.absolute().parent, os.path.expanduser(path))
