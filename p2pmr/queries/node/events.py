"""Defines events, which a driver reports to the node, and effects, which the node asks it to perform.

Times are seconds on the driver's monotonic clock, which no other peer shares.
"""

from collections.abc import Mapping, Sequence, Set
from typing import Any

from msgspec import Struct

from p2pmr.errors import Error
from p2pmr.queries.node.ask import Ask
from p2pmr.queries.node.coverage import Coverage, Part, Reasons
from p2pmr.queries.node.messages import AnyMessage, Block, Chunk, Credit, Echo, Roster, Want
from p2pmr.queries.node.outcome import Outcome
from p2pmr.queries.node.query import Query, Share
from p2pmr.queries.node.table import Contact, Member
from p2pmr.queries.trust.callers import UNKNOWN, Caller

BEAT = 0.25
"""Seconds from the end of one beat to the next. Silence is counted in beats, not in seconds, so a
peer that was itself starved or frozen accuses nobody."""


class Frozen(Struct, frozen=True, gc=False):
    pass


class Traits(Frozen, frozen=True):
    """All that the node needs to know about a task."""

    name: str
    version: str = ""
    own_tree: bool = False
    on_error: bool = False
    record_tree: bool = False
    built_in: bool = False
    runs_code: bool = False
    """Whether its map runs only on peers that allow exec."""
    executor: Any = None
    """The driver's `Executor` for the task, given back in effects. None if a parent shipped the task."""
    surveys: bool = False
    reads_files: bool = False
    """Whether it may read files, as any task of a user may."""
    names_files: bool = False
    """Whether its arguments name files, which peers that share folders list in a survey."""
    reports_stop: bool = False
    """Whether a stop interrupts its map, which then returns what it has, instead of cancelling it."""


class Round(Frozen, frozen=True):
    """Which round of its query a piece of work belongs to."""

    is_survey: bool = False
    survey: bytes | None = None
    """After a survey, its fold."""
    kept: bytes = b""
    """For a map, what this peer's survey left."""


ONLY_ROUND = Round()
SURVEY_ROUND = Round(is_survey=True)


class Verdict(Frozen, frozen=True):
    """What the driver found when it checked a query's signature and its caller."""

    code_refusal: str = ""
    """Why the query may run no command or shipped code here. Other tasks ignore it."""
    signer: object = None
    """The driver's own record of the signer, given back with the map."""
    caller: Caller = UNKNOWN
    map_refusal: str = ""
    """Why this peer runs no map at all for the caller. It still relays and folds."""


UNSIGNED = Verdict("access refused: this query needs an operator's signature")


class Started(Frozen, frozen=True):
    address: str = ""
    """The peer's address, if it differs from the one that the peer was created with."""


class RecordChanged(Frozen, frozen=True):
    """Fields of the peer's own Member record have new values: its address, installs or folders."""

    fields: Mapping[str, object]


class SeedsChanged(Frozen, frozen=True):
    """A seed's host name now resolves to other addresses."""

    gone: tuple[str, ...]
    found: tuple[str, ...]


class Beat(Frozen, frozen=True):
    """A timer tick, with who sent anything since the last, and with whom a large message is moving."""

    heard: Set[Contact] = frozenset()
    transferring: Set[Contact] = frozenset()
    counts: bool = True
    """False if the peer was too busy to have listened, so that silence means nothing."""
    stalled: bool = False
    """Whether the peer has been frozen, or nearly so, and may have missed news."""


class Received(Frozen, frozen=True):
    sender: Contact
    message: AnyMessage
    sent: float
    """When it was sent, on this peer's clock, and never later than the truth."""
    verdict: Verdict = UNSIGNED


class LinkWanted(Frozen, frozen=True):
    """Messages wait for a peer that cannot be dialled."""

    contact: Contact


class LinkLost(Frozen, frozen=True):
    """A link broke or could not be made. Messages on it may or may not have arrived."""

    contact: Contact


class Introduced(Frozen, frozen=True):
    """A local pool hands each of its peers the whole table."""

    members: tuple[Member, ...]


class TaskChanged(Frozen, frozen=True):
    name: str
    traits: Traits | None


class ForgetAsked(Frozen, frozen=True):
    names: tuple[str, ...]


class LeaveAsked(Frozen, frozen=True):
    for_good: bool
    """Whether the pool is to stop expecting the peer."""


class QueryAsked(Frozen, frozen=True):
    ticket: int
    ask: Ask
    task: Traits
    verdict: Verdict = UNSIGNED


class StopAsked(Frozen, frozen=True):
    ticket: int


class MapFinished(Frozen, frozen=True):
    query_id: str
    outcome: Outcome


