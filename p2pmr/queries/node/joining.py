"""Gets a starting peer its first table, and makes sure that no other live peer has its name.

A peer that was told to join is ready once a ready peer has welcomed it. If every seed has been tried and none
is ready, it may start from the pool that it remembers, or found a pool with the seeds that are waiting for it
in turn. A peer that is its own only seed and remembers nobody may have been rebuilt, so it gives its pool
time to find it before it founds another.

A seed's address may have passed to another pool. So a peer that has a table merges another only if `pools`
finds it to be of the same pool, and a peer that has none joins the pool that knows most of its seeds.
"""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from p2pmr.queries.node import pools
from p2pmr.queries.node.events import Effects, Send
from p2pmr.queries.node.membership import Membership, is_hearsay, may_be_running, name_clash
from p2pmr.queries.node.messages import Join, Ping, Welcome
from p2pmr.queries.node.table import Contact, Status, Table

RETRY_BEATS = 4
WAIT_BEATS = 12
"""How long to wait for a silent seed, or for a silent process that may have this peer's name."""
REMEMBERED_SEEDS = 8
FOREIGN_BEATS = 40
"""How often to ask again a seed that is in another pool."""


class Joining(Struct, frozen=True, gc=False):
    ready: bool = False
    contacts: tuple[Contact, ...] = ()
    """Whom the peer asks to join through. Seeds have no name; remembered members do."""
    met: tuple[Contact, ...] = ()
    """The member that each address led to, which may be this peer."""
    foreign: frozenset[str] = frozenset()
    """The addresses that led to another pool."""
    tried: frozenset[str] = frozenset()
    offers: tuple[tuple[Contact, Welcome], ...] = ()
    """While the peer has no table, the latest answer from each address."""
    cofounders: frozenset[Contact] = frozenset()
    """The seeds that were waiting for this peer when it founded the pool."""
    remembers: bool = False
    """Whether the peer started with a stored table that has other members."""
    is_own_seed: bool = False
    welcomed: bool = False
    beats: int = 0
    rival_beats: int = 0


Step = tuple[Joining, Membership]


def start(membership: Membership, out: Effects) -> Step:
    contacts = contacts_to_ask(membership)
    out.extend(Send(contact, Join(contact.address)) for contact in contacts)
    return settle(Joining(contacts=contacts, remembers=len(membership.table.ring) > 1), membership, out)


def contacts_to_ask(membership: Membership) -> tuple[Contact, ...]:
    """Return the peer's seeds, and a few of the members that it remembers."""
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
    """Update the seeds after one of their host names has resolved to other addresses."""
    live = {m.address for m in membership.table.members.values() if joining.ready and m.takes_calls}
    new = [seed for seed in found if seed not in live and seed not in membership.seeds]
    seeds = (*(seed for seed in membership.seeds if seed not in gone), *new)
    kept = (contact for contact in joining.contacts if contact.name or contact.address not in gone)
    contacts = tuple(dict.fromkeys([*kept, *(Contact("", seed) for seed in found)]))
    met = tuple(each for each in joining.met if each.address not in gone)
    joining = replace(joining, contacts=contacts, met=met, foreign=joining.foreign.difference(gone))
    return joining, replace(membership, seeds=seeds)


def welcome(joining: Joining, membership: Membership, sender: Contact, join: Join, out: Effects) -> Step:
    """Answer a peer that asks to join, and note the address at which it found this one."""
    me, joining = membership.me, _meet(joining, membership.me.name, join.dialled)
    members = tuple(membership.table.members[name] for name in membership.table.ring)
    seeds = _seeds_of(joining, membership)
    # Two peers that name each other as seeds are meant to be one pool, whatever this one found earlier.
    foreign = joining.foreign - {sender.address}
    unmet = seeds.difference(foreign, (each.address for each in joining.met), (m.address for m in members))
    waits_for, others, unknown = (tuple(sorted(each)) for each in (_waits_for(joining), seeds, unmet))
    is_own_seed = joining.is_own_seed or any(not d.name and d.address not in seeds for d in joining.contacts)
    reply = Welcome(join.dialled, me.boot, joining.ready, members, waits_for, others, unknown, is_own_seed)
    out.append(Send(sender, reply))
    return joining, membership


