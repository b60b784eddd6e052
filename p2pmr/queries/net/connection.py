"""A caller's connection to one peer, blocking or for asyncio. Both kinds share `Conversation`."""

import abc
import asyncio
import contextlib
import queue
from collections.abc import Callable, Coroutine
from time import monotonic
from typing import Any, TypeVar, cast

import grpc
import msgspec

from p2pmr.errors import Error, Unreachable
from p2pmr.queries.net import channels, diagnosis, encoding, status
from p2pmr.queries.net import mapreduce_pb2 as wire
from p2pmr.queries.net.item_queue import ItemQueue
from p2pmr.queries.net.mapreduce_pb2_grpc import MapReduceStub
from p2pmr.queries.net.stopper import Progress, Stopper
from p2pmr.queries.net.supply import Supply
from p2pmr.queries.node.ask import Ask
from p2pmr.queries.result import Result
from p2pmr.queries.trust.credentials import Credentials

UNARY_SECONDS = 15.0
GRACE_SECONDS = 30.0
"""The most that a caller waits past the query's deadline, for a large value to arrive."""
STOP_SECONDS = 2.0
"""How long a caller that is giving up waits for its stop to be taken."""

T = TypeVar("T")
_STOP = wire.RunRequest(stop=True)


class Conversation:
    """Holds the caller's side of one Run call, and does no I/O. The other side is `MapReduceService.Run`."""

    def __init__(
        self,
        ask: Ask,
        progress: Progress | None,
        items: ItemQueue | None = None,
        supply: Supply | None = None,
    ) -> None:
        self.ask, self._progress, self._items, self._supply = ask, progress, items, supply
        self._send: Callable[[wire.RunRequest], object] = lambda request: None
        self.asked = False
        self.result: Result | None = None
        self._chunks: list[bytes] = []

    @property
    def must_hang_up(self) -> bool:
        """Whether the reply has come in a call on which the caller may still write. The caller ends that."""
        return self.result is not None and bool(self._items or self._supply)

    def seconds_left(self) -> float:
        return self.ask.deadline + min(GRACE_SECONDS, 1 + self.ask.query.timeout / 2) - monotonic()

    def send_by(self, send: Callable[[wire.RunRequest], object]) -> None:
        """Set the function by which credits and blocks are sent."""
        self._send = send
        if self._items:
            self._items.credit = lambda credits: send(
                wire.RunRequest(credits=msgspec.msgpack.encode(credits))
            )

    def receive(self, event: wire.RunEvent) -> wire.RunRequest | None:
        """Take an event from the peer, and return the request to send in reply, if any."""
        if chunk := event.chunk:
            self._chunks.append(chunk)
        kind = event.WhichOneof("kind")
        if kind == "ready":
            self.asked = True
            return wire.RunRequest(ask=encoding.ask_to_wire(self.ask))
        if kind == "progress" and self._progress:
            self._progress(event.progress.answered, event.progress.expected)
        elif kind == "items" and self._items:
            self._items.put_encoded(event.items)
        elif kind == "wanted" and self._supply:
            self._supply(list(event.wanted.numbers), self._give)
        elif kind == "reply":
            self.result = encoding.result_from(event.reply, b"".join(self._chunks))
            self._chunks.clear()
        return None

    def _give(self, number: int, data: bytes) -> None:
        self._send(wire.RunRequest(block=wire.PayloadBlock(number=number, data=data)))


class _Connection(abc.ABC):
    """A gRPC channel to one peer. Its calls raise p2pmr's errors, with the cause of a failure to connect."""

    _api: Any

    def __init__(self, address: str, credentials: Credentials | None, patience: float) -> None:
        self.address: str = address
        self._credentials, self._options = credentials, channels.calling(patience)
        self._patience = patience
        self._connect()

    @abc.abstractmethod
    async def _explain(self, otherwise: Error) -> Error:
        """Return the reason why the peer cannot be reached, or `otherwise` if none is found."""

    def _connect(self) -> None:
        self._channel = channels.open_channel(self._api, self.address, self._credentials, self._options)
        self._stub: Any = MapReduceStub(self._channel)  # type: ignore[no-untyped-call]

    async def _error(self, failure: Any, began: float, asked: bool = False) -> Error:
        """Return the error for a failed call. It looks for a cause only if that delays no failover."""
        failure.__traceback__ = None  # gRPC raises the call itself, so its frames would be in a cycle
        if not failure.trailing_metadata():  # the next call should not wait out this channel's backoff
            self._connect()
        if not status.is_unexplained(failure):
            return status.error_from(failure, self.address)
        if asked:
            return diagnosis.unreachable(self.address, "it went away or fell silent during the query")
        if monotonic() - began >= self._patience:
            return diagnosis.unreachable(self.address, diagnosis.SILENT)
        return await self._explain(status.error_from(failure, self.address))

    def _result_of(self, conversation: Conversation) -> Result:
        # An earlier attempt's traceback can keep the conversation, which must not keep the value.
        result, conversation.result = conversation.result, None
        if result is None:
            raise Unreachable(f"the peer at {self.address} ended the call without an answer")
        return result


