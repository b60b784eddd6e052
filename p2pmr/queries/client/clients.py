"""`Client` and `AsyncClient`: run queries on a pool through any of its peers."""

import asyncio
import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self, Unpack

from msgspec.structs import replace

from p2pmr.common import addresses
from p2pmr.common.python_options import public
from p2pmr.errors import Unsigned
from p2pmr.queries.client import detached, discovery, request, sql
from p2pmr.queries.client.copying import Copy, SourcePaths
from p2pmr.queries.client.detached import Command, Report, Started
from p2pmr.queries.client.request import Notes, Options, Presence, Runnable, Target
from p2pmr.queries.client.sql import Params, SqlOptions, SqlResult
from p2pmr.queries.client.streams import AsyncStream, Item, Stream
from p2pmr.queries.execution import catalog
from p2pmr.queries.execution.payload import payload_of
from p2pmr.queries.net import encoding
from p2pmr.queries.net import mapreduce_pb2 as wire
from p2pmr.queries.net.connection import AsyncConnection, BlockingConnection, Connection, complete
from p2pmr.queries.net.encoding import TaskDescription
from p2pmr.queries.net.failover import PATIENCE_SECONDS, Failover
from p2pmr.queries.net.item_queue import ItemQueue
from p2pmr.queries.net.stopper import Progress, Stopper
from p2pmr.queries.net.supply import LocalSupply, Supply
from p2pmr.queries.node.ask import Ask
from p2pmr.queries.node.query import MAX_TIMEOUT
from p2pmr.queries.result import MemberInfo, Result
from p2pmr.queries.trust.credentials import Credentials

if TYPE_CHECKING:
    from p2pmr.queries.client.following import Following

LONE_PATIENCE_SECONDS = 8.0
"""How long a silent peer is waited for when there is no other to move to."""


@public()
class _Base:
    """The logic of both clients, as coroutines. Over blocking connections they need no event loop."""

    _connection_type: type[Connection]

    def __init__(
        self,
        address: str | Iterable[str] | None = None,
        *,
        bundle: addresses.PathLike | None = None,
        insecure: bool = False,
    ) -> None:
        """Find the pool. With several addresses, a call moves on if its peer dies; nothing runs twice."""
        found, own = discovery.addresses_and_credentials(address, bundle, insecure)
        self.credentials: Credentials | None = own
        self._peers = self._failover(found)
        self._signed_tasks: set[str] = {"exec", "copy", catalog.INSTALL, *detached.TASKS}
        """The tasks whose queries are signed. A check costs every peer time, so others join when refused."""

    def through(self, entries: Iterable[str]) -> Self:
        """Return a new client with the same credentials, which tries these addresses first."""
        other = copy.copy(self)
        other._peers = self._failover(list(dict.fromkeys([*entries, *self._peers.addresses])))
        return other

    def _blocking(self, spares: Sequence[str] = ()) -> "Client":
        """Return a new blocking client with the same credentials, which tries these addresses last."""
        other = Client.__new__(Client)
        vars(other).update(vars(self))
        other._peers = other._failover(list(dict.fromkeys([*self._peers.addresses, *spares])))
        return other

    def _following(
        self, map_arg: Any, options: Options, presence: Presence | None, notes: Notes | None
    ) -> "Following":
        from p2pmr.queries.client.following import Following

        return Following(self._blocking, map_arg, options, presence, notes)

    def _failover(self, peers: list[str]) -> Failover:
        patience = PATIENCE_SECONDS if len(peers) > 1 else LONE_PATIENCE_SECONDS
        kind, own = self._connection_type, self.credentials
        return Failover(peers, lambda address: kind(address, own, patience))

    async def _run(
        self,
        task: Runnable,
        map_arg: Any,
        options: Options,
        items: ItemQueue | None = None,
        follow: bool = False,
    ) -> Result:
        payload = payload_of(options.get("payload"))
        ask = request.ask_for(task, map_arg, options, items is not None, follow, payload)
        progress, stopper = options.get("progress"), options.get("stopper") or Stopper()
        if payload is None:
            result = await self._ask(ask, progress, stopper, items, None)
        else:
            supply = LocalSupply(payload, inner := Stopper())  # the caller's stopper may serve other queries
            with contextlib.ExitStack() as cleanup:
                cleanup.callback(stopper.listen(inner.stop))
                result = await self._ask(ask, progress, inner, items, supply)
            if supply.error:
                raise supply.error
        return dataclasses.replace(result, form=ask.form, partial=options.get("partial", False))

    async def _ask(
        self,
        ask: Ask,
        progress: Progress | None,
        stopper: Stopper,
        items: ItemQueue | None,
        supply: Supply | None,
    ) -> Result:
        """Run a query, and sign it if it needs that."""
        if ask.query.code or ask.query.task in self._signed_tasks:
            ask = request.signed(ask, self.credentials)
        try:
            return await self._peers.run(ask, progress, stopper, items=items, supply=supply)
        except Unsigned as refusal:
            if ask.signature or ask.query.code:
                raise
            self._signed_tasks.add(ask.query.task)
            ask = request.signed(replace(ask, resumed=refusal.resumed), self.credentials)
            return await self._peers.run(ask, progress, stopper, items=items, supply=supply)

    async def _sql(self, query: str, params: Params, options: SqlOptions) -> SqlResult:
        return SqlResult.of(await self._run("sql", *sql.split(query, params, options)))

    async def _copy(self, prepared: Copy, options: Options) -> Result:
        timeout = prepared.timeout if (given := options.get("timeout")) is None else given
        return await self._run(
            "copy", prepared.args, {**options, "timeout": timeout, "payload": prepared.payload}
        )

    async def _detach(self, command: Command, options: Options) -> Started:
        members = await self._members(options.get("on"), bool(options.get("alive")), "")
        return await detached.start(self._run, members, command, {"partial": True, **options})

    async def _detached(self, timeout: float | None) -> Result:
        members = await self._members(None, False, catalog.DETACHED)
        return await detached.recent(self._run, members, {"partial": True, "timeout": timeout})

    async def _members(self, on: Target, alive: bool, task: str) -> list[MemberInfo]:
        asked = wire.MembersRequest(on=request.target(on), alive=alive, task=request.text(task))
        return [
            MemberInfo(
                m.name, m.address, m.status, dict(sorted(m.tags.items())), m.ring_address, m.certificate
            )
            for m in (await self._peers.call("Members", asked)).members
        ]

    async def _tasks(self, name: str) -> list[TaskDescription]:
        reply = await self._peers.call("Tasks", wire.TasksRequest(name=request.text(name)))
        return sorted(map(encoding.task_from_wire, reply.tasks), key=lambda task: task.name)

    async def _forget(self, names: Sequence[str]) -> None:
        await self._peers.call("Forget", wire.ForgetRequest(names=map(request.text, names)))


