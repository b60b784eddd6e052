"""Helps to test your own tasks, with a pool inside this process and a check of the laws of `reduce`."""

import dataclasses
import itertools
import math
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from random import Random
from time import monotonic
from typing import Any, NamedTuple

import msgspec

from p2pmr import values
from p2pmr.errors import BadInput
from p2pmr.files import Access
from p2pmr.queries.execution import catalog, convert
from p2pmr.queries.execution.calls import Call, Host
from p2pmr.queries.execution.payload import Payload, PayloadLike, payload_of
from p2pmr.queries.execution.runner import Runner
from p2pmr.queries.node import events
from p2pmr.queries.node.outcome import Outcome
from p2pmr.queries.node.query import Query
from p2pmr.queries.node.receiver import Parser
from p2pmr.queries.result import Result
from p2pmr.queries.simulation.world import Network, World
from p2pmr.queries.task import Task

TIMEOUT = 24 * 3600.0
"""Long enough for a pause in a debugger."""
MAX_TRIPLES = 500
ROUNDINGS = 64


def run(
    task: type[Task],
    map_arg: Any = None,
    *,
    peers: int | Mapping[str, Mapping[str, str]] = 8,
    gen_arg: Any = None,
    reduce_arg: Any = None,
    on: str | None = None,
    seed: int = 0,
    partial: bool = False,
    payload: PayloadLike | None = None,
) -> Result:
    """Run the task as a local pool would, but in this thread, where mocks and breakpoints work.

    `peers` is a number, or names with their tags. The seed picks the order of the fold.
    """
    return _run(
        task, map_arg, False, peers, gen_arg, reduce_arg, on, seed, partial, payload_of(payload)
    ).result


@dataclasses.dataclass(frozen=True)
class Streamed:
    """What `stream` returns. Like the stream of a client, it yields `(peer, item)` and has a `result`."""

    items: list[tuple[str, Any]]
    result: Result

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return iter(self.items)


def stream(
    task: type[Task],
    map_arg: Any = None,
    *,
    peers: int | Mapping[str, Mapping[str, str]] = 8,
    gen_arg: Any = None,
    reduce_arg: Any = None,
    on: str | None = None,
    seed: int = 0,
    partial: bool = False,
    payload: PayloadLike | None = None,
) -> Streamed:
    """Run the task to its end as `run` does, and keep the items that its maps emit."""
    return _run(task, map_arg, True, peers, gen_arg, reduce_arg, on, seed, partial, payload_of(payload))


def _run(
    task: type[Task],
    map_arg: Any,
    streams: bool,
    peers: int | Mapping[str, Mapping[str, str]],
    gen_arg: Any,
    reduce_arg: Any,
    on: str | None,
    seed: int,
    partial: bool,
    payload: Payload | None,
) -> Streamed:
    tags = {f"p{index}": {} for index in range(peers)} if isinstance(peers, int) else peers
    if not tags:
        raise BadInput("a pool needs at least one peer")
    query = Query("test", "", TIMEOUT, values.encode(map_arg), values.encode(reduce_arg), on, streams=streams)
    query = msgspec.structs.replace(query, payload=payload.info if payload else None)
    with tempfile.TemporaryDirectory() as listings:
        pool = _Pool(task, tags, os.fsencode(listings), seed, payload)
        result = pool.ask(query, values.encode(gen_arg))
    return Streamed(pool.items, dataclasses.replace(result, partial=partial))


def check_reduce(
    task: type[Task],
    samples: Sequence[Any],
    *,
    map_arg: Any = None,
    reduce_arg: Any = None,
    key: Callable[[Any], Any] = lambda value: value,
) -> None:
    """Raise AssertionError, with an example, unless `reduce` is commutative and associative on the samples.

    Samples are values that `map` could return. Results are compared after `key`, such as `sorted` for a list
    whose order does not matter, and floats may differ by rounding.
    """
    if len(samples) < 2:
        raise BadInput("the laws can only be checked on two samples or more")
    runner = Runner(task, _host("p0", {}))
    query = Query("test", "", TIMEOUT, values.encode(map_arg), values.encode(reduce_arg))

    def fold(acc: Any, value: Any) -> Any:
        returned = runner.run_blocking(
            Call("reduce", math.inf, query, values.encode(acc), (values.encode(value),))
        )
        if returned.value is None:
            raise AssertionError(f"reduce({acc!r}, {value!r}) failed: {returned.error}")
        return values.decode(returned.value)

    in_samples = _rounding_in(list(samples))

    def require(law: str, one: Any, other: Any, operands: str) -> None:
        if not _alike(key(one), key(other), ROUNDINGS * max(in_samples, _rounding_in(one))):
            raise AssertionError(
                f"reduce is not {law}: {operands} gives {one!r} one way and {other!r} the other"
            )

    random = Random(0)
    few = len(samples) ** 3 <= MAX_TRIPLES
    triples = (
        itertools.product(samples, repeat=3)
        if few
        else (random.choices(samples, k=3) for _ in range(MAX_TRIPLES))
    )
    for a, b, c in triples:
        require("commutative", fold(a, b), fold(b, a), f"{a!r} with {b!r}")
        require("associative", fold(fold(a, b), c), fold(a, fold(b, c)), f"{a!r}, {b!r} and {c!r}")


