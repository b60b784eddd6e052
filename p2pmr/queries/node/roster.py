"""Works out which peers a query expects. The entry peer's table decides that, once."""

from functools import lru_cache
from typing import NamedTuple

from p2pmr.errors import NoPeerMatched
from p2pmr.files.shared.folders import Sharers, sharers_among
from p2pmr.queries.node import targets
from p2pmr.queries.node.coverage import KNOWN_DEAD, NOBODY, NOT_A_MEMBER, PEER_STOPPED, Coverage, missing
from p2pmr.queries.node.messages import RELAY_ONLY, Participant, Roster
from p2pmr.queries.node.table import Status, Table

WHY_DOWN = {Status.DEAD: KNOWN_DEAD, Status.STOPPED: PEER_STOPPED}


class Expected(NamedTuple):
    roster: Roster
    """The entry peer, then the live targeted peers in ring order after it."""
    absent: Coverage
    """The targeted peers that are down or are not members."""
    count: int  # type: ignore[assignment]
    sharers: tuple[Sharers, ...]


def targeted(table: Table, on: str | None, alive_only: bool) -> targets.Selection:
    """Return the members that the target selects, or raise NoPeerMatched."""
    matched, unknown = (table.expected(), []) if on is None else targets.select(on, table.expected())
    members = [member for member in matched if member.status is Status.ALIVE or not alive_only]
    if not members:
        raise NoPeerMatched(f"no {'live ' * bool(matched)}peer matched {on!r}")
    return targets.Selection(members, unknown)


@lru_cache(maxsize=4)
def expect(table: Table, entry: str, on: str | None, alive_only: bool, resumed: bool) -> Expected:
    """Return the roster of a query that enters at the peer `entry`, and who is absent from it."""
    members, unknown = targeted(table, on, alive_only)
    live = [member for member in members if member.status is Status.ALIVE]
    down = tuple((member.name, WHY_DOWN[member.status]) for member in members if member.is_down)

    # A resumed query is older than this table, so the table's boots say nothing about restarts.
    participants = {
        m.name: Participant(m.name, m.address, 0 if resumed else m.boot, index, m.origin)
        for index, m in enumerate(live)
    }
    me = table.members[entry]
    roster = (
        participants.get(entry) or Participant(me.name, me.address, me.boot, RELAY_ONLY, me.origin),
        *(participants[member.name] for member in table.walk(entry) if member.name in participants),
    )
    absent = Coverage(missing=down).merge(missing(unknown, NOT_A_MEMBER)) if down or unknown else NOBODY
    local = [member.name for member in live if member.shares_disk]
    sharers = sharers_among((m.name, m.folders) for m in live) if len(local) < len(live) else ()
    # A local pool divides all that it reads, unless another peer serves its folders too.
    if local and not any(local[0] in group.names.split() for group in sharers):
        sharers += (Sharers(" ".join(local)),)
    return Expected(roster, absent, len(live), sharers)
