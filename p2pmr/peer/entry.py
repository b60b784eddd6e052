"""A peer as callers see it. A query is checked, folded by the node, and finished."""

import asyncio
import contextlib
import itertools
import os
import shutil
from collections.abc import AsyncIterator, Sequence
from time import monotonic

from msgspec.structs import replace

from p2pmr import values
from p2pmr.errors import BadInput, NotReady, Overloaded, QueryFailed
from p2pmr.net import asking
from p2pmr.net import mapreduce_pb2 as wire
from p2pmr.net.asking import Ask, Progress, Stopper, TaskDescription
from p2pmr.net.calling import AsyncConnection, Conversation
from p2pmr.node import events, ring
from p2pmr.node.computation import map_deadline
from p2pmr.node.messages import Query
from p2pmr.node.queries import MAX_QUERY_BYTES
from p2pmr.node.table import Status
from p2pmr.peer.convoy import Convoy
from p2pmr.peer.driver import CallerEffect, Driver, failures_in
from p2pmr.result import MemberInfo, Result
from p2pmr.running import catalog
from p2pmr.running.calls import Call, Form, Returned
from p2pmr.running.executor import Executor
from p2pmr.running.runner import present
from p2pmr.trust.credentials import Credentials

MAX_CALLERS = 1024
SMALL_BYTES = 64 << 10
"""Work on more than this does not belong on the event loop."""
FORWARD_PATIENCE = 5.0


