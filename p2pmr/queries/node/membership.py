"""Keeps the table current by gossip: spreads news, probes neighbours, and declares silent peers dead.

- Only a peer itself raises its incarnation, so it can overrule any report of its death.
- Suspicion stays with the peer that has it, which asks others to probe too. Only deaths are gossiped.
- A death is believed from fresh gossip alone. Found in another table it may date from a partition, so
  that peer is told and probed instead. A peer that hears nobody gossips no deaths.
- Records are never removed, so no old table can bring a forgotten peer back.
"""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Self

from msgspec import Struct
from msgspec.structs import replace
from rpds import HashTrieMap

from p2pmr.errors import NameInUse
from p2pmr.queries.node.events import Beat, Disconnect, Effects, Quit, Send
from p2pmr.queries.node.messages import Ack, Gossip, Join, Ping, PingForMe, Sync, Vouch
from p2pmr.queries.node.table import BUCKETS, Contact, Member, Status, Table

PROBE_BEATS = 4
DEAD_BEATS = 20
HELPERS = 3
DEPENDENT_BEATS = 16
"""A dependent pings each of its anchors twice in this time."""
SHORTCUT_BEATS = 120
CATCH_UP_BEATS = 6
MAX_CONTESTS = 4
MAX_ACCUSED = 16
"""How many reports of death one sync follows up, so that a healed partition does not open every link."""

_NO_AGES: "HashTrieMap[str, int]" = HashTrieMap()


