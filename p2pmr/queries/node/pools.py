"""Tells a part of this peer's own pool from another pool of the same authority.

Names and addresses are reused, so neither proves membership. A member is known by its name and its origin,
a number that it keeps for as long as it remembers its pool. Links check the origin, so a peer that took over
a member's name and address hears nothing that was meant for that member. That leaves seeds, which are only
addresses: `is_same_pool` decides on whoever answers at one.
"""

import zlib
from collections.abc import Iterable, Set

from p2pmr.queries.node.messages import Welcome
from p2pmr.queries.node.table import Contact, Member, Status, Table


def origin_for(me: Member, remembered: Table, seeds: Iterable[str]) -> int:
    """Return a starting peer's origin. With no stored table, the same settings give the same origin again."""
    if earlier := remembered.members.get(me.name):
        return earlier.origin or earlier.boot  # records of format 1 have no origin
    return zlib.crc32(" ".join([me.name, me.address, *sorted(seeds)]).encode()) or 1


def is_same_pool(me: Member, table: Table, addresses: Set[str], sender: Contact, welcome: Welcome) -> bool:
    """Return whether the sender's table or seeds name a member of this pool, or it has neither.

    `addresses` lead to the live members of this pool.
    """
    if not welcome.seeds and all(member.boot == welcome.boot for member in welcome.members):
        if not welcome.is_own_seed:
            return True
        # A seed that was rebuilt has only its name to show, and its settings may have changed.
        known = table.members.get(sender.name)
        if known and (known.status is not Status.LEFT or known.origin == sender.origin):
            return True
    return not addresses.isdisjoint(welcome.unmet) or shares_a_member(me, table, welcome)


def shares_a_member(me: Member, table: Table, welcome: Welcome) -> bool:
    """Return whether this peer's table and the sender's have a member in common."""
    for theirs in welcome.members:
        ours = table.members.get(theirs.name)
        if ours and ours.boot == theirs.boot:  # a process is only ever in one pool
            return True
        ours = me if theirs.name == me.name else ours
        if not ours or (ours.origin or ours.boot) != (theirs.origin or theirs.boot):
            continue
        # One that left may since have been started afresh, with the same settings, in the other pool.
        if theirs.boot == welcome.boot or Status.LEFT not in (ours.status, theirs.status):
            return True
    return False


def unknown_to(welcome: Welcome, seeds: Set[str]) -> Set[str]:
    """Return the seeds that the sender has neither as members nor as seeds of its own."""
    return seeds - {welcome.dialled, *welcome.seeds, *(member.address for member in welcome.members)}