class Emitted(Frozen, frozen=True):
    """A running map has emitted these framed items. Report no more before a ResumeMap, or the map's end."""

    query_id: str
    data: bytes


class Credited(Frozen, frozen=True):
    """A caller has sent credits."""

    ticket: int
    credits: Sequence[Credit]


class MapWants(Frozen, frozen=True):
    """A running map waits for the first of these blocks of the payload, and will read the others next."""

    query_id: str
    numbers: tuple[int, ...]


class Supplied(Frozen, frozen=True):
    """A caller has answered an AskCaller."""

    ticket: int
    message: Block | Echo


class ReduceFinished(Frozen, frozen=True):
    computation: int
    outcome: Outcome


class TreeGenerated(Frozen, frozen=True):
    """The task's `generate_tree` has returned routes: each a child, the peers behind it and a `gen_arg`."""

    computation: int
    arc: Roster
    routes: tuple[tuple[tuple[str, ...], bytes], ...] = ()
    error: str = ""


class Woken(Frozen, frozen=True):
    """The time that a Wake asked for has come."""

    computation: int
    at: float


Event = (
    Started
    | Beat
    | RecordChanged
    | SeedsChanged
    | Received
    | LinkWanted
    | LinkLost
    | Introduced
    | TaskChanged
    | ForgetAsked
    | LeaveAsked
    | QueryAsked
    | StopAsked
    | MapFinished
    | Emitted
    | Credited
    | MapWants
    | Supplied
    | ReduceFinished
    | TreeGenerated
    | Woken
)


class Send(Frozen, frozen=True):
    to: Contact
    message: AnyMessage


class Disconnect(Frozen, frozen=True):
    """Drop the links to a silent peer: after a partition, a new one works sooner than a stalled one."""

    contact: Contact


class RunMap(Frozen, frozen=True):
    """Run the map and report MapFinished by the deadline. Do not start it after the deadline."""

    query: Query
    task: Traits
    share: Share
    deadline: float
    verdict: Verdict = UNSIGNED
    round: Round = ONLY_ROUND


class CancelMap(Frozen, frozen=True):
    query_id: str


class InterruptMap(Frozen, frozen=True):
    """Ask a map to end now. Unlike one that is cancelled, it still finishes."""

    query_id: str


class ResumeMap(Frozen, frozen=True):
    """There is room for more of this map's items."""

    query_id: str


class GiveBlocks(Frozen, frozen=True):
    """Hand a map the first few of the blocks that it wants."""

    query_id: str
    blocks: tuple[bytes, ...]


class RunReduce(Frozen, frozen=True):
    """Fold into `acc` one or more of these values with `reduce`, or a part's failures with `on_error`."""

    computation: int
    query: Query
    task: Traits
    acc: bytes
    parts: tuple[Part, ...]
    deadline: float
    round: Round = ONLY_ROUND


class GenerateTree(Frozen, frozen=True):
    computation: int
    query: Query
    task: Traits
    arc: Roster
    count: int
    gen_arg: bytes
    deadline: float
    round: Round = ONLY_ROUND


class CancelWork(Frozen, frozen=True):
    """The computation is over: end its reduce and its tree generation."""

    computation: int


class WarmUp(Frozen, frozen=True):
    """Have another process ready to fold, since replies wait behind a map that may yet be killed."""

    query: Query
    task: Traits


class Wake(Frozen, frozen=True):
    """Report Woken at this time."""

    computation: int
    at: float


class ReportProgress(Frozen, frozen=True):
    ticket: int
    answered: int
    expected: int
    absent: Reasons = ()
    """If the query streams, the peers that are failed, missing or silent now."""


class Deliver(Frozen, frozen=True):
    """Hand this chunk to the caller."""

    ticket: int
    chunk: Chunk


class AskCaller(Frozen, frozen=True):
    """Ask the caller for blocks, and report each as Supplied. Echo a probe if the caller is still there."""

    ticket: int
    want: Want


class Answer(Frozen, frozen=True):
    """The fold of a whole query. The failures in `unhandled` still await the task's `on_error`."""

    ticket: int
    part: Part
    unhandled: Coverage
    abort: str = ""
    round: Round = ONLY_ROUND


class Reject(Frozen, frozen=True):
    ticket: int
    error: Error


class Quit(Frozen, frozen=True):
    """End the peer with this error."""

    error: Error


Work = RunMap | RunReduce | GenerateTree
Effect = (
    Send
    | Disconnect
    | Work
    | CancelMap
    | InterruptMap
    | ResumeMap
    | Deliver
    | GiveBlocks
    | AskCaller
    | CancelWork
    | WarmUp
    | Wake
    | ReportProgress
    | Answer
    | Reject
    | Quit
)
Effects = list[Effect]