class Membership(Struct, frozen=True, gc=False):
    me: Member
    table: Table
    seeds: tuple[str, ...] = ()
    """The seeds that never answered. They may belong to a part of the pool that this peer has not met."""
    unanswered: "HashTrieMap[str, int]" = _NO_AGES
    """The beats since each probed peer was last heard of."""
    down_for: "HashTrieMap[str, int]" = _NO_AGES
    forget_after_beats: int | None = None
    news: tuple[Member, ...] = ()
    shortcuts: tuple[Contact, ...] = ()
    """Where gossip goes. They are kept for a while, as each join shifts the ring and new links are costly."""
    spoke: bool = False
    """Whether gossip went out in this beat. It goes out at once, but at most once a beat."""
    rival: Member | None = None
    """A record of this peer's name that another process wrote, and that may still be running."""
    contest: tuple[int, int] = (0, 0)
    """The boot of a process that claimed this peer's name but cannot be dialled, and how often it has."""
    behind: int = 0
    """After a stall, the beats left for finding a neighbour whose table matches this peer's."""
    quiet_dependents: frozenset[Contact] = frozenset()
    """The dependents that have not been heard from in this round of DEPENDENT_BEATS."""
    beats: int = 0
    counted: int = 0
    """The beats that were not late. Only these start probes, whose new links would slow a starved host."""
    last_heard: int = 0
    farewells: tuple[str, ...] | None = None
    """The peers that were told that this one is going. None before that, and once one has acknowledged."""

    def suspects(self) -> set[str]:
        return {name for name, beats in self.unanswered.items() if beats > PROBE_BEATS}

    def announce(self, me: Member, out: Effects) -> Self:
        """Publish a new record of this peer, above every record of its name that it knows."""
        known = self.table.members.get(me.name, me)
        me = replace(me, incarnation=max(me.incarnation, known.incarnation) + 1)
        return replace(self, me=me, table=self.table.put([me]), spoke=False)._spread([me], out)

    def sign_off(self, status: Status, out: Effects) -> Self:
        return replace(self.announce(replace(self.me, status=status), out), farewells=())

    def say_farewell(self, is_overdue: bool, out: Effects) -> Self:
        """Tell one more peer that this one is going, unless the last may yet answer. It may be going too."""
        told, table = self.farewells or (), self.table
        if told and not is_overdue and table.is_alive(told[-1]) and told[-1] not in self.unanswered:
            return self
        for member in table.walk(self.me.name, -1, -1):
            if member.takes_calls and member.name not in told:
                out += [Send(member.contact, Gossip((self.me,))), Send(member.contact, Ping(table.digest))]
                return replace(self, farewells=(*told, member.name))
        may_yet_answer = any(map(table.is_alive, set(told).difference(self.unanswered)))
        return self if may_yet_answer else replace(self, farewells=None)

    def forget(self, names: Iterable[str], out: Effects) -> Self:
        members = (self.table.members.get(name) for name in names)
        return self.learn([replace(m, status=Status.LEFT) for m in members if m and m.is_down], out)

    def doubt(self, contact: Contact) -> Self:
        """Mark this peer to be probed at the next beat."""
        member = self.table.members.get(contact.name)
        if not member or member.contact != contact or member.name == self.me.name:
            return self
        if member.status is not Status.ALIVE or member.name in self.unanswered:
            return self
        if member.is_outbound and self.me.is_outbound:
            return self
        return replace(self, unanswered=self.unanswered.insert(member.name, -1))

    def receive(
        self, sender: Contact, message: Ping | Ack | PingForMe | Vouch | Gossip | Sync, out: Effects
    ) -> Self:
        table = self.table
        if self.farewells and isinstance(message, Ack) and sender.name in self.farewells:
            return replace(self, farewells=None).receive(sender, message, out)
        match message:
            case Ping() if self.me.has_signed_off:
                out.append(Send(sender, Gossip((self.me,))))
            case Ping(digest, on_behalf_of):
                differs = digest != table.digest and on_behalf_of is None
                out.append(Send(sender, Ack(table.buckets if differs else (), on_behalf_of)))
            case Ack(on_behalf_of=Contact() as asker):
                out.append(Send(asker, Vouch(sender.name)))
            case Ack(buckets) if len(buckets) == BUCKETS:
                wanted = tuple(place for place in range(BUCKETS) if buckets[place] != table.buckets[place])
                out.append(Send(sender, Sync(table.in_buckets(set(wanted)), wanted)))
            case Ack() if self.behind:
                return replace(self, behind=0)
            case PingForMe(suspect):
                out.append(Send(suspect, Ping(table.digest, sender)))
                out.append(Send(sender, Ack()))
            case Vouch(name):
                return replace(self, unanswered=self.unanswered.discard(name))
            case Gossip(members):
                return self.learn(members, out)
            case Sync(members, wanted):
                synced = self.compare(members, out)
                theirs = {member.name: member for member in members}
                mine = synced.table.in_buckets(set(wanted)) if wanted else ()
                if better := tuple(member for member in mine if member.overrules(theirs.get(member.name))):
                    out.append(Send(sender, Sync(better)))
                return synced
        return self

    def compare(self, members: Iterable[Member], out: Effects) -> Self:
        """Merge records from another peer's table, but check its reports of death before believing them."""
        news = self.table.news_in(members)
        accused = [m for m in news if m.name != self.me.name and is_hearsay(m, self.table)]
        if self.me.is_outbound:  # it cannot probe its like; if it is wrong, its anchors' probes will tell
            accused = [member for member in accused if not member.is_outbound]
        membership = self
        turn = self.beats * MAX_ACCUSED % (len(accused) or 1)
        for member in (accused[turn:] + accused[:turn])[:MAX_ACCUSED]:
            out.append(Send(member.contact, Sync((member,))))
            membership = membership.doubt(self.table.members[member.name].contact)
        doubted = {member.name for member in accused}
        return membership.learn(
            [member for member in news if member.name not in doubted], out, pass_on_deaths=False
        )

    def learn(self, members: Iterable[Member], out: Effects, pass_on_deaths: bool = True) -> Self:
        """Believe these records, and gossip those that are news."""
        news = self.table.news_in(members)
        if not news:
            return self
        others = [member for member in news if member.name != self.me.name]
        unanswered = self.unanswered
        for member in others:
            unanswered = unanswered.discard(member.name) if unanswered else unanswered
            if member.status is Status.DEAD:
                out.append(Disconnect(member.contact))
        membership = replace(self, table=self.table.put(others), unanswered=unanswered)
        membership = membership._spread(
            [m for m in others if pass_on_deaths or m.status is not Status.DEAD], out
        )
        about_me = next((member for member in news if member.name == self.me.name), None)
        return membership._dispute(about_me, out) if about_me else membership

    def overrule(self, record: Member, out: Effects) -> Self:
        """Announce this peer above a record of its name that is wrong."""
        me = replace(self.me, incarnation=max(self.me.incarnation, record.incarnation))
        return replace(self, rival=None).announce(me, out)

    def beat(self, beat: Beat, patience: float, out: Effects) -> Self:
        beats, counted = self.beats + 1, self.counted + beat.counts
        membership = replace(
            self,
            beats=beats,
            counted=counted,
            spoke=False,
            last_heard=beats if beat.heard else self.last_heard,
        )
        if beat.stalled or self.behind:
            membership = membership._catch_up(beat.stalled, out)
        if self.unanswered and (beat.counts or beat.heard):
            membership = membership._follow_up_probes(beat, patience, out)
        if self.quiet_dependents or beats % DEPENDENT_BEATS == 0:
            membership = membership._check_dependents(beat)
        if beat.counts and counted % PROBE_BEATS == 0:
            membership = membership._probe(counted // PROBE_BEATS, out)
        if beats % PROBE_BEATS == 0:
            membership = membership._expire(out)
        if beats % SHORTCUT_BEATS == 0:
            membership = replace(membership, shortcuts=())
        return membership._spread((), out) if membership.news else membership

    def _dispute(self, record: Member, out: Effects) -> Self:
        """Answer news about this peer's own name: overrule it, ask its author, or quit."""
        if self.me.has_signed_off:
            return self
        if may_be_running(record, self.me):
            return replace(self, rival=record)
        if record.boot == self.me.boot or record.status is not Status.ALIVE:
            return self.overrule(record, out)
        times = 1 + (self.contest[1] if self.contest[0] == record.boot else 0)
        if times < MAX_CONTESTS:
            return replace(self, contest=(record.boot, times)).overrule(record, out)
        out.append(name_clash(self.me, record.address))
        return replace(self, rival=record)

    def _catch_up(self, stalled: bool, out: Effects) -> Self:
        """Ping both ring neighbours after a stall, to compare tables. Older suspicions start afresh."""
        neighbours = self.table.neighbours(self.me.name)
        out.extend(
            Send(each.contact, Ping(self.table.digest)) for each in neighbours[:1] + neighbours[1:][-1:]
        )
        if not stalled:
            return replace(self, behind=self.behind - 1)
        unanswered = HashTrieMap(dict.fromkeys(self.unanswered, -1))
        return replace(self, behind=CATCH_UP_BEATS if neighbours else 0, unanswered=unanswered)

    def _check_dependents(self, beat: Beat) -> Self:
        """Probe the dependents that were silent. There may be many, so they do the regular pinging."""
        quiet = self.quiet_dependents.difference(beat.heard)
        if self.beats % DEPENDENT_BEATS:
            return replace(self, quiet_dependents=quiet)
        membership = self
        for contact in quiet:
            membership = membership.doubt(contact)
        return replace(
            membership, quiet_dependents=frozenset(m.contact for m in self.table.dependents(self.me.name))
        )

    def _spread(self, records: Sequence[Member], out: Effects) -> Self:
        news = (*self.news, *records)
        if self.spoke or not news:
            return replace(self, news=news)
        neighbours = [member.contact for member in self.table.neighbours(self.me.name)]
        fresh = tuple(neighbours[1:-1])
        kept = tuple(each for each in self.shortcuts if self._is_live(each))[: len(fresh)]
        shortcuts = (*kept, *fresh[len(kept) :])
        dependents = (member.contact for member in self.table.dependents(self.me.name))
        gossip = Gossip(news)
        out.extend(
            Send(to, gossip)
            for to in dict.fromkeys([*neighbours[:1], *shortcuts, *neighbours[-1:], *dependents])
        )
        return replace(self, news=(), spoke=True, shortcuts=shortcuts)

    def _is_live(self, contact: Contact) -> bool:
        member = self.table.members.get(contact.name)
        return member is not None and member.takes_calls and member.contact == contact

    def _probe(self, turn: int, out: Effects) -> Self:
        """Send one ping, whatever the pool's size: by turns to the successor and to another neighbour."""
        if turn % 2 == 0:
            self._probe_unreachable(turn // 2, out)
        name = self.me.name
        if self.me.is_outbound:
            anchors = self.table.anchors(name)
            target = anchors[turn % len(anchors)] if anchors else None
        elif turn % 2:
            others = self.table.neighbours(name)[1:]
            target = others[turn // 2 % len(others)] if others else None
        else:
            live = (member for member in self.table.walk(name) if member.takes_calls)
            target = next((member for member in live if member.name not in self.unanswered), None)
        if target is None or target.name in self.unanswered:
            return self
        out.append(Send(target.contact, Ping(self.table.digest)))
        return replace(self, unanswered=self.unanswered.insert(target.name, 0))

    def _probe_unreachable(self, turn: int, out: Effects) -> None:
        """Call one silent seed, or one of the down peers that follow this one on the ring."""
        lost = []
        for member in self.table.walk(self.me.name):
            if member.takes_calls:
                break
            if member.is_down and not member.is_outbound:  # those come back by themselves
                lost.append(Send(member.contact, Ping(self.table.digest)))
        lost += [Send(Contact("", seed), Join(seed)) for seed in self.seeds]
        if lost:
            out.append(lost[turn % len(lost)])

    def _follow_up_probes(self, beat: Beat, patience: float, out: Effects) -> Self:
        """Ping the suspects again, directly and through helpers, and declare those dead that stay silent."""
        unanswered, dead = {}, []
        for name, before in sorted(self.unanswered.items()):
            member, beats = self.table.members[name], before + beat.counts
            if before >= 0 and member.contact in beat.heard:
                continue
            if beats >= DEAD_BEATS * patience:
                dead.append(replace(member, status=Status.DEAD))
                continue
            unanswered[name] = beats
            if beat.counts and beats % PROBE_BEATS == 0:
                out.append(Send(member.contact, Ping(self.table.digest)))
                helpers = self._helpers(beats // PROBE_BEATS, name) if beats else ()
                out.extend(Send(helper.contact, PingForMe(member.contact)) for helper in helpers)
        hears_others = self.beats - self.last_heard <= 2 * PROBE_BEATS
        return replace(self, unanswered=HashTrieMap(unanswered)).learn(dead, out, pass_on_deaths=hears_others)

    def _helpers(self, turn: int, suspect: str) -> Iterable[Member]:
        others = [member for member in self.table.neighbours(self.me.name) if member.name != suspect]
        start = turn * HELPERS % (len(others) or 1)
        return islice(others[start:] + others[:start], HELPERS)

    def _expire(self, out: Effects) -> Self:
        """Forget the peers that have been down for longer than `forget_after_beats`."""
        if self.forget_after_beats is None:
            return self
        down = (member.name for member in self.table.expected() if member.is_down)
        down_for = {name: self.down_for.get(name, 0) + PROBE_BEATS for name in down}
        expired = [name for name, beats in down_for.items() if beats > self.forget_after_beats]
        return replace(self, down_for=HashTrieMap(down_for)).forget(expired, out)


def name_clash(me: Member, other_address: str) -> Quit:
    return Quit(NameInUse(f"two live peers are named {me.name!r}: {other_address} and {me.address}"))


def is_hearsay(record: Member, table: Table) -> bool:
    """Return whether the record reports the death of a peer that the table has as alive."""
    return record.status is Status.DEAD and table.is_alive(record.name)


def may_be_running(record: Member, me: Member) -> bool:
    """Return whether a record of this peer's name could be from another live process that it can dial."""
    if record.is_outbound and me.is_outbound:
        return False
    return record.boot != me.boot and record.address != me.address and not record.has_signed_off
