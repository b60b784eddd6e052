"""Tells which of a peer's files other peers see too, and gives those one identity for all."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from p2pmr.errors import BadInput
from p2pmr.files.access import Access
from p2pmr.files.file import File
from p2pmr.files.shared.folders import DECLARED, UNNAMED, Folder, Places, Sharers
from p2pmr.files.shared.mounts import Mounts


class Shared(NamedTuple):
    """A folder of this peer that other peers serve too."""

    outermost: bytes
    """The place of the largest served folder around it."""
    inside: bytes
    """Its path from there."""
    nearest: tuple[str, ...]
    """The peers whose served folder lies nearest around it."""
    their_root: bytes
    """This peer's path to that folder, if it is a data directory of theirs and not of this peer."""


class Identities:
    """Identifies the files of `peer`. `own` is the group of `sharers` that the peer is in."""

    def __init__(self, access: Access, peer: str, own: Sharers, sharers: Sequence[Sharers]) -> None:
        self._access, self._peer, self._own, self._sharers = access, peer, own, sharers
        self._folders: dict[bytes, Shared | None] = {}

    def of(self, files: Sequence[File]) -> Iterator[tuple[bytes | None, File]]:
        """Yield each file with its identity, or with None if no other peer sees it."""
        links: Counter[object] = Counter()
        for file in files:
            identity: tuple[object, ...]
            if not self._own.folders:
                identity = (file.real,) if file.size is None else (file.device, file.inode)
            elif (shared := self.shared(file)) is None:
                yield None, file
                continue
            elif shared.outermost.startswith(DECLARED):  # its inodes may differ from host to host
                identity = shared.outermost, shared.inside, os.path.basename(file.real)
            else:  # an inode follows a file through a rename
                identity = shared.outermost, file.inode
            links[identity] += 1
            yield digest((identity, links[identity])), file

    def shared(self, file: File) -> Shared | None:
        if file.size is None:  # the kernel makes it up for each reader
            return None
        path = file.real if file.real + b"/" in self._mounts.points else os.path.dirname(file.real)
        if path not in self._folders:
            self._folders[path] = self._look_up(path.rstrip(b"/") + b"/")
        return self._folders[path]

    def view(self, patterns: Sequence[str], files: Sequence[File]) -> bytes:
        """Return a digest that is equal among peers whose listings of shared files differ only with time."""
        if not self._own.folders:
            return b""
        is_absolute = any(pattern.startswith("/") for pattern in patterns)
        folders = [
            (self._spelling(path), b"" if folder.is_root and not is_absolute else path)
            for path, folder in self.served.items()
            if self.has_others(folder)
        ]
        ways = {os.path.dirname(file.path) for file in files if self.shared(file)}
        reached = {self._spelling(os.path.realpath(way)) for way in ways}
        roots = self._access.roots if is_absolute else ()
        return digest((sorted(folders), sorted(reached), roots, os.geteuid(), sorted(os.getgroups())))

    def has_others(self, folder: Folder) -> bool:
        """Say whether another peer serves this folder, or one around it."""
        return any(peers.keys() - {self._peer} for _, _, peers in self._places.around(folder.place))

    def rivals(self, folder: Folder) -> list[str]:
        """Return the peers that may have this folder at another path: both were declared with no name."""
        if not folder.alias.startswith(UNNAMED):
            return []
        sharing = self._servers(folder)
        return [
            name
            for group in self._sharers
            if any(
                self._peer not in self._servers(each)
                for each in group.folders
                if each.alias.startswith(UNNAMED)
            )
            for name in group.names.split()
            if name not in sharing
        ]

    def _servers(self, folder: Folder) -> set[str]:
        return {name for _, _, peers in self._places.around(folder.place) for name in peers}

    @cached_property
    def served(self) -> dict[bytes, Folder]:
        served = self._mounts.served(self._access.tops, self._access.shared)
        if any(folder.is_root and folder not in self._own.folders for folder in served.values()):
            raise BadInput("a data directory was mounted or moved a moment ago; ask again")
        return served

    def _look_up(self, path: bytes) -> Shared | None:
        folder = self._mounts.folder(path)
        if not self.has_others(folder):
            return None
        around = self._places.around(folder.place)
        distance = around[0][0]
        nearest = {
            name: is_root for far, _, some in around if far == distance for name, is_root in some.items()
        }
        roots = [name for name, is_root in nearest.items() if is_root]
        their_root = path[: len(path) - distance] if roots and self._peer not in roots else b""
        place = self._spelling(path)
        outermost = min((outer for _, outer, _ in around if place.startswith(outer)), key=len)
        return Shared(outermost, place[len(outermost) :], tuple(sorted(roots or nearest)), their_root)

    def _spelling(self, path: bytes) -> bytes:
        return self._places.spellings(self._mounts.folder(path).place)[0]

    @cached_property
    def _mounts(self) -> Mounts:
        return Mounts.here(self._peer)

    @cached_property
    def _places(self) -> Places:
        return Places(self._sharers)


def digest(item: object) -> bytes:
    return hashlib.blake2b(ascii(item).encode(), digest_size=16).digest()
