"""Defines `p2pmr.Peer`, a peer inside a user's own program."""

import asyncio
import contextlib
import threading
from collections.abc import Coroutine, Iterable, Mapping
from functools import cache
from typing import Any, Self, TypeVar

from p2pmr.common import addresses
from p2pmr.common.addresses import PathLike
from p2pmr.common.python_options import public
from p2pmr.errors import BadInput, NotReady
from p2pmr.queries.execution import catalog
from p2pmr.queries.peer import bootstrap, seeds
from p2pmr.queries.peer.restarting import Restarter
from p2pmr.queries.peer.running_peer import RunningPeer
from p2pmr.queries.peer.settings import settings_from, with_bundle
from p2pmr.queries.task import Task
from p2pmr.queries.trust.bundles import Bundle

T = TypeVar("T")
TaskClass = TypeVar("TaskClass", bound=type[Task])


@public()
class Peer:
    """A peer that serves on the program's event loop (`async with`), or on a background thread (`with`).

    The arguments are the options of `p2pmr peer`; one that is left out comes from the bundle. Entering waits
    until the peer has joined, for at most `join_timeout` seconds; with None it does not wait. Unlike the
    command, it leaves the pool for good when it stops, unless `ephemeral` is False.
    """

    _restarter: Restarter | None = None

    def __init__(
        self,
        listen: str | None = None,
        *,
        bundle: PathLike | None = None,
        advertise: str | None = None,
        outbound_only: bool | None = None,
        join: str | Iterable[str] = (),
        name: str | None = None,
        tags: Mapping[str, str] | None = None,
        data_dirs: PathLike | Iterable[PathLike] = (),
        shared_dirs: PathLike | Iterable[PathLike] = (),
        tasks: PathLike | Iterable[PathLike] = (),
        allow_exec: bool | None = None,
        insecure: bool | None = None,
        fanout: int | None = None,
        patience: float | None = None,
        forget_after: float | None = None,
        reader_memory: int | str | None = None,
        ephemeral: bool | None = None,
        metrics: str | None = None,
        join_timeout: float | None = 30.0,
    ) -> None:
        options = with_bundle(dict(locals()))
        self._bundle: Bundle | None = options.get("bundle")
        self._settings = settings_from(options)
        self._catalog = catalog.discover(addresses.several(options.get("tasks", ())))
        self._classes: dict[str, type[Task]] = {}
        self._join_timeout = join_timeout
        self._claims = contextlib.ExitStack()
        self._running: RunningPeer | None = None
        self._loop: asyncio.AbstractEventLoop | None = None

    @property
    def name(self) -> str:
        return self._started().name

    @property
    def address(self) -> str:
        return self._started().bootstrap.address

    def register(self, cls: TaskClass) -> TaskClass:
        """Serve this task by its name, before or after the peer starts. Also works as a decorator."""
        task = catalog.describe_class(cls)
        self._catalog = catalog.extended(self._catalog, [task])
        self._classes[task.name] = cls
        if self._running and self._loop:
            self._loop.call_soon_threadsafe(self._running.registry.add_class, task, cls)
        return cls

    async def joined(self) -> None:
        """Wait until the peer takes queries."""
        await self._until(self._started().ready)

    async def serve_forever(self) -> None:
        """Wait while the peer serves. Raises if it has to end, as when another peer has its name."""
        await self._until(self._started().ended)

    async def __aenter__(self) -> Self:
        if self._running:
            raise BadInput("this peer is running already")
        try:
            async with asyncio.timeout(self._join_timeout):
                bundle = self._claims.enter_context(bootstrap.own_bundle(self._bundle))
                keyring = await bootstrap.keyring_for(self._settings, bundle)
                self._loop, listen = asyncio.get_running_loop(), self._settings.listen
                resolved = await seeds.resolve(self._settings.seeds, listen) if listen.is_wildcard else ()
                self._running = RunningPeer(
                    self._settings, keyring, bundle, resolved, restarter=self._restarter
                )
                for task in self._catalog.values():
                    self._running.registry.add_class(task, self._classes.get(task.name))
                await self._running.start()
                if self._join_timeout is not None:
                    await self.joined()
        except BaseException as error:
            await self.__aexit__()
            if isinstance(error, TimeoutError):
                raise NotReady(
                    f"could not join through {', '.join(map(str, self._settings.seeds))}"
                ) from None
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        running, self._running = self._running, None
        with self._claims:
            if running:
                await running.leave()

    def __enter__(self) -> Self:
        return _in_background(self.__aenter__())

    def __exit__(self, *_: object) -> None:
        _in_background(self.__aexit__())

    def _started(self) -> RunningPeer:
        if self._running is None:
            raise NotReady("the peer is not running; use it in a `with` or `async with` block")
        return self._running

    async def _until(self, event: asyncio.Event) -> None:
        running = self._started()
        waits = [asyncio.create_task(each.wait()) for each in (event, running.ended)]
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()
        if running.error:
            raise running.error


class RestartablePeer(Peer):
    """The peer of `p2pmr peer`. It has its process to itself, and so can restart that."""

    def __init__(self, restarter: Restarter, **options: Any) -> None:
        super().__init__(join_timeout=None, **options)
        self._restarter = restarter


def _in_background(coroutine: Coroutine[Any, Any, T]) -> T:
    future = asyncio.run_coroutine_threadsafe(coroutine, _background_loop())
    try:
        return future.result()
    finally:
        future.cancel()


@cache
def _background_loop() -> asyncio.AbstractEventLoop:
    """Return the one loop for all the program's background peers, since gRPC copes badly with several."""
    import uvloop

    loop = uvloop.new_event_loop()
    threading.Thread(target=loop.run_forever, name="p2pmr", daemon=True).start()
    return loop
