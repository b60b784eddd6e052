"""`Client` and `AsyncClient`: run queries on a pool through any of its peers."""

import asyncio
import copy
import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from time import monotonic
from typing import Any, Generic, Self, TypedDict, TypeVar, Unpack

from msgspec.structs import replace

from p2pmr import addresses
from p2pmr.errors import BadInput, Error, Refused, Unreachable, Unsigned
from p2pmr.net import asking
from p2pmr.net import mapreduce_pb2 as wire
from p2pmr.net.asking import Ask, Progress, Stopper, TaskDescription
from p2pmr.net.calling import AsyncConnection, Connection, Conversation
from p2pmr.node.messages import Query
from p2pmr.result import FormName, MemberInfo, Result
from p2pmr.running import catalog, shipping
from p2pmr.running.calls import TaskInfo
from p2pmr.trust import bundles, credentials, signing
from p2pmr.trust.credentials import Credentials

PATIENCE_SECONDS = 2.0
LONE_PATIENCE_SECONDS = 8.0
"""With no other peer to move to, a silent one gets longer."""
MAX_SPARES = 8

Target = str | Iterable[str] | None
"""An expression, or a list of terms."""
Runnable = str | os.PathLike[str] | TaskInfo
AnyConnection = TypeVar("AnyConnection", Connection, AsyncConnection)


class Options(TypedDict, total=False):
    """The keyword arguments of `run`."""

    gen_arg: Any
    reduce_arg: Any
    on: Target
    alive: bool
    """Leave out peers that are known to be dead."""
    timeout: float | None
    partial: bool
    """Allow reading the value of an incomplete answer."""
    query_id: str | None
    version: str
    """Refuse to run any other version of the task."""
    form: FormName
    """Have the entry peer give the value as JSON text, or rendered for people."""
    progress: Progress | None
    stopper: Stopper | None
    trace: bool
    """Record the query's tree in `Result.tree`."""


class _Base(Generic[AnyConnection]):
    _connection_type: type[AnyConnection]

    def __init__(
        self,
        address: str | Iterable[str] | None = None,
        *,
        bundle: addresses.PathLike | None = None,
        insecure: bool = False,
    ) -> None:
        """With several addresses, a call moves to the next when its peer dies, and nothing runs twice."""
        self._addresses: list[str]
        self.credentials: Credentials | None
        self._addresses, self.credentials = _way_in(address, bundle, insecure)
        self._connections: dict[str, AnyConnection] = {}
        self._signed_tasks: set[str] = {"exec", catalog.INSTALL, catalog.REMOVE}
        """Signing costs every peer a check, so other tasks are signed once a peer has asked for it."""

    def through(self, entries: Iterable[str]) -> Self:
        """A new client with the same credentials, which tries these addresses first."""
        other = copy.copy(self)
        other._addresses, other._connections = list(dict.fromkeys([*entries, *self._addresses])), {}
        return other

    def _prepared(self, task: Runnable, map_arg: Any, options: Options) -> Ask:
        ask = ask_for(task, map_arg, options)
        needs_signature = not isinstance(task, str) or _is_file(task) or task in self._signed_tasks
        return signed(ask, self.credentials) if needs_signature else ask

    def _signed_after_all(self, task: Runnable, ask: Ask, refusal: Unsigned) -> Ask:
        if ask.signature or not isinstance(task, str):
            raise refusal
        self._signed_tasks.add(task)
        return signed(ask, self.credentials)

    def _attempts(self) -> "_Attempts[AnyConnection]":
        return _Attempts(self)

    def _try_last(self, address: str) -> None:
        self._addresses = [*(other for other in self._addresses if other != address), address]

    def _connection(self, address: str) -> AnyConnection:
        if address not in self._connections:
            patience = PATIENCE_SECONDS if len(self._addresses) > 1 else LONE_PATIENCE_SECONDS
            self._connections[address] = self._connection_type(address, self.credentials, patience)
        return self._connections[address]


