"""Lists the places to which a log's rotation may have moved it. Each `Disk` has a `Search` of its own."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, BinaryIO, NamedTuple

from p2pmr.files import compression
from p2pmr.files.access import Stamp, stamp_of
from p2pmr.files.file import File

_NEARBY_FOLDERS = 200
_LARGEST_FAMILY = 400
_ROTATION_MARKS = re.compile(r"[\d._-]|(?<=[._-])(?:old|bak|backup|prev|rotated)$")

Lister = Callable[[str], list[dict[str, Any]]]
"""The `ls` of a `Disk`."""


class Place(NamedTuple):
    """Where the bytes of a listed file are now."""

    stream: BinaryIO
    real: str
    status: os.stat_result
    is_unpacked: bool = False
    """`real` is compressed, and `stream` is a temporary file."""


def family(path: str) -> str:
    """Return a log's name without numbers, dates or compression, which all its rotations share."""
    return _ROTATION_MARKS.sub("", compression.without_suffix(os.path.basename(path)))


class Names(NamedTuple):
    """The files and folders in one folder."""

    stamp: Stamp
    by_inode: dict[int, str]
    by_family: dict[str, list[str]]
    folders: list[str]


class Search:
    """Looks for rotated files. It keeps its listings, since a thousand logs may be rotated at once."""

    def __init__(self) -> None:
        self._folders: dict[str, Names] = {}
        self.unpacked: tuple[File, Place] | None = None
        """The last file that was found in a compressed copy."""

    def names(self, ls: Lister, folder: str) -> Names:
        names, stamp = self._folders.get(folder), stamp_of(folder)
        if names is None or stamp is None or stamp != names.stamp:
            self._folders[folder] = names = Names(stamp, {}, {}, [])
            with suppress(OSError):
                for entry in ls(folder):
                    if entry["type"] == "directory":
                        names.folders.append(entry["destination"])
                    elif entry["type"] == "file":
                        names.by_inode[entry["inode"]] = entry["destination"]
                        names.by_family.setdefault(family(entry["name"]), []).append(entry["destination"])
        return names

    def last_seen(self, file: File) -> str | None:
        """Return the path that the file's inode had when its folder was last listed."""
        names = self._folders.get(os.path.dirname(os.fsdecode(file.real)))
        return names.by_inode.get(file.inode) if names else None

    def candidates(self, ls: Lister, file: File) -> Iterator[str]:
        """Yield the paths that may hold the file: in its folder, then below, above and beside that."""
        real = os.fsdecode(file.real)
        for folder in islice(self._nearby(ls, os.path.dirname(real)), _NEARBY_FOLDERS):
            names = self.names(ls, folder)
            if file.inode in names.by_inode:
                yield names.by_inode[file.inode]
            relatives = names.by_family.get(family(real), [])
            if len(relatives) > _LARGEST_FAMILY:  # such as part-00000, part-00001 and so on
                relatives = [path for path in relatives if os.path.basename(real) in path]
            yield from sorted(relatives, key=len)

    def _nearby(self, ls: Lister, folder: str) -> Iterator[str]:
        yield folder
        yield from self.names(ls, folder).folders
        yield (above := os.path.dirname(folder))
        yield from (beside for beside in self.names(ls, above).folders if beside != folder)
