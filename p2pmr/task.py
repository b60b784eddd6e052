"""What users subclass, and what its methods are given."""

from collections.abc import Collection, Iterable, Iterator, Mapping, MutableMapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple, Protocol

import msgspec

from p2pmr import values

if TYPE_CHECKING:
    import pyarrow as pa

    from p2pmr.files import Reader

CACHE_ENTRIES = 64

Paths = Annotated[
    list[str], msgspec.Meta(min_length=1, description="Files, folders or globs.", title="Paths")
]
"""The type of an `Args` field that names files. A local pool lists them before any map runs."""


class Done(NamedTuple):
    """Return this from `map` or `reduce` to end the query early with `value`."""

    value: Any


class PeerInfo(NamedTuple):
    name: str
    address: str
    tags: Mapping[str, str]


class Route(NamedTuple):
    """Send the query to `child`, which then answers for the peers `behind` it too."""

    child: str
    behind: Sequence[str] = ()
    gen_arg: Any = None


class Failure(NamedTuple):
    """A peer whose value is not in the answer: it failed, or with `missing` it did not answer."""

    peer: str
    message: str
    missing: bool


class Edge(NamedTuple):
    """One call in the tree, with the time from request to reply."""

    parent: str
    child: str
    seconds: float


class Table(NamedTuple):
    """What `render` returns. A `note` is shown below the rows."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    note: str = ""


class Setting(Protocol):
    """What the peer knows about the call that a context serves."""

    def peer(self) -> PeerInfo: ...
    def map_arg(self) -> Any: ...
    def gen_arg(self) -> Any: ...
    def reduce_arg(self) -> Any: ...
    def share(self) -> tuple[int, int]: ...
    def pool_size(self) -> int: ...
    def time_left(self) -> float: ...
    def cwd(self) -> str | None: ...
    def arc(self) -> list[str]: ...
    def broadcast(self, fanout: int | None) -> list[list[str]]: ...
    def greedy(self, address: str) -> list[list[str]]: ...
    def tree(self) -> list[Edge]: ...
    def reader(self) -> "Reader": ...
    def cache(self) -> MutableMapping[Any, Any]: ...


class Context:
    """The first argument of every method of a task. Its parts are worked out when first read."""

    def __init__(self, setting: Setting) -> None:
        self._setting = setting

    @cached_property
    def peer(self) -> PeerInfo:
        """The peer that runs this call."""
        return self._setting.peer()

    @cached_property
    def map_arg(self) -> Any:
        """The caller's `map_arg`; an instance of `Args` if the task declares one."""
        return self._setting.map_arg()

    @cached_property
    def gen_arg(self) -> Any:
        """In `generate_tree`: the caller's `gen_arg` at the entry peer, and below it the route's."""
        return self._setting.gen_arg()

    @cached_property
    def reduce_arg(self) -> Any:
        return self._setting.reduce_arg()

    @property
    def index(self) -> int:
        """In `map`: this peer's place among the live targeted peers, from 0."""
        return self._setting.share()[0]

    @property
    def count(self) -> int:
        """In `map`: the number of live targeted peers."""
        return self._setting.share()[1]

    @property
    def pool_size(self) -> int:
        """In `map`: `count`, as a hint. A value that depends on `count` is void if a retry changes that."""
        return self._setting.pool_size()

    @property
    def time_left(self) -> float:
        """Seconds until this call is ended."""
        return self._setting.time_left()

    @property
    def cwd(self) -> str | None:
        """In `map`, in a local pool: the caller's folder."""
        return self._setting.cwd()

    @cached_property
    def arc(self) -> list[str]:
        """In `generate_tree`: the names of the peers left to reach, in ring order after this one."""
        return self._setting.arc()

    def broadcast(self, fanout: int | None = None) -> list[Route]:
        """In `generate_tree`: routes that tile the arc among at most `fanout` children."""
        return self._routes(self._setting.broadcast(fanout))

    def greedy(self, address: str) -> list[Route]:
        """In `generate_tree`: the next hop toward the peer nearest a ring address or a name's address."""
        return self._routes(self._setting.greedy(address))

    def _routes(self, arcs: list[list[str]]) -> list[Route]:
        return [Route(arc[0], arc[1:], self.gen_arg) for arc in arcs]

    @cached_property
    def tree(self) -> list[Edge]:
        """In `finish`, if the task sets `record_tree`: the calls whose replies were accepted."""
        return self._setting.tree()

    @property
    def cache(self) -> MutableMapping[Any, Any]:
        """Keeps this task's most recently used entries between queries. It may be empty at any time."""
        return self._setting.cache()

    @property
    def reader(self) -> "Reader":
        """In `map`: the reader behind `files`, `lines` and `batches`."""
        return self._setting.reader()

    def files(self, patterns: str | Iterable[str]) -> list[str]:
        """The paths of the whole files that fall to this peer."""
        return self.reader.files(patterns)

    def lines(self, patterns: str | Iterable[str], encoding: str = "utf-8") -> Iterator[str]:
        """The lines that fall to this peer, without their line ends."""
        return self.reader.lines(patterns, encoding)

    def batches(self, patterns: str | Iterable[str], encoding: str = "utf-8") -> Iterator["pa.RecordBatch"]:
        """The same lines as Arrow batches."""
        return self.reader.batches(patterns, encoding)


class Task:
    """A stateless query, registered by `name`. Subclasses define `map` and `reduce`."""

    name: ClassVar[str]
    version: ClassVar[str] = ""
    """Values of different versions are never folded together. A file's tasks default to its hash."""
    Args: ClassVar[Any] = None
    inline: ClassVar[bool | Collection[str]] = False
    """Run on the peer's event loop: every method, or those named. Such code must never block."""
    record_tree: ClassVar[bool] = False
    runs_code: ClassVar[bool] = False
    """Its map does the caller's bidding: only operators call it, and only peers that allow exec run it."""

    def map(self, ctx: Context) -> Any:
        """This peer's own value."""
        raise NotImplementedError

    def reduce(self, ctx: Context, acc: Any, value: Any) -> Any:
        """Fold `value` into `acc`, which may be changed. Must be associative and commutative."""
        raise NotImplementedError

    def generate_tree(self, ctx: Context) -> Iterable[Route]:
        """Routes to this peer's children. Peers of `ctx.arc` on no route are skipped."""
        return ctx.broadcast()

    def on_error(self, ctx: Context, acc: Any, failure: Failure) -> Any:
        """Fold in a peer that failed or is missing, or raise to fail the whole query."""
        return acc

    def finish(self, ctx: Context, acc: Any) -> Any:
        """The last step, at the entry peer."""
        return acc

    def render(self, value: Any) -> Table | str:
        """The value as people should see it."""
        return Table(*values.tabulate(value))