class _Attempts(Generic[AnyConnection]):
    """One call's tries, one for each address. Each is a `with` block that swallows a reason to move on."""

    def __init__(self, client: _Base[AnyConnection]) -> None:
        self._client: _Base[AnyConnection] = client
        self._order: list[str] = client._addresses
        self._errors: list[Error] = []
        self._conversation: Conversation | None = None

    def __iter__(self) -> Iterator[AnyConnection]:
        for address in self._order:
            yield self._client._connection(address)
            self._client._try_last(address)
            ask = self._conversation.ask if self._conversation else None
            if ask and monotonic() >= ask.began + ask.timeout:
                return

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        if isinstance(error, Unreachable | Refused) and not isinstance(error, Unsigned):
            self._errors.append(error)
            return True
        return False

    def conversation(self, ask: Ask, progress: Progress | None) -> Conversation:
        earlier = self._conversation
        resumed = earlier is not None and (earlier.asked or earlier.ask.resumed)
        resumable = len(self._errors) + 1 < len(self._order)
        self._conversation = Conversation(replace(ask, resumed=resumed, resumable=resumable), progress)
        return self._conversation

    def failure(self) -> Error:
        first, others = self._errors[0], len(self._errors) - 1
        return (
            type(first)(f"{first} (and {others} more {'peer' if others == 1 else 'peers'} failed)")
            if others
            else first
        )


class Client(_Base[Connection]):
    """Blocking. One client can serve several threads."""

    _connection_type = Connection

    def run(self, task: Runnable, map_arg: Any = None, **options: Unpack[Options]) -> Result:
        """`task` is a name, or FILE.py[:NAME] to ship with the query."""
        ask = self._prepared(task, map_arg, options)
        try:
            return self._run(ask, options)
        except Unsigned as refusal:
            return self._run(self._signed_after_all(task, ask, refusal), options)

    def _run(self, ask: Ask, options: Options) -> Result:
        attempts = self._attempts()
        for connection in attempts:
            with attempts:
                conversation = attempts.conversation(ask, options.get("progress"))
                return _result(connection.run(conversation, options.get("stopper") or Stopper()), options)
        raise attempts.failure()

    def members(self, on: Target = None, alive: bool = False, task: str = "") -> list[MemberInfo]:
        """The peers that a query with this target would expect. Those that cannot run `task` are "unable"."""
        return _members(
            self._call("Members", wire.MembersRequest(on=_target(on), alive=alive, task=_text(task)))
        )

    def tasks(self, name: str = "") -> list[TaskDescription]:
        """The entry peer's tasks, or the one with this name."""
        return _tasks(self._call("Tasks", wire.TasksRequest(name=_text(name))))

    def forget(self, *names: str) -> None:
        """Stop expecting these dead peers."""
        self._call("Forget", wire.ForgetRequest(names=map(_text, names)))

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, method: str, request: Any) -> Any:
        attempts = self._attempts()
        for connection in attempts:
            with attempts:
                return connection.call(method, request)
        raise attempts.failure()


class AsyncClient(_Base[AsyncConnection]):
    """`Client` for asyncio, on one event loop. Cancelling `run` stops the query on every peer."""

    _connection_type = AsyncConnection

    async def run(self, task: Runnable, map_arg: Any = None, **options: Unpack[Options]) -> Result:
        task = await asyncio.to_thread(_resolved, task) if _is_file(task) else task
        ask = self._prepared(task, map_arg, options)
        try:
            return await self._run(ask, options)
        except Unsigned as refusal:
            return await self._run(self._signed_after_all(task, ask, refusal), options)

    async def _run(self, ask: Ask, options: Options) -> Result:
        attempts = self._attempts()
        for connection in attempts:
            with attempts:
                conversation = attempts.conversation(ask, options.get("progress"))
                return _result(
                    await connection.run(conversation, options.get("stopper") or Stopper()), options
                )
        raise attempts.failure()

    async def members(self, on: Target = None, alive: bool = False, task: str = "") -> list[MemberInfo]:
        return _members(
            await self._call("Members", wire.MembersRequest(on=_target(on), alive=alive, task=_text(task)))
        )

    async def tasks(self, name: str = "") -> list[TaskDescription]:
        return _tasks(await self._call("Tasks", wire.TasksRequest(name=_text(name))))

    async def forget(self, *names: str) -> None:
        await self._call("Forget", wire.ForgetRequest(names=map(_text, names)))

    async def close(self) -> None:
        while self._connections:
            await self._connections.popitem()[1].aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _call(self, method: str, request: Any) -> Any:
        attempts = self._attempts()
        for connection in attempts:
            with attempts:
                return await connection.call(method, request)
        raise attempts.failure()


