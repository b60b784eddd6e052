"""Defines the messages between peers. Any message may be lost, late or overtaken."""

from typing import Annotated

from msgspec import Meta

from p2pmr.files.shared.folders import Sharers
from p2pmr.queries.node.coverage import Part, Reasons, Survey
from p2pmr.queries.node.query import Record, Seconds
from p2pmr.queries.node.table import OUTBOUND, Contact, Member
from p2pmr.queries.trust.callers import UNKNOWN, Caller
from p2pmr.values import NONE

RELAY_ONLY = -1


class Participant(Record, frozen=True):
    """One peer of a roster, as the entry peer knew it."""

    name: str
    address: str
    boot: int
    index: int
    """Its index among the live targeted peers, or RELAY_ONLY."""
    origin: int = 0

    @property
    def contact(self) -> Contact:
        return Contact(self.name, self.address, self.origin)

    @property
    def is_outbound(self) -> bool:
        return self.address.startswith(OUTBOUND)


Roster = tuple[Participant, ...]


class Terms(Record, frozen=True):
    """What the entry peer fixes for the whole tree."""

    version: str
    count: Annotated[int, Meta(ge=0)]
    own_tree: bool = False
    on_error: bool = False
    record_tree: bool = False
    stop: bool = False
    """If set, the request runs nothing, and ends the query's work on every peer of the roster."""
    sharers: tuple[Sharers, ...] = ()
    """The peers that have folders in common, if the task may read files."""
    survey_until: Seconds | None = None
    """In a survey round, the query's age at which each peer's survey is ended."""
    caller: Caller = UNKNOWN
    """Who asked. A relay narrows its rights if it has the query from a peer that it does not trust."""
    again: bytes = b""
    """See `Query.again`."""


class CallId(Record, frozen=True):
    computation: int
    child: int


class Message(Record, frozen=True, tag=True):
    pass


class Request(Message, frozen=True):
    """Asks a peer to answer for this roster, in which it comes first."""

    call: CallId
    query: bytes
    terms: Terms
    roster: Annotated[Roster, Meta(min_length=1)]
    age: Seconds
    time_left: Seconds
    gen_arg: bytes = NONE
    signature: bytes = b""
    """The caller's signature over `query`, if it made one."""
    survey: Survey | None = None


class Reply(Message, frozen=True):
    """Answers a request, usually in one part. Further parts are what the sender could not fold.

    The parent sends the peers that are in no part to other relays.
    """

    call: CallId
    parts: tuple[Part, ...]
    abort: str = ""


class HandBack(Message, frozen=True):
    """Says early that the sender cannot reach these peers of its roster. Its reply will leave them out."""

    call: CallId
    names: tuple[str, ...]


class Working(Message, frozen=True):
    """Says that these calls are still being served, and how many peers have answered in each."""

    calls: tuple[tuple[CallId, int], ...]
    absent: tuple[tuple[CallId, Reasons], ...] = ()
    """For the calls that stream, the peers that are failed, missing or silent now."""


class Chunk(Record, frozen=True):
    """A piece of the bytes that hold one peer's items. With no data, it is a probe."""

    peer: str
    run: str
    """The id of the query, which differs after an `Again`."""
    acked: int
    """The offset before which the peer no longer has the bytes."""
    offset: int
    turn: int = 0
    """How often the peer has gone back to send chunks again."""
    data: bytes = b""


class Credit(Record, frozen=True):
    """Says that the caller has a peer's bytes up to `offset`, or with None only that it is still there."""

    peer: str
    run: str
    offset: int | None = None
    lost_in: int | None = None
    """The turn of a chunk that came after a gap."""


class Items(Message, frozen=True):
    """Carries a chunk one hop up."""

    call: CallId
    chunk: Chunk


class Credits(Message, frozen=True):
    """Carries credits one hop down."""

    call: CallId
    credits: tuple[Credit, ...]


class Want(Message, frozen=True):
    """Asks a parent for these blocks of a query's payload. With none it is a probe, and asks for an Echo."""

    payload_id: str
    numbers: tuple[int, ...]
    turn: int = -1
    """Set in a probe, and in the repeat that follows its echo."""


class Block(Message, frozen=True):
    """Carries a block of a payload one hop down."""

    payload_id: str
    number: int
    data: bytes


class Echo(Message, frozen=True):
    """Answers a probe. It travels behind the blocks, so one that was sent and has not come is lost."""

    payload_id: str
    turn: int
    unheard: int = 0
    """The beats for which the sender has had no sign of a caller."""


class Join(Message, frozen=True):
    """Asks whoever is at the address `dialled` for its table."""

    dialled: str


class Welcome(Message, frozen=True):
    """Answers a Join with the sender's table, and with what shows which pool the sender is in."""

    dialled: str
    boot: int
    ready: bool
    members: tuple[Member, ...]
    waits_for: tuple[str, ...]
    """If the sender is not ready, the peers that it is joining through, directly or not."""
    seeds: tuple[str, ...] = ()
    unmet: tuple[str, ...] = ()
    """Those of the seeds that the sender knows neither as its own members nor as another pool's."""
    is_own_seed: bool = False
    """Whether the sender was told to join itself. `seeds` leaves that address out."""


class Ping(Message, frozen=True):
    digest: int
    on_behalf_of: Contact | None = None


class Ack(Message, frozen=True):
    buckets: tuple[int, ...] = ()
    """The table's bucket digests, if the ping's digest differed."""
    on_behalf_of: Contact | None = None


class PingForMe(Message, frozen=True):
    """Asks the receiver to ping a peer that has not answered the sender."""

    suspect: Contact


class Vouch(Message, frozen=True):
    """Says that the peer of a PingForMe has answered."""

    name: str


class CallBack(Message, frozen=True):
    """Asks `wanted`, which cannot be dialled, to dial `by`."""

    wanted: Contact
    by: Contact


class Gossip(Message, frozen=True):
    """Carries fresh news, which the receiver believes and passes on."""

    members: tuple[Member, ...]


class Sync(Message, frozen=True):
    """Carries records of any age. The receiver returns its newer ones in the `wanted` buckets."""

    members: tuple[Member, ...]
    wanted: tuple[int, ...] = ()


MembershipMessage = Join | Welcome | Ping | Ack | PingForMe | Vouch | CallBack | Gossip | Sync
QueryMessage = Request | Reply | HandBack | Working | Items | Credits | Want | Block | Echo
AnyMessage = QueryMessage | MembershipMessage
