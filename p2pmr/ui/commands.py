"""Commands for the page. They run detached, so that they outlive the page and the dashboard."""

import asyncio
import shlex
from collections import Counter
from typing import Any

import msgspec

from p2pmr.common import command_outputs, names
from p2pmr.errors import BadInput, Error, QueryFailed
from p2pmr.queries.client.detached import Report
from p2pmr.queries.execution.command import Command, check_id
from p2pmr.ui import forms, showing
from p2pmr.ui.pool import Pool

MAX_GROUPS = 200
WAIT_SECONDS = 0.5
"""How long a look at a command waits for its end, so that a quick one takes one look."""


class Commands:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._starts: dict[str, asyncio.Task[dict[str, str]]] = {}

    async def plan(self, form: forms.Form) -> dict[str, Any]:
        """Return what would run and where. Its `on` names these peers, so that none is added later."""
        args = await self._arguments(form)
        try:
            command = msgspec.convert(args, Command)
        except msgspec.ValidationError as error:
            raise BadInput(f"bad argument: {error}") from None
        target = await self._pool.target(form.on, form.alive, "exec")
        if not target["names"]:
            raise BadInput(f"no peer matched {form.on!r}")
        words = " ".join(command.command) if command.shell else shlex.join(command.command)
        parts = {"Command": words, "Script": command.script, "Input": command.stdin}
        return target | {
            "on": names.as_target(target["names"]),
            "parts": [[title, showing.cell(text)] for title, text in parts.items() if text],
        }

    async def start(self, id: str, form: forms.Form) -> None:
        """Start a command, unless one with this id was started before."""
        check_id(id)
        if id not in self._starts:
            self._starts[id] = asyncio.create_task(self._start(id, form))
        await self._started(id)

    async def report(self, id: str) -> dict[str, Any]:
        unstarted = await self._started(id)
        report = await self._pool.client.result(id, wait=WAIT_SECONDS)
        return await asyncio.to_thread(shown, report, unstarted)

    async def stop(self, id: str) -> None:
        await self._started(id)
        await self._pool.client.stop(id)

    async def _started(self, id: str) -> dict[str, str]:
        if id not in self._starts:
            raise BadInput("this dashboard did not start the command; `p2pmr result` lists the recent ones")
        return await asyncio.shield(self._starts[id])

    async def _start(self, id: str, form: forms.Form) -> dict[str, str]:
        """Start a command, and return why some of its targets did not."""
        started = await self._pool.client.detach(
            await self._arguments(form) | {"id": id},
            on=form.on or None,
            alive=form.alive,
            timeout=form.timeout,
        )
        unstarted = started.failed | started.why_missing
        if not started.answered:
            try:
                await self._pool.client.result(id)  # a program that could not start has a record
            except Error:
                reasons = (f"{each['peers']}: {each['why']}" for each in showing.by_reason(unstarted))
                raise QueryFailed("\n".join(["no peer reported that it started", *reasons])) from None
        return unstarted

    async def _arguments(self, form: forms.Form) -> dict[str, Any]:
        args = forms.map_arg((await self._pool.client.tasks("exec"))[0], form)
        if not isinstance(args, dict):
            raise BadInput("missing argument 'command'")
        return args


def shown(report: Report, unstarted: dict[str, str]) -> dict[str, Any]:
    """Return a command's groups, failures first, and how the odd outputs differ once it has ended."""
    groups = sorted(report["groups"], key=lambda each: (each["exit_code"] == 0, each["state"] == "running"))
    most = showing.MAX_TABLE_CHARS // max(10, 2 * min(len(groups), MAX_GROUPS))
    counts = Counter(command_outputs.ending(group) for group in groups for _ in group["peers"])
    ended = [group for group in report["groups"] if group["state"] == "exited"]
    compared = [] if report["state"] == "running" else ended[:MAX_GROUPS]
    diff = "\n".join(command_outputs.differences(command_outputs.peers_by(compared, "stdout")))
    return {
        "state": report["state"],
        "counts": ", ".join(f"{count} {ending}" for ending, count in counts.items()),
        "unstarted": showing.by_reason(unstarted),
        "groups": [_group(group, most) for group in groups[:MAX_GROUPS]],
        "total": len(groups),
        "diff": showing.start_of(diff, showing.MAX_TEXT_CHARS),
    }


def _group(group: dict[str, Any], most: int) -> dict[str, Any]:
    failure = "running" if group["state"] == "running" else "failed"
    return {
        "peers": showing.start_of(command_outputs.label(group["peers"])),
        "state": "succeeded" if group["exit_code"] == 0 else failure,
        "ending": command_outputs.ending(group),
        "why": showing.end_of(group["why"]),
        "stdout": showing.start_of(group["stdout"], most),
        "stderr": showing.start_of(group["stderr"], most),
        "truncated": group["truncated"],
    }
