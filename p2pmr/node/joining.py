"""How a peer comes by its first table, and makes sure that its name is its own.

A peer that was told to join is ready once a ready peer has welcomed it. If every seed has been tried
and none is ready, it may also start from a pool that it remembers, or found one with seeds that are
waiting for it in turn.
"""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from p2pmr.errors import NameInUse
from p2pmr.node.events import Effects, Quit, Send
from p2pmr.node.membership import Membership, is_hearsay, may_be_running
from p2pmr.node.messages import Join, Ping, Welcome
from p2pmr.node.table import Contact, Status, Table

RETRY_BEATS = 4
WAIT_BEATS = 12
"""How long a silent seed or rival is waited for."""
REMEMBERED_SEEDS = 8


class Joining(Struct, frozen=True, gc=False):
    ready: bool = False
    doors: tuple[Contact, ...] = ()
    met: tuple[Contact, ...] = ()
    """Who answered at each address."""
    tried: frozenset[str] = frozenset()
    waits_for: frozenset[str] = frozenset()
    remembers: bool = False
    welcomed: bool = False
    beats: int = 0
    rival_beats: int = 0


Step = tuple[Joining, Membership]


def start(membership: Membership, out: Effects) -> Step:
    doors = doors_of(membership)
    out.extend(Send(door, Join(door.address)) for door in doors)
    return settle(Joining(doors=doors, remembers=len(membership.table.ring) > 1), membership, out)


def doors_of(membership: Membership) -> tuple[Contact, ...]:
    """Whom a peer asks to let it in: its seeds, and a few of those that it remembers."""
    known = membership.table.walk(membership.me.name, 0)
    remembered = [m for m in known if m.status is not Status.LEFT and not m.is_outbound]
    remembered.sort(key=lambda member: member.status)
    return (
        *(Contact("", seed) for seed in membership.seeds),
        *(m.contact for m in remembered[:REMEMBERED_SEEDS]),
    )


def seeds_changed(
    joining: Joining, membership: Membership, gone: Sequence[str], found: Sequence[str]
) -> Step:
    live = {m.address for m in membership.table.members.values() if joining.ready and m.takes_calls}
    new = [seed for seed in found if seed not in live and seed not in membership.seeds]
    seeds = (*(seed for seed in membership.seeds if seed not in gone), *new)
    kept = (door for door in joining.doors if door.name or door.address not in gone)
    doors = tuple(dict.fromkeys([*kept, *(Contact("", seed) for seed in found)]))
    met = tuple(each for each in joining.met if each.address not in gone)
    return replace(joining, doors=doors, met=met), replace(membership, seeds=seeds)


def welcome(joining: Joining, membership: Membership, join: Join) -> Welcome:
    members = tuple(membership.table.members[name] for name in membership.table.ring)
    return Welcome(join.dialled, membership.me.boot, joining.ready, members, tuple(sorted(joining.waits_for)))


def welcomed(
    joining: Joining, membership: Membership, sender: Contact, message: Welcome, out: Effects
) -> Step:
    me, rival, dialled = membership.me, membership.rival, message.dialled
    if message.boot == me.boot:  # one list of seeds for the whole pool names this peer too
        seeds = tuple(seed for seed in membership.seeds if seed != dialled)
        joining = replace(joining, doors=tuple(door for door in joining.doors if door.address != dialled))
        return link_lost(joining, replace(membership, seeds=seeds), Contact(me.name, dialled), out)
    if sender.name == me.name:
        if not joining.ready or (rival and rival.address == dialled):
            out.append(
                Quit(NameInUse(f"two live peers are named {me.name!r}: {sender.address} and {me.address}"))
            )
        return joining, membership
    if message.ready:
        met = (each for each in joining.met if each.address != dialled)
        joining = replace(joining, met=(*met, Contact(sender.name, dialled)))
        membership = replace(membership, seeds=tuple(seed for seed in membership.seeds if seed != dialled))
    if joining.ready:
        if message.ready:  # the ping makes the sender's side learn of this one
            membership = membership.compare(message.members, out)
            out.append(Send(sender, Ping(membership.table.digest)))
        return settle(joining, membership, out)

    theirs = Table().put(Table().news_in(message.members))
    mine = (member for member in membership.table.members.values() if not is_hearsay(member, theirs))
    joining = replace(
        joining,
        tried=joining.tried | {dialled},
        waits_for=joining.waits_for | {sender.name, *message.waits_for},
        welcomed=joining.welcomed or message.ready,
    )
    return settle(joining, replace(membership, table=theirs.put(theirs.news_in(mine))), out)


def link_lost(joining: Joining, membership: Membership, contact: Contact, out: Effects) -> Step:
    if membership.rival and membership.rival.contact == contact:
        return _take_name(joining, membership, out)
    if not joining.ready:
        return settle(replace(joining, tried=joining.tried | {contact.address}), membership, out)
    return joining, membership


def beat(joining: Joining, membership: Membership, out: Effects) -> Step:
    if membership.rival:
        if joining.rival_beats >= WAIT_BEATS:
            return _take_name(joining, membership, out)
        if joining.rival_beats % RETRY_BEATS == 0:
            out.append(Send(membership.rival.contact, Join(membership.rival.address)))
        return replace(joining, rival_beats=joining.rival_beats + 1), membership
    if joining.ready:
        return joining, membership if membership.beats % RETRY_BEATS else _miss_seeds(joining, membership)
    joining = replace(joining, beats=joining.beats + 1)
    if joining.beats % RETRY_BEATS == 0:
        out.extend(Send(door, Join(door.address)) for door in joining.doors)
    return settle(joining, membership, out)


def settle(joining: Joining, membership: Membership, out: Effects) -> Step:
    """Become ready if the peer now may. A name that another process has used is checked first."""
    if joining.ready or membership.rival or not _has_table(joining, membership):
        return joining, membership
    me = membership.me
    earlier = membership.table.members.get(me.name)
    if earlier and may_be_running(earlier, me):
        return beat(joining, replace(membership, rival=earlier), out)
    if earlier and earlier.boot != me.boot:  # so that, of two that contest a name, the newcomer gives way
        membership = replace(membership, contest=(earlier.boot, 1))
    return replace(joining, ready=True), membership.announce(me, out)


def _miss_seeds(joining: Joining, membership: Membership) -> Membership:
    """A seed that left may come back knowing nobody, and would then answer callers as a pool of one."""
    table, me = membership.table, membership.me
    stranded = me.is_outbound and not table.anchors(me.name)
    left = {c.address for c in joining.met if (m := table.members.get(c.name)) and m.status is Status.LEFT}
    missed = [d.address for d in joining.doors if not d.name and (stranded or d.address in left)]
    seeds = tuple(dict.fromkeys([*membership.seeds, *missed]))
    return membership if seeds == membership.seeds else replace(membership, seeds=seeds)


def _has_table(joining: Joining, membership: Membership) -> bool:
    if joining.welcomed or not joining.doors:
        return True
    all_tried = joining.beats >= WAIT_BEATS or all(door.address in joining.tried for door in joining.doors)
    return all_tried and (joining.remembers or membership.me.name in joining.waits_for)


def _take_name(joining: Joining, membership: Membership, out: Effects) -> Step:
    return replace(joining, ready=True, rival_beats=0), membership.overrule(
        membership.rival or membership.me, out
    )
