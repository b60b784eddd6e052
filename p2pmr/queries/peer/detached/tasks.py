"""The tasks that start, show, stop and list detached commands. Each takes an operator's signature."""

from collections import defaultdict
from datetime import UTC, datetime
from typing import Annotated, Any, NamedTuple, cast

import msgspec

from p2pmr.common import names
from p2pmr.errors import BadArgument, Failed
from p2pmr.queries.execution import catalog, command
from p2pmr.queries.execution.context import CallContext
from p2pmr.queries.node import roster, scopes, targets
from p2pmr.queries.peer.detached import records, watching
from p2pmr.queries.peer.detached.records import NO_OUTPUT, Output, Record
from p2pmr.queries.peer.detached.supervisor import END_SECONDS, Supervisor
from p2pmr.queries.peer.driver import Driver
from p2pmr.queries.peer.registry import AdminTask
from p2pmr.queries.task import Context, Done, Failure, Task
from p2pmr.queries.trust.callers import Caller

UNREACHABLE, NO_RECORD = "unreachable", "no record"
_NOT_KNOWN = NO_RECORD, "it never started there, or its record is gone"
LISTED = 50
_ABOUT, _STATE, _ANSWERED, _ABSENT = range(4)

Findings = dict[tuple[Any, ...], list[str]]
"""The peers that made each finding. A finding starts with its kind."""


class _About(NamedTuple):
    started: int
    """In milliseconds, rounded so that the findings of many peers are equal."""
    id: str
    operator: str
    command: str
    targets: str


class _Id(msgspec.Struct):
    id: Annotated[str, msgspec.Meta(description="The command's id.")]

    def __post_init__(self) -> None:
        command.check_id(self.id)


class _ResultArgs(_Id):
    wait: Annotated[float, msgspec.Meta(ge=0, description="The seconds to wait for its end.")] = 0
    locate: Annotated[bool, msgspec.Meta(description="Return only its targets, from any peer.")] = False
    seen: Annotated[
        dict[str, dict[str, int]] | None,
        msgspec.Meta(description="Emit the output in place of returning it, past these bytes of each peer."),
    ] = None


class _Reporting(AdminTask):
    runs_code = True

    def on_error(self, ctx: Context, acc: Findings | None, failure: Failure) -> Findings:
        return cast(Findings, self.reduce(ctx, acc or {}, {(_ABSENT, failure.message): [failure.peer]}))


