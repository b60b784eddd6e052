"""Serves the public RPCs. p2pmr's own clients ask by `Run`, and others by `Start`, `Stream` or `Send`."""

import asyncio
import contextlib
import math
import urllib.parse
from collections.abc import AsyncIterator, Callable, Sequence
from time import monotonic
from typing import Any, Protocol

import msgspec
from msgspec.structs import replace

from p2pmr import values
from p2pmr.common import addresses, logs
from p2pmr.errors import BadInput, Refused
from p2pmr.queries.net import encoding
from p2pmr.queries.net import mapreduce_pb2 as wire
from p2pmr.queries.net.encoding import TaskDescription
from p2pmr.queries.net.item_queue import ItemQueue, with_gaps
from p2pmr.queries.net.item_writer import ItemWriter
from p2pmr.queries.net.stopper import Progress, Stopper
from p2pmr.queries.net.supply import LocalSupply, RemoteSupply, Spool, Supply
from p2pmr.queries.node.ask import Ask
from p2pmr.queries.node.blocks import PayloadInfo
from p2pmr.queries.node.query import Query, decode_query
from p2pmr.queries.node.receiver import Delivery, Receiver
from p2pmr.queries.result import MemberInfo, Result
from p2pmr.queries.trust.callers import Caller
from p2pmr.queries.trust.certificates import Holder
from p2pmr.queries.trust.roles import Action, authorize

CHUNK_BYTES = 1 << 20
ASK_SECONDS = 60.0
_NOT_THE_SIGNED_PAYLOAD = "a signed payload goes with Send, and must be the file that was signed"


class Backend(Protocol):
    """The part of a peer that serves callers, which is `Entry` in `peer/entry.py`."""

    async def run(
        self,
        ask: Ask,
        progress: Progress | None,
        stopper: Stopper,
        items: ItemQueue | None = None,
        supply: Supply | None = None,
    ) -> Result:
        """Run a query. Cancelling this leaves it running; only the stopper stops it."""

    def check(self, ask: Ask) -> None:
        """Raise the error, if any, with which `run` would refuse the caller or the task."""

    async def tasks(self, name: str, forwarded: bool, scope: str) -> Sequence[TaskDescription]: ...
    async def add_handler(self, request: wire.AddHandlerRequest) -> None: ...
    def members(self, on: str | None, alive_only: bool, task: str, scope: str) -> Sequence[MemberInfo]: ...
    def forget(self, names: Sequence[str]) -> None: ...


class Joining(Protocol):
    """The part of a peer that serves hosts which are not yet members."""

    async def examine(self, dial_back: str, prove_to: Holder | None) -> wire.ExamineReply: ...
    def enrol(self, invitation: Caller, public_key: bytes) -> bytes: ...


