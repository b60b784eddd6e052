"""Members, tasks and queries for the page, through `AsyncClient`."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec

from p2pmr.common import names
from p2pmr.errors import BadInput, Refused, Unreachable
from p2pmr.queries.client import AsyncClient
from p2pmr.queries.execution import argument_text, shipping
from p2pmr.queries.net.encoding import DEFAULT_TIMEOUT, TaskDescription
from p2pmr.queries.net.stopper import Stopper
from p2pmr.ui import showing

T = TypeVar("T")


class Form(msgspec.Struct, forbid_unknown_fields=True):
    """A query as it was typed into the page. The three arguments are JSON text."""

    task: str
    fields: dict[str, str] = {}
    map_arg: str = ""
    gen_arg: str = ""
    reduce_arg: str = ""
    on: str = ""
    alive: bool = False
    timeout: float = DEFAULT_TIMEOUT


@dataclass
class _Running:
    stopper: Stopper = field(default_factory=Stopper)
    answered: int = 0
    expected: int = 0

    def note(self, answered: int, expected: int) -> None:
        self.answered, self.expected = answered, expected


class Pool:
    def __init__(self, connect: Callable[[], AsyncClient]) -> None:
        self._connect, self._client = connect, connect()
        self._running: dict[str, _Running] = {}

    async def members(self) -> list[dict[str, Any]]:
        members = await self._polled(self._client.members())
        return [showing.member(each) for each in sorted(members, key=lambda m: names.order_key(m.name))]

    async def target(self, on: str, alive: bool, task: str) -> dict[str, Any]:
        """Return how many peers would run the task and which are absent, as `--dry-run` does."""
        members = await self._client.members(on or None, alive, task)
        absent = {each.name: each.status for each in members if each.status not in ("alive", "suspect")}
        return {"count": len(members) - len(absent), "absent": showing.by_reason(absent)}

    async def tasks(self, name: str) -> list[dict[str, Any]]:
        return [msgspec.to_builtins(task._asdict()) for task in await self._polled(self._client.tasks(name))]

    async def run(self, id: str, form: Form) -> dict[str, Any]:
        if not form.task or shipping.is_file(form.task):
            raise BadInput("the dashboard runs a task by its name; to ship a file, use `p2pmr run`")
        if id in self._running:
            raise BadInput("this query is running already")
        running = self._running[id] = _Running()
        try:
            result = await self._client.run(
                form.task,
                _map_arg((await self._client.tasks(form.task))[0], form),
                gen_arg=argument_text.from_json("gen_arg", form.gen_arg or None),
                reduce_arg=argument_text.from_json("reduce_arg", form.reduce_arg or None),
                on=form.on or None,
                alive=form.alive,
                timeout=form.timeout,
                query_id=id,
                form="rendered",
                partial=True,
                trace=True,
                progress=running.note,
                stopper=running.stopper,
            )
        finally:
            del self._running[id]
        return await asyncio.to_thread(showing.result, result, form.task)

    async def progress(self, id: str) -> dict[str, int] | None:
        running = self._running.get(id)
        return {"answered": running.answered, "expected": running.expected} if running else None

    async def stop(self, id: str) -> None:
        if running := self._running.get(id):
            running.stopper.stop()

    def stop_all(self) -> None:
        for running in list(self._running.values()):
            running.stopper.stop()

    async def close(self) -> None:
        await self._client.close()

    async def _polled(self, call: Awaitable[T]) -> T:
        """Await a call, and make a new client if it fails, which finds a new pool or a renewed bundle."""
        try:
            return await call
        except (Unreachable, Refused):
            self._client = self._connect()  # queries under way keep the old one
            raise


def _map_arg(task: TaskDescription, form: Form) -> Any:
    given = argument_text.from_json("map_arg", form.map_arg or None)
    if not form.fields:
        return given
    if not isinstance(given, dict | None):
        raise BadInput("beside the fields, map_arg must be a JSON object")
    declared, given = {each.name: each for each in task.fields or ()}, given or {}
    for name, text in form.fields.items():
        if name not in declared:
            raise BadInput(f"{task.name} has no argument {name!r} now; choose the task again")
        lines = [line for line in text.split("\n") if line]
        given[name] = argument_text.convert(declared[name], lines if declared[name].many else text)
    return given