@public(of_tasks=True)
class Client(_Base):
    """Runs queries on a pool, and blocks until they answer. One client can serve several threads."""

    _connection_type = BlockingConnection

    def run(self, task: Runnable, map_arg: Any = None, **options: Unpack[Options]) -> Result:
        """Run a task on the pool. `task` is a name, or FILE.py[:NAME] to ship with the query."""
        return complete(self._run(task, map_arg, options))

    def sql(self, query: str, params: Params = None, **options: Unpack[SqlOptions]) -> SqlResult:
        """Run a SELECT over the peers' files and system tables. The result's value is a `pyarrow.Table`."""
        return complete(self._sql(query, params, options))

    def stream(
        self,
        task: Runnable,
        map_arg: Any = None,
        *,
        follow: bool = False,
        presence: Presence | None = None,
        notes: Notes | None = None,
        **options: Unpack[Options],
    ) -> Stream:
        """Return a run of a task that yields `(peer, item)` as the maps emit them, and then has the `result`.

        With `follow`, a peer that falls silent is waited for, and its items go on if it returns.
        `notes` is for grep's `follow`, which tells it of truncated files and of gaps.
        """
        if request.follows_logs(task, map_arg):
            return self._following(map_arg, options, presence, notes)
        return self._stream(task, map_arg, options, follow, presence)

    def _stream(
        self, task: Runnable, map_arg: Any, options: Options, follow: bool, presence: Presence | None
    ) -> Stream:
        return Stream(functools.partial(self._run, task, map_arg, follow=follow), options, presence)

    def copy(
        self,
        sources: SourcePaths,
        dest: addresses.PathLike,
        *,
        dry_run: bool = False,
        **options: Unpack[Options],
    ) -> Result:
        """Copy files and folders to the peers. The value groups the peers on which the same changed."""
        result = complete(self._copy(prepared := Copy(sources, dest, dry_run), options))
        prepared.files.require_unchanged()
        return result

    def fetch(
        self,
        paths: SourcePaths,
        folder: addresses.PathLike,
        *,
        overwrite: bool = False,
        exclude: SourcePaths = (),
        **options: Unpack[Options],
    ) -> Result:
        """Fetch files that the peers serve into FOLDER/PEER/. The value counts them for each peer."""
        from p2pmr.queries.client.fetching import Fetch

        def run(
            map_arg: Any, show_items: Callable[[list[Item]], None], payload: bytes | None = None
        ) -> Result:
            given: Options = {"timeout": MAX_TIMEOUT, **options, "payload": payload}
            stream = self._stream("fetch", map_arg, given, False, None)
            with contextlib.closing(stream.batches()) as batches:
                for batch in batches:
                    show_items(batch)
            return stream.result

        return Fetch(paths, folder, overwrite, exclude).run(run)

    def detach(self, command: Command, **options: Unpack[Options]) -> Started:
        """Start a command that goes on without this caller. Its `timeout` is 7 days by default."""
        return complete(self._detach(command, options))

    def result(self, id: str, *, wait: float = 0, timeout: float | None = None) -> Report:
        """Return a detached command's state and output, after waiting up to `wait` seconds for its end."""
        return complete(detached.result(self._run, id, wait, timeout))

    def stop(self, id: str, *, timeout: float | None = None) -> Report:
        """End a detached command as a timeout does, and return what `result` then would."""
        return complete(detached.stop(self._run, id, timeout))

    def detached(self, *, timeout: float | None = None) -> Result:
        """Return a Result whose value lists the recent detached commands, without their output."""
        return complete(self._detached(timeout))

    def members(self, on: Target = None, alive: bool = False, task: str = "") -> list[MemberInfo]:
        """Return the peers that a query with this target expects. Any that cannot run `task` is "unable"."""
        return complete(self._members(on, alive, task))

    def tasks(self, name: str = "") -> list[TaskDescription]:
        """Return the entry peer's tasks, or the one with this name."""
        return complete(self._tasks(name))

    def forget(self, *names: str) -> None:
        """Stop expecting these dead peers."""
        complete(self._forget(names))

    def close(self) -> None:
        complete(self._peers.aclose())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@public(of_tasks=True)
