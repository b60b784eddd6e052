"""Defines `Query`, which travels whole from the caller to each method of the task."""

from hashlib import sha256
from typing import Annotated, Literal, Self

from msgspec import DecodeError, Meta, Struct, msgpack
from msgspec.structs import replace

from p2pmr.errors import BadInput
from p2pmr.files.shared.folders import Sharers
from p2pmr.queries.node.blocks import PayloadInfo
from p2pmr.values import NONE

MAX_TIMEOUT = 7 * 24 * 3600.0

Seconds = Annotated[float, Meta(ge=-10 * MAX_TIMEOUT, le=10 * MAX_TIMEOUT)]
Form = Literal["value", "json", "rendered", "both"]
"""The form in which a caller wants the value. "both" is the encoded rendering and the encoded value."""
RENDERING_FORMS = ("rendered", "both")


class Record(Struct, frozen=True, gc=False, array_like=True, omit_defaults=True):
    pass


class Query(Record, frozen=True):
    """What the caller asks. It is forwarded as the caller's exact bytes, so a new field goes last."""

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
    again: bytes = b""
    """The value of the task's `Again`. It travels beside the caller's bytes, which may be signed."""
    streams: bool = False
    """Whether the caller takes the items that maps emit."""
    follows: bool = False
    """Whether a peer that falls silent is waited for until the deadline, instead of being given up."""
    payload: PayloadInfo | None = None

    @property
    def payload_id(self) -> str:
        """The name of its payload between peers, or "". Logs show the id, so that must not be enough."""
        return f"{self.id}/{self.payload.digests[:16].hex()}" if self.payload else ""

    def run_again(self, value: bytes) -> Self:
        """Return the query that runs after an `Again` with this value, or with none the query itself.

        Its id depends on the value, so a second entry peer finds the maps that a first has run.
        """
        if value == self.again:
            return self
        return replace(self, id=f"{self.id}/again-{sha256(value).hexdigest()[:16]}", again=value)


_query_decoder = msgpack.Decoder(Query)


def decode_query(data: bytes) -> Query:
    try:
        return _query_decoder.decode(data)
    except (DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadInput(f"damaged query: {error}") from None


class Share(Record, frozen=True):
    """A peer's place among the live targeted peers, and which of them have folders in common."""

    index: int
    count: int
    sharers: tuple[Sharers, ...] = ()