class _Outlet(NamedTuple):
    peer: str
    items: list[tuple[str, Any]]
    payload: Payload | None

    def ask(self, question: bytes) -> bytes:
        first = msgspec.msgpack.decode(question)[0]
        return msgspec.msgpack.encode([self.payload.block(first)] if self.payload else [])

    def write(self, data: bytes) -> None:
        self.items.extend((self.peer, values.decode(item)) for item in Parser().add(data))

    async def drain(self) -> None:
        pass


class _Pool:
    """The simulator's network, with the task's real code as the work."""

    def __init__(
        self,
        cls: type[Task],
        tags: Mapping[str, Mapping[str, str]],
        listings: bytes,
        seed: int,
        payload: Payload | None,
    ) -> None:
        self._task, self._listings, self._payload = catalog.describe_in_place(cls), listings, payload
        self.tasks = [convert.traits_of(self._task, None)]
        self.items: list[tuple[str, Any]] = []
        self._runners = {name: Runner(cls, _host(name, own)) for name, own in tags.items()}
        self._world = World(Random(seed), Network(jitter=0.01), self)
        members = (self._world.member(name) for name in tags)
        self._world.start_pool(
            [
                msgspec.structs.replace(
                    m, tags=tuple(tags[m.name].items()), shares_disk=True, allows_exec=True
                )
                for m in members
            ]
        )

    def perform(self, peer: str, work: events.Work) -> tuple[events.Event, float]:
        call = msgspec.structs.replace(
            convert.call_for(work, os.getcwdb(), self._listings), deadline=monotonic() + TIMEOUT
        )
        outcome = self._runners[peer].run_blocking(call, _Outlet(peer, self.items, self._payload))
        return convert.event_for(work, call, outcome, peer), 0.0

    def ask(self, query: Query, gen_arg: bytes) -> Result:
        started, again = monotonic(), b""
        for _ in range(convert.MAX_RUNS):
            answer, finished = self._run_once(query, gen_arg, again)
            if not (again := finished.again):
                break
        return convert.result_of(answer, finished, monotonic() - started)

    def _run_once(self, asked: Query, gen_arg: bytes, again: bytes) -> tuple[events.Answer, Outcome]:
        world, query = self._world, asked.run_again(again)
        name, entry = next(iter(world.processes.items()))
        call = convert.new_call("check", math.inf, query, os.getcwdb(), listings=self._listings)
        if self._task.fields is not None and (error := self._runners[name].run_blocking(call).error):
            raise BadInput(error)
        ends: list[events.Answer | events.Reject] = []
        world.observers.append(
            lambda _, e: ends.append(e) if isinstance(e, events.Answer | events.Reject) else None
        )
        named = msgspec.structs.replace(asked, task=self._task.name)
        world.ask(entry, 0, named, world.now, gen_arg=gen_arg, again=again)
        world.run(TIMEOUT, until=lambda: ends)
        if isinstance(answer := ends[0], events.Reject):
            raise answer.error
        last = convert.finish_call(answer, self._task, call)
        return answer, self._runners[name].run_blocking(last) if isinstance(last, Call) else last


def _host(name: str, tags: Mapping[str, str]) -> Host:
    return Host(name, f"{name}:1", dict(tags), Access(anywhere=True))


def _rounding_in(value: Any) -> float:
    """Return about the largest error that one operation on the floats in `value` can make."""
    if hasattr(value, "dtype"):
        import numpy

        finite = numpy.abs(value[numpy.isfinite(value)])
        return (
            float(finite.max(initial=0) * numpy.finfo(value.dtype).eps) if value.dtype.kind in "fc" else 0.0
        )
    if isinstance(value, list | tuple | dict):
        return max(map(_rounding_in, value.values() if isinstance(value, dict) else value), default=0.0)
    return math.ulp(value) if isinstance(value, float) and math.isfinite(value) else 0.0


def _alike(one: Any, other: Any, tolerance: float) -> bool:
    if hasattr(one, "tolist") and hasattr(other, "tolist"):
        return _alike(one.tolist(), other.tolist(), tolerance)
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_alike(one[key], other[key], tolerance) for key in one)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(
            _alike(a, b, tolerance) for a, b in zip(one, other, strict=True)
        )
    if isinstance(one, float) and isinstance(other, float):
        return one == other or abs(one - other) <= tolerance or (math.isnan(one) and math.isnan(other))
    return bool(one == other)
