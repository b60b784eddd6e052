"""Calls one task's methods, in a warm child (see `task_process`) or on the peer's own loop."""

import contextlib
import importlib
import inspect
import os
import sys
from collections.abc import Callable, Coroutine, MutableMapping
from functools import cached_property
from time import monotonic
from typing import Any

import msgspec

from p2pmr import values
from p2pmr.common import helper_modules, loading
from p2pmr.errors import BadArgument, BadInput, Error, Failed
from p2pmr.files.shared import surveys
from p2pmr.queries.execution.calls import Call, Host, Source, Surveyed
from p2pmr.queries.execution.context import CallContext, Outlet
from p2pmr.queries.node.outcome import OUT_OF_TIME, Outcome
from p2pmr.queries.node.query import Form
from p2pmr.queries.task import Again, CutTable, Done, Failure, Route, Table, Task

CACHE_ENTRIES = 64
FOLD_SHARE = 0.1
"""A reduce that has used this share of its time hands in what it has, which the deadline would void."""


class Runner:
    def __init__(self, source: Source | type[Task], host: Host) -> None:
        self._source, self._host = source, host
        file = source.file if isinstance(source, Source) else None
        self._folder = os.path.dirname(os.fsdecode(file.path)) if file else ""

    @cached_property
    def task(self) -> Task:
        if isinstance(self._source, Source) and self._source.helpers:
            helper_modules.pin(
                self._folder, {os.fsdecode(file.path): file.code for file in self._source.helpers}
            )
            helper_modules.use(self._folder)
        return (_load(self._source) if isinstance(self._source, Source) else self._source)()

    @cached_property
    def _is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.task.map)

    @cached_property
    def _cache(self) -> MutableMapping[Any, Any]:
        import cachetools

        return cachetools.LRUCache(CACHE_ENTRIES)

    def run_blocking(self, call: Call, outlet: Outlet | None = None) -> Outcome:
        """Return the outcome of a call, and wait for it if the map is async."""
        outcome = self.run(call, outlet)
        if isinstance(outcome, Outcome):
            return outcome
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(1) as thread:  # this one may have a loop running already
            return thread.submit(asyncio.run, outcome).result()

    def run(self, call: Call, outlet: Outlet | None = None) -> Outcome | Coroutine[Any, Any, Outcome]:
        """Return the outcome of a call, or for an async map a coroutine. It never raises."""
        if call.deadline <= monotonic():
            return OUT_OF_TIME
        try:
            if self._folder:  # the inline tasks of several folders share a process
                helper_modules.use(self._folder)
            ctx = self._context(call, outlet)
        except BaseException as error:  # the task does not load
            return Outcome(error=loading.explain(error))
        try:
            return self._call(call, ctx)
        except BaseException as error:
            return _failure(error, call, ctx)

    def _context(self, call: Call, outlet: Outlet | None = None) -> CallContext:
        return CallContext(call, self._host, self.task.Args, lambda: self._cache, outlet)

    def _call(self, call: Call, ctx: CallContext) -> Outcome | Coroutine[Any, Any, Outcome]:
        task = self.task
        if call.method == "map":
            if self._is_async:
                return self._awaited(call, ctx)
            return _outcome(task.map(ctx), call, ctx)
        if call.method == "survey":
            return self._survey(ctx)
        if call.method == "reduce_survey":
            return self._reduce_survey(call, ctx)
        if call.method == "generate_tree":
            return Outcome(values.NONE, routes=tuple(map(encode_route, task.generate_tree(ctx))))
        if call.method == "check":
            ctx.check()
            return Outcome(values.NONE)
        if call.method == "reduce":
            return self._reduce(call, ctx)
        acc = values.decode(call.acc or values.NONE)
        for failure in call.failures:
            acc = task.on_error(ctx, acc, Failure(*failure))
            if isinstance(acc, Done):
                if call.method == "on_error":
                    break
                acc = acc.value
        if call.method == "on_error":
            return _outcome(acc, call, ctx)
        if call.acc is None and acc is None:
            return Outcome(present(None, call.form))
        return self._finish(call, ctx, acc)

    def _reduce(self, call: Call, ctx: CallContext) -> Outcome:
        """Fold the incoming values in turn, each as if in a call of its own, while there is ample time."""
        before, now = call.acc or values.NONE, monotonic()
        acc, count, until = values.decode(before), 0, now + FOLD_SHARE * (call.deadline - now)
        while True:
            folded = self.task.reduce(ctx, acc, values.decode(call.incoming[count]))
            # After the first value there is nothing to compare with, but a failure has each tried alone.
            if folded is None and acc is not None and (count or _differs(acc, before)):
                raise BadInput("reduce changed `acc` and returned None; end it with `return acc`")
            count += 1
            if count == len(call.incoming) or isinstance(folded, Done | Again) or monotonic() > until:
                return msgspec.structs.replace(_outcome(folded, call, ctx), folded=count)
            del acc  # so that no more than two folds exist at once
            acc, ctx = values.copied(folded), self._context(call)
            del folded

    def _finish(self, call: Call, ctx: CallContext, acc: Any) -> Outcome:
        task = self.task
        try:
            value = task.finish(ctx, acc)
        except Error as error:
            is_bad_argument = isinstance(error, BadArgument)
            return Outcome(error=loading.explain(error), is_bad_argument=is_bad_argument, is_worded=True)
        if isinstance(value, Again):
            why = "finish kept returning Again"  # it is shown if no further run is allowed
            return Outcome(error=why, again=values.encode(value.value, values.MAX_ARGUMENT_BYTES))
        return Outcome(present(value, call.form, task.render))

    @cached_property
    def _has_survey(self) -> bool:
        return type(self.task).survey is not Task.survey

    def _survey(self, ctx: CallContext) -> Outcome:
        """Run the task's own survey, if it has one, and list the files that other peers may see too."""
        value = _encoded(self.task.survey(ctx), "survey") if self._has_survey else values.NONE
        seen, kept = ctx.survey_files()
        surveyed = msgspec.msgpack.encode(Surveyed(value, seen))
        return msgspec.structs.replace(ctx.outcome(surveyed), error="", kept=kept)  # the map reports errors

    def _reduce_survey(self, call: Call, ctx: CallContext) -> Outcome:
        acc, other = (
            msgspec.msgpack.decode(data or b"", type=Surveyed) for data in (call.acc, call.incoming[0])
        )
        value = values.NONE
        if self._has_survey:
            folded = self.task.reduce_survey(ctx, values.decode(acc.value), values.decode(other.value))
            value = _encoded(folded, "reduce_survey")
        return Outcome(
            msgspec.msgpack.encode(Surveyed(value, surveys.merge(acc.file_survey, other.file_survey)))
        )

    async def _awaited(self, call: Call, ctx: CallContext) -> Outcome:
        try:
            return _outcome(await self.task.map(ctx), call, ctx)
        except BaseException as error:  # a cancelled call's result is dropped by whoever cancelled it
            return _failure(error, call, ctx)


