"""The local disk as a read-only filesystem that shows only what an `Access` allows.

A path is resolved first, and nothing is done with it unless the result lies in a root. It is then
reached one name at a time without following links, so a link swapped in meanwhile leads nowhere.
"""

import errno
import io
import os
import stat
from collections.abc import Callable
from typing import Any, TypeVar

from p2pmr.files.access import Access, Outside, Private
from p2pmr.files.private import Guard
from p2pmr.files.search import Search

T = TypeVar("T")

# Without O_NONBLOCK, opening a FIFO waits for a writer.
_READ = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY | os.O_NOFOLLOW
_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "directory"}
_PASS_THROUGH = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY


class Disk:
    """Looks up, lists and opens absolute paths.

    An entry has a `name`, an `inode`, a `destination`, which is its path with every link resolved, and a
    `type`: file, directory, other, or for a link, outside, broken or unknown.
    """

    takes_urls = False

    def __init__(self, access: Access, *, is_served: bool = True) -> None:
        """With `is_served`, the disk is read for remote callers, and withholds what is private."""
        self.is_served = is_served
        self.search = Search()
        self._guard = Guard() if is_served else None
        self._anywhere = access.anywhere
        self._roots = [os.path.join(os.path.realpath(os.fsdecode(root)), "") for root in access.roots]

    def info(self, path: str) -> dict[str, Any]:
        real = os.path.realpath(path)
        try:
            status = self._reach(real, os.lstat)
        except (FileNotFoundError, NotADirectoryError):
            folder, name = os.path.split(path)
            if os.path.islink(path) and self._reach(os.path.join(os.path.realpath(folder), name), os.lstat):
                return _entry(path, path, "broken")
            raise
        return _entry(path, real, _KINDS.get(stat.S_IFMT(status.st_mode), "other"), status.st_ino)

    def ls(self, path: str) -> list[dict[str, Any]]:
        real = os.path.realpath(path)
        prefix = os.path.join(real, "")
        entries = []
        folder = self._reach(real, os.open, _READ | os.O_DIRECTORY)
        try:
            self._check_public(real)
            for child in list(os.scandir(folder)):
                name = prefix + child.name
                if child.is_symlink():
                    entries.append(self._behind_link(name))
                else:
                    kind = "file" if child.is_file() else "directory" if child.is_dir() else "other"
                    entries.append(_entry(name, name, kind, child.inode()))
        finally:
            os.close(folder)
        return entries

    def open(self, path: str) -> Any:
        """Open the `destination` of a regular file as a binary stream."""
        return io.FileIO(self.open_descriptor(path)[0])

    def open_descriptor(self, path: str, *, is_listed: bool = False) -> tuple[int, os.stat_result]:
        """Open the `destination` of a regular file, and return its descriptor and its status.

        The folder of a file that `is_listed` is not judged again. The caller must give out only listed bytes.
        """
        descriptor = self._reach(path, os.open, _READ, check_folder=not is_listed)
        try:
            if not stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
                raise OSError(errno.EINVAL, "not a regular file")
            if self._guard and (why := self._guard.of_file(path, descriptor, status)):
                raise Private(why)
        except OSError:
            os.close(descriptor)
            raise
        return descriptor, status

    def _behind_link(self, path: str) -> dict[str, Any]:
        try:
            return self.info(path)
        except Outside:
            return _entry(path, path, "outside")
        except (FileNotFoundError, NotADirectoryError):  # it was removed just now
            return _entry(path, path, "broken")
        except OSError:  # looking it up again gives the reason
            return _entry(path, path, "unknown")

    def _check_public(self, folder: str) -> None:
        if self._guard and (why := self._guard.of_folder(folder)):
            raise Private(why)

    def _root_of(self, real: str) -> str:
        for root in self._roots:
            if (real + "/").startswith(root) and "/../" not in real + "/":
                return root
        raise Outside

    def _reach(self, real: str, call: Callable[..., T], *arguments: int, check_folder: bool = True) -> T:
        """Apply `call` to the last name of `real`, from a folder that was reached through no link."""
        root = "" if self._anywhere else self._root_of(real)
        if check_folder:
            self._check_public(real.rpartition("/")[0] or "/")
        if not root:
            return call(real, *arguments)
        *folders, name = real[len(root) :].split("/")
        if not folders:
            return call(root + name, *arguments)
        parent = os.open(root + folders[0], _PASS_THROUGH | os.O_NOFOLLOW)
        try:
            for folder in folders[1:]:
                parent, above = os.open(folder, _PASS_THROUGH | os.O_NOFOLLOW, dir_fd=parent), parent
                os.close(above)
            return call(name or ".", *arguments, dir_fd=parent)
        finally:
            os.close(parent)


def _entry(name: str, real: str, kind: str, inode: int = 0) -> dict[str, Any]:
    return {"name": name, "destination": real, "type": kind, "inode": inode}