class Entry:
    def __init__(self, driver: Driver, credentials: Credentials | None) -> None:
        self._driver, self._credentials = driver, credentials
        self._tickets = itertools.count()
        self._convoy = Convoy()
        self.in_flight = self._bytes_in_flight = 0

    async def run(self, ask: Ask, progress: Progress | None, stopper: Stopper) -> Result:
        self._require_ready()
        size = len(ask.query) + len(ask.gen_arg)
        if self.in_flight >= MAX_CALLERS or self._bytes_in_flight + size > MAX_QUERY_BYTES:
            raise Overloaded(f"{self._driver.node.queries.name} has too many queries in flight; try again")
        self.in_flight, self._bytes_in_flight = self.in_flight + 1, self._bytes_in_flight + size
        try:
            query = asking.decode_query(ask.query)
            if executor := self._driver.executors.get(query.task):
                return await self._run_here(ask, query, executor, progress, stopper)
            async with self._peer_with(query.task, ask.forwarded) as connection:
                return await connection.run(Conversation(replace(ask, forwarded=True), progress), stopper)
        finally:
            self.in_flight, self._bytes_in_flight = self.in_flight - 1, self._bytes_in_flight - size

    async def tasks(self, name: str, forwarded: bool) -> Sequence[TaskDescription]:
        here = [
            executor.task for executor in self._driver.executors.values() if name in ("", executor.task.name)
        ]
        if here or not name:
            return [TaskDescription(task.name, task.version, task.help, task.fields) for task in here]
        self._require_ready()
        async with self._peer_with(name, forwarded) as connection:
            reply = await connection.call("Tasks", wire.TasksRequest(name=name, forwarded=True))
        return [asking.task_from_wire(task) for task in reply.tasks]

    def members(self) -> Sequence[MemberInfo]:
        self._require_ready()
        membership = self._driver.node.membership
        suspects = membership.suspects()
        return [
            MemberInfo(
                member.name,
                member.address,
                "suspect" if member.name in suspects else member.status.name.lower(),
                dict(member.tags),
                ring.spell(ring.position(member.name)),
            )
            for member in membership.table.expected()
        ]

    def forget(self, names: Sequence[str]) -> None:
        self._require_ready()
        table = self._driver.node.membership.table
        for name in names:
            if name not in table.members:
                raise BadInput(f"the pool has no peer named {name!r}")
            if table.is_alive(name):
                raise BadInput(
                    f"{name} is not known to be dead; stop it, or wait until `members` shows it dead"
                )
        self._driver.handle(events.ForgetAsked(tuple(names)))

    async def _run_here(
        self, ask: Ask, query: Query, executor: Executor, progress: Progress | None, stopper: Stopper
    ) -> Result:
        started, task = monotonic(), executor.task
        if query.version not in ("", task.version):
            raise BadInput(
                f"the pool has another version of {task.name!r}; restart its peers with the new file"
            )
        cwd, listings = self._driver.place_of(query)
        call = Call(
            "check",
            map_deadline(query, ask.began),
            query.map_arg,
            query.reduce_arg,
            cwd=cwd,
            listings=listings,
        )
        cancelled = False
        try:
            if task.fields is not None and (checked := await executor.call(call)).error:
                raise BadInput(checked.error)
            async with self._convoy.place():
                answer = await self._fold(ask, progress, stopper)
            data = await _finish(
                answer, replace(call, deadline=ask.began + query.timeout, form=ask.form), executor
            )
        except asyncio.CancelledError:
            cancelled = ask.resumable  # the query may go on through another entry peer
            raise
        finally:
            if listings and not cancelled and os.path.exists(listings):
                shutil.rmtree(listings, ignore_errors=True)
        coverage = answer.part.coverage
        return Result(
            answered=len(coverage.answered),
            failed=dict(coverage.failed),
            why_missing=dict(sorted(coverage.missing)),
            skipped=sorted(coverage.skipped),
            stopped_early=answer.part.final,
            height=coverage.height,
            elapsed=monotonic() - started,
            data=data,
        )

    async def _fold(self, ask: Ask, progress: Progress | None, stopper: Stopper) -> events.Answer:
        if stopper.stopped:
            raise QueryFailed("the query was stopped before it began")
        driver, ticket = self._driver, next(self._tickets)
        future: asyncio.Future[events.Answer] = asyncio.get_running_loop().create_future()

        def hear(effect: CallerEffect) -> None:
            if future.done():
                return
            if isinstance(effect, events.Answer):
                future.set_result(effect)
            elif isinstance(effect, events.Reject):
                future.set_exception(effect.error)
            elif progress:
                progress(effect.answered, effect.expected)

        driver.callers[ticket] = hear
        try:
            driver.handle(events.QueryAsked(ticket, ask.query, ask.gen_arg, ask.began, ask.resumed))
            stopper.listen(lambda: driver.handle(events.StopAsked(ticket)))
            return await future
        finally:
            del driver.callers[ticket]

    @contextlib.asynccontextmanager
    async def _peer_with(self, task: str, forwarded: bool) -> AsyncIterator[AsyncConnection]:
        """This peer could not fold a task that it lacks, so one that has it stands in as the entry."""
        membership = self._driver.node.membership
        live = [
            member for member in membership.table.walk(membership.me.name) if member.status is Status.ALIVE
        ]
        holders = sorted((m for m in live if task in m.tasks), key=lambda m: m.name in membership.unanswered)
        if forwarded or not holders:
            raise catalog.unknown_task(
                task, {*self._driver.executors, *(t for m in live for t in m.tasks)} - {task}
            )
        connection = AsyncConnection(holders[0].address, self._credentials, FORWARD_PATIENCE)
        try:
            yield connection
        finally:
            await connection.close()

    def _require_ready(self) -> None:
        error: NotReady | None = self._driver.node.not_ready()
        if error:
            raise error


async def _finish(answer: events.Answer, call: Call, executor: Executor) -> bytes:
    """The value in the caller's form."""
    if answer.abort:
        raise QueryFailed(answer.abort)
    value, overrides = answer.part.value, executor.task.overrides
    failures = failures_in(answer.unhandled) if "on_error" in overrides else ()
    steps = overrides & ({"finish", "render"} if call.form is Form.RENDERED else {"finish"})
    if not failures and (value is None or not steps):
        data = value or values.NONE
        if call.form is Form.VALUE:
            return data
        if len(data) <= SMALL_BYTES:
            return present(values.decode(data), call.form)
    edges = answer.part.coverage.edges
    finished: Returned = await executor.call(
        replace(call, method="finish", acc=value, failures=failures, edges=edges)
    )
    if finished.value is None:
        raise QueryFailed(f"the last step failed: {finished.error or 'out of time; raise the timeout'}")
    return finished.value
