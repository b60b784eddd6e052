"""What peers say to each other. Any message may be lost, late or overtaken."""

from typing import Annotated

from msgspec import DecodeError, Meta, Struct, msgpack

from p2pmr.errors import BadInput
from p2pmr.files.shared.folders import Sharers
from p2pmr.queries.node.coverage import Part, Survey
from p2pmr.queries.node.table import OUTBOUND, Contact, Member
from p2pmr.queries.trust.callers import UNKNOWN, Caller
from p2pmr.values import NONE

MAX_TIMEOUT = 7 * 24 * 3600.0
RELAY_ONLY = -1

Seconds = Annotated[float, Meta(ge=-10 * MAX_TIMEOUT, le=10 * MAX_TIMEOUT)]


class Record(Struct, frozen=True, gc=False, array_like=True, omit_defaults=True):
    pass


class Query(Record, frozen=True):
    """What the caller asks. It is forwarded as the caller's exact bytes."""

    id: str
    task: str
    timeout: Seconds
    map_arg: bytes = NONE
    reduce_arg: bytes = NONE
    on: str | None = None
    alive_only: bool = False
    version: str = ""
    """If set, the version of the task that the caller insists on."""
    cwd: bytes = b""
    """The caller's folder, which only a local pool looks at."""
    code: bytes = b""
    """The task itself, if the caller ships it."""


_query_decoder = msgpack.Decoder(Query)


def decode_query(data: bytes) -> Query:
    try:
        return _query_decoder.decode(data)
    except (DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadInput(f"damaged query: {error}") from None


class Participant(Record, frozen=True):
    """One peer of a roster, as the entry peer knew it."""

    name: str
    address: str
    boot: int
    index: int
    """Its place among the live targeted peers, or RELAY_ONLY."""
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
    count: int
    own_tree: bool = False
    on_error: bool = False
    record_tree: bool = False
    stop: bool = False
    """Run nothing: end the query's work on every peer of the roster."""
    sharers: tuple[Sharers, ...] = ()
    """If the task may read files: the peers that have folders in common."""
    survey_until: Seconds | None = None
    """Set in a survey round: the query's age at which each peer's survey is ended."""
    caller: Caller = UNKNOWN
    """A relay narrows it, if it has the query from a peer whose word it does not take."""


class CallId(Record, frozen=True):
    computation: int
    child: int


class Message(Record, frozen=True, tag=True):
    pass


class Request(Message, frozen=True):
    """Answer for this roster, whose first participant is yours."""

    call: CallId
    query: bytes
    terms: Terms
    roster: Annotated[Roster, Meta(min_length=1)]
    age: Seconds
    time_left: Seconds
    gen_arg: bytes = NONE
    signature: bytes = b""
    """An operator's, over `query`."""
    survey: Survey | None = None


class Reply(Message, frozen=True):
    """Usually one part. More are what the sender could not fold; peers in none are handed back."""

    call: CallId
    parts: tuple[Part, ...]
    abort: str = ""


class HandBack(Message, frozen=True):
    """The sender cannot reach these peers of its roster. Its reply will leave them out, but may be long."""

    call: CallId
    names: tuple[str, ...]


class Working(Message, frozen=True):
    """These calls are still being served, and this many peers have answered in each."""

    calls: tuple[tuple[CallId, int], ...]


class Join(Message, frozen=True):
    dialled: str


class Welcome(Message, frozen=True):
    dialled: str
    boot: int
    ready: bool
    members: tuple[Member, ...]
    waits_for: tuple[str, ...]
    """If not ready: the peers that the sender is joining through, directly or not."""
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
    suspect: Contact


class Vouch(Message, frozen=True):
    name: str


class CallBack(Message, frozen=True):
    """`wanted` cannot be dialled, and is to dial `by`."""

    wanted: Contact
    by: Contact


class Gossip(Message, frozen=True):
    """Fresh news, to believe and pass on."""

    members: tuple[Member, ...]


class Sync(Message, frozen=True):
    """Records of any age. The receiver returns what it knows better in the `wanted` buckets."""

    members: tuple[Member, ...]
    wanted: tuple[int, ...] = ()


MembershipMessage = Join | Welcome | Ping | Ack | PingForMe | Vouch | CallBack | Gossip | Sync
AnyMessage = Request | Reply | HandBack | Working | MembershipMessage