class AsyncClient(_Base):
    """Does what `Client` does, on one asyncio event loop. Cancelling `run` stops the query on every peer."""

    _connection_type = AsyncConnection

    async def run(self, task: Runnable, map_arg: Any = None, **options: Unpack[Options]) -> Result:
        return await self._run(task, map_arg, options)

    def stream(
        self,
        task: Runnable,
        map_arg: Any = None,
        *,
        follow: bool = False,
        presence: Presence | None = None,
        notes: Notes | None = None,
        **options: Unpack[Options],
    ) -> AsyncStream:
        if request.follows_logs(task, map_arg):
            from p2pmr.queries.client.following import AsyncFollowing

            return AsyncFollowing(self._following(map_arg, options, presence, notes))
        return AsyncStream(functools.partial(self._run, task, map_arg, follow=follow), options, presence)

    async def _run(
        self,
        task: Runnable,
        map_arg: Any,
        options: Options,
        items: ItemQueue | None = None,
        follow: bool = False,
    ) -> Result:
        task = await asyncio.to_thread(request.resolved, task) if request.is_file(task) else task
        if (given := options.get("payload")) is not None:
            options = {**options, "payload": await asyncio.to_thread(payload_of, given)}
        return await super()._run(task, map_arg, options, items, follow)

    async def sql(self, query: str, params: Params = None, **options: Unpack[SqlOptions]) -> SqlResult:
        return await self._sql(query, params, options)

    async def copy(
        self,
        sources: SourcePaths,
        dest: addresses.PathLike,
        *,
        dry_run: bool = False,
        **options: Unpack[Options],
    ) -> Result:
        result = await self._copy(prepared := await asyncio.to_thread(Copy, sources, dest, dry_run), options)
        await asyncio.to_thread(prepared.files.require_unchanged)
        return result

    async def fetch(
        self,
        paths: SourcePaths,
        folder: addresses.PathLike,
        *,
        overwrite: bool = False,
        exclude: SourcePaths = (),
        **options: Unpack[Options],
    ) -> Result:
        with contextlib.ExitStack() as cleanup:
            cleanup.callback((stopper := Stopper()).stop)  # so that cancelling this ends the thread's work
            if theirs := options.get("stopper"):
                cleanup.callback(theirs.listen(stopper.stop))
            options["stopper"] = stopper

            def run() -> Result:
                with self._blocking() as client:
                    return client.fetch(paths, folder, overwrite=overwrite, exclude=exclude, **options)

            return await asyncio.to_thread(run)

    async def detach(self, command: Command, **options: Unpack[Options]) -> Started:
        return await self._detach(command, options)

    async def result(self, id: str, *, wait: float = 0, timeout: float | None = None) -> Report:
        return await detached.result(self._run, id, wait, timeout)

    async def stop(self, id: str, *, timeout: float | None = None) -> Report:
        return await detached.stop(self._run, id, timeout)

    async def detached(self, *, timeout: float | None = None) -> Result:
        return await self._detached(timeout)

    async def members(self, on: Target = None, alive: bool = False, task: str = "") -> list[MemberInfo]:
        return await self._members(on, alive, task)

    async def tasks(self, name: str = "") -> list[TaskDescription]:
        return await self._tasks(name)

    async def forget(self, *names: str) -> None:
        await self._forget(names)

    async def close(self) -> None:
        await self._peers.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