def welcomed(
    joining: Joining, membership: Membership, sender: Contact, message: Welcome, out: Effects
) -> Step:
    """Take an answer to this peer's Join, which may come from itself or from a peer with its name."""
    me, rival, dialled = membership.me, membership.rival, message.dialled
    if message.boot == me.boot:  # one list of seeds for the whole pool names this peer too
        contacts = tuple(contact for contact in joining.contacts if contact.address != dialled)
        is_own_seed = joining.is_own_seed or Contact("", dialled) in joining.contacts
        joining = replace(joining, contacts=contacts, is_own_seed=is_own_seed)
        reached = Contact(me.name, dialled, rival.origin if rival else 0)
        return link_lost(joining, _without_seed(membership, dialled), reached, out)
    has_table = joining.ready or joining.welcomed or joining.remembers
    is_rival = rival is not None and rival.address == dialled
    if sender.name == me.name and (
        is_rival or not has_table or _is_own_pool(joining, membership, sender, message)
    ):
        if is_rival or not joining.ready:
            out.append(name_clash(me, sender.address))
        return joining, membership
    joining = replace(joining, tried=joining.tried | {dialled})
    if has_table:
        return settle(*_consider(joining, membership, sender, message, out), out)
    others = (offer for offer in joining.offers if offer[1].dialled != dialled)
    return settle(replace(joining, offers=(*others, (sender, message))), membership, out)


def link_lost(joining: Joining, membership: Membership, contact: Contact, out: Effects) -> Step:
    if membership.rival and membership.rival.contact == contact:
        return _take_name(joining, membership, out)
    if not joining.ready:
        offers = tuple(offer for offer in joining.offers if offer[0] != contact or offer[1].ready)
        joining = replace(joining, tried=joining.tried | {contact.address}, offers=offers)
        return settle(joining, membership, out)
    seed = contact.address
    was_seed = contact.name and Contact("", seed) in joining.contacts
    if was_seed and seed not in {*joining.foreign, *membership.seeds}:
        # It may be back, with no memory, before it is found dead.
        membership = replace(membership, seeds=(*membership.seeds, seed))
    return joining, membership


def beat(joining: Joining, membership: Membership, out: Effects) -> Step:
    if membership.rival:
        if joining.rival_beats >= WAIT_BEATS:
            return _take_name(joining, membership, out)
        if joining.rival_beats % RETRY_BEATS == 0:
            out.append(Send(membership.rival.contact, Join(membership.rival.address)))
        return replace(joining, rival_beats=joining.rival_beats + 1), membership
    if joining.ready:
        is_due = membership.beats % RETRY_BEATS == 0
        return joining, (_retry_lost_seeds(joining, membership) if is_due else membership)
    # An answer from an address that is no longer asked would never be brought up to date.
    asked = {contact.address for contact in joining.contacts}
    offers = tuple(offer for offer in joining.offers if offer[1].dialled in asked)
    joining = replace(joining, beats=joining.beats + 1, offers=offers)
    if joining.beats % RETRY_BEATS == 0:
        out.extend(Send(contact, Join(contact.address)) for contact in joining.contacts)
    return settle(joining, membership, out)


def settle(joining: Joining, membership: Membership, out: Effects) -> Step:
    """Become ready if the peer now may. If another process has used its name, ask that process first."""
    if joining.ready or membership.rival:
        return joining, membership
    joining, membership = _choose_pool(joining, membership, out)
    if not _has_table(joining, membership):
        return joining, membership
    me = membership.me
    earlier = membership.table.members.get(me.name)
    if earlier and may_be_running(earlier, me):
        return beat(joining, replace(membership, rival=earlier), out)
    if earlier and earlier.boot != me.boot:  # so that, of two that contest a name, the newcomer gives way
        membership = replace(membership, contest=(earlier.boot, 1))
    cofounders = frozenset(sender for sender, offer in joining.offers if me.name in offer.waits_for)
    return replace(joining, ready=True, offers=(), cofounders=cofounders), membership.announce(me, out)


def _choose_pool(joining: Joining, membership: Membership, out: Effects) -> Step:
    """Take the table of the seed that knows most of this peer's seeds, once no better can be expected."""
    seeds = _seeds_of(joining, membership)
    places = {contact.address: place for place, contact in enumerate(joining.contacts)}

    def rank(offer: tuple[Contact, Welcome]) -> tuple[int, bool, int]:
        knows_me = pools.shares_a_member(membership.me, membership.table, offer[1])
        unknown = -1 if knows_me else len(pools.unknown_to(offer[1], seeds))
        return unknown, not offer[1].ready, places.get(offer[1].dialled, 0)

    patient = joining.beats < 3 * WAIT_BEATS  # a seed that remembers a pool is ready by then, or is stuck
    offers = sorted((o for o in joining.offers if o[1].ready or (patient and _has_pool(o[1]))), key=rank)
    if not (offers and offers[0][1].ready) or (rank(offers[0])[0] > 0 and not _all_tried(joining)):
        return joining, membership
    joining, membership = _merge_table(replace(joining, offers=()), membership, *offers[0], out)
    for offer in offers[1:]:
        joining, membership = _consider(joining, membership, *offer, out)
    return joining, membership


