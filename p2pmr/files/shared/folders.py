"""Tells which peers serve the same folders, on proof only.

A *place* names a folder in the same way on every peer that sees it: its file system, then its path inside
that, with a slash at the end. A local file system is named by the kernel's boot and its device, so cloned
machines and containers differ. NFS and Lustre are named by their server.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import Struct

DECLARED = b"declared:"
UNNAMED = DECLARED + b"/"
"""A folder that was declared with no name is known by its path."""


class Folder(Struct, frozen=True, gc=False, array_like=True):
    """A data directory, a mount inside one, or a folder that was declared shared."""

    place: bytes
    is_root: bool = False
    alias: bytes = b""
    """Another place that means this folder: its declared name, or one under the NFS server's full name."""


class Sharers(Struct, frozen=True, gc=False, array_like=True):
    """Peers that serve equal folders. With no folders, they are a local pool and share the whole disk."""

    names: str
    """Joined by spaces, since every request of the query carries them."""
    folders: tuple[Folder, ...] = ()


class Places:
    """An index of the folders that some peers serve."""

    def __init__(self, groups: Sequence[Sharers]) -> None:
        self._aliases: dict[bytes, set[bytes]] = {}
        for folder in (folder for group in groups for folder in group.folders if folder.alias):
            self._aliases.setdefault(folder.place, set()).add(folder.alias)
        self._servers: dict[bytes, dict[str, bool]] = {}
        for group in groups:
            for folder in group.folders:
                for place in self.spellings(folder.place):
                    servers = self._servers.setdefault(place, {})
                    servers |= {
                        name: folder.is_root or servers.get(name, False) for name in group.names.split()
                    }

    def spellings(self, place: bytes) -> list[bytes]:
        """Return all the places that mean this folder. The first is the same on every peer."""
        others = (
            alias + place[len(outer) :]
            for outer in _outwards(place)
            for alias in self._aliases.get(outer, ())
        )
        return [*sorted(others), place]

    def around(self, place: bytes) -> list[tuple[int, bytes, Mapping[str, bool]]]:
        """Return the served folders that hold this one, nearest first.

        Each comes as its distance, its place, and its peers with whether it is a data directory of theirs.
        """
        found = (
            (len(spelling) - len(outer), outer, self._servers[outer])
            for spelling in self.spellings(place)
            for outer in _outwards(spelling)
            if outer in self._servers
        )
        return sorted(found, key=lambda each: each[0])


def sharers_among(peers: Iterable[tuple[str, tuple[Folder, ...]]]) -> tuple[Sharers, ...]:
    """Return those of the peers that have a folder in common with another, or that declared one."""
    names = defaultdict(list)
    for name, folders in peers:
        if folders:
            names[folders].append(name)
    groups = [Sharers(" ".join(some), folders) for folders, some in names.items()]
    places, sharing = Places(groups), set[str]()
    for folder in {folder for folders in names for folder in folders}:
        servers = {name for _, _, some in places.around(folder.place) for name in some}
        if len(servers) > 1 or folder.alias.startswith(DECLARED):
            sharing |= servers
    return tuple(group for group in groups if names[group.folders][0] in sharing)


def _outwards(place: bytes) -> Iterator[bytes]:
    """Yield the place, and then each folder above it."""
    end = len(place)
    while (end := place.rfind(b"/", 0, end)) >= 0:
        yield place[: end + 1]
