"""Changes what is under one folder, and nothing else: no path leads out of it, by `..` or by a link."""

import contextlib
import errno
import os
import stat
import time
import unicodedata
from collections.abc import Callable, Iterator
from functools import partial
from typing import BinaryIO, Self

TOP = b"."
"""The path of the folder itself."""
LARGE_BYTES = 1 << 20
"""A file of this size is worth asking about free space, and waiting for the disk."""
TIDY_SECONDS = 0.5

_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY
_OWN_FILES = "/proc/self/fd"

Spellings = dict[str, bytes]
"""The first path that was reserved, by its form without case."""


def is_inside(path: bytes) -> bool:
    """Return whether the path is relative, and made of plain names."""
    return b"\0" not in path and {b"", b".", b".."}.isdisjoint(path.split(b"/"))


class Tree:
    """A folder, which need not exist yet. Paths are relative to it. Its methods raise OSError.

    If its `with` block fails, the folders that it made are removed again where they are empty.
    """

    def __init__(self, top: bytes, spellings: Spellings | None = None) -> None:
        """Trees that write to one folder together share their `spellings`."""
        self._top, self._spellings = top, {} if spellings is None else spellings
        self._open: dict[bytes, int] = {}
        """The descriptors of the top, and of the folder that was last used."""
        self._made_above: list[bytes] = []
        self._made: dict[bytes, None] = {}
        self._has_nameless_files = hasattr(os, "O_TMPFILE") and os.path.isdir(_OWN_FILES)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self.close(tidy=failure is not None)
        if failure:
            self._remove_after_others()

    def _remove_after_others(self) -> None:
        """Remove the folders above the top once peers that share the disk have taken theirs out of them."""
        deadline = time.monotonic() + TIDY_SECONDS
        for path in reversed(self._made_above):
            while os.path.isdir(path) and time.monotonic() < deadline:
                if any(files for _, _, files in os.walk(path)):
                    return
                time.sleep(0.02)
                with contextlib.suppress(OSError):
                    os.rmdir(path)

    def close(self, tidy: bool) -> None:
        """With `tidy`, remove the folders that it made, where they are empty."""
        for path in reversed(self._made) if tidy else ():
            with contextlib.suppress(OSError):
                folder, name = self._locate(path)
                os.rmdir(name, dir_fd=folder)
        for path in reversed(self._made_above) if tidy else ():
            with contextlib.suppress(OSError):
                os.rmdir(path)
        while self._open:
            os.close(self._open.popitem()[1])

    def status(self, path: bytes) -> os.stat_result | None:
        """Return the status of what is at the path, which may be a link, or None if nothing is."""
        try:
            folder, name = self._locate(path)
            return os.lstat(name, dir_fd=folder)
        except FileNotFoundError:
            return None

    def reserve(self, path: bytes) -> None:
        """Raise if the disk takes the path for another that was reserved, as a Mac's does `a` for `A`."""
        caseless = unicodedata.normalize("NFD", os.fsdecode(path)).casefold()
        if (first := self._spellings.setdefault(caseless, path)) == path:
            return
        one, other = self.status(first), self.status(path)
        if (
            one
            and other
            and os.path.samestat(one, other)
            and (one.st_nlink == 1 or stat.S_ISDIR(one.st_mode))
        ):
            raise OSError(errno.EINVAL, f"this disk does not tell its name from {os.fsdecode(first)}")

    def leads_to_folder(self, path: bytes) -> bool:
        return os.path.isdir(os.path.join(self._top, path))

    def read_link(self, path: bytes) -> bytes:
        folder, name = self._locate(path)
        return os.readlink(name, dir_fd=folder)

    def open(self, path: bytes) -> int:
        """Return a descriptor for reading a file or a folder."""
        folder, name = self._locate(path)
        return os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)

    def set_mode(self, path: bytes, mode: int) -> None:
        file = self.open(path)
        try:
            os.fchmod(file, mode)
        finally:
            os.close(file)

    def make_top(self, mode: int = 0o777) -> None:
        """Make the folder itself and those above it, where they are not there."""
        absent, path = [], self._top.rstrip(b"/")
        while path and not os.path.lexists(path):
            absent.append(path)
            path = os.path.dirname(path)
        for path in reversed(absent):
            with contextlib.suppress(FileExistsError):
                os.mkdir(path, mode if path == absent[0] else 0o777)
                self._made_above.append(path)

    def make_folder(self, path: bytes, mode: int = 0o777) -> None:
        folder, name = self._locate(path)
        with contextlib.suppress(FileExistsError):  # a peer that shares the disk was first
            os.mkdir(name, mode, dir_fd=folder)
            self._made[path] = None

    def keep(self, path: bytes) -> None:
        """Leave a folder in place even if it stays empty."""
        self._made.pop(path, None)

    def make_link(self, path: bytes, target: bytes) -> None:
        folder, name = self._locate(path)
        _put(folder, name, lambda at: os.symlink(target, at, dir_fd=folder))

    @contextlib.contextmanager
    def writing(
        self, path: bytes, mode: int, size: int, old: os.stat_result | None = None, replace: bool = True
    ) -> Iterator[BinaryIO]:
        """Yield a file that appears at the path, whole, if the block succeeds. It gets the owner of `old`.

        Until then only its owner can read it. On Linux it has no name, so not even a kill leaves it behind.
        Without `replace`, whatever is at the path stays, and FileExistsError is raised.
        """
        folder, name = self._locate(path)
        if (
            size >= LARGE_BYTES
            and (disk := os.statvfs(folder)).f_blocks
            and size > disk.f_bfree * disk.f_frsize
        ):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        with contextlib.ExitStack() as cleanup:
            descriptor, draft = self._open_nameless(folder), None
            if descriptor is None:
                cleanup.callback(_remove, folder, draft := _draft_name())
                descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
            file = cleanup.enter_context(open(descriptor, "wb", 1 << 16))
            yield file
            file.flush()
            if old and stat.S_ISREG(old.st_mode):
                for owner in ((-1, old.st_gid), (old.st_uid, -1)):
                    with contextlib.suppress(OSError):  # only root can give a file away
                        os.fchown(descriptor, *owner)
            if draft or size >= LARGE_BYTES:  # a network disk reports a failed write only now
                os.fsync(descriptor)
            os.fchmod(descriptor, mode)
            if draft:
                if not replace and self.status(path):  # such a disk may have no hard links either
                    raise OSError(errno.EEXIST, os.strerror(errno.EEXIST))
                os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
            else:
                link = partial(os.link, f"{_OWN_FILES}/{descriptor}", dst_dir_fd=folder)
                _put(folder, name, link) if replace else link(name)

    def _open_nameless(self, folder: int) -> int | None:
        """Return a new file with no name on the folder's disk, or None if that cannot hold one."""
        try:
            flags = os.O_WRONLY | os.O_TMPFILE if self._has_nameless_files else None
            return None if flags is None else os.open(TOP, flags, 0o600, dir_fd=folder)
        except OSError as error:
            if error.errno in (errno.EOPNOTSUPP, errno.EISDIR):
                return None
            raise

    def _locate(self, path: bytes) -> tuple[int, bytes]:
        """Return a descriptor of the path's folder, which is reached through no link, and the last name."""
        if path != TOP and not is_inside(path):
            raise OSError(errno.EINVAL, "the name leads outside the destination")
        if b"" not in self._open:
            self._open[b""] = os.open(self._top, _FOLDER)
        above, _, name = path.rpartition(b"/")
        if above not in self._open:
            folder = os.dup(self._open[b""])
            for part in above.split(b"/"):
                try:
                    inner = os.open(part, _FOLDER | os.O_NOFOLLOW, dir_fd=folder)
                finally:
                    os.close(folder)
                folder = inner
            for last in self._open.keys() - {b""}:
                os.close(self._open.pop(last))
            self._open[above] = folder
        return self._open[above], name


def _put(folder: int, name: bytes, make: Callable[[bytes], None]) -> None:
    """Have `make` create something at the name, in one step even if it replaces a file."""
    try:
        make(name)
    except FileExistsError:
        draft = _draft_name()
        try:
            make(draft)
            os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            _remove(folder, draft)


def _draft_name() -> bytes:
    return b".p2pmr-" + os.urandom(8).hex().encode()


def _remove(folder: int, name: bytes) -> None:
    with contextlib.suppress(OSError):
        os.unlink(name, dir_fd=folder)
