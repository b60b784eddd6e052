"""Runs a task whose methods are a gRPC service on the peer's machine, or are borrowed from other tasks."""

import asyncio
from collections.abc import Callable, Mapping
from time import monotonic
from typing import Any

import grpc

from p2pmr import values
from p2pmr.common import addresses, loading
from p2pmr.errors import BadInput
from p2pmr.queries.execution import catalog, describing
from p2pmr.queries.execution.calls import SURVEY_METHODS, Call, Host, Source, TaskInfo
from p2pmr.queries.execution.executor import Cancel, Done, Executor, start_coroutine
from p2pmr.queries.execution.outlet import MapOutlet
from p2pmr.queries.execution.runner import encode_route, present
from p2pmr.queries.net import mapreduce_pb2 as wire
from p2pmr.queries.net.mapreduce_pb2_grpc import TaskHandlerStub
from p2pmr.queries.node.outcome import OUT_OF_TIME, Outcome
from p2pmr.queries.task import Route

CONNECT_SECONDS = 5.0
_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.client_idle_timeout_ms", 2**31 - 1),  # never: the connection is the sign of life
    ("grpc.max_receive_message_length", 2 * values.MAX_VALUE_BYTES),
]


class Handler(Executor):
    def __init__(self, request: wire.AddHandlerRequest, tasks: Mapping[str, Executor], host: Host) -> None:
        self.request, self._host = request, host
        self._watch: asyncio.Task[None] | None = None
        self._closing: asyncio.Task[None] | None = None
        self.borrowed = _borrowed(request, tasks)
        self.task = _describe(request, self.borrowed)
        self._channel: Any = grpc.aio.insecure_channel(_target(request.address), _OPTIONS)
        self._stub: Any = TaskHandlerStub(self._channel)  # type: ignore[no-untyped-call]

    async def connect(self, on_gone: Callable[[], None]) -> None:
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                while (
                    state := self._channel.get_state(try_to_connect=True)
                ) is not grpc.ChannelConnectivity.READY:
                    if state is grpc.ChannelConnectivity.TRANSIENT_FAILURE:
                        raise TimeoutError
                    await self._channel.wait_for_state_change(state)
        except TimeoutError:
            await self._channel.close()
            raise BadInput(f"no gRPC service without TLS answers at {self.request.address}") from None
        self._watch = asyncio.create_task(self._channel.wait_for_state_change(grpc.ChannelConnectivity.READY))
        self._watch.add_done_callback(lambda watch: None if watch.cancelled() else on_gone())

    def disconnect(self) -> None:
        self._closing = self._closing or asyncio.create_task(self._channel.close())
        if self._watch:
            self._watch.cancel()

    def start(self, call: Call, done: Done, outlet: MapOutlet | None = None) -> Cancel | None:
        if lender := self.borrowed.get("map" if call.method in ("check", *SURVEY_METHODS) else call.method):
            return lender.start(call, done, outlet)
        return start_coroutine(self._call(call), call.deadline, done)

    async def _call(self, call: Call) -> Outcome:
        try:
            return await self._ask(call)
        except grpc.aio.AioRpcError as failure:
            if failure.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
                return OUT_OF_TIME
            why = f"its handler said {failure.code().name}: {failure.details()}"
        except (BadInput, grpc.aio.UsageError) as error:
            why = f"its handler failed: {error}"
        return Outcome(error=loading.explain(BadInput(why)))

    async def _ask(self, call: Call) -> Outcome:
        timeout = call.deadline - monotonic()
        if timeout <= 0:
            return OUT_OF_TIME
        if call.method == "finish":
            return Outcome(present(values.decode(call.acc or values.NONE), call.form))
        context = wire.HandlerContext(
            task_name=self.task.name,
            peer_name=self._host.name,
            peer_tags=self._host.tags,
            map_arg_json=_json(call.query.map_arg),
            reduce_arg_json=_json(call.query.reduce_arg),
        )
        if call.method == "generate_tree":
            asked = wire.TreeRequest(context=context, arc=call.arc, gen_arg_json=_json(call.gen_arg))
            tree = await self._stub.GenerateTree(asked, timeout=timeout)
            routes = (
                Route(route.child, list(route.behind), _value(route.gen_arg_json)) for route in tree.routes
            )
            return Outcome(values.NONE, routes=tuple(map(encode_route, routes)))
        if call.share:
            mapped = wire.MapRequest(context=context, index=call.share.index, count=call.share.count)
            reply = await self._stub.Map(mapped, timeout=timeout)
        else:
            folded = wire.ReduceRequest(
                context=context, acc_json=_json(call.acc or values.NONE), value_json=_json(call.incoming[0])
            )
            reply = await self._stub.Reduce(folded, timeout=timeout)
        return Outcome(values.encode(_value(reply.value_json)), final=reply.done, used_share=bool(call.share))


def _borrowed(request: wire.AddHandlerRequest, tasks: Mapping[str, Executor]) -> dict[str, Executor]:
    """Return, for each method that the handler borrows, the task that lends it."""
    lenders = {
        "map": request.map_from,
        "reduce": request.reduce_from,
        "generate_tree": request.tree_from,
        "finish": request.finish_from,
    }
    public = {name: task for name, task in tasks.items() if not name.startswith(".")}
    if unknown := [name for name in lenders.values() if name and name not in public]:
        raise catalog.unknown_task(unknown[0], public)
    if request.own_tree and request.tree_from:
        raise BadInput("give own_tree or tree_from, not both")
    return {part: public[name] for part, name in lenders.items() if name}


def _describe(request: wire.AddHandlerRequest, borrowed: Mapping[str, Executor]) -> TaskInfo:
    describing.check_name(request.task_name)
    lent = {part: executor.task for part, executor in borrowed.items()}
    overrides = {"map", "reduce", *(part for part, task in lent.items() if part in task.overrides)}
    if request.own_tree:
        overrides.add("generate_tree")
    if "map" in lent:
        overrides |= lent["map"].overrides & SURVEY_METHODS
    if "finish" in lent:
        overrides |= lent["finish"].overrides & {"render"}
    return TaskInfo(
        name=request.task_name,
        version=" ".join(
            [request.version, *(f"{part}={t.name}{t.version and '@'}{t.version}" for part, t in lent.items())]
        ).strip(),
        help=values.printable(request.help),
        origin=f"the handler at {request.address}",
        source=Source(),
        fields=lent["map"].fields if "map" in lent else None,
        inline=frozenset(),
        overrides=frozenset(overrides),
        record_tree=any(task.record_tree for task in lent.values()),
        built_in=False,
        runs_code=any(task.runs_code for task in lent.values()),
    )


def _target(address: str) -> str:
    if address.startswith("unix:/"):
        return address
    if not addresses.parse(address).is_loopback:
        raise BadInput(f"a handler listens on unix:/PATH or on loopback, and {address} is neither")
    return f"dns:///{address}"


def _json(data: bytes) -> str:
    return values.to_json(values.decode(data))


def _value(text: str) -> Any:
    return values.from_json(text) if text else None
