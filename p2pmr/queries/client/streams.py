"""`Stream` and `AsyncStream`: the items that a query's maps emit, and then its result."""

import asyncio
import contextlib
import math
import queue
import sys
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Generator, Iterator
from concurrent.futures import Future
from time import monotonic
from typing import Any, Self

from p2pmr import values
from p2pmr.common.python_options import public
from p2pmr.errors import BadInput
from p2pmr.queries.client.request import Options, Presence
from p2pmr.queries.net.connection import STOP_SECONDS, complete
from p2pmr.queries.net.item_queue import ItemQueue, with_gaps
from p2pmr.queries.net.stopper import Stopper
from p2pmr.queries.node.receiver import Receiver
from p2pmr.queries.result import Result

Item = tuple[str, Any]
"""A peer's name, and an item that its map emitted."""
Run = Callable[[Options, ItemQueue], Coroutine[Any, Any, Result]]


class _Base:
    def __init__(self, run: Run, options: Options, presence: Presence | None) -> None:
        self._run, self._options, self._presence = run, options, presence
        self._receiver, self._stopper = Receiver(), Stopper()
        self._end: Future[Result] | asyncio.Future[Result] | None = None

    @property
    def result(self) -> Result:
        """The query's result, once the loop over the items has ended or was left."""
        if not (self._end and self._end.done()):
            raise BadInput("a stream has its result only after its items; loop over them first")
        return with_gaps(self._end.result(), self._receiver)

    @public(of_tasks=True)
    async def _query(self, items: ItemQueue) -> Result:
        with contextlib.ExitStack() as cleanup:
            if theirs := self._options.get("stopper"):
                cleanup.callback(theirs.listen(self._stopper.stop))
            return await self._run({**self._options, "stopper": self._stopper}, items)

    def _require_new(self) -> None:
        if self._end:
            raise BadInput("a stream can be read once; call `stream` again to run the query again")

    def _arrived(self, items: ItemQueue) -> Iterator[list[Item]]:
        """Yield the items that have arrived, in lists, and let the sources send as many more."""
        for delivery in items.take():
            received = self._receiver.take(delivery)
            if received.credits:
                items.credit(received.credits)
            for peer, why in received.changes:
                if self._presence and not self._stopper.stopped:
                    self._presence(peer, why)
            if received.items:
                yield [(peer, values.decode(item)) for peer, item in received.items]

    def _discard(self, items: ItemQueue) -> None:
        for delivery in items.take():
            items.credit(self._receiver.take(delivery).credits)


class Stream(_Base):
    """Yields `(peer, item)` as the maps emit them. The loop starts the query, and leaving it stops it."""

    def __iter__(self) -> Iterator[Item]:
        with contextlib.closing(self.batches()) as batches:
            for batch in batches:
                yield from batch

    def batches(self, wait: float | None = None) -> Generator[list[Item], None, None]:
        """Yield lists of the items that arrived together, and an empty one after `wait` seconds of none."""
        self._require_new()
        wakes = queue.SimpleQueue[None]()
        items = ItemQueue(lambda: wakes.put(None) if wakes.empty() else None)
        self._end = end = Future[Result]()
        end.add_done_callback(lambda _: wakes.put(None))

        def run() -> None:
            try:
                end.set_result(complete(self._query(items)))
            except BaseException as error:
                end.set_exception(error)

        threading.Thread(target=run, name="p2pmr stream", daemon=True).start()
        give_up_at = math.inf
        try:
            while not end.done():
                try:
                    wakes.get(timeout=wait)
                except queue.Empty:
                    yield []
                yield from self._arrived(items)
            yield from self._arrived(items)
            end.result()
        except KeyboardInterrupt:  # wait only so that the program does not exit before the stop is sent
            give_up_at = monotonic() + STOP_SECONDS / 4
            raise
        finally:
            self._stopper.stop()
            while not (end.done() or sys.is_finalizing()) and monotonic() < give_up_at:
                self._discard(items)
                with contextlib.suppress(queue.Empty):
                    wakes.get(timeout=STOP_SECONDS / 8)


class AsyncStream(_Base):
    """Does what `Stream` does, with `async for`. Inside `async with`, a loop that is left has its result."""

    async def __aiter__(self) -> AsyncIterator[Item]:
        async with contextlib.aclosing(self.batches()) as batches:
            async for batch in batches:
                for item in batch:
                    yield item

    async def batches(self, wait: float | None = None) -> AsyncGenerator[list[Item], None]:
        self._require_new()
        self._wake = wake = asyncio.Event()
        self._items = items = ItemQueue(wake.set)
        self._end = end = asyncio.create_task(self._query(items))
        end.add_done_callback(lambda _: wake.set())
        try:
            while not end.done():
                try:
                    async with asyncio.timeout(wait):
                        await wake.wait()
                except TimeoutError:
                    yield []
                wake.clear()
                for batch in self._arrived(items):
                    yield batch
            for batch in self._arrived(items):
                yield batch
            end.result()
        except asyncio.CancelledError:  # that stops the query too, and waits for no result
            end.cancel()
            await asyncio.wait([end])
            raise
        finally:
            await self.aclose()

    async def aclose(self) -> None:
        """Stop the query if it still runs, and wait for its result."""
        self._stopper.stop()
        while self._end and not self._end.done():
            self._wake.clear()
            self._discard(self._items)
            await self._wake.wait()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
