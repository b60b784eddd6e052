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
    """The peers that last followed files which it sees too, or may have taken over its own."""
    shares_with: frozenset[str] = frozenset()
    """All that are known to see one of its folders, or one of theirs."""

    def has_places(self) -> bool:
        """Say whether its places lie after all that it has shown."""
        return self.places is not None and not self.is_between_places


def note_reliance(peers: dict[str, Follower], name: str, owner: str) -> None:
    """Record that a peer leaves shared files to `owner`."""
    peer = peers[name]
    peer.relies_on.add((owner, peers.get(owner, peer).run))
    peer.sharers = {other for other, _ in peer.relies_on}
    group = peer.shares_with | {name}
    group |= peers[owner].shares_with | {owner} if owner in peers else set()
    for each in group:
        peers[each].shares_with = group


def note_start(peers: dict[str, Follower], name: str, used: list[tuple[str, str]]) -> None:
    """Record that a peer has begun, from the `used` places, each given by its owner and key."""
    peer = peers[name]
    peer.has_started, peer.is_starting = True, False
    peer.sharers = {other for other, _ in peer.relies_on}
    absent = {other for other in peer.shares_with if peers[other].why_absent}
    for other in absent.union(owner for owner, _ in used) - {name}:
        peers[other].sharers.add(name)
    for owner, key in used:
        (peers[owner].places or {}).pop(key, None)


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
    # From its own places, a peer could repeat what a lost one has shown of their shared files.
    unsure = {name for name, peer in wanted.items() if peer.why_absent and not peer.has_places()}
    places = {
        name: peer.places
        for name, peer in wanted.items()
        if peer.has_places() and unsure.isdisjoint(sharers.get(name, ()))
    }
    return {
        # Whoever followed a shared file comes first, and so gets it again.
        "starting": sorted(starting, key=lambda name: (name not in places, bool(sharers[name]), name)),
        "following": [name for name, peer in peers.items() if not peer.why_absent and name not in sharers],
        "places": places,
        "sharers": sharers,
    }