def _consider(
    joining: Joining, membership: Membership, sender: Contact, message: Welcome, out: Effects
) -> Step:
    """Merge the sender's table, unless it is that of another pool."""
    if _is_own_pool(joining, membership, sender, message):
        return _merge_table(joining, membership, sender, message, out)
    if not message.ready:
        return joining, membership
    foreign = joining.foreign | {message.dialled}
    return replace(joining, foreign=foreign), _without_seed(membership, message.dialled)


def _is_own_pool(joining: Joining, membership: Membership, sender: Contact, message: Welcome) -> bool:
    me, table = membership.me, membership.table
    live = {m.name: m.address for m in table.members.values() if m.takes_calls} | {me.name: me.address}
    addresses = {*live.values(), *(each.address for each in joining.met if each.name in live)}
    return sender in joining.cofounders or pools.is_same_pool(
        me, table, addresses - {message.dialled}, sender, message
    )


def _merge_table(
    joining: Joining, membership: Membership, sender: Contact, message: Welcome, out: Effects
) -> Step:
    if message.ready:
        joining = replace(_meet(joining, sender.name, message.dialled), welcomed=True)
        membership = _without_seed(membership, message.dialled)
    if not joining.ready:
        theirs = Table().put(Table().news_in(message.members))
        mine = (member for member in membership.table.members.values() if not is_hearsay(member, theirs))
        return joining, replace(membership, table=theirs.put(theirs.news_in(mine)))
    if message.ready:
        membership = membership.compare(message.members, out)
    if message.ready or _is_sole_seed(message):  # the ping makes the sender's side learn of this one
        out.append(Send(sender, Ping(membership.table.digest)))
    return joining, membership


def _meet(joining: Joining, name: str, address: str) -> Joining:
    met = (*(each for each in joining.met if each.address != address), Contact(name, address))
    return replace(joining, met=met, foreign=joining.foreign - {address})


def _without_seed(membership: Membership, address: str) -> Membership:
    return replace(membership, seeds=tuple(seed for seed in membership.seeds if seed != address))


def _seeds_of(joining: Joining, membership: Membership) -> set[str]:
    """Return the addresses that the peer was told to join, except its own."""
    me = membership.me
    own = {me.address, *(each.address for each in joining.met if each.name == me.name)}
    return {contact.address for contact in joining.contacts if not contact.name} - own


def _has_pool(message: Welcome) -> bool:
    """Return whether the sender is ready, or soon will be because it remembers a pool or is its only seed."""
    return message.ready or len(message.members) > 1 or _is_sole_seed(message)


def _is_sole_seed(message: Welcome) -> bool:
    return message.is_own_seed and not message.seeds


def _waits_for(joining: Joining) -> set[str]:
    """Return the peers that this one joins through, directly or not, or nobody if a pool exists already."""
    if any(_has_pool(offer) for _, offer in joining.offers):
        return set()
    return {name for sender, offer in joining.offers for name in (sender.name, *offer.waits_for)}


def _retry_lost_seeds(joining: Joining, membership: Membership) -> Membership:
    """List again the seeds that are down, since one may come back knowing nobody and found its own pool."""
    table, me = membership.table, membership.me
    stranded = me.is_outbound and not table.anchors(me.name)
    down = {each.address for each in joining.met if not table.is_alive(each.name)} | joining.foreign
    resting = joining.foreign if membership.beats % FOREIGN_BEATS else ()
    given = (contact.address for contact in joining.contacts if not contact.name)
    missed = [seed for seed in given if (stranded or seed in down) and seed not in resting]
    seeds = tuple(dict.fromkeys([*membership.seeds, *missed]))
    return membership if seeds == membership.seeds else replace(membership, seeds=seeds)


def _has_table(joining: Joining, membership: Membership) -> bool:
    if joining.welcomed:
        return True
    if not joining.contacts:
        return joining.remembers or not joining.is_own_seed or joining.beats >= WAIT_BEATS
    return _all_tried(joining) and (joining.remembers or membership.me.name in _waits_for(joining))


def _all_tried(joining: Joining) -> bool:
    return joining.beats >= WAIT_BEATS or all(
        contact.address in joining.tried for contact in joining.contacts
    )


def _take_name(joining: Joining, membership: Membership, out: Effects) -> Step:
    membership = membership.overrule(membership.rival or membership.me, out)
    return replace(joining, ready=True, rival_beats=0), membership
