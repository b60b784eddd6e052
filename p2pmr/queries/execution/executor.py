"""Sends each call of a task to where it runs: a warm child, or the peer's own loop if it is inline."""

import abc
import asyncio
import contextlib
import sys
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Any

import msgspec

from p2pmr import values
from p2pmr.common import installation, logs
from p2pmr.process.budget import Budget
from p2pmr.process.children import Child
from p2pmr.process.warm import WarmPool
from p2pmr.process.warm_handle import Crash
from p2pmr.queries.execution.calls import Call, Host, TaskInfo
from p2pmr.queries.execution.outlet import MapOutlet
from p2pmr.queries.execution.runner import Runner
from p2pmr.queries.node.outcome import OUT_OF_TIME, Outcome
from p2pmr.queries.node.query import RENDERING_FORMS
from p2pmr.queries.task import Task

Done = Callable[[Outcome], None]
Cancel = Callable[[], object]
Spawn = Callable[[TaskInfo], Child]
"""Starts a child for a task, and captures its output."""

_decode = msgspec.msgpack.Decoder(Outcome).decode
_encode = msgspec.msgpack.encode


@dataclass(frozen=True, slots=True)
class RunningCoroutine:
    """The `Cancel` of an async map."""

    cancel: Cancel
    interrupt: Callable[[], object]
    """Raises CancelledError in the map, whose outcome still counts."""

    def __call__(self) -> None:
        self.cancel()


class Executor(abc.ABC):
    """Runs the calls of one task."""

    task: TaskInfo

    @abc.abstractmethod
    def start(self, call: Call, done: Done, outlet: MapOutlet | None = None) -> Cancel | None:
        """Start a call, and return the function that cancels it, or None if it is over already.

        `done` is called once, by the deadline, unless the call is cancelled. A map emits to `outlet`.
        """

    async def call(self, call: Call) -> Outcome:
        future: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        cancel = self.start(call, lambda outcome: None if future.done() else future.set_result(outcome))
        try:
            return await future
        finally:
            if cancel:
                cancel()

    def warm_up(self) -> None:  # noqa: B027
        """Get ready to fold, if that takes time."""


class PythonExecutor(Executor):
    """Runs a Python task, in its own `task_process` children, so that it cannot disturb another task."""

    def __init__(
        self,
        task: TaskInfo,
        host: Host,
        cls: type[Task] | None,
        spawn: Spawn | None,
        budget: Budget | None = None,
    ) -> None:
        self.task, self._peer = task, host.name
        self._runner = Runner(cls or task.source, host)
        self._children = WarmPool(
            partial(spawn, task) if spawn else new_child,
            _encode((task.source, host)),
            partial(_show_print, host.name, task.name),
            budget,
        )

    def start(self, call: Call, done: Done, outlet: MapOutlet | None = None) -> Cancel | None:
        if not self._is_inline(call):
            if installation.is_replaced():  # a child would run code that this peer does not
                command = f"p2pmr exec --restart --on {self._peer}"
                done(Outcome(error=f"{installation.REPLACED}, as by `{command}`"))
                return None
            pending = self._children.submit(
                _encode(call),
                call.deadline,
                lambda reply: done(_outcome(reply)),
                urgent=call.method not in ("map", "survey"),
                label=call.query.id,
                sink=outlet,
                lasts=call.method == "map" and call.query.follows,
            )
            return lambda: self._children.cancel(pending)
        outcome = self._runner.run(call, outlet)
        if isinstance(outcome, Outcome):
            done(outcome)
            return None
        return start_coroutine(outcome, call.deadline, done)

    def warm_up(self) -> None:
        if "reduce" not in self.task.inline:
            self._children.keep_spare()

    def close(self) -> None:
        self._children.close()

    def _is_inline(self, call: Call) -> bool:
        inline = self.task.inline
        if call.method == "finish":
            needed = {"finish", "render"} if call.form in RENDERING_FORMS else {"finish"}
            return (needed | {"on_error"} if call.failures else needed) <= inline
        return ("map" if call.method == "check" else call.method) in inline


def new_child() -> Child:
    return Child("p2pmr.queries.execution.task_process", capture=True)


def _show_print(peer: str, task: str, query: str, line: str) -> None:
    """Put a line that a task printed in the peer's log, or where there is no log, on stderr."""
    if logs.are_wanted():
        logs.info("printed", **({"query": query} if query else {}), task=task, text=line)
    else:
        with contextlib.suppress(OSError, ValueError, AttributeError):  # stderr is closed, or there is none
            sys.stderr.write(values.printable(f"{peer} {task}: {line}", keep="\t") + "\n")


def _outcome(reply: bytes | Crash | None) -> Outcome:
    if isinstance(reply, Crash):
        return Outcome(error=f"the task's process {reply.message}")
    return OUT_OF_TIME if reply is None else _decode(reply)


def start_coroutine(coroutine: Coroutine[Any, Any, Outcome], deadline: float, done: Done) -> Cancel:
    """Run the coroutine until the deadline, and give its outcome to `done`."""

    def finished(task: asyncio.Task[Outcome]) -> None:
        timer.cancel()
        done(OUT_OF_TIME if task.cancelled() else task.result())

    def cancel() -> None:
        timer.cancel()
        task.remove_done_callback(finished)
        task.cancel()

    def expire() -> None:
        cancel()
        done(OUT_OF_TIME)

    task = asyncio.create_task(coroutine)
    task.add_done_callback(finished)
    timer = asyncio.get_running_loop().call_later(deadline - monotonic(), expire)
    return RunningCoroutine(cancel, task.cancel)
