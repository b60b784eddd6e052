"""Turns the bytes of a script or a program into a command, and leaves no copy of them behind."""

import codecs
import contextlib
import fcntl
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from p2pmr.common import home
from p2pmr.errors import BadInput, Error

_REMOVER = """exec 3<&0; { trap '' HUP INT TERM; read -r _; rm -rf -- "$1"; } <&3 &"""
"""Removes a folder once its input ends, as it does when this process is killed."""
_CLOSE_ON_EXEC = 1


@contextlib.contextmanager
def command_for(script: bytes, name: str) -> Iterator[list[str]]:
    """Yield the words that run the script: by its `#!` line, by sh, or as it is if it is a binary.

    The interpreter is called by name, so that a folder mounted `noexec` is no obstacle.
    """
    script = _as_unix_text(script)
    interpreter, name = _interpreter(script), os.path.basename(name)[:60].lstrip(".") or "script"
    with contextlib.ExitStack() as cleanup:
        try:
            path = _in_home(script, name, cleanup)
            if not (interpreter or os.access(path, os.X_OK)):
                raise PermissionError(0, "it is mounted noexec")
        except (OSError, BadInput) as error:  # a full disk is just when an operator needs to run a script
            if not (path := _in_memory(script, cleanup)):
                raise Error(f"cannot run the script from the peer's home: {error}") from None
        yield [*interpreter, path]


def remove_leftovers() -> None:
    """Remove the scripts that a power cut, or the kill of a whole service, has left."""
    for path in list(_folder().glob("*/*")):  # a folder is locked before it has a file
        with contextlib.suppress(OSError), _locked(path.parent):
            _remove(path.parent)


def _as_unix_text(script: bytes) -> bytes:
    """Return a script without the byte order mark and line ends that another system's editor gave it."""
    if script.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        with contextlib.suppress(UnicodeError):
            script = script.decode("utf-16").encode()
    script = script.removeprefix(codecs.BOM_UTF8)
    if b"\0" in script:  # a binary, or a script with an archive at its end
        return script
    if b"\n" not in script:
        return script.replace(b"\r", b"\n")
    # A few CRLFs among plain lines are data, as in a request that a here-document holds.
    is_crlf = script.partition(b"\n")[0].endswith(b"\r") or 2 * script.count(b"\r\n") >= script.count(b"\n")
    return script.replace(b"\r\n", b"\n") if is_crlf else script


def _interpreter(script: bytes) -> list[str]:
    """Return the interpreter and its one argument, as Linux reads a `#!` line. A binary has none."""
    line = script[:4096].partition(b"\n")[0]
    if b"\0" in line or line.startswith(b"\x7fELF"):
        return []
    words = line[2:].strip().split(None, 1) if line.startswith(b"#!") else []
    return list(map(os.fsdecode, words)) or ["/bin/sh"]


def _in_home(script: bytes, name: str, cleanup: contextlib.ExitStack) -> str:
    """Write the script to a private folder in the home, which no peer serves."""
    folder = home.make_private(_folder() / os.urandom(8).hex())
    cleanup.callback(_remove, folder)
    cleanup.enter_context(_locked(folder))
    source, sink = os.pipe()
    cleanup.callback(os.close, sink)
    with open(source, "rb") as lifeline:
        quiet, remover = subprocess.DEVNULL, ["/bin/sh", "-c", _REMOVER, "p2pmr-remover", str(folder)]
        subprocess.call(remover, stdin=lifeline, stdout=quiet, stderr=quiet, cwd="/", start_new_session=True)
    with open(os.open(folder / name, os.O_WRONLY | os.O_CREAT, 0o700), "wb") as file:
        file.write(script)
    return os.fspath(folder / name)


def _in_memory(script: bytes, cleanup: contextlib.ExitStack) -> str:
    """Return the path of a file in memory that holds the script, or "" if the system has no such files."""
    import ctypes

    create = getattr(ctypes.CDLL(None), "memfd_create", None)  # conda's builds of `os` lack it
    if not create or (descriptor := create(b"script", _CLOSE_ON_EXEC)) < 0:
        return ""
    with open(descriptor, "wb") as file:
        file.write(script)
        # The kernel runs no file that is open for writing.
        reading = os.open(f"/proc/self/fd/{file.fileno()}", os.O_RDONLY)
    cleanup.callback(os.close, reading)
    return f"/proc/{os.getpid()}/fd/{reading}"


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def _remove(folder: Path) -> None:
    import shutil  # slow to import

    shutil.rmtree(folder, ignore_errors=True)


def _folder() -> Path:
    return home.folder() / "scripts"
