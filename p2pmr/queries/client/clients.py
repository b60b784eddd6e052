"""`Client` and `AsyncClient`: run queries on a pool through any of its peers."""

import asyncio
import copy
import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, Generic, Self, Unpack

from msgspec.structs import replace

from p2pmr.common import addresses
from p2pmr.errors import Unsigned
from p2pmr.queries.client import finding, request
from p2pmr.queries.client.failover import AnyConnection, Attempts, Entries
from p2pmr.queries.client.request import Options, Runnable, Target
from p2pmr.queries.execution import catalog
from p2pmr.queries.net import asking
from p2pmr.queries.net import mapreduce_pb2 as wire
from p2pmr.queries.net.asking import Ask, Stopper, TaskDescription
from p2pmr.queries.net.connection import AsyncConnection, Connection
from p2pmr.queries.result import MemberInfo, Result
from p2pmr.queries.trust.credentials import Credentials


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
        found, own = finding.addresses_and_credentials(address, bundle, insecure)
        self.credentials: Credentials | None = own
        self._entries: Entries[AnyConnection] = Entries(self._connection_type, found, own)
        self._signed_tasks: set[str] = {"exec", catalog.INSTALL}
        """Signing costs every peer a check, so other tasks are signed once a peer has asked for it."""

    def through(self, entries: Iterable[str]) -> Self:
        """A new client with the same credentials, which tries these addresses first."""
        other = copy.copy(self)
        order = list(dict.fromkeys([*entries, *self._entries.addresses]))
        other._entries = Entries(self._connection_type, order, self.credentials)
        return other

    def _prepared(self, task: Runnable, map_arg: Any, options: Options) -> Ask:
        ask = request.ask_for(task, map_arg, options)
        needs_signature = not isinstance(task, str) or request.is_file(task) or task in self._signed_tasks
        return request.signed(ask, self.credentials) if needs_signature else ask

    def _signed_after_all(self, task: Runnable, ask: Ask, refusal: Unsigned) -> Ask:
        if ask.signature or not isinstance(task, str):
            raise refusal
        self._signed_tasks.add(task)
        return request.signed(replace(ask, resumed=refusal.resumed), self.credentials)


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
        attempts = Attempts(self._entries)
        for connection in attempts:
            with attempts:
                conversation = attempts.conversation(ask, options.get("progress"))
                return _result(connection.run(conversation, options.get("stopper") or Stopper()), options)
        raise attempts.failure()

    def members(self, on: Target = None, alive: bool = False, task: str = "") -> list[MemberInfo]:
        """The peers that a query with this target would expect. Those that cannot run `task` are "unable"."""
        return _members(self._call("Members", _who(on, alive, task)))

    def tasks(self, name: str = "") -> list[TaskDescription]:
        """The entry peer's tasks, or the one with this name."""
        return _tasks(self._call("Tasks", wire.TasksRequest(name=request.text(name))))

    def forget(self, *names: str) -> None:
        """Stop expecting these dead peers."""
        self._call("Forget", wire.ForgetRequest(names=map(request.text, names)))

    def close(self) -> None:
        while self._entries.connections:
            self._entries.connections.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, method: str, message: Any) -> Any:
        attempts = Attempts(self._entries)
        for connection in attempts:
            with attempts:
                return connection.call(method, message)
        raise attempts.failure()


class AsyncClient(_Base[AsyncConnection]):
    """`Client` for asyncio, on one event loop. Cancelling `run` stops the query on every peer."""

    _connection_type = AsyncConnection

    async def run(self, task: Runnable, map_arg: Any = None, **options: Unpack[Options]) -> Result:
        task = await asyncio.to_thread(request.resolved, task) if request.is_file(task) else task
        ask = self._prepared(task, map_arg, options)
        try:
            return await self._run(ask, options)
        except Unsigned as refusal:
            return await self._run(self._signed_after_all(task, ask, refusal), options)

    async def _run(self, ask: Ask, options: Options) -> Result:
        attempts = Attempts(self._entries)
        for connection in attempts:
            with attempts:
                conversation = attempts.conversation(ask, options.get("progress"))
                return _result(
                    await connection.run(conversation, options.get("stopper") or Stopper()), options
                )
        raise attempts.failure()

    async def members(self, on: Target = None, alive: bool = False, task: str = "") -> list[MemberInfo]:
        return _members(await self._call("Members", _who(on, alive, task)))

    async def tasks(self, name: str = "") -> list[TaskDescription]:
        return _tasks(await self._call("Tasks", wire.TasksRequest(name=request.text(name))))

    async def forget(self, *names: str) -> None:
        await self._call("Forget", wire.ForgetRequest(names=map(request.text, names)))

    async def close(self) -> None:
        while self._entries.connections:
            await self._entries.connections.popitem()[1].aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _call(self, method: str, message: Any) -> Any:
        attempts = Attempts(self._entries)
        for connection in attempts:
            with attempts:
                return await connection.call(method, message)
        raise attempts.failure()


def _result(result: Result, options: Options) -> Result:
    return dataclasses.replace(
        result, form=options.get("form", "value"), partial=options.get("partial", False)
    )


def _who(on: Target, alive: bool, task: str) -> wire.MembersRequest:
    return wire.MembersRequest(on=request.target(on), alive=alive, task=request.text(task))


def _members(reply: wire.MembersReply) -> list[MemberInfo]:
    return [
        MemberInfo(m.name, m.address, m.status, dict(sorted(m.tags.items())), m.ring_address, m.certificate)
        for m in reply.members
    ]


def _tasks(reply: wire.TasksReply) -> list[TaskDescription]:
    tasks: Sequence[wire.Task] = sorted(reply.tasks, key=lambda task: task.name)
    return [asking.task_from_wire(task) for task in tasks]
