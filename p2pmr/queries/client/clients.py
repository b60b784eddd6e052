"""`Client` and `AsyncClient`: run queries on a pool through any of its peers."""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self, Unpack

from p2pmr.common import addresses
from p2pmr.common.python_options import public
from p2pmr.queries.client import detached, request
from p2pmr.queries.client.base import BaseClient
from p2pmr.queries.client.copying import Copy, SourcePaths
from p2pmr.queries.client.detached import Command, Report, Started
from p2pmr.queries.client.request import Notes, Options, Presence, Runnable, Target
from p2pmr.queries.client.sql import Params, SqlOptions, SqlResult
from p2pmr.queries.client.streams import AsyncStream, Item, Stream
from p2pmr.queries.execution.payload import payload_of
from p2pmr.queries.net.connection import AsyncConnection, BlockingConnection, complete
from p2pmr.queries.net.encoding import DEFAULT_TIMEOUT, TaskDescription
from p2pmr.queries.net.item_queue import ItemQueue
from p2pmr.queries.net.stopper import Stopper
from p2pmr.queries.node.query import MAX_TIMEOUT
from p2pmr.queries.result import Members, Result

if TYPE_CHECKING:
    from p2pmr.queries.client.following import Following


@public(of_tasks=True)
class Client(BaseClient):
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
            return _following(self, map_arg, options, presence, notes)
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
        exclude: SourcePaths = (),
        **options: Unpack[Options],
    ) -> Result:
        """Copy files and folders to the peers. The value groups the peers on which the same changed."""
        result = complete(self._copy(prepared := Copy(sources, dest, dry_run, exclude), options))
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

    def restart(self, on: Target = None, *, alive: bool = False, timeout: float = DEFAULT_TIMEOUT) -> Result:
        """Restart peers in place, and wait for them. The value has the version of each that is back."""
        from p2pmr.queries.client.restarting import Restart

        peers = [member.name for member in self.members(on, alive)]
        return Restart(self.run, self.credentials, peers).run(timeout)

    def members(self, on: Target = None, alive: bool = False, task: str = "") -> Members:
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
class AsyncClient(BaseClient):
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

            return AsyncFollowing(_following(self, map_arg, options, presence, notes))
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
        exclude: SourcePaths = (),
        **options: Unpack[Options],
    ) -> Result:
        prepared = await asyncio.to_thread(Copy, sources, dest, dry_run, exclude)
        result = await self._copy(prepared, options)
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
                with _blocking(self) as client:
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

    async def restart(
        self, on: Target = None, *, alive: bool = False, timeout: float = DEFAULT_TIMEOUT
    ) -> Result:
        with _blocking(self) as client:
            return await asyncio.to_thread(client.restart, on, alive=alive, timeout=timeout)

    async def members(self, on: Target = None, alive: bool = False, task: str = "") -> Members:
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


def _blocking(client: BaseClient, spares: Sequence[str] = ()) -> Client:
    """Return a new blocking client with the same credentials, which tries these addresses last."""
    other = Client.__new__(Client)
    vars(other).update(vars(client))
    other._peers = other._failover(list(dict.fromkeys([*client._peers.addresses, *spares])))
    return other


def _following(
    client: BaseClient, map_arg: Any, options: Options, presence: Presence | None, notes: Notes | None
) -> "Following":
    from p2pmr.queries.client.following import Following

    return Following(functools.partial(_blocking, client), map_arg, options, presence, notes)
