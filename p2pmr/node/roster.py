"""Who a query expects. The entry peer's table decides, once."""

from bisect import bisect_left
from functools import lru_cache
from typing import NamedTuple

from p2pmr.errors import NoPeerMatched
from p2pmr.node import targets
from p2pmr.node.coverage import KNOWN_DEAD, NOBODY, NOT_A_MEMBER, PEER_STOPPED, Coverage, missing
from p2pmr.node.events import Share
from p2pmr.node.messages import RELAY_ONLY, Roster, Seat, Terms
from p2pmr.node.table import Status, Table

WHY_DOWN = {Status.DEAD: KNOWN_DEAD, Status.STOPPED: PEER_STOPPED}


class Expected(NamedTuple):
    roster: Roster
    """The entry peer, then the live targeted peers in ring order after it."""
    absent: Coverage
    count: int  # type: ignore[assignment]
    outsiders: tuple[int, ...]


def targeted(table: Table, on: str | None, alive_only: bool) -> targets.Selection:
    matched, unknown = (table.expected(), []) if on is None else targets.select(on, table.expected())
    members = [member for member in matched if member.status is Status.ALIVE or not alive_only]
    if not members:
        raise NoPeerMatched(f"no {'live ' * bool(matched)}peer matched {on!r}")
    return targets.Selection(members, unknown)


@lru_cache(maxsize=4)
def expect(table: Table, entry: str, on: str | None, alive_only: bool, resumed: bool) -> Expected:
    members, unknown = targeted(table, on, alive_only)
    live = [member for member in members if member.status is Status.ALIVE]
    down = tuple((member.name, WHY_DOWN[member.status]) for member in members if member.is_down)

    # A resumed query is older than this table, so the table's boots say nothing about restarts.
    seats = {
        m.name: Seat(m.name, m.address, 0 if resumed else m.boot, index, m.origin)
        for index, m in enumerate(live)
    }
    me = table.members[entry]
    roster = (
        seats.get(entry) or Seat(me.name, me.address, me.boot, RELAY_ONLY, me.origin),
        *(seats[member.name] for member in table.walk(entry) if member.name in seats),
    )
    absent = Coverage(missing=down).merge(missing(unknown, NOT_A_MEMBER)) if down or unknown else NOBODY
    outsiders = tuple(index for index, member in enumerate(live) if not member.shares_disk)
    return Expected(roster, absent, len(live), outsiders if len(outsiders) < len(live) else ())


def share_of(seat: Seat, terms: Terms) -> Share:
    before = bisect_left(terms.outsiders, seat.index)
    return Share(seat.index, terms.count, seat.index - before, terms.count - len(terms.outsiders))
