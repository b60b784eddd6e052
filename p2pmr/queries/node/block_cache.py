"""Holds the recent blocks of one payload on one peer, and decides which to ask its parent for.

Its readers are the peer's own map and its children. A block is fetched once for all who want it, and passed
on as it arrives. One that has left the cache is fetched again, so a reader may begin late, or skip.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from p2pmr.queries.node.table import Contact

CACHE_BLOCKS = 192
MIN_WINDOW = 3
PACE_BEATS = 8
"""Others wait for a reader that lags only while it takes a largest window in this many beats."""

ReaderId = Contact | None
"""A child, or None for the peer's own map."""


class Reader(Struct, frozen=True, gc=False):
    wanted: frozenset[int] = frozenset()
    """The blocks that it has asked for, and that are not here yet."""
    position: int = 0
    taken: int = 0
    """The blocks that it has asked for since it last kept pace."""
    beats: int = 0
    """The beats since then."""


class BlockCache(Struct, frozen=True, gc=False):
    query_id: str
    capacity: int
    route: Contact | int
    """The parent that is asked, or the caller by its ticket: the last that answered."""
    blocks: Mapping[int, bytes] = {}
    readers: Mapping[ReaderId, Reader] = {}
    asked: frozenset[int] = frozenset()
    awaited: tuple[int, ...] = ()
    """If the map waits, the blocks that it will read next."""
    arrivals: tuple[int, int, int] = (0, 0, 0)
    """How many blocks came in this beat, and in each of the two before."""
    turn: int = 0
    """Changes with each answer from above, which makes earlier probes void."""
    stalled: int = 0
    """Beats for which it has waited for a block."""
    unheard: int = 0
    """Beats for which it has waited with no sign of a caller."""

    @property
    def max_window(self) -> int:
        return max(MIN_WINDOW, self.capacity // 6)

    def want(self, who: ReaderId, numbers: Sequence[int], taken: int) -> Self:
        """Note what a reader wants. The caller of this hands it the blocks that are here already."""
        reader = self.readers.get(who, Reader())
        wanted = reader.wanted.union(number for number in numbers if number not in self.blocks)
        if len(wanted) > 4 * CACHE_BLOCKS:
            return self
        position = min((number for number in numbers if number >= 0), default=reader.position)
        reader = replace(reader, wanted=wanted, position=position, taken=reader.taken + taken)
        if reader.taken >= self.max_window:
            reader = replace(reader, taken=0, beats=0)
        return replace(self, readers={**self.readers, who: reader})

    def arrived(self, number: int, data: bytes, route: Contact | int) -> tuple[Self, list[ReaderId]]:
        """Keep a block in place of the oldest, and return who wanted it."""
        blocks = {**self.blocks, number: data}
        while len(blocks) > self.capacity:
            del blocks[next(iter(blocks))]
        served = {
            who: replace(reader, wanted=reader.wanted - {number})
            for who, reader in self.readers.items()
            if number in reader.wanted
        }
        cache = replace(
            self,
            route=route,
            blocks=blocks,
            readers={**self.readers, **served},
            asked=self.asked - {number},
            arrivals=(self.arrivals[0] + 1, *self.arrivals[1:]),
            turn=self.turn + 1,
            stalled=0,
            unheard=0,
        )
        return cache, list(served)

    def ready(self, numbers: Iterable[int]) -> tuple[bytes, ...]:
        """Return these blocks, up to the first that is not here."""
        found = []
        for number in numbers:
            if number not in self.blocks:
                break
            found.append(self.blocks[number])
        return tuple(found)

    def to_ask(self) -> tuple[int, ...]:
        """Return the blocks to ask for now.

        The window is what came in two beats, so on a link of any speed a ping waits about half a second
        behind blocks. Readers stay within the cache's reach of each other, so a block crosses the link once.
        """
        readers = self.readers.values()
        missing = sorted(frozenset().union(*(reader.wanted for reader in readers)) - self.asked)
        if not missing:
            return ()
        pacing = [reader.position for reader in readers if reader.beats < PACE_BEATS]
        reach = max(1, 2 * self.capacity // 3)
        limit = min([max(missing[0], 0), *pacing]) + reach
        now, last, earlier = self.arrivals
        window = min(self.max_window, max(MIN_WINDOW, last + max(now, earlier)))
        room = window - sum(number < limit for number in self.asked)  # the parent may hold back later ones
        return tuple(number for number in missing[: max(room, 0)] if number < limit)

    def beat(self, present: Iterable[ReaderId], capacity: int, counts: bool) -> Self:
        """Count the beat, and forget the readers that have gone."""
        still = set(present)
        readers = {who: replace(r, beats=r.beats + 1) for who, r in self.readers.items() if who in still}
        return replace(
            self,
            capacity=capacity,
            blocks=dict(list(self.blocks.items())[-capacity:]),
            readers=readers,
            awaited=self.awaited if None in still else (),
            arrivals=(0, *self.arrivals[:2]),
            stalled=self.stalled + 1 if self.asked else 0,
            unheard=self.unheard + counts if self.asked else 0,
        )
