"""Finds the place of a folder on this host, from the kernel's table of mounts."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from p2pmr.common.system import boot_id
from p2pmr.files.shared.folders import DECLARED, Folder

Declared = Sequence[tuple[bytes, bytes]]
"""The name and the path of each --shared-dir."""

_KERNEL_TYPES = re.compile(
    rb"proc|cgroup2?|dev(pts|tmpfs)|(sys|ns|auto|debug|trace|security|config)fs|mqueue|bpf"
)
_LOOPBACK = re.compile(rb"127\.|\[?::1\b|localhost|0@lo")


class _Mount(NamedTuple):
    id: bytes
    point: bytes
    place: bytes
    alias: bytes
    is_kernel: bool


class Mounts:
    """The mounts that a process sees, from the text of its `mountinfo`."""

    def __init__(self, mountinfo: bytes, boot: bytes) -> None:
        self._boot = boot
        self._children: defaultdict[bytes, list[_Mount]] = defaultdict(list)
        rows = [line.split(b" ") for line in mountinfo.split(b"\n") if line]
        known = {row[0] for row in rows}
        for row in rows:
            parent = row[1] if row[1] in known and row[1] != row[0] else b""
            self._children[parent].append(_mount(row, boot))
        self.points = {mount.point for mounts in self._children.values() for mount in mounts}

    @staticmethod
    def here(peer: str) -> "Mounts":
        # With no name for the boot nothing can be proved, so this peer's folders are like no other's.
        boot = (boot_id() or peer.encode().hex()).encode()
        try:
            with open("/proc/self/mountinfo", "rb") as mounts:
                return _parsed(mounts.read(), boot)
        except OSError:
            return Mounts(b"", boot)

    def folder(self, real: bytes, is_root: bool = False) -> Folder:
        """Return the folder at a resolved path."""
        path = _slashed(real)
        if (mount := self._holding(path)) is None:  # as in a chroot, or on macOS
            top = os.stat("/")
            return Folder(b"%s:%d#%d%s" % (self._boot, top.st_dev, top.st_ino, path), is_root)
        rest = path[len(mount.point) :]
        return Folder(mount.place + rest, is_root, mount.alias and mount.alias + rest)

    def served(self, data_dirs: Sequence[bytes], declared: Declared) -> dict[bytes, Folder]:
        """Return the folders that a peer serves, by their resolved paths."""
        roots = [_slashed(os.path.realpath(root)) for root in data_dirs]
        inner = [point for point in sorted(self.points) if point.startswith(tuple(roots))]
        folders = {
            path: self.folder(path, path in roots)
            for path in [*roots, *inner]
            if not ((mount := self._holding(path)) and mount.is_kernel)
        }
        for name, shared in declared:
            top = _slashed(os.path.realpath(shared))
            within = [path for path in (top, *roots, *inner) if path.startswith(top)]
            for path in (path for path in within if path.startswith(tuple(roots))):
                alias = DECLARED + _slashed(name) + path[len(top) :]
                folders[path] = Folder(self.folder(path).place, path in roots, alias)
        return folders

    def _holding(self, path: bytes) -> _Mount | None:
        """Follow the path down the tree of mounts, so that one which another covers is not found."""
        mount, below = None, self._children[b""]
        while crossed := [each for each in below if path.startswith(each.point)]:
            mount = min(crossed, key=lambda each: len(each.point))
            below = self._children[mount.id]
        return mount


def served(peer: str, data_dirs: Sequence[bytes], declared: Declared) -> tuple[Folder, ...]:
    """Return what a peer tells the pool about its folders."""
    for root in data_dirs:  # an automounter mounts a folder, and keeps it mounted, while it is looked into
        os.path.isdir(root + b"/.")
    return tuple(Mounts.here(peer).served(data_dirs, declared).values()) if data_dirs else ()


_parsed = lru_cache(1)(Mounts)
"""Every map that reads files asks for the mounts, which seldom change."""


def _mount(row: list[bytes], boot: bytes) -> _Mount:
    root, point = (_slashed(_unescaped(path)) for path in row[3:5])
    kind, source, options = row[row.index(b"-", 6) + 1 :][:3]
    server, _, export = _unescaped(source).partition(b":/")
    place, alias = b"%s:%s%s" % (boot, row[2], root), b""
    if kind in (b"nfs", b"nfs4", b"lustre"):
        # The source of an NFS mount already ends in the mount's root.
        path = _slashed(b"/" + export) + (root[1:] if kind == b"lustre" else b"")
        address = found[1] if (found := re.search(rb"(?:^|,)addr=([^,]+)", options)) else server
        if not _LOOPBACK.match(address):  # a tunnel's end looks the same on every host
            place = b"net:" + address + path
            # One server may have several addresses. A short name may mean another server at each site.
            alias = b"net:" + server + path if server != address and b"." in server else b""
    return _Mount(row[0], point, place, alias, bool(_KERNEL_TYPES.fullmatch(kind)))


def _unescaped(field: bytes) -> bytes:
    return re.sub(rb"\\([0-3][0-7]{2})", lambda escape: bytes([int(escape[1], 8)]), field)


def _slashed(path: bytes) -> bytes:
    return path.rstrip(b"/") + b"/"