class MapReduceService:
    def __init__(
        self,
        backend: Backend,
        joining: Joining,
        identify: Callable[[Any], Caller],
        holder: Callable[[Any], Holder | None] = lambda _: None,
    ) -> None:
        self._backend, self._joining, self._identify, self._holder = backend, joining, identify, holder
        self._spool = Spool()

    async def Start(self, request: wire.StartRequest, context: Any) -> wire.StartReply:
        ask = _ask_of_start(request, self._identify(context), context.time_remaining(), streams=False)
        return _json_reply(await self._run(context, ask, None, Stopper()))

    async def Stream(self, request: wire.StartRequest, context: Any) -> None:
        ask = _ask_of_start(request, self._identify(context), context.time_remaining(), streams=True)
        receiver = Receiver()

        async def write(delivery: Delivery) -> None:
            self._identify(context)
            received = receiver.take(delivery)
            writer.items.credit(received.credits)
            for peer, why in received.changes:
                await context.write(
                    wire.StreamEvent(peer=peer, dropped_out=why, returned=None if why else True)
                )
            for peer, item in received.items:
                await context.write(
                    wire.StreamEvent(peer=peer, item_json=values.to_json(values.decode(item)))
                )

        stopper = Stopper()
        async with (writer := ItemWriter(write, stopper)):
            result = await self._run(context, ask, None, stopper, writer.items)
        await context.write(wire.StreamEvent(reply=_json_reply(with_gaps(result, receiver))))

    async def Send(self, _requests: Any, context: Any) -> wire.StartReply:
        first = await _read(context)
        if not (isinstance(first, wire.SendRequest) and first.HasField("start")):
            raise BadInput("the first message of Send must have `start`")
        start, stopper = first.start, Stopper()

        def ask_with(payload: PayloadInfo | None) -> Ask:
            return _ask_of_start(start, self._identify(context), context.time_remaining(), False, payload)

        signed = encoding.checked(decode_query(start.signed_query)).payload if start.signed_query else None
        self._backend.check(ask_with(signed))  # before a byte is kept
        most = signed.size if signed else 0 if start.signed_query else math.inf
        async with self._spool.keeping(self._pieces(first.data, most, context)) as payload:
            supply = LocalSupply(payload, stopper)
            return _json_reply(await self._run(context, ask_with(payload.info), None, stopper, None, supply))

    async def _pieces(self, piece: bytes, most: float, context: Any) -> AsyncIterator[bytes]:
        """Yield the pieces of the payload of a `Send`, starting with this one."""
        while True:
            self._identify(context)
            if (most := most - len(piece)) < 0:
                raise BadInput(_NOT_THE_SIGNED_PAYLOAD)
            yield piece
            if not isinstance(request := await _read(context), wire.SendRequest):
                break
            if request.HasField("start"):
                raise BadInput("only the first message of Send may have `start`")
            piece = request.data
        # gRPC ends the messages of a call that was cut off as it does those of a whole one. This write fails.
        await context.send_initial_metadata(())

    async def Run(self, _requests: Any, context: Any) -> None:
        # The caller speaks only after this, so `ready` holds even if this process freezes meanwhile.
        ready = monotonic()
        await context.write(wire.RunEvent(ready=True))
        request = await _read(context)
        if not isinstance(request, wire.RunRequest) or not request.HasField("ask"):
            raise BadInput("the first message of Run must be `ask`")
        ask = encoding.ask_from_wire(request.ask, ready, self._identify(context))
        stopper, writing, turn = Stopper(), list[asyncio.Task[None]](), asyncio.Lock()

        async def write(event: wire.RunEvent) -> None:
            async with turn:
                await context.write(event)

        async def write_items(delivery: Delivery) -> None:
            try:
                self._identify(context)
            except Refused:  # even a query that outlives its call, or it would wait for ever for credits
                stopper.stop()
                raise
            await write(wire.RunEvent(items=msgspec.msgpack.encode(delivery)))

        def progress(answered: int, expected: int) -> None:
            if not writing or writing[0].done():
                event = wire.RunEvent(progress=wire.Progress(answered=answered, expected=expected))
                writing[:] = [_in_background(write(event))]

        writer = (
            ItemWriter(write_items, stopper if ask.cancel_stops else Stopper()) if ask.query.streams else None
        )
        items = writer.items if writer else None
        asking: set[asyncio.Task[None]] = set()

        def ask_for(numbers: Sequence[int]) -> None:
            asking.add(
                task := _in_background(write(wire.RunEvent(wanted=wire.WantedBlocks(numbers=numbers))))
            )
            task.add_done_callback(asking.discard)

        supply = RemoteSupply(ask_for) if ask.query.payload else None
        # It ends with the call. gRPC leaks the memory of a read that is cancelled.
        reading = _in_background(_read_requests(context, stopper, items, supply))
        try:
            async with writer or contextlib.nullcontext():
                result = await self._run(context, ask, progress, stopper, items, supply)
        finally:
            if writing or asking:
                await asyncio.wait([*writing, *asking])
        *chunks, last = range(0, len(result.data) or 1, CHUNK_BYTES)
        for start in chunks:
            await context.write(wire.RunEvent(chunk=result.data[start : start + CHUNK_BYTES]))
        await context.write(wire.RunEvent(chunk=result.data[last:], reply=encoding.reply_from(result)))
        if items or supply:  # in gRPC's asyncio client, a write after the call's end would lose the reply
            await asyncio.wait([reading], timeout=ASK_SECONDS)

    async def Members(self, request: wire.MembersRequest, context: Any) -> wire.MembersReply:
        on, scope = request.on if request.HasField("on") else None, self._identify(context).scope
        members = self._backend.members(on, request.alive, request.task, scope)
        return wire.MembersReply(members=[member._asdict() for member in members], scope=scope)

    async def AddHandler(self, request: wire.AddHandlerRequest, context: Any) -> wire.AddHandlerReply:
        source = urllib.parse.unquote(context.peer().partition(":")[2])
        if not addresses.is_this_machine(source.rpartition(":")[0].strip("[]")):
            raise Refused("access refused: AddHandler is accepted from the peer's own machine only")
        await self._backend.add_handler(request)
        logs.info("added a handler", task=request.task_name, caller=str(self._identify(context).identity))
        return wire.AddHandlerReply()

    async def Tasks(self, request: wire.TasksRequest, context: Any) -> wire.TasksReply:
        tasks = await self._backend.tasks(request.name, request.forwarded, self._identify(context).scope)
        return wire.TasksReply(tasks=map(encoding.task_to_wire, tasks))

    async def Forget(self, request: wire.ForgetRequest, context: Any) -> wire.ForgetReply:
        self._backend.forget(request.names)
        logs.info("forgot", peers=list(request.names), caller=str(self._identify(context).identity))
        return wire.ForgetReply()

    async def Examine(self, request: wire.ExamineRequest, context: Any) -> wire.ExamineReply:
        if request.dial_back:
            caller = self._identify(context)
            authorize(caller.identity, Action.DIAL_BACK, caller.scope)
        return await self._joining.examine(
            request.dial_back, self._holder(context) if request.prove else None
        )

    async def Enrol(self, request: wire.EnrolRequest, context: Any) -> wire.EnrolReply:
        invitation = self._identify(context)
        return wire.EnrolReply(certificate=self._joining.enrol(invitation, request.public_key))

    async def _run(
        self,
        context: Any,
        ask: Ask,
        progress: Progress | None,
        stopper: Stopper,
        items: ItemQueue | None = None,
        supply: Supply | None = None,
    ) -> Result:
        encoding.checked(ask.query)
        try:
            result = await self._backend.run(ask, progress, stopper, items, supply)
        except asyncio.CancelledError:
            if ask.cancel_stops:
                stopper.stop()
            raise
        self._identify(context)  # one who was revoked meanwhile gets no value
        return result


