"""Members, tasks and queries for the page, through `AsyncClient`."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import msgspec

from p2pmr import values
from p2pmr.common import names
from p2pmr.errors import BadInput, Refused, Unreachable
from p2pmr.queries.client import AsyncClient
from p2pmr.queries.client.request import follows_logs
from p2pmr.queries.client.sql import with_own_zone
from p2pmr.queries.execution import argument_text
from p2pmr.queries.net.encoding import TaskDescription
from p2pmr.queries.net.stopper import Stopper
from p2pmr.queries.result import Result
from p2pmr.queries.task import CutTable
from p2pmr.ui import answers, forms, showing, sql_results, wording
from p2pmr.ui.command_line import command_line
from p2pmr.ui.feeds import Recording
from p2pmr.ui.streams import Streams

T = TypeVar("T")


@dataclass
class _Running:
    stopper: Stopper = field(default_factory=Stopper)
    answered: int = 0
    expected: int = 0

    def note(self, answered: int, expected: int) -> None:
        self.answered, self.expected = answered, expected


class Pool:
    def __init__(self, connect: Callable[[], AsyncClient], options: Sequence[str] = ()) -> None:
        """`options` are the words that name this pool on a command line."""
        self._connect, self.client, self._options = connect, connect(), options
        self.answers = answers.Answers()
        self.streams = Streams()
        self._running: dict[str, _Running] = {}

    async def members(self) -> dict[str, Any]:
        """Return the members that the caller may see, and the target to which it is limited, if any."""
        found = await self._polled(self.client.members())
        members = sorted(found, key=lambda member: names.order_key(member.name))
        return {"members": list(map(showing.member, members)), "scope": showing.start_of(found.scope)}

    async def target(self, on: str, alive: bool, task: str) -> dict[str, Any]:
        """Return how many peers would run the task and which are absent, as `--dry-run` does."""
        with wording.OF_TARGETS.errors():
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
        return [msgspec.to_builtins(wording.described(task)._asdict()) for task in offered]

    async def run(self, id: str, form: forms.Form) -> dict[str, Any]:
        forms.check_name(form.task)
        if form.task == "exec":
            raise BadInput("a command is not run as a query, which a reload would end")
        if id in self._running:
            raise BadInput("this query is running already")
        running = self._running[id] = _Running()
        try:
            task, map_arg = await self._asked(form)
            is_sql = task.name == "sql" and isinstance(map_arg, dict)
            follows, reworded = follows_logs(task.name, map_arg), wording.of_task(task, form)
            result, lines = await self.streams.run(
                self.client,
                id,
                form.task,
                map_arg | {"output": "arrow"} if is_sql else map_arg,
                reworded,
                gen_arg=argument_text.from_json("gen_arg", form.gen_arg or None),
                reduce_arg=argument_text.from_json("reduce_arg", form.reduce_arg or None),
                on=form.on or None,
                alive=form.alive,
                timeout=form.timeout,
                query_id=id,
                form="value" if is_sql or follows else "both",
                partial=True,
                trace=True,
                progress=running.note,
                stopper=running.stopper,
            )
        finally:
            del self._running[id]
        measure = (map_arg.get("rank") or "mean") if form.task == "top" and map_arg.get("by") else "count"
        if follows:
            shown, answer = _followed(result, lines)
        else:
            shown, answer = await asyncio.to_thread(_split, result, is_sql)
            if lines.lines:
                self.answers.keep(
                    f"{id}-lines", answers.of_lines(replace(result, form="value", data=values.NONE), lines)
                )
        self.answers.keep(id, answer)
        if shown["value"] and "note" in shown["value"]:
            shown["value"]["note"] = reworded(shown["value"]["note"])
        downloads = {
            "csv": "lines" if follows else "rows" if is_sql else "rendering",
            "lines": len(lines.lines),
            "dropped": lines.dropped,
        }
        return shown | {"measure": measure, "downloads": downloads}

    async def command_line(self, form: forms.Form) -> str:
        forms.check_name(form.task)
        task, map_arg = await self._asked(form)
        return command_line(self._options, task, form, map_arg)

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

    async def _asked(self, form: forms.Form) -> tuple[TaskDescription, Any]:
        """Return a form's task and its `map_arg`, which is the one that the command line would send."""
        task = (await self.client.tasks(form.task))[0]
        map_arg = forms.map_arg(task, form)
        return task, with_own_zone(task.fields or (), map_arg) if form.fields else map_arg

    async def _polled(self, call: Awaitable[T]) -> T:
        """Await a call, and make a new client if it fails, which finds a new pool or a renewed bundle."""
        try:
            return await call
        except (Unreachable, Refused):
            self.client = self._connect()  # queries under way keep the old one
            raise


def _split(result: Result, is_sql: bool) -> tuple[dict[str, Any], answers.Answer]:
    """Return a result as the page shows it, and as it downloads."""
    if is_sql:
        value, answer = sql_results.split(result)
        return showing.result(result) | {"value": value}, answer
    rendered, answer = answers.split(result)
    complete = result.complete and not isinstance(rendered.value, CutTable)
    return showing.result(result) | {"value": showing.value_of(rendered), "complete": complete}, answer


def _followed(result: Result, lines: Recording) -> tuple[dict[str, Any], answers.Answer]:
    """Return the result of following logs as the page shows it, and its lines as the download."""
    count = result.value["count"]
    value = {"text": f"{count:,} line{'s' * (count != 1)} matched"}
    return showing.result(result) | {"value": value}, answers.of_lines(result, lines)
