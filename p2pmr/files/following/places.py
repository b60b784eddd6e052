"""How far each log was read, in a form from which another process can go on.

A place comes back from the caller, so it counts only for a file that is open already and still has its bytes.
"""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, NamedTuple

import msgspec

from p2pmr.files import compression, private, text
from p2pmr.files.following.tail import Tail
from p2pmr.files.rotated.rotation import END_BYTES

_Offset = Annotated[int, msgspec.Meta(ge=0, le=1 << 62)]


class Place(NamedTuple):
    inode: int
    offset: _Offset
    checksum: int | None = None
    """Of the first and the last bytes that were read. None for a copy or another file that is passed over."""
    start: _Offset = 0
    head_bytes: Annotated[int, msgspec.Meta(ge=0, le=END_BYTES)] = 0
    unended_bytes: Annotated[int, msgspec.Meta(ge=0, le=text.MAX_LINE_BYTES)] = 0


Places = dict[str, Place]
"""By a key that stands for the file on one peer."""


def places_of(tails: Iterable[Tail]) -> Places:
    places = {}
    for tail in tails:
        mark, status = tail.mark, tail.status()
        if tail.is_silent or (tail.seen[0] and not mark.offset):
            place = Place(status.st_ino, status.st_size)
        else:
            checksum = zlib.crc32(mark.head + mark.last)
            place = Place(
                status.st_ino, mark.offset, checksum, mark.start, len(mark.head), tail.unended_bytes
            )
        places[f"{status.st_dev}:{status.st_ino}"] = place
    return places


def resume(
    tails: Iterable[Tail], known: Mapping[str, Places], own: str, is_rotation: Callable[[Tail], object]
) -> tuple[bool, list[tuple[str, str]]]:
    """Take each tail back to its place. Return whether no line is lost, and each used place's owner and key.

    `known` has the places of this peer, which is `own`, and of those whose shared files it may take over.
    """
    by_inode = defaultdict(list)
    for owner, places in known.items():
        for key, place in places.items():
            by_inode[place.inode].append((owner, key, place))
    used, unknown = [], []
    for tail in tails:
        status = tail.status()
        # The furthest comes last and so holds, since the lines before it have been shown.
        nearest_first = sorted(by_inode[status.st_ino], key=lambda each: each[2].offset)
        if fits := [(owner, key) for owner, key, place in nearest_first if _go_to(tail, place)]:
            used += fits
        elif status.st_size:
            unknown.append(tail)
    unused = {(own, key) for key, place in known[own].items() if place.checksum is not None}.difference(used)
    # A file with no place is surely new only if all else is as it was, and no other peer may have read it.
    if unused or (unknown and len(known) > 1) or any(tail.is_silent or is_rotation(tail) for tail in unknown):
        return False, used
    for tail in unknown:
        tail.start_again()
    return True, used


def _go_to(tail: Tail, place: Place) -> bool:
    """Move the tail to the place if that is one in this file, and say whether it is."""
    if place.checksum is None:
        return tail.status().st_size == place.offset
    opening = tail.read(place.start, private.SEARCHED_BYTES)
    front = tail.read(0, private.SEARCHED_BYTES)
    if private.holds_key(front) or private.holds_key(opening) or compression.detect(tail.real, front):
        return False
    length = min(max(place.offset - place.start, 0), END_BYTES)
    head, last = opening[: place.head_bytes], tail.read(place.offset - length, length)
    if len(last) < length or zlib.crc32(head + last) != place.checksum:
        return False
    tail.go_to(
        tail.mark._replace(start=place.start, head=head, offset=place.offset, last=last), place.unended_bytes
    )
    return True
