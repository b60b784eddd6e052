"""Divides files among readers. It is pure, so readers of one listing agree without talking."""

import heapq
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from p2pmr.files.file import File

# Weights are in bytes of plain text.
_OPENING_WEIGHT = 4096
_COMPRESSION_RATIO = 5


class Split(NamedTuple):
    """The lines of `file` that begin at a byte in [start, end). With no `end`, all of the rest."""

    file: File
    start: int = 0
    end: int | None = None


def share_out(files: Sequence[File], count: int, *, cut: bool) -> list[list[Split]]:
    """Return `count` shares of about equal work, in order of path. Without `cut`, files stay whole."""
    shares: list[list[Split]] = [[] for _ in range(count)]
    whole: list[File] = []
    rest: list[File] = []
    for file in files:
        (rest if cut and can_cut(file) else whole).append(file)
    loads = [(0, reader) for reader in range(count)]
    for file in sorted(whole, key=weight, reverse=True):
        load, reader = loads[0]
        heapq.heapreplace(loads, (load + weight(file), reader))
        shares[reader].append(Split(file))

    # The files that can be cut then fill every reader up to the same load.
    level = _level([load for load, _ in loads], sum(map(weight, rest)))
    rooms = ((reader, level - load) for load, reader in sorted(loads))
    room = 0
    for file in rest:
        start, size = file.start, file.size or 0
        while start < size:
            while room <= 0:
                reader, room = next(rooms)
            end = min(size, start + room)
            shares[reader].append(Split(file, start, end))
            room -= end - start
            start = end
        room -= _OPENING_WEIGHT
    return [sorted(share, key=attrgetter("file.path")) for share in shares]


def can_cut(file: File) -> bool:
    return (file.size or 0) > file.start and not file.compression


def weight(file: File) -> int:
    return _OPENING_WEIGHT + ((file.size or 0) - file.start) * (_COMPRESSION_RATIO if file.compression else 1)


def _level(loads: list[int], amount: int) -> int:
    """Return the load up to which readers must be filled to take `amount` more between them."""
    levels = []
    for readers, load in enumerate(sorted(loads), 1):
        amount += load
        levels.append(-(-amount // readers))
    return min(levels)
