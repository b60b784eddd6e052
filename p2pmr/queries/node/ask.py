"""Defines `Ask`: a query with the details of its call. The entry peer's node turns it into a `Request`."""

from functools import cached_property

from msgspec import Struct

from p2pmr.queries.node.query import Form, Query, decode_query
from p2pmr.queries.trust.callers import UNKNOWN, Caller
from p2pmr.values import NONE


class Ask(Struct, frozen=True, dict=True, omit_defaults=True):
    encoded: bytes
    """The query as the caller wrote it, which is what is signed and passed on."""
    began: float
    """When the caller began to wait, on this process's monotonic clock."""
    gen_arg: bytes = NONE
    form: Form = "value"
    trace: bool = False
    signature: bytes = b""
    resumed: bool = False
    """The caller has already given this query to another entry peer."""
    resumable: bool = False
    """The caller has another entry peer to move to if this one fails."""
    forwarded: bool = False
    """A peer that cannot be the entry has passed the call on."""
    origin: int = 0
    """For a forwarded call, the origin of the member that it is meant for."""

    # The peer that takes the call sets the rest, whatever the sender put there (`net/encoding.py`).
    caller: Caller = UNKNOWN
    via: Caller | None = None
    """The peer that forwarded the call, and said who the caller is."""
    can_sign: bool = False
    """The caller is a `Client`, which signs the query if it is told to."""
    cancel_stops: bool = True
    """The query ends if the call does."""
    again: bytes = b""
    """The value of the `Again` that the task's `finish` has returned."""

    @cached_property
    def query(self) -> Query:
        return decode_query(self.encoded).run_again(self.again)

    @property
    def outlives_run(self) -> bool:
        """Whether the query goes on if its Run call ends without a stop.

        Its caller may be moving to another entry peer, and a command must not be cut off halfway.
        """
        return self.resumable or (self.query.task in ("exec", "exec.detach") and not self.query.code)

    @property
    def deadline(self) -> float:
        return self.began + self.query.timeout
