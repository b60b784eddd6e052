"""Recognising what no peer serves: p2pmr homes, job stores, bundles and keys.

A peer's own home is known by its place. All else is known by its content, since it may have any name.
"""

import os
import re
from contextlib import suppress
from functools import cached_property

from p2pmr.common import home

SEARCHED_BYTES = 1 << 16
"""How far into a file a bundle is looked for."""
HOLDS_KEY = "a p2pmr bundle or a private key, which no peer serves"

_BEGIN = b"-----BEGIN PRIVATE KEY-----"
# Every P-256 key in PKCS #8, the one kind that p2pmr makes, starts with these characters.
_KEY = re.compile(_BEGIN + rb".{0,200}?MIGHAgEAMBMGByqGSM49AgEGCCqGSM49AwEH", re.DOTALL)
_KEY_FILE = re.compile(rb'\A\W{0,9}(?:-----BEGIN |\{"format": )|credentials\]|p2pmr bundle')
_RECORD_FOLDERS = ("credentials", "peers", "installed", "enrolled", "renewed", "revoked", "hosts")
_RECORD = re.compile(rb'\{"format": \d+[,}]')
_MEMORY = re.compile(r"/(environ|mem|kcore|\d+/cmdline)\Z")


def holds_key(head: bytes) -> bool:
    """Say whether `head` starts a bundle or a key file. A log that only quotes a key is neither."""
    if b"Y" not in head or b"V" not in head:  # looking for one byte is many times faster
        return False
    head = head.replace(b"\0", b"")  # as it may have been saved in UTF-16
    return _BEGIN in head and bool(_KEY.search(head) and _KEY_FILE.search(head))


class Guard:
    """Says why a path is private, or "" if it is not. Paths have every link resolved."""

    def __init__(self) -> None:
        self._folders: dict[str, str] = {}

    def of_folder(self, folder: str) -> str:
        if folder not in self._folders:
            above = os.path.dirname(folder)
            self._folders[folder] = (above != folder and self.of_folder(above)) or self._judged(folder)
        return self._folders[folder]

    def of_file(self, path: str, descriptor: int, status: os.stat_result) -> str:
        """Return why an open file in a public folder is private, or ""."""
        if status.st_nlink > 1 and (status.st_dev, status.st_ino) in self._linked_from_home:
            return "a file of a p2pmr home, which no peer serves"
        if _MEMORY.search(path) and not os.fstatvfs(descriptor).f_blocks:
            return "the memory of a process, which no peer serves"
        return ""

    def _judged(self, folder: str) -> str:
        if _identity(folder) in self._own or _looks_like_home(folder):
            return "part of a p2pmr home, which no peer serves"
        return "part of a job store, which no peer serves" if _is_store(folder) else ""

    @cached_property
    def _own(self) -> set[tuple[int, int] | None]:
        """This process's home, and the folders in it, which may be links to another disk."""
        paths = [os.fspath(home.folder())]
        with suppress(OSError):
            paths += [os.path.join(paths[0], name) for name in os.listdir(paths[0])]
        return set(map(_identity, paths)) - {None}

    @cached_property
    def _linked_from_home(self) -> set[tuple[int, int] | None]:
        walk = os.walk(home.folder())
        return {_identity(os.path.join(folder, name)) for folder, _, names in walk for name in names}


def _identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _is_store(folder: str) -> bool:
    """Say whether a folder is a job store. Its mode tells it from another program's database."""
    return os.access(f"{folder}/jobs.sqlite", os.F_OK) and (
        not os.stat(folder).st_mode & 0o077 or os.path.isdir(f"{folder}/scratch")
    )


def _looks_like_home(folder: str) -> bool:
    inner = (f"{folder}/{name}" for name in _RECORD_FOLDERS)
    return _is_store(f"{folder}/jobs") or any(
        os.access(path, os.R_OK) and _has_record(path) for path in inner
    )


def _has_record(folder: str) -> bool:
    with suppress(OSError):
        for name in [name for name in os.listdir(folder) if name.endswith(".json")][:8]:
            with open(os.open(f"{folder}/{name}", os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
                if _RECORD.match(file.read(20) or b""):
                    return True
    return False
