"""The class that users subclass to write a query, and what its methods are given."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple

import msgspec

from p2pmr import values

if TYPE_CHECKING:
    import io

    import pyarrow as pa

    from p2pmr.files import Reader

Paths = Annotated[
    list[str], msgspec.Meta(min_length=1, description="Files, folders or globs.", title="Paths")
]
"""The type of an `Args` field that names files. Peers that share them list them before any map runs."""


class Done(NamedTuple):
    """A value that ends the query early, when `map` or `reduce` returns it."""

    value: Any


class Again(NamedTuple):
    """A value that runs the query again if `finish` returns it. Every method then has it as `ctx.again`."""

    value: Any


class PeerInfo(NamedTuple):
    name: str
    address: str
    tags: Mapping[str, str]


class Route(NamedTuple):
    """A branch of the tree: the query goes to `child`, which answers for the peers `behind` it too."""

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


class CutTable(Table):
    """A table that lacks rows which the caller asked for. The command line then exits with 1."""


class Context(ABC):
    """The first argument of every method of a task. Its parts are worked out when first read."""

    peer: PeerInfo
    """The peer that runs this call."""
    map_arg: Any
    """The caller's `map_arg`; an instance of `Args` if the task declares one."""
    gen_arg: Any
    """In `generate_tree`: the caller's `gen_arg` at the entry peer, and below it the route's."""
    reduce_arg: Any
    index: int
    """In `map`: this peer's place among the live targeted peers, from 0."""
    count: int
    """In `map`: the number of live targeted peers."""
    pool_size: int
    """In `map`: `count`, as a hint. A value that depends on `count` is void if a retry changes that."""
    cwd: str | None
    """In `map`, in a local pool: the caller's folder."""
    arc: list[str]
    """In `generate_tree`: the names of the peers left to reach, in ring order after this one."""
    tree: list[Edge]
    """In `finish`, if the task sets `record_tree`: the calls whose replies were accepted."""
    survey: Any
    """If the task has a survey: its fold over the peers, in the methods that run after it."""
    again: Any
    """The value of the `Again` that `finish` returned, or None in a query's first run."""
    streaming: bool
    """Whether the caller takes the items of `emit`."""
    payload: "io.BufferedReader"
    """In `map`: the caller's payload, as a binary file. It is fetched as it is read, and checked first."""
    memory_limit: int | None
    """The resident bytes at which the peer ends this task's processes, if it does."""
    cache: MutableMapping[Any, Any]
    """Keeps this task's most recently used entries between queries. It may be empty at any time."""

    @property
    @abstractmethod
    def time_left(self) -> float:
        """Seconds until this call is ended."""

    @property
    @abstractmethod
    def reader(self) -> "Reader":
        """The reader behind `files`, `lines` and `batches`, in `map`."""

    @abstractmethod
    def note(self, text: str) -> None:
        """Tell the caller something about this peer's input, from `map`, without failing."""

    @abstractmethod
    def emit(self, item: Any) -> None:
        """Send a value to the caller now, from `map`. A map that is not inline waits for a slow caller."""

    @abstractmethod
    async def drain(self) -> None:
        """Wait until the caller has room for more items. An async map awaits this after `emit`."""

    @abstractmethod
    def broadcast(self, fanout: int | None = None) -> list[Route]:
        """Return routes for `generate_tree` that divide the arc among at most `fanout` children."""

    @abstractmethod
    def greedy(self, address: str) -> list[Route]:
        """Return the route for `generate_tree` toward the peer nearest a ring address or a name's address."""

    def files(self, patterns: str | Iterable[str], *, exclude: str | Iterable[str] = ()) -> list[str]:
        """Return the paths of the whole files that fall to this peer."""
        return self.reader.files(patterns, exclude=exclude)

    def lines(
        self, patterns: str | Iterable[str], encoding: str = "utf-8", *, exclude: str | Iterable[str] = ()
    ) -> Iterator[str]:
        """Yield the lines that fall to this peer, without their line ends."""
        return self.reader.lines(patterns, encoding, exclude=exclude)

    def batches(
        self, patterns: str | Iterable[str], encoding: str = "utf-8", *, exclude: str | Iterable[str] = ()
    ) -> Iterator["pa.RecordBatch"]:
        """Yield the lines that fall to this peer, as Arrow batches."""
        return self.reader.batches(patterns, encoding, exclude=exclude)


class Task:
    """A stateless query, registered by `name`. Subclasses define `map` and `reduce`."""

    name: ClassVar[str]
    version: ClassVar[str] = ""
    """Values of different versions are never folded together. A file's tasks default to its hash."""
    Args: ClassVar[Any] = None
    inline: ClassVar[bool | Collection[str]] = False
    """The methods that run on the peer's event loop, or True for all. Such code must never block."""
    record_tree: ClassVar[bool] = False
    runs_code: ClassVar[bool] = False
    """Whether its map runs code that the caller gives. That takes an operator, and peers that allow exec."""

    def survey(self, ctx: Context) -> Any:
        """Return this peer's value for a first round, whose fold every map then gets as `ctx.survey`."""
        raise NotImplementedError

    def reduce_survey(self, ctx: Context, acc: Any, value: Any) -> Any:
        """Fold the values of `survey`, as `reduce` folds those of `map`."""
        raise NotImplementedError

    def map(self, ctx: Context) -> Any:
        """Return this peer's own value."""
        raise NotImplementedError

    def reduce(self, ctx: Context, acc: Any, value: Any) -> Any:
        """Fold `value` into `acc`, which may be changed. Must be associative and commutative."""
        raise NotImplementedError

    def generate_tree(self, ctx: Context) -> Iterable[Route]:
        """Return the routes to this peer's children. Peers of `ctx.arc` on no route are skipped."""
        return ctx.broadcast()

    def on_error(self, ctx: Context, acc: Any, failure: Failure) -> Any:
        """Fold in a peer that failed or is missing, or raise to fail the whole query."""
        return acc

    def finish(self, ctx: Context, acc: Any) -> Any:
        """Return the query's value, given the whole fold. This runs at the entry peer."""
        return acc

    def render(self, value: Any) -> Table | str:
        """Return the value as people should see it."""
        return Table(*values.tabulate(value))