def _json_reply(result: Result) -> wire.StartReply:
    reply = encoding.reply_from(result)
    reply.value_json = result.data.decode()
    return reply


def _ask_of_start(
    request: wire.StartRequest,
    caller: Caller,
    remaining: float | None,
    streams: bool,
    payload: PayloadInfo | None = None,
) -> Ask:
    """Return what a public call asks. `remaining` is the time until the call's own deadline."""
    began = monotonic()
    if encoded := request.signed_query:
        given = {field.name for field, _ in request.ListFields()}
        if extra := given - {"signed_query", "signature", "gen_arg_json", "trace"}:
            raise BadInput(f"`signed_query` holds the whole query, so `{min(extra)}` cannot come with it")
        ask = Ask(encoded, began)
        if ask.query.streams != streams:
            raise BadInput(
                "a query for Stream is signed with `p2pmr sign --stream`, and one for Start without"
            )
        if ask.query.payload != payload:
            raise BadInput(_NOT_THE_SIGNED_PAYLOAD)
    else:
        timeout = request.timeout or encoding.DEFAULT_TIMEOUT
        query = Query(
            id=request.query_id or encoding.new_id(),
            task=request.task_name,
            timeout=timeout if remaining is None else min(timeout, max(remaining, 1e-3)),
            map_arg=_argument("map_arg_json", request.map_arg_json),
            reduce_arg=_argument("reduce_arg_json", request.reduce_arg_json),
            on=request.on or None,
            alive_only=request.alive,
            streams=streams,
            follows=streams and request.follow,
            payload=payload,
        )
        ask = encoding.new_ask(query)
    return replace(
        ask,
        began=began,
        gen_arg=_argument("gen_arg_json", request.gen_arg_json),
        form="json",
        trace=request.trace,
        signature=request.signature,
        caller=caller,
    )


def _argument(name: str, text: str) -> bytes:
    try:
        return values.encode(values.from_json(text), values.MAX_ARGUMENT_BYTES) if text else values.NONE
    except BadInput as error:
        raise BadInput(f"{name}: {error}") from None


async def _read(context: Any) -> Any:
    try:
        async with asyncio.timeout(ASK_SECONDS):
            return await context.read()
    except TimeoutError:
        raise BadInput(f"the caller sent nothing for {ASK_SECONDS:.0f} s") from None


async def _read_requests(
    context: Any, stopper: Stopper, items: ItemQueue | None, supply: RemoteSupply | None
) -> None:
    while isinstance(request := await context.read(), wire.RunRequest):
        if request.stop:
            stopper.stop()
        if not (items or supply):
            break
        if items and request.credits:
            items.credit_encoded(request.credits)
        if supply and request.HasField("block"):
            supply.take(request.block.number, request.block.data)


def _in_background(coroutine: Any) -> asyncio.Task[None]:
    """Start a task whose error is ignored, since the call fails with it and reports that."""
    task = asyncio.create_task(coroutine)
    task.add_done_callback(lambda _: task.cancelled() or task.exception())
    return task
