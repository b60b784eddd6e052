"""Builds trees by cutting an arc, which is the peers left to reach, in ring order.

Each slice is one child's roster: the child, then the peers that it answers for. Slices never overlap.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import TypeVar

from p2pmr.queries.node import ring

MIN_DEFAULT_FANOUT, MAX_DEFAULT_FANOUT = 4, 8
HOP_BLOCKS = 2
"""What one more level of a tree adds to the time of a payload, counted in blocks."""

Item = TypeVar("Item")


def default_fanout(size: int) -> int:
    """Return the fan-out for a query of `size` peers: the least that keeps to two levels, within bounds.

    Each level costs a round trip and a fold, but a wide tree brings more values to one peer.
    """
    return min(max(round(size**0.5), MIN_DEFAULT_FANOUT), MAX_DEFAULT_FANOUT)


def tile(arc: Sequence[Item], fanout: int) -> list[Sequence[Item]]:
    """Cut the arc into at most `fanout` slices of near-equal length, as in Brunet's bounded broadcast."""
    count = min(fanout, len(arc))
    cuts = [len(arc) * part // count for part in range(count)]
    return [arc[start:end] for start, end in pairwise([*cuts, len(arc)])]


def tile_around(arc: Sequence[Item], is_leaf: Callable[[Item], bool], fanout: int) -> list[Sequence[Item]]:
    """Cut like `tile`, but let no leaf relay: each goes with the nearest relay before it, or alone."""
    relays = [place for place, item in enumerate(arc) if not is_leaf(item)]
    cuts = [*range(relays[0] if relays else len(arc)), *(part[0] for part in tile(relays, fanout))]
    return [arc[start:end] for start, end in pairwise([*cuts, len(arc)])]


def height(size: int, fanout: int) -> int:
    """Return the number of hops from the root to the deepest of `size` peers under bounded broadcast."""
    hops = 0
    while size > 1:
        size, hops = -(-(size - 1) // fanout), hops + 1
    return hops


def fanout_for(blocks: int, size: int, most: int) -> int:
    """Return the fan-out that brings a payload to `size` peers soonest. For a large one that is a chain.

    A relay sends each block once for each child, and all levels send at the same time.
    """
    return min(range(1, most + 1), key=lambda fanout: fanout * blocks + HOP_BLOCKS * height(size, fanout))


def greedy(here: str, arc: Sequence[str], address: int, fanout: int) -> list[Sequence[str]]:
    """Return the slice of `tile` that holds the peer nearest to `address`."""
    nearest = min([here, *arc], key=lambda name: (ring.distance(ring.position(name), address), name))
    return [part for part in tile(arc, fanout) if nearest in part]


def disjoint(arc: Sequence[str], wanted: Iterable[Sequence[str]]) -> list[list[int] | None]:
    """Return a task's own routes as indexes into `arc`, each used once, with None for a dropped route.

    Being a child beats being behind one, and otherwise the first claim wins.
    """
    free = {name: place for place, name in enumerate(arc)}
    routes = [(free.pop(names[0], None), names[1:]) for names in wanted]
    return [
        None
        if child is None
        else [child, *_in_ring_order_after(child, [free.pop(n) for n in behind if n in free])]
        for child, behind in routes
    ]


def _in_ring_order_after(child: int, places: list[int]) -> list[int]:
    return sorted(places, key=lambda place: (place < child, place))
