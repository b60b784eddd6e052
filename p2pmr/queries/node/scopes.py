"""Decides which peers are in a scope: the target to which a caller's credentials are limited.

A peer is in it if the name and tags in its certificate match, so it cannot bring itself in. Those that it
declares must match too, or `not role=db` would take in a database whose certificate has no tags.
"""

from functools import lru_cache

from p2pmr.errors import BadInput
from p2pmr.queries.node import targets
from p2pmr.queries.node.table import Member, Table
from p2pmr.queries.trust.callers import peer_in

Tags = tuple[tuple[str, str], ...]

OUTSIDE = "outside the target to which the caller is limited"
UNKNOWN = f"{OUTSIDE}, or not a member of the pool"
NOT_CERTIFIED = (
    f"by the name and tags in its certificate it is {OUTSIDE}; `p2pmr credentials rotate --tag` adds tags"
)
NOT_CONFINED = (
    "an operator who is limited to a target runs code on confined peers only, since the key of any other "
    "can read the whole pool; see `p2pmr credentials rotate --confined`"
)


@lru_cache(maxsize=16384)
def matches(target: str, name: str, tags: Tags) -> bool:
    """Return whether the target selects a peer with this name and these tags."""
    try:
        return targets.includes(target, Member(name, "", 0, tags=tags))
    except BadInput:
        return False


@lru_cache(maxsize=16384)
def matches_certificate(target: str, name: str, tags: Tags) -> bool:
    """Return whether the target selects the peer that a certificate with this name and these tags is for."""
    return matches(target, peer_in(name), tags)


def objection(scope: str, peer: Member, runs_code: bool = False) -> str:
    """Return why this peer does no work for a caller with this scope, or "" if it does."""
    if not scope:
        return ""
    if not matches(scope, peer.name, peer.tags):
        return f"the peer is {OUTSIDE}"
    if not matches_certificate(scope, peer.certificate, peer.certified_tags):
        return NOT_CERTIFIED
    return NOT_CONFINED if runs_code and not peer.confined else ""


def inside(scope: str, table: Table) -> list[Member]:
    """Return the expected members that are in the scope. They are the whole pool to its caller."""
    members = table.expected()
    return [member for member in members if not objection(scope, member)] if scope else members


def uncertified(scope: str, table: Table, on: str | None) -> tuple[str, ...]:
    """Return the names of the targeted peers that only their certificates keep out of the scope."""
    members = [member for member in table.expected() if objection(scope, member) == NOT_CERTIFIED]
    return tuple(member.name for member in (members if on is None else targets.among(on, members)))
