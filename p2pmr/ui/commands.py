"""Commands for the page. They run detached, so that they outlive the page and the dashboard."""

import asyncio
import contextlib
import shlex
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import msgspec

from p2pmr import values
from p2pmr.common import command_outputs, names
from p2pmr.errors import BadInput, Error, QueryFailed
from p2pmr.queries.client.detached import Report
from p2pmr.queries.execution import catalog
from p2pmr.queries.execution.command import Command, check_id
from p2pmr.queries.net.encoding import DEFAULT_TIMEOUT
from p2pmr.ui import answers, forms, showing, wording
from p2pmr.ui.feeds import Transcript
from p2pmr.ui.pool import Pool

MAX_GROUPS = 200
WAIT_SECONDS = 1.0
"""How long a look at a command takes in its lines, unless the command ends first."""


@dataclass
class _Started:
    on: str | None
    unstarted: dict[str, str]
    """Why some of its targets did not start it."""
    reworded: wording.Wording
    transcript: Transcript
    looking: asyncio.Lock = field(default_factory=asyncio.Lock)


class Commands:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._starts: dict[str, asyncio.Task[_Started]] = {}

    async def plan(self, form: forms.Form) -> dict[str, Any]:
        """Return what would run and where. Its `on` names these peers, so that none is added later."""
        args, _ = await self._arguments(form)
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
        """Add a command's new lines to its feed, and return its groups. They have output once it ends."""
        started = await self._started(id)
        with started.reworded.errors():
            async with started.looking:  # two tabs may show it
                report = await self._look(id, started)
            if not report or report["state"] != "running":
                report = await self._pool.client.result(id)
        if report["state"] != "running":
            started.transcript.finish()
            self._pool.answers.keep(id, _answer(report))
        return await asyncio.to_thread(shown, report, started.unstarted, started.reworded)

    async def stop(self, id: str) -> None:
        await self._started(id)
        await self._pool.client.stop(id)

    async def _started(self, id: str) -> _Started:
        if id not in self._starts:
            raise BadInput("this dashboard did not start the command; `p2pmr result` lists the recent ones")
        return await asyncio.shield(self._starts[id])

    async def _look(self, id: str, started: _Started) -> Report | None:
        """Take in the lines that come for a while, and return the states, or None if no peer has any."""
        args = {"id": id, "wait": WAIT_SECONDS, "seen": started.transcript.seen}
        stream = self._pool.client.stream(catalog.RESULT, args, on=started.on, partial=True)
        with contextlib.suppress(BadInput, QueryFailed):  # `result` says why
            async with contextlib.aclosing(stream.batches()) as batches:
                async for batch in batches:
                    for peer, piece in batch:
                        started.transcript.add(peer, *piece)
            report: Report = stream.result.value
            return report
        return None

    async def _start(self, id: str, form: forms.Form) -> _Started:
        args, reworded = await self._arguments(form)
        timeout = DEFAULT_TIMEOUT if form.timeout is None else form.timeout
        with reworded.errors():
            started = await self._pool.client.detach(
                args | {"id": id}, on=form.on or None, alive=form.alive, timeout=timeout
            )
        unstarted = reworded.reasons(started.failed | started.why_missing)
        if not started.answered:
            try:
                await self._pool.client.result(id)  # a program that could not start has a record
            except Error:
                reasons = (f"{each['peers']}: {each['why']}" for each in showing.by_reason(unstarted))
                raise QueryFailed("\n".join(["no peer reported that it started", *reasons])) from None
        return _Started(form.on or None, unstarted, reworded, Transcript(self._pool.streams.feeds.open(id)))

    async def _arguments(self, form: forms.Form) -> tuple[dict[str, Any], wording.Wording]:
        task = (await self._pool.client.tasks("exec"))[0]
        if not isinstance(args := forms.map_arg(task, form), dict):
            raise BadInput("missing argument 'command'")
        return args, wording.of_task(task, form)


def shown(report: Report, unstarted: dict[str, str], reworded: wording.Wording) -> dict[str, Any]:
    """Return a command's groups, failures first, and how the odd outputs differ once it has ended."""
    groups = sorted(report["groups"], key=lambda each: (each["exit_code"] == 0, each["state"] == "running"))
    most = showing.MAX_TABLE_CHARS // max(10, 2 * min(len(groups), MAX_GROUPS))
    counts = Counter(command_outputs.ending(group) for group in groups for _ in group["peers"])
    ended = [group for group in report["groups"] if group["state"] == "exited"]
    compared = [] if report["state"] == "running" else ended[:MAX_GROUPS]
    lines = command_outputs.differences(command_outputs.peers_by(compared, "stdout"))
    diff = "\n".join(reworded(line) if line.startswith("@@") else line for line in lines)
    return {
        "state": report["state"],
        "complete": not unstarted
        and all(each["state"] == "exited" and not each["truncated"] for each in groups),
        "counts": ", ".join(f"{count} {ending}" for ending, count in counts.items()),
        "unstarted": showing.by_reason(unstarted),
        "groups": [_group(group | {"why": reworded(group["why"])}, most) for group in groups[:MAX_GROUPS]],
        "total": len(groups),
        "diff": showing.start_of(diff, showing.MAX_TEXT_CHARS),
    }


def _answer(report: Report) -> answers.Answer:
    """Return the result to download: as `p2pmr result --json` prints it, or with a row for each group."""
    columns, groups = ["peers", "state", "exit_code", "stdout", "stderr", "truncated"], report["groups"]
    rows = [[names.as_target(group["peers"]), *(group[key] for key in columns[1:])] for group in groups]
    size = sum(len(group["stdout"]) + len(group["stderr"]) for group in groups)
    return answers.Answer(lambda: values.to_json(report), lambda: answers.text_table(columns, rows), size)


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