def tasks(supervisor: Supervisor, driver: Driver) -> list[type[Task]]:
    def unable() -> set[str]:
        """Return the peers that do not allow exec, and so run no command, whether or not they answer."""
        return {member.name for member in driver.node.membership.table.expected() if not member.allows_exec}

    def caller(ctx: Context) -> Caller:
        return driver.caller_of(cast(CallContext, ctx).query)

    def targets_of(ctx: Context, record: Record) -> str:
        """Return those of the command's targets that are in the caller's scope."""
        if not (scope := caller(ctx).scope):
            return record.targets
        members = targets.among(record.targets, scopes.inside(scope, driver.node.membership.table))
        return names.as_target(member.name for member in members)

    def findings(ctx: Context, record: Record, output: Output) -> Findings:
        started = int(record.started * 10) * 100
        about = _About(started, record.id, record.operator, record.command, targets_of(ctx, record))
        return {
            (_ABOUT, *about): [],
            (_STATE, record.id, record.exit_code, *output, record.state, record.why): [ctx.peer.name],
        }

    class Detach(Task):
        """Start a command that goes on after the query, and return the peers that have started it.

        `p2pmr exec --detach` is the command for this task.
        """

        name, runs_code, Args = catalog.DETACH, True, command.DetachedCommand

        async def map(self, ctx: Context) -> list[str]:
            query, table = cast(CallContext, ctx).query, driver.node.membership.table
            members, unknown = roster.targeted(table, query.on, query.alive_only, caller(ctx).scope)
            targeted = names.as_target([ctx.peer.name, *(member.name for member in members), *unknown])
            await supervisor.start(ctx, ctx.map_arg, caller(ctx), targeted)
            return [ctx.peer.name]

        def reduce(self, ctx: Context, acc: list[str], value: list[str]) -> list[str]:
            return acc + value

        def finish(self, ctx: Context, acc: list[str]) -> list[str]:
            return names.in_order(acc)

    class Result(_Reporting):
        """Return the state and output of a detached command on each of its targets.

        `p2pmr result` is the command for this task.
        """

        name, Args = catalog.RESULT, cast(Any, _ResultArgs)

        async def map(self, ctx: Context) -> Findings | Done:
            if ctx.map_arg.seen is not None:
                record = await watching.emit_output(ctx, supervisor)
                found = findings(ctx, record, NO_OUTPUT) if record else {}
                return found | {(_ANSWERED,): [ctx.peer.name]}
            if not ctx.map_arg.locate:
                return await self.report(ctx, ctx.map_arg.wait)
            if record := supervisor.record(ctx.map_arg.id):  # peers that are no targets may relay this
                return Done({(_ABOUT, 0, record.id, "", "", targets_of(ctx, record)): []})
            return {}

        async def report(self, ctx: Context, wait: float) -> Findings:
            await supervisor.wait(ctx.map_arg.id, min(wait, 0.9 * ctx.time_left))
            record = supervisor.record(ctx.map_arg.id)
            found = findings(ctx, record, await supervisor.output(record)) if record else {}
            return found | {(_ANSWERED,): [ctx.peer.name]}

        def finish(self, ctx: Context, acc: Findings) -> Any:
            for found in _commands_in(acc, unable()):
                return found["targets"] if getattr(ctx.map_arg, "locate", False) else found
            if {peer for key, peers in acc.items() if key[0] == _ABSENT for peer in peers} - unable():
                raise Failed(f"no peer that answered has a command with the id {ctx.map_arg.id}")
            raise BadArgument(
                f"no peer has a command with the id {ctx.map_arg.id}; `p2pmr result` lists the recent ones"
            )

    class Stop(Result):
        """End a detached command as a timeout does, and return what exec.result does.

        `p2pmr stop` is the command for this task.
        """

        name, Args = catalog.STOP, _Id

        async def map(self, ctx: Context) -> Findings:
            supervisor.stop(ctx.map_arg.id, f"by {caller(ctx).identity.name}")
            return await self.report(ctx, 2 * END_SECONDS)

    class List(_Reporting):
        """Return the latest detached commands, the newest last, without their output."""

        name = catalog.DETACHED

        async def map(self, ctx: Context) -> Findings:
            found: Findings = {(_ANSWERED,): [ctx.peer.name]}
            for record in supervisor.records.by_id.values():
                found |= findings(ctx, record, NO_OUTPUT)
            return found

        def finish(self, ctx: Context, acc: Findings) -> list[dict[str, Any]]:
            return _commands_in(acc, unable())

    return [Detach, Result, Stop, List]


def _commands_in(findings: Findings, unable: set[str]) -> list[dict[str, Any]]:
    """Return the running commands and the latest others, the newest last, with each target's state."""
    abouts: defaultdict[str, list[_About]] = defaultdict(list)
    outcomes: defaultdict[str, command.Outcomes] = defaultdict(dict)
    others: dict[str, tuple[str, str]] = {}
    for (kind, *finding), peers in findings.items():
        if kind == _ABOUT:
            abouts[finding[1]].append(_About(*finding))
        elif kind == _STATE:
            outcomes[finding[0]][tuple(finding[1:])] = peers
        else:
            state = _NOT_KNOWN if kind == _ANSWERED else (UNREACHABLE, finding[0])
            others |= dict.fromkeys(peers, state)
    others |= dict.fromkeys(unable, (NO_RECORD, "it was not started with --allow-exec"))
    ids = sorted(abouts, key=lambda each: min(abouts[each]))
    running = [each for each in ids[:-LISTED] if any(key[-2] == records.RUNNING for key in outcomes[each])]
    return [_described(abouts[each], outcomes[each], others) for each in running + ids[-LISTED:]]


def _described(
    abouts: list[_About], outcomes: command.Outcomes, others: dict[str, tuple[str, str]]
) -> dict[str, Any]:
    """Return one command. `others` has the state of the peers that did not report on it."""
    texts = {about.targets for about in abouts}
    targeted = {name for text in texts for name in targets.select(text, []).unknown}
    for name in targeted.difference(*outcomes.values()):
        outcomes.setdefault((None, *NO_OUTPUT, *others.get(name, (UNREACHABLE, "not asked"))), []).append(
            name
        )
    groups = command.groups_of(outcomes, ("state", "why"))
    endings = {(group["state"], group["exit_code"]) for group in groups}
    ended_as = "succeeded" if endings == {(records.EXITED, 0)} else "failed"
    return {
        "id": abouts[0].id,
        "state": "running" if (records.RUNNING, None) in endings else ended_as,
        "command": max(about.command for about in abouts),
        "operator": abouts[0].operator,
        "started": datetime.fromtimestamp(min(abouts).started / 1000, UTC),
        "targets": names.as_target(targeted),
        "groups": groups,
    }
