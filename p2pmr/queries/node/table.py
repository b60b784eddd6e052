"""Holds the membership table: one record per name, in ring order, with digests for comparing tables."""

import enum
import hashlib
import zlib
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, reduce
from itertools import islice
from operator import xor

from msgspec import Struct
from rpds import HashTrieMap

from p2pmr.files.shared.folders import Folder
from p2pmr.queries.node.ring import position, shortcut_ranks

BUCKETS = 64
OUTBOUND = "outbound-only/"
"""The prefix of the address of a peer that cannot be dialled. The rest identifies its process."""
ANCHORS = 2


class Status(enum.IntEnum):
    """What a table says of a member. The numbers are stored."""

    ALIVE = 0
    DEAD = 1
    LEFT = 2
    """It left for good or was forgotten, and is not expected."""
    STOPPED = 3
    """It said that it was stopping, and is expected back."""


_PRECEDENCE = {Status.ALIVE: 0, Status.DEAD: 1, Status.STOPPED: 2, Status.LEFT: 3}
"""At one incarnation, a later status overrules an earlier one."""


class Contact(Struct, frozen=True, gc=False, array_like=True):
    """Where to send a message. The peer at the address must have this name and origin; a seed has neither."""

    name: str
    address: str
    origin: int = 0

    @property
    def is_outbound(self) -> bool:
        return self.address.startswith(OUTBOUND)


class Member(Struct, frozen=True, gc=False, array_like=True):
    name: str
    address: str
    boot: int
    """A random number that identifies one start of the peer's process."""
    incarnation: int = 0
    """The version of this record. Only the peer itself raises it."""
    status: Status = Status.ALIVE
    tags: tuple[tuple[str, str], ...] = ()
    tasks: tuple[str, ...] = ()
    """The names of its tasks, except the built-in ones."""
    shares_disk: bool = False
    allows_exec: bool = False
    certificate: str = ""
    """The name in its certificate."""
    installs: int = 0
    """A digest of the install records that it keeps, if any."""
    origin: int = 0
    """Tells it from a peer of another pool with the same name; see `pools`. In a local pool it is 0."""
    folders: tuple[Folder, ...] = ()
    version: str = ""
    """The version of p2pmr that it runs."""
    certified_tags: tuple[tuple[str, str], ...] = ()
    """The tags in its certificate. Like `certificate`, this is its own word until a link proves it."""
    confined: bool = False

    @property
    def is_outbound(self) -> bool:
        return self.address.startswith(OUTBOUND)

    @property
    def takes_calls(self) -> bool:
        return self.status is Status.ALIVE and not self.is_outbound

    @property
    def is_down(self) -> bool:
        """Whether it is expected but does not run."""
        return self.status in (Status.DEAD, Status.STOPPED)

    @property
    def has_signed_off(self) -> bool:
        """Whether it stopped or left, so that its process no longer claims the name."""
        return self.status in (Status.STOPPED, Status.LEFT)

    @property
    def contact(self) -> Contact:
        return Contact(self.name, self.address, self.origin)

    def overrules(self, other: "Member | None") -> bool:
        return other is None or (
            (self.incarnation, self.boot, _PRECEDENCE[self.status])
            > (other.incarnation, other.boot, _PRECEDENCE[other.status])
        )


@dataclass(frozen=True, eq=False)
class Table:
    members: "HashTrieMap[str, Member]" = field(default_factory=HashTrieMap)
    ring: tuple[str, ...] = ()
    buckets: tuple[int, ...] = (0,) * BUCKETS

    def put(self, records: Collection[Member]) -> "Table":
        """Return the table with these records in place of any it had. Their names must be distinct."""
        if not records:
            return self
        members, buckets, added = self.members, list(self.buckets), []
        for record in records:
            old = self.members.get(record.name)
            if old is None:
                added.append(record.name)
            buckets[bucket_of(record.name)] ^= _fingerprint(record) ^ (_fingerprint(old) if old else 0)
            members = members.insert(record.name, record)
        ring = tuple(sorted([*self.ring, *added], key=position)) if added else self.ring
        return Table(members, ring, tuple(buckets))

    def news_in(self, records: Iterable[Member]) -> list[Member]:
        """Return the records that overrule this table's."""
        news: dict[str, Member] = {}
        for record in records:
            if record.overrules(news.get(record.name) or self.members.get(record.name)):
                news[record.name] = record
        return list(news.values())

    @cached_property
    def digest(self) -> int:
        return reduce(xor, self.buckets)

    def in_buckets(self, wanted: Collection[int]) -> tuple[Member, ...]:
        return tuple(self.members[name] for name in self.ring if bucket_of(name) in wanted)

    def is_alive(self, name: str) -> bool:
        member = self.members.get(name)
        return member is not None and member.status is Status.ALIVE

    def expected(self) -> list[Member]:
        """Return the members that have not left, in ring order."""
        return [member for name in self.ring if (member := self.members[name]).status is not Status.LEFT]

    def walk(self, name: str, start: int = 1, step: int = 1) -> Iterator[Member]:
        """Yield the other members once round the ring, from `start` places after the member `name`."""
        here, size = bisect_left(self.ring, position(name), key=position), len(self.ring)
        for offset in range(size):
            other = self.ring[(here + start + offset * step) % size]
            if other != name:
                yield self.members[other]

    def neighbours(self, name: str) -> list[Member]:
        """Return the live peers that `name` keeps links to: its successor, shortcuts, and its predecessor."""
        if self.members[name].is_outbound:
            return self.anchors(name)
        walks = [self.walk(name, rank) for rank in shortcut_ranks(len(self.ring))] + [self.walk(name, -1, -1)]
        found = (next((member for member in walk if member.takes_calls), None) for walk in walks)
        return list({member.name: member for member in found if member}.values())

    def anchors(self, name: str) -> list[Member]:
        """Return the peers to which `name`, which cannot be dialled, keeps links."""
        return list(islice((member for member in self.walk(name, -1, -1) if member.takes_calls), ANCHORS))

    def dependents(self, name: str) -> list[Member]:
        """Return the live peers that have `name` as an anchor."""
        dependents, passed = [], int(self.members[name].is_outbound) * ANCHORS
        for member in self.walk(name):
            if (passed := passed + member.takes_calls) >= ANCHORS:
                break
            if member.is_outbound and member.status is Status.ALIVE:
                dependents.append(member)
        return dependents


def outbound_address(boot: int) -> str:
    return f"{OUTBOUND}{boot % (1 << 32):08x}"


def bucket_of(name: str) -> int:
    return zlib.crc32(name.encode()) % BUCKETS


@lru_cache(maxsize=1024)
def _fingerprint(member: Member) -> int:
    version = f"{member.boot} {member.incarnation} {member.status:d} {member.name}"
    return int.from_bytes(hashlib.blake2b(version.encode(), digest_size=8).digest()) >> 1