def _way_in(
    address: str | Iterable[str] | None, path: addresses.PathLike | None, insecure: bool
) -> tuple[list[str], Credentials | None]:
    """The addresses to try, and the credentials that they take."""
    if insecure and path:
        raise BadInput("a bundle holds credentials, so it cannot go with --insecure")
    named = os.environ.get("P2PMR_PEER", "").replace(",", " ").split()
    given = named if address is None else addresses.several(address)
    takes_bundle = bool(path or os.environ.get("P2PMR_BUNDLE")) and not insecure
    if not path and (takes_bundle or not given):
        from p2pmr.pool import standing

        record = standing.current()
        local = [peer.address for peer in record.peers] if record else []
        given = given or (local if address is None else [])
        takes_bundle &= not (given and {*local, *credentials.local_addresses}.issuperset(given))
    bundle = bundles.named(path) if takes_bundle else None
    if address is None and not given:
        given = (bundle.options.get("join") if bundle else None) or [addresses.DEFAULT]
    if not given:
        raise BadInput("a client needs at least one address")
    parsed = [addresses.parse(text) for text in given]
    # gRPC keeps to the first of a name's addresses that connects, even if that peer is not ready.
    spares = [spare for each in parsed if len(found := each.resolved()) > 1 for spare in found[:MAX_SPARES]]
    return list(dict.fromkeys(map(str, parsed + spares))), None if insecure else bundles.for_caller(bundle)


def _is_file(task: Runnable) -> bool:
    return isinstance(task, os.PathLike) or (isinstance(task, str) and shipping.is_file(task))


def _resolved(task: Runnable) -> str | TaskInfo:
    if isinstance(task, TaskInfo):
        return task
    if not isinstance(task, str | os.PathLike):
        raise BadInput(f"a task is given by its name or its file, not as {task!r}")
    return shipping.task_in(os.fspath(task)) if _is_file(task) else os.fspath(task)


def signed(ask: Ask, own: Credentials | None) -> Ask:
    return replace(ask, signature=signing.sign(own, signing.QUERY, ask.query, ask.timeout))


def ask_for(runnable: Runnable, map_arg: Any, options: Options) -> Ask:
    task = _resolved(runnable)
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"run() got an unexpected keyword argument {min(unknown)!r}")
    if (form := asking.FORMS.get(options.get("form", "value"))) is None:
        raise BadInput(f"form must be one of: {', '.join(asking.FORMS)}")
    on, timeout = options.get("on"), options.get("timeout")
    name, code = (task, b"") if isinstance(task, str) else (task.name, shipping.pack(task))
    query = Query(
        id=options.get("query_id") or os.urandom(12).hex(),
        task=name,
        timeout=asking.DEFAULT_TIMEOUT if timeout is None else timeout,
        map_arg=asking.encode_argument("map_arg", map_arg),
        reduce_arg=asking.encode_argument("reduce_arg", options.get("reduce_arg")),
        on=_target(on),
        alive_only=bool(options.get("alive")),
        version=options.get("version", ""),
        cwd=_current_folder(),
        code=code,
    )
    gen_arg = asking.encode_argument("gen_arg", options.get("gen_arg"))
    trace = bool(options.get("trace"))
    return Ask(asking.encode_query(query), gen_arg, form, monotonic(), query.timeout, trace=trace)


def _target(on: Target) -> str | None:
    return None if on is None else _text(",".join(addresses.several(on)))


def _current_folder() -> bytes:
    try:
        return os.getcwdb()
    except OSError:  # it was deleted
        return b""


def _text(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()


def _result(result: Result, options: Options) -> Result:
    return dataclasses.replace(
        result, form=options.get("form", "value"), partial=options.get("partial", False)
    )


def _members(reply: wire.MembersReply) -> list[MemberInfo]:
    return [
        MemberInfo(m.name, m.address, m.status, dict(sorted(m.tags.items())), m.ring_address, m.certificate)
        for m in reply.members
    ]


def _tasks(reply: wire.TasksReply) -> list[TaskDescription]:
    tasks: Sequence[wire.Task] = sorted(reply.tasks, key=lambda task: task.name)
    return [asking.task_from_wire(task) for task in tasks]
