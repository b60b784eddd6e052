"""Writes a query's items to its caller while the query runs."""

import asyncio
from collections.abc import Awaitable, Callable

from p2pmr.queries.net.item_queue import ItemQueue
from p2pmr.queries.net.stopper import Stopper
from p2pmr.queries.node.receiver import Delivery


class ItemWriter:
    """Passes all that is put in `items` during its block to `write`. If that fails, it stops the query."""

    def __init__(self, write: Callable[[Delivery], Awaitable[None]], stopper: Stopper) -> None:
        self._write, self._stopper, self._wake = write, stopper, asyncio.Event()
        self.items = ItemQueue(self._wake.set)
        self._is_closing = False

    async def __aenter__(self) -> None:
        self._task = asyncio.create_task(self._pump())
        self._task.add_done_callback(self._stop_if_failed)

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._is_closing = True
        self._wake.set()
        if kind is not asyncio.CancelledError:  # gRPC leaks the memory of a write that is cancelled
            await self._task

    def _stop_if_failed(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and task.exception():
            self._stopper.stop()

    async def _pump(self) -> None:
        while self._wake.is_set() or not self._is_closing:
            await self._wake.wait()
            self._wake.clear()
            for delivery in self.items.take():
                await self._write(delivery)