class BlockingConnection(_Connection):
    """A connection whose coroutines block and never suspend, so that `complete` runs them with no loop."""

    _api = grpc

    async def call(self, method: str, request: Any) -> Any:
        began = monotonic()
        try:
            return getattr(self._stub, method)(request, timeout=UNARY_SECONDS)
        except grpc.RpcError as failure:
            raise await self._error(failure, began) from None

    async def run(self, conversation: Conversation, stopper: Stopper) -> Result:
        began, outbox = monotonic(), queue.SimpleQueue[wire.RunRequest | None]()
        call = self._stub.Run(iter(outbox.get, None), timeout=conversation.seconds_left())
        try:
            with contextlib.ExitStack() as cleanup:
                cleanup.callback(self._hang_up, call, conversation, outbox)
                for event in call:
                    if request := conversation.receive(event):
                        outbox.put(request)
                        conversation.send_by(outbox.put)
                        cleanup.callback(stopper.listen(lambda: outbox.put(_STOP)))
                    elif conversation.must_hang_up:
                        break
        except grpc.RpcError as failure:
            raise await self._error(failure, began, conversation.asked) from None
        return self._result_of(conversation)

    async def aclose(self) -> None:
        self._channel.close()

    async def _explain(self, otherwise: Error) -> Error:
        return diagnosis.explain(self.address, self._credentials, otherwise)

    @staticmethod
    def _hang_up(call: Any, conversation: Conversation, outbox: queue.SimpleQueue[Any]) -> None:
        is_over = conversation.result is not None or call.done()
        interrupted = conversation.asked and conversation.ask.outlives_run and not is_over
        outbox.put(_STOP if interrupted else None)
        outbox.put(None)
        if interrupted:  # a hang-up alone would not stop it
            with contextlib.suppress(grpc.FutureTimeoutError, grpc.FutureCancelledError):
                call.exception(STOP_SECONDS / 4)
        call.cancel()


def complete(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that awaits only blocking connections, and return its value."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return cast("T", end.value)
    raise RuntimeError("a blocking call suspended")


class AsyncConnection(_Connection):
    _api = grpc.aio

    async def call(self, method: str, request: Any) -> Any:
        began = monotonic()
        try:
            return await getattr(self._stub, method)(request, timeout=UNARY_SECONDS)
        except grpc.RpcError as failure:
            raise await self._error(failure, began) from None

    async def run(self, conversation: Conversation, stopper: Stopper) -> Result:
        if not (conversation.ask.outlives_run and conversation.ask.cancel_stops):
            return await self._converse(conversation, stopper)
        # A hang-up alone would not stop it, so say stop first.
        inner = Stopper()
        forget = stopper.listen(inner.stop)
        task = asyncio.create_task(self._converse(conversation, inner))
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            inner.stop()
            await asyncio.wait([task], timeout=STOP_SECONDS if conversation.asked else 0)
            raise
        finally:
            task.cancel()
            forget()

    async def aclose(self) -> None:
        await self._channel.close()

    async def _explain(self, otherwise: Error) -> Error:
        return await diagnosis.explain_async(self.address, self._credentials, otherwise)

    async def _converse(self, conversation: Conversation, stopper: Stopper) -> Result:
        call, loop = self._stub.Run(timeout=conversation.seconds_left()), asyncio.get_running_loop()
        writing, writes = asyncio.Lock(), set[asyncio.Task[None]]()

        async def say(request: wire.RunRequest) -> None:
            with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError):  # the next read says why
                async with writing:
                    await call.write(request)

        def post(request: wire.RunRequest) -> None:
            writes.add(write := loop.create_task(say(request)))
            write.add_done_callback(writes.discard)

        began = monotonic()
        try:
            with contextlib.ExitStack() as cleanup:
                cleanup.callback(call.cancel)
                async for event in call:
                    if request := conversation.receive(event):
                        await say(request)
                        conversation.send_by(post)
                        cleanup.callback(stopper.listen(lambda: loop.call_soon_threadsafe(post, _STOP)))
                    elif conversation.must_hang_up:
                        break
        except grpc.RpcError as failure:
            raise await self._error(failure, began, conversation.asked) from None
        return self._result_of(conversation)


Connection = BlockingConnection | AsyncConnection
