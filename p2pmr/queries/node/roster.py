"""Works out which peers a query expects. The entry peer's table decides that, once."""

from functools import lru_cache
from typing import NamedTuple

from p2pmr.errors import NoPeerMatched
from p2pmr.files.shared.folders import Sharers, sharers_among
from p2pmr.queries.node import scopes, targets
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


def targeted(table: Table, on: str | None, alive_only: bool, scope: str = "") -> targets.Selection:
    """Return the members in the caller's scope that the target selects, or raise NoPeerMatched."""
    pool = scopes.inside(scope, table)
    matched, unknown = (pool, []) if on is None else targets.select(on, pool)
    members = [member for member in matched if member.status is Status.ALIVE or not alive_only]
    if not members:
        problem = f"no {'live ' * bool(matched)}peer matched {scope if on is None else on!r}"
        if scope:
            problem += f"; these credentials are limited to {scope!r}"
            if others := scopes.uncertified(scope, table, on):
                problem += f"; {others[0]} is left out: {scopes.NOT_CERTIFIED}"
        raise NoPeerMatched(problem)
    return targets.Selection(members, unknown)


@lru_cache(maxsize=4)
def expect(
    table: Table, entry: str, on: str | None, alive_only: bool, resumed: bool, scope: str = ""
) -> Expected:
    """Return the roster of a query that enters at the peer `entry`, and who is absent from it."""
    members, unknown = targeted(table, on, alive_only, scope)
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
    why_unknown = scopes.UNKNOWN if scope else NOT_A_MEMBER
    absent = Coverage(missing=down).merge(missing(unknown, why_unknown)) if down or unknown else NOBODY
    if scope and (others := scopes.uncertified(scope, table, on)):
        absent = absent.merge(Coverage(notes=((f"left out: {scopes.NOT_CERTIFIED}", others),)))
    local = [member.name for member in live if member.shares_disk]
    sharers = sharers_among((m.name, m.folders) for m in live) if len(local) < len(live) else ()
    # A local pool divides all that it reads, unless another peer serves its folders too.
    if local and not any(local[0] in group.names.split() for group in sharers):
        sharers += (Sharers(" ".join(local)),)
    return Expected(roster, absent, len(live), sharers)
