"""The Context of one call of a task's method."""

# To mypy a cached_property is read-only, and so cannot stand for an attribute.
# mypy: disable-error-code="override"

import io
import os
from collections.abc import Callable, Iterable, MutableMapping, Sequence
from functools import cached_property
from time import monotonic
from typing import Any, Protocol

from msgspec.structs import replace

from p2pmr import values
from p2pmr.errors import BadInput
from p2pmr.files import Access, Reader
from p2pmr.files.reader import Key, key_of
from p2pmr.files.shared.input_reports import Calls, Inputs, reliances_of
from p2pmr.files.shared.sharing import SharingReader
from p2pmr.queries.execution.calls import Call, Host
from p2pmr.queries.execution.task_cache import TaskCache
from p2pmr.queries.node import ring, trees
from p2pmr.queries.node.outcome import Outcome
from p2pmr.queries.node.query import Query, Share
from p2pmr.queries.node.receiver import framed
from p2pmr.queries.task import Context, Edge, PeerInfo, Route

MAX_NOTES = 20
MAX_NOTE_CHARS = 1000
MAX_NAMED_FILES = 5
MAX_ITEM_BYTES = 16 << 20
NO_STREAM = (
    "the task emits items, and this caller takes none; "
    "call it with `p2pmr run`, `client.stream` or the Stream RPC"
)


class Outlet(Protocol):
    """Where a map's items go, and its payload comes from."""

    def write(self, data: bytes) -> None:
        """Take an item. Wait until there is room for it, if this thread may."""

    async def drain(self) -> None:
        """Wait until there is room for more."""

    def ask(self, question: bytes) -> bytes:
        """Wait for blocks of the payload, as `PayloadFile` asks for them."""


