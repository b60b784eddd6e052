"""Members, tasks and queries for the page, through `AsyncClient`."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec

from p2pmr.common import names
from p2pmr.errors import BadInput, Refused, Unreachable
from p2pmr.queries.client import AsyncClient
from p2pmr.queries.execution import argument_text
from p2pmr.queries.net.stopper import Stopper
from p2pmr.ui import forms, showing

T = TypeVar("T")


@dataclass
class _Running:
    stopper: Stopper = field(default_factory=Stopper)
    answered: int = 0
    expected: int = 0

    def note(self, answered: int, expected: int) -> None:
        self.answered, self.expected = answered, expected


class Pool:
    def __init__(self, connect: Callable[[], AsyncClient]) -> None:
        self._connect, self.client = connect, connect()
        self._running: dict[str, _Running] = {}

    async def members(self) -> list[dict[str, Any]]:
        members = await self._polled(self.client.members())
        return [showing.member(each) for each in sorted(members, key=lambda m: names.order_key(m.name))]

    async def target(self, on: str, alive: bool, task: str) -> dict[str, Any]:
        """Return how many peers would run the task and which are absent, as `--dry-run` does."""
        members = await self.client.members(on or None, alive, task)
        absent = {each.name: each.status for each in members if each.status not in ("alive", "suspect")}
        return {
            "names": [each.name for each in members],
            "count": len(members) - len(absent),
            "absent": showing.by_reason(absent),
        }

    async def tasks(self, name: str) -> list[dict[str, Any]]:
        if name:
            forms.check_name(name)
        found = await self._polled(self.client.tasks(name))
        offered = (forms.offered(task) for task in found if task.name not in forms.OTHER_CALLERS)
        return [msgspec.to_builtins(task._asdict()) for task in offered]

    async def run(self, id: str, form: forms.Form) -> dict[str, Any]:
        forms.check_name(form.task)
        if form.task == "exec":
            raise BadInput("a command is not run as a query, which a reload would end")
        if id in self._running:
            raise BadInput("this query is running already")
        running = self._running[id] = _Running()
        try:
            map_arg = forms.map_arg((await self.client.tasks(form.task))[0], form)
            result = await self.client.run(
                form.task,
                map_arg,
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
        measure = (map_arg.get("rank") or "mean") if form.task == "top" and map_arg.get("by") else "count"
        return await asyncio.to_thread(showing.result, result) | {"measure": measure}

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
        await self.client.close()

    async def _polled(self, call: Awaitable[T]) -> T:
        """Await a call, and make a new client if it fails, which finds a new pool or a renewed bundle."""
        try:
            return await call
        except (Unreachable, Refused):
            self.client = self._connect()  # queries under way keep the old one
            raise
