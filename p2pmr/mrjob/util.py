"""The helpers of `mrjob.util`, with the same names and parameters."""

import contextlib
import logging
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from datetime import timedelta
from logging import NullHandler
from pathlib import Path
from typing import Any, TextIO, TypeVar

from p2pmr.errors import BadInput
from p2pmr.mrjob import arguments, protocol

T = TypeVar("T", bound=Hashable)
shlex_split = shlex.split


def cmd_line(args: Iterable[object]) -> str:
    """Return the words as one command, quoted for a shell."""
    return shlex.join(map(str, args))


def expand_path(path: str | None) -> str | None:
    """Return the path with `~` and environment variables filled in."""
    return path and arguments.expanded(path)


def file_ext(filename: str) -> str:
    """Return all extensions of a name, as in `.tar.gz`. Leading dots start none."""
    return "".join(filename.lstrip(".").partition(".")[1:])


def log_to_null(name: str | None = None) -> None:
    logging.getLogger(name).addHandler(NullHandler())


def log_to_stream(
    name: str | None = None,
    stream: TextIO | None = None,
    format: str | None = None,
    level: int | str | None = None,
    debug: bool = False,
) -> None:
    """Send a logger's messages to a stream, which is standard error by default."""
    logger, handler = logging.getLogger(name), logging.StreamHandler(stream)
    handler.setFormatter(logging.Formatter(format))
    for each in (logger, handler):
        each.setLevel(("DEBUG" if debug else "INFO") if level is None else level)
    logger.addHandler(handler)


def random_identifier() -> str:
    """Return 16 random hexadecimal digits."""
    return os.urandom(8).hex()


def safeeval(expr: Any, globals: dict[str, Any] | None = None, locals: dict[str, Any] | None = None) -> Any:
    """Evaluate an expression with no built-in names but `set` and `range`. This is no sandbox."""
    return eval(expr, {"__builtins__": {"set": set, "range": range}, **(globals or {})}, locals)


@contextlib.contextmanager
def save_current_environment() -> Iterator[None]:
    """Put the environment variables back at the end of the block."""
    with contextlib.ExitStack() as undo:
        undo.callback(os.environ.update, dict(os.environ))
        undo.callback(os.environ.clear)
        yield


def save_cwd() -> contextlib.AbstractContextManager[None]:
    """Return to the current folder at the end of the block."""
    return contextlib.chdir(os.curdir)


@contextlib.contextmanager
def save_sys_std() -> Iterator[None]:
    """Put the three standard streams back at the end of the block. Output is flushed at both ends."""
    with contextlib.ExitStack() as undo:
        undo.callback(vars(sys).update, stdin=sys.stdin, stdout=sys.stdout, stderr=sys.stderr)
        undo.callback(_flush)
        _flush()
        yield


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):  # the block may have closed it
            stream.flush()


@contextlib.contextmanager
def save_sys_path() -> Iterator[None]:
    """Put `sys.path` back at the end of the block."""
    with contextlib.ExitStack() as undo:
        undo.callback(setattr, sys, "path", sys.path.copy())
        yield


def strip_microseconds(delta: timedelta) -> timedelta:
    return delta - timedelta(microseconds=delta.microseconds)


def to_lines(chunks: Iterable[bytes]) -> Iterable[bytes]:
    """Return the lines in pieces of bytes, with their ends. A file is returned as it is."""
    return chunks if hasattr(chunks, "readline") else protocol.lines(chunks)


def unique(items: Iterable[T]) -> Iterator[T]:
    """Yield each item the first time that it comes."""
    seen: dict[T, int] = {}
    return (item for place, item in enumerate(items) if seen.setdefault(item, place) == place)


def unarchive(archive_path: str, dest: str) -> None:
    """Unpack a tar or zip file into a folder. Raises OSError."""
    import tarfile

    from p2pmr.jobs.streaming.job_config import Shipped
    from p2pmr.jobs.streaming.shipping import unpack_archive

    kind = "tar" if tarfile.is_tarfile(archive_path) else "zip"
    try:
        unpack_archive(archive_path, Shipped("", archive_path, kind), Path(dest))
    except BadInput as error:
        raise OSError(str(error)) from None


def which(cmd: str, path: str | None = None) -> str | None:
    return shutil.which(cmd, path=path)


def zip_dir(dir: str, out_path: str, filter: Callable[[str], Any] | None = None, prefix: str = "") -> None:
    """Write a zip file of a folder's files, under `prefix`. `filter` chooses by their paths in the folder."""
    import zipfile

    if not os.path.isdir(dir):
        raise NotADirectoryError(f"{dir} is not a folder")
    found = [Path(top, name) for top, _, names in os.walk(dir, followlinks=True) for name in names]
    with zipfile.ZipFile(out_path, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in found:
            if filter is None or filter(str(path.relative_to(dir))):
                archive.write(path, prefix / path.relative_to(dir))