def _outcome(value: Any, call: Call, ctx: CallContext) -> Outcome:
    final = isinstance(value, Done)
    return ctx.outcome(_encoded(value.value if final else value, call.method), final=final)


def _differs(value: Any, encoded: bytes) -> bool:
    return values.encode(value) != values.encode(values.decode(encoded))


def _encoded(value: Any, method: str) -> bytes:
    try:
        if isinstance(value, Done):
            raise BadInput("only map and reduce can end a query early")
        if isinstance(value, Again):
            raise BadInput("only finish can run a query again")
        return values.encode(value)
    except BadInput as error:
        raise BadInput(f"{method} returned what cannot be sent: {error}") from None


def _failure(error: BaseException, call: Call, ctx: CallContext) -> Outcome:
    partial = None
    if isinstance(error, Failed) and error.partial is not None and call.method == "map":
        with contextlib.suppress(BadInput):
            partial = values.encode(error.partial)
    return ctx.outcome(partial, loading.explain(error))


def present(value: Any, form: Form, render: Callable[[Any], Any] = lambda value: value) -> bytes:
    """Return the bytes that the caller gets.

    A rendered value is text, or a list of columns, rows, a note and, if the table is cut, true.
    """
    if form == "both":
        whole = present(value, "value")  # first, since `render` may change the value
        return values.encode([present(value, "rendered", render), whole])
    if form == "rendered" and not isinstance(value := render(value), str):
        table = value if isinstance(value, Table) else Table(*values.tabulate(value))
        value = [list(table.columns), [list(row) for row in table.rows], table.note]
        value += [True] * isinstance(table, CutTable)
    encoded = values.encode(value)
    return values.to_json(value).encode() if form == "json" else encoded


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
