"""What the caller of `grep --follow` knows of each peer, and which of them a new query must start."""

import dataclasses
from typing import Any


@dataclasses.dataclass
class Follower:
    address: str = ""
    run: int = 0
    """The query whose items count."""
    has_started: bool = False
    why_absent: str = ""
    absent_since: str = "the start"
    may_rejoin: bool = False
    relies_on: set[tuple[str, int]] = dataclasses.field(default_factory=set)
    """The peers to which it leaves shared files, each with the query that it was in."""
    gaps: list[str] = dataclasses.field(default_factory=list)
    is_new: bool = False
    """It joined the pool after the start, and has not begun yet."""
    is_starting: bool = False
    places: dict[str, Any] | None = None
    """How far each of its files has been shown."""
    is_between_places: bool = False
    sharers: set[str] = dataclasses.field(default_factory=set)
    """The peers that last followed files which it sees too."""


def orphans(peers: dict[str, Follower]) -> list[str]:
    """Return the present peers that leave files to one that is absent, or to another such peer."""
    present = {(name, peer.run) for name, peer in peers.items() if not peer.why_absent}
    sound = set(present)
    while broken := {each for each in sound if not peers[each[0]].relies_on <= sound}:
        sound -= broken
    return sorted(name for name, _ in present - sound)


def rejoining(peers: dict[str, Follower], starting: list[str]) -> dict[str, Any]:
    """Return the `reduce_arg` that starts these peers, each from its places if those are known."""
    sharers = {name: sorted(peers[name].sharers) for name in starting}
    wanted = {name: peers[name] for name in set(starting).union(*sharers.values())}
    places = {
        name: peer.places
        for name, peer in wanted.items()
        if not (peer.places is None or peer.is_between_places)
    }
    return {
        # Whoever followed a shared file comes first, and so gets it again.
        "starting": sorted(starting, key=lambda name: (name not in places, bool(sharers[name]), name)),
        "following": [name for name, peer in peers.items() if not peer.why_absent and name not in sharers],
        "places": places,
        "sharers": sharers,
    }
