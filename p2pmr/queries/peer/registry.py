"""Holds the tasks of a running peer, and defines the task by which callers list them."""

import weakref
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from p2pmr.errors import BadInput
from p2pmr.process.budget import Budget
from p2pmr.queries.execution import catalog, convert, shipping
from p2pmr.queries.execution.calls import Host, TaskInfo
from p2pmr.queries.execution.executor import Executor, PythonExecutor, Spawn
from p2pmr.queries.net.handlers import Handler
from p2pmr.queries.net.mapreduce_pb2 import AddHandlerRequest
from p2pmr.queries.node import events
from p2pmr.queries.task import Context, Task

SHIPPED_KEPT = 16


class Registry:
    """A peer's tasks by name. One that is replaced or removed still serves the queries that it has begun."""

    def __init__(
        self,
        host: Host,
        report: Callable[[events.Event], None],
        spawn: Spawn | None,
        budget_for: Callable[[TaskInfo], Budget | None],
    ) -> None:
        self._budget_for = budget_for
        self._host, self._report, self._spawn = host, report, spawn
        self.by_name: dict[str, Executor] = {}
        self.installed: set[str] = set()
        """The names of the tasks that an operator installed."""
        self._all: weakref.WeakSet[PythonExecutor] = weakref.WeakSet()
        self.shipped = lru_cache(SHIPPED_KEPT)(lambda code: self._executor(shipping.unpack(code)))
        """Returns the executor for code that came with a query. The same code finds its processes warm."""

    def add_own(self, classes: Iterable[type[Task]]) -> None:
        """Add these tasks, which administer the peer, and the task that lists the others."""
        for cls in (_lister(self), *classes):
            self.add_class(catalog.own_task(cls), cls)

    def add_class(self, task: TaskInfo, cls: type[Task] | None = None) -> None:
        self.add(self._executor(task, cls))

    def add(self, executor: Executor) -> None:
        self._retire(executor.task.name)
        self.by_name[executor.task.name] = executor
        self._report(events.TaskChanged(executor.task.name, convert.traits_of(executor.task, executor)))

    def remove(self, name: str) -> None:
        self._retire(name)
        self._report(events.TaskChanged(name, None))

    async def add_handler(self, request: AddHandlerRequest) -> None:
        name = request.task_name
        if isinstance(same := self.by_name.get(name), Handler) and same.request == request:
            return
        handler = Handler(request, self.by_name, self._host)
        await handler.connect(
            on_gone=lambda: self.remove(name) if self.by_name.get(name) is handler else None
        )
        other = self.by_name.get(name)
        if other and not (isinstance(other, Handler) and other.request.address == request.address):
            handler.disconnect()
            raise BadInput(f"duplicate task name {name!r}: the peer has it from {other.task.origin}")
        self.add(handler)

    def close(self) -> None:
        for executor in list(self._all):
            executor.close()
        for each in self.by_name.values():
            if isinstance(each, Handler):
                each.disconnect()

    def _retire(self, name: str) -> None:
        """Drop a task, and the handlers that borrow its methods, which would otherwise run its old code."""
        old = self.by_name.pop(name, None)
        if isinstance(old, Handler):
            old.disconnect()
        for other, each in list(self.by_name.items()):
            if isinstance(each, Handler) and old in each.borrowed.values() and other in self.by_name:
                self.remove(other)

    def _executor(self, task: TaskInfo, cls: type[Task] | None = None) -> Executor:
        budget = self._budget_for(task)
        host = replace(self._host, memory_limit=budget.limit) if budget else self._host
        executor = PythonExecutor(task, host, cls, self._spawn, budget)
        self._all.add(executor)
        return executor


class AdminTask(Task):
    """A task that administers peers. Its value maps each finding to the names of the peers that made it."""

    inline = True

    def reduce(self, ctx: Context, acc: dict[Any, list[str]], value: dict[Any, list[str]]) -> Any:
        for key, peers in value.items():
            acc.setdefault(key, []).extend(peers)
        return acc


def _lister(registry: Registry) -> type[Task]:
    class List(AdminTask):
        name = catalog.LIST

        def map(self, ctx: Context) -> Any:
            tasks = (each.task for name, each in registry.by_name.items() if not name.startswith("."))
            return {
                (task.name, task.version, task.help.partition("\n")[0]): [ctx.peer.name] for task in tasks
            }

    return List