class CallContext(Context):
    def __init__(
        self,
        call: Call,
        host: Host,
        args: Any,
        cache: Callable[[], MutableMapping[Any, Any]],
        outlet: Outlet | None = None,
    ) -> None:
        self._outlet = outlet
        self._call, self._host, self._args, self._cache = call, host, args, cache
        self._sharers = call.share.sharers if call.share else ()
        self._used_share = False
        self._notes: dict[str, None] = {}
        self._sharing: SharingReader | None = None
        self._reader: Reader | None = None
        self._task_cache: TaskCache | None = None
        self._calls: Calls = {}

    def check(self) -> None:
        """Raise BadInput unless the arguments fit the task's `Args` and, in a local pool, its files exist."""
        declared = self._declared()
        for key in declared if self._call.listings else ():
            Reader(self._access(), listings=os.fsdecode(self._call.listings)).check(*key)

    @property
    def query(self) -> Query:
        return self._call.query

    @cached_property
    def peer(self) -> PeerInfo:
        return PeerInfo(self._host.name, self._host.address, dict(self._host.tags))

    @cached_property
    def map_arg(self) -> Any:
        given = values.decode(self._call.query.map_arg)
        if self._args is None:
            return given
        from p2pmr.queries.execution import arguments

        return arguments.build(self._args, given)

    @cached_property
    def gen_arg(self) -> Any:
        return values.decode(self._call.gen_arg)

    @cached_property
    def reduce_arg(self) -> Any:
        return values.decode(self._call.query.reduce_arg)

    @cached_property
    def index(self) -> int:
        return self._share().index

    @cached_property
    def count(self) -> int:
        return self._share().count

    @cached_property
    def pool_size(self) -> int:
        return (self._call.share or self._share()).count

    @cached_property
    def cwd(self) -> str | None:
        return os.fsdecode(self._call.query.cwd) or None

    @cached_property
    def arc(self) -> list[str]:
        return list(self._call.arc)

    @cached_property
    def tree(self) -> list[Edge]:
        return [Edge(*edge) for edge in self._call.edges]

    @cached_property
    def survey(self) -> Any:
        return values.decode(self._call.survey)

    @cached_property
    def again(self) -> Any:
        return values.decode(self._call.query.again or values.NONE)

    @cached_property
    def memory_limit(self) -> int | None:
        return self._host.memory_limit

    @cached_property
    def cache(self) -> TaskCache:
        self._task_cache = TaskCache(self._cache(), self._calls)
        return self._task_cache

    @property
    def time_left(self) -> float:
        return max(0.0, self._call.deadline - monotonic())

    @cached_property
    def reader(self) -> Reader:
        if self._call.method not in ("map", "survey"):
            raise BadInput(f"a peer's files are known in map and survey only, not in {self._call.method}")
        shared = self._shared_reader()
        self._reader = shared if self._call.method == "map" else shared.unshared()
        return self._reader

    def survey_files(self) -> tuple[bytes, bytes]:
        """Return what a survey tells of this peer's shared files, and the listings to keep for its map."""
        return self._shared_reader().survey() if self._sharers else (b"", b"")

    def note(self, text: str) -> None:
        if self._call.method not in ("map", "survey"):
            raise BadInput(f"a note can be made in map and survey only, not in {self._call.method}")
        if len(self._notes) <= MAX_NOTES:
            self._notes[_one_line(str(text))] = None

    @cached_property
    def streaming(self) -> bool:
        return self._call.query.streams

    def emit(self, item: Any) -> None:
        if self._call.method != "map":
            raise BadInput(f"an item can be emitted in map only, not in {self._call.method}")
        if not (self._outlet and self.streaming):
            raise BadInput(NO_STREAM)
        try:
            data = values.encode(item, MAX_ITEM_BYTES)
        except BadInput as error:
            raise BadInput(f"map emitted what cannot be sent: {error}") from None
        self._outlet.write(framed(data))

    @cached_property
    def payload(self) -> io.BufferedReader:
        from p2pmr.queries.execution.payload_file import PayloadFile

        if self._call.method != "map":
            raise BadInput(f"the payload can be read in map only, not in {self._call.method}")
        if not (self._outlet and (info := self._call.query.payload)):
            raise BadInput(
                "the task reads a payload, and this query has none; give --payload-file or payload="
            )
        return io.BufferedReader(PayloadFile(info, self._outlet.ask))

    async def drain(self) -> None:
        if self._outlet:
            await self._outlet.drain()

    def outcome(self, value: bytes | None, error: str = "", final: bool = False) -> Outcome:
        """Return the call's outcome, with what it noted and what it read. An unreadable file is an error."""
        reader, cache = self._reader, self._task_cache
        if not (self._sharing or self._notes or cache is not None):
            return Outcome(value, error, final, self._used_share)
        notes = tuple(dict.fromkeys(map(_one_line, reader.notes if reader else ())) | self._notes)
        if len(notes) > MAX_NOTES:
            notes = (*notes[:MAX_NOTES], "more notes were left out")
        error = "\n".join(filter(None, [_named(reader.unreadable) if reader else "", error]))
        used_share = self._used_share or bool(self._sharing and self._sharing.depends_on_peers)
        inputs = self._inputs() if self._call.method == "map" else None
        return Outcome(value, error, final, used_share, notes=notes, inputs=inputs)

    def broadcast(self, fanout: int | None = None) -> list[Route]:
        if fanout is not None and fanout < 1:
            raise BadInput("a tree's fan-out must be at least 1")
        return self._routes(trees.tile(self._call.arc, fanout or self._fanout()))

    def greedy(self, address: str) -> list[Route]:
        return self._routes(
            trees.greedy(self._host.name, self._call.arc, ring.locate(address), self._fanout())
        )

    def _fanout(self) -> int:
        return self._host.fanout or trees.default_fanout(self._call.count)

    def _inputs(self) -> Inputs | None:
        """Return what a map reports about the files that it read, now or through `cache`."""
        inputs = self._sharing.inputs() if self._sharing else None
        if self._task_cache is not None and (recalled := self._task_cache.recalled):
            reliances = reliances_of(self._host.name, recalled, is_binding=not self._calls)
            return Inputs(reliances=reliances).merge(inputs or Inputs())
        return inputs

    def _routes(self, arcs: Iterable[Sequence[str]]) -> list[Route]:
        return [Route(arc[0], list(arc[1:]), self.gen_arg) for arc in arcs]

    def _share(self) -> Share:
        if self._call.share is None:
            raise BadInput(
                f"a peer's index and count are known in map and survey only, not in {self._call.method}"
            )
        self._used_share = True
        return self._call.share

    def _shared_reader(self) -> SharingReader:
        if self._sharing is None:
            call = self._call
            listings = os.fsdecode(call.listings) if call.method == "map" else ""
            declared = self._declared() if self._sharers else []
            self._sharing = SharingReader(
                self._access(),
                self._host.name,
                self._sharers,
                listings or None,
                declared,
                call.file_survey,
                call.kept,
                self._calls,
            )
        return self._sharing

    def _declared(self) -> list[Key]:
        """Return the listings that the caller's arguments name."""
        if self._args is None:
            return []
        from p2pmr.queries.execution import arguments

        given = self.map_arg
        return [key_of(paths, arguments.exclude_in(given)) for paths in arguments.paths_in(self._args, given)]

    def _access(self) -> Access:
        return replace(self._host.access, cwd=self._call.query.cwd)


def _named(unreadable: list[str]) -> str:
    """Return one line with the first few of the messages about unreadable files."""
    faults = list(dict.fromkeys(unreadable))
    more = [f"and {len(faults) - MAX_NAMED_FILES:,} more"] if len(faults) > MAX_NAMED_FILES else []
    return "; ".join([*map(_one_line, faults[:MAX_NAMED_FILES]), *more])


def _one_line(text: str) -> str:
    line = values.printable(text[: MAX_NOTE_CHARS + 1], keep="")
    return line if len(line) <= MAX_NOTE_CHARS else line[: MAX_NOTE_CHARS - 1] + "…"
