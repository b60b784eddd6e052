"""Calling one task's methods. The same code serves a warm child and the peer's own loop."""

import contextlib
import importlib
import inspect
import os
import sys
from collections.abc import Coroutine, MutableMapping
from functools import cached_property
from time import monotonic
from typing import Any

import msgspec

from p2pmr import loading, values
from p2pmr.errors import BadInput, Failed
from p2pmr.files import Reader
from p2pmr.node import ring, trees
from p2pmr.running.calls import OUT_OF_TIME, Call, Form, Host, Returned, Source
from p2pmr.task import CACHE_ENTRIES, Context, Done, Edge, Failure, PeerInfo, Route, Table, Task


class Runner:
    def __init__(self, source: Source | type[Task], host: Host) -> None:
        self._source, self.host = source, host

    @cached_property
    def task(self) -> Task:
        return (_load(self._source) if isinstance(self._source, Source) else self._source)()

    @cached_property
    def _is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.task.map)

    @cached_property
    def cache(self) -> MutableMapping[Any, Any]:
        import cachetools

        return cachetools.LRUCache(CACHE_ENTRIES)

    def run_blocking(self, call: Call) -> Returned:
        returned = self.run(call)
        if isinstance(returned, Returned):
            return returned
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(1) as thread:  # this one may have a loop running already
            return thread.submit(asyncio.run, returned).result()

    def run(self, call: Call) -> Returned | Coroutine[Any, Any, Returned]:
        """Never raises, whatever the task does. An async map gives a coroutine."""
        if call.deadline <= monotonic():
            return OUT_OF_TIME
        setting = _Setting(self, call)
        try:
            return self._call(call, setting, Context(setting))
        except BaseException as error:
            return self._failure(error, setting)

    def _call(
        self, call: Call, setting: "_Setting", ctx: Context
    ) -> Returned | Coroutine[Any, Any, Returned]:
        task = self.task
        if call.method == "map":
            if self._is_async:
                return self._awaited(ctx, setting)
            return setting.returned(task.map(ctx))
        if call.method == "generate_tree":
            return Returned(values.NONE, routes=tuple(map(encode_route, task.generate_tree(ctx))))
        if call.method == "check":
            setting.check(ctx.map_arg)
            return Returned(values.NONE)
        acc = values.decode(call.acc or values.NONE)
        if call.method == "reduce":
            return setting.returned(task.reduce(ctx, acc, values.decode(call.value)))
        for failure in call.failures:
            acc = task.on_error(ctx, acc, Failure(*failure))
            if isinstance(acc, Done):
                if call.method == "on_error":
                    break
                acc = acc.value
        if call.method == "on_error":
            return setting.returned(acc)
        if call.acc is None and acc is None:
            return Returned(present(None, call.form))
        value = task.finish(ctx, acc)
        return Returned(present(task.render(value) if call.form is Form.RENDERED else value, call.form))

    async def _awaited(self, ctx: Context, setting: "_Setting") -> Returned:
        try:
            return setting.returned(await self.task.map(ctx))
        except BaseException as error:  # a cancelled call's result is dropped by whoever cancelled it
            return self._failure(error, setting)

    def _failure(self, error: BaseException, setting: "_Setting") -> Returned:
        partial = None
        if isinstance(error, Failed) and error.partial is not None and setting.is_map:
            with contextlib.suppress(BadInput):
                partial = values.encode(error.partial)
        return Returned(partial, loading.explain(error), used_share=setting.used_share)


def present(value: Any, form: Form) -> bytes:
    """The bytes that the caller gets. Rendered, they hold text, or columns, rows and a note."""
    if form is Form.RENDERED and not isinstance(value, str):
        table = value if isinstance(value, Table) else Table(*values.tabulate(value))
        value = [list(table.columns), [list(row) for row in table.rows], table.note]
    encoded = values.encode(value)
    return values.to_json(value).encode() if form is Form.JSON else encoded


class _Setting:
    """What a Context draws on."""

    def __init__(self, runner: Runner, call: Call) -> None:
        self._runner, self._call = runner, call
        self.used_share, self.is_map = False, call.method == "map"

    def returned(self, value: Any) -> Returned:
        final = isinstance(value, Done)
        try:
            return Returned(values.encode(value.value if final else value), "", final, self.used_share)
        except BadInput as error:
            raise BadInput(f"{self._call.method} returned what cannot be sent: {error}") from None

    def check(self, args: Any) -> None:
        from p2pmr.running import arguments

        if self._call.listings:
            for paths in arguments.paths_in(self._runner.task.Args, args):
                self._reader(0, 1).check(paths)

    def peer(self) -> PeerInfo:
        host = self._runner.host
        return PeerInfo(host.name, host.address, dict(host.tags))

    def map_arg(self) -> Any:
        given, declared = values.decode(self._call.map_arg), self._runner.task.Args
        if declared is None:
            return given
        from p2pmr.running import arguments

        return arguments.build(declared, given)

    def gen_arg(self) -> Any:
        return values.decode(self._call.gen_arg)

    def reduce_arg(self) -> Any:
        return values.decode(self._call.reduce_arg)

    def share(self) -> tuple[int, int]:
        return self._share()[:2]

    def pool_size(self) -> int:
        return (self._call.share or self._share())[1]

    def time_left(self) -> float:
        return max(0.0, self._call.deadline - monotonic())

    def cwd(self) -> str | None:
        return os.fsdecode(self._call.cwd) or None

    def arc(self) -> list[str]:
        return list(self._call.arc)

    def broadcast(self, fanout: int | None) -> list[list[str]]:
        if fanout is not None and fanout < 1:
            raise BadInput("a tree's fan-out must be at least 1")
        return [list(part) for part in trees.tile(self._call.arc, fanout or self._runner.host.fanout)]

    def greedy(self, address: str) -> list[list[str]]:
        host = self._runner.host
        return [
            list(part) for part in trees.greedy(host.name, self._call.arc, ring.locate(address), host.fanout)
        ]

    def tree(self) -> list[Edge]:
        return [Edge(*edge) for edge in self._call.edges]

    def reader(self) -> Reader:
        return self._reader(*self._share()[2:]) if self._call.listings else self._reader(0, 1)

    def cache(self) -> MutableMapping[Any, Any]:
        return self._runner.cache

    def _share(self) -> tuple[int, int, int, int]:
        if self._call.share is None:
            raise BadInput(
                f"a peer's index, count and files are known in map only, not in {self._call.method}"
            )
        self.used_share = True
        return self._call.share

    def _reader(self, index: int, count: int) -> Reader:
        access = msgspec.structs.replace(self._runner.host.access, cwd=self._call.cwd)
        return Reader(access, index, count, os.fsdecode(self._call.listings) or None)


def encode_route(route: Route) -> tuple[tuple[str, ...], bytes]:
    if not isinstance(route, Route) or isinstance(route.behind, str):
        raise BadInput(f"generate_tree must give p2pmr.Route(child, [names behind it]), not {route!r}")
    names = tuple(values.printable(str(name)) for name in (route.child, *route.behind))
    return names, values.encode(route.gen_arg, values.MAX_ARGUMENT_BYTES)


def _load(source: Source) -> type[Task]:
    found: Any
    if source.pickled:
        import pickle

        sys.path += [path for path in map(os.fsdecode, source.search_path) if path not in sys.path]
        found = pickle.loads(source.pickled)
    else:
        found = loading.run(source.file) if source.file else importlib.import_module(source.module)
        for attribute in source.attribute.split("."):
            found = getattr(found, attribute)
    cls: type[Task] = found
    return cls
