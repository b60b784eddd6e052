"""The caller's side of detached commands: the queries that start, show, stop and list them."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any

from p2pmr.common import names
from p2pmr.errors import BadInput, QueryFailed, Unreachable
from p2pmr.queries.client.request import Options
from p2pmr.queries.execution import catalog, command
from p2pmr.queries.net.encoding import DEFAULT_TIMEOUT, new_id
from p2pmr.queries.node.query import MAX_TIMEOUT
from p2pmr.queries.result import MemberInfo, Result

TASKS = (catalog.DETACH, catalog.RESULT, catalog.STOP, catalog.DETACHED)
WAIT_SECONDS = 300.0
"""The longest that one query waits for a command's end. A longer wait takes several."""

Run = Callable[[str, Any, Options], Awaitable[Result]]
Command = Sequence[str] | Mapping[str, Any]
"""A program and its arguments, or the arguments of `exec` by name."""
Report = dict[str, Any]
"""A detached command: its `id`, `state`, `command`, `operator`, `started`, `targets` and `groups`."""


@dataclass(frozen=True, kw_only=True)
class Started(Result):
    """The Result of starting a detached command. Its value is the peers that have started it."""

    id: str


async def start(run: Run, members: list[MemberInfo], given: Command, options: Options) -> Started:
    """Start a command on these peers. They are named in the query, so that each knows all the others."""
    args: dict[str, Any] = dict(given) if isinstance(given, Mapping) else {"command": given}
    timeout = options.get("timeout")
    # Not the query's id, which the peers' logs show to readers.
    args = {"id": new_id(), "timeout": MAX_TIMEOUT if timeout is None else timeout, **args}
    on = names.as_target(member.name for member in members)
    try:
        result = await run(catalog.DETACH, args, {**options, "on": on, "alive": False, "timeout": None})
    except Unreachable as error:
        raise type(error)(f"{error}; if the command has started, its id is {args['id']}") from None
    return Started(**vars(result), id=args["id"])


async def result(run: Run, command_id: str, wait: float, timeout: float | None) -> Report:
    if not wait >= 0:
        raise BadInput(f"the time to wait must be 0 or more, not {wait!r}")
    until, on = monotonic() + wait, await _targets(run, command_id, timeout)
    while True:
        seconds = max(0.0, min(until - monotonic(), WAIT_SECONDS))
        patience = min(MAX_TIMEOUT, seconds + (timeout or DEFAULT_TIMEOUT))
        args = {"id": command_id, "wait": seconds}
        report: Report = await _value(run, catalog.RESULT, args, {"on": on, "timeout": patience})
        if report["state"] != "running" or monotonic() >= until:
            return report


async def stop(run: Run, command_id: str, timeout: float | None) -> Report:
    on = await _targets(run, command_id, timeout)
    report: Report = await _value(run, catalog.STOP, {"id": command_id}, {"on": on, "timeout": timeout})
    return report


async def recent(run: Run, members: list[MemberInfo], options: Options) -> Result:
    """List the commands of those of the peers that may have any."""
    able = [member for member in members if member.status != "unable"] or members
    return await run(catalog.DETACHED, None, {**options, "on": names.as_target(m.name for m in able)})


async def _targets(run: Run, command_id: str, timeout: float | None) -> str:
    """Return who was meant to run the command, so that its output passes through no other peer."""
    command.check_id(command_id)
    found: str = await _value(run, catalog.RESULT, {"id": command_id, "locate": True}, {"timeout": timeout})
    return found


async def _value(run: Run, task: str, args: dict[str, Any], options: Options) -> Any:
    try:
        return (await run(task, args, {**options, "partial": True})).value
    except QueryFailed as error:
        raise QueryFailed(str(error).removeprefix("the last step failed: ")) from None
