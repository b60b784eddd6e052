"""A peer as callers see it. A query is checked, folded by the node, and finished."""

import asyncio
import contextlib
import itertools
import os
import shutil
from collections.abc import Callable, Sequence
from time import monotonic

from msgspec.structs import replace

from p2pmr import logs
from p2pmr.errors import BadInput, Error, NotReady, Overloaded, QueryFailed, Refused, Unreachable
from p2pmr.net import asking
from p2pmr.net import mapreduce_pb2 as wire
from p2pmr.net.asking import Ask, Progress, Stopper, TaskDescription
from p2pmr.net.calling import AsyncConnection, Conversation
from p2pmr.node import events, ring, roster
from p2pmr.node.computation import map_deadline
from p2pmr.node.messages import Query
from p2pmr.node.queries import MAX_QUERY_BYTES
from p2pmr.node.table import Member, Status
from p2pmr.peer.convoy import Convoy
from p2pmr.peer.driver import CallerEffect, Driver
from p2pmr.peer.registry import Registry
from p2pmr.result import MemberInfo, Result
from p2pmr.running import catalog, steps
from p2pmr.running.calls import Call
from p2pmr.running.executor import Executor
from p2pmr.trust import signing
from p2pmr.trust.keyring import Keyring
from p2pmr.trust.roles import Action, authorize

MAX_CALLERS = 1024
FORWARD_PATIENCE = 2.0
CATCH_UP_SECONDS = 1.5
MAX_STAND_INS = 8


class Entry:
    def __init__(self, driver: Driver, registry: Registry, keyring: Keyring) -> None:
        self._driver, self._registry, self._keyring = driver, registry, keyring
        self.observe: Callable[[str, str, float], None] = lambda task, outcome, seconds: None
        self._tickets = itertools.count()
        self._convoy = Convoy()
        self._with_no_other_entry: set[Stopper] = set()
        self.in_flight = self._bytes_in_flight = 0

    async def run(self, ask: Ask, progress: Progress | None, stopper: Stopper) -> Result:
        query, outcome, details = asking.decode_query(ask.query), "cancelled", dict[str, object]()
        try:
            result = await self._admit(ask, query, progress, stopper)
            outcome = "complete" if result.complete else "incomplete"
            details = {
                "answered": result.answered,
                "failed": len(result.failed),
                "missing": len(result.missing),
            }
            return result
        except Error as error:
            outcome, details = "refused" if isinstance(error, Refused) else "error", {"why": str(error)[:500]}
            raise
        finally:
            seconds = round(monotonic() - ask.began, 4)
            self.observe(query.task, outcome, seconds)
            asked = {"query": query.id, "task": query.task[:200], "caller": str(ask.caller)}
            logs.info("asked", **asked, outcome=outcome, seconds=seconds, **details)

    async def _admit(self, ask: Ask, query: Query, progress: Progress | None, stopper: Stopper) -> Result:
        self._require_ready()
        size = len(ask.query) + len(ask.gen_arg)
        if self.in_flight >= MAX_CALLERS or self._bytes_in_flight + size > MAX_QUERY_BYTES:
            raise Overloaded(f"{self._driver.node.queries.name} has too many queries in flight; try again")
        self.in_flight, self._bytes_in_flight = self.in_flight + 1, self._bytes_in_flight + size
        if not ask.resumable:
            self._with_no_other_entry.add(stopper)
        try:
            known = self._registry.by_name.get(query.task)
            needs_signature = query.code or (known and known.task.runs_code)
            warrant = self._warrant(ask) if needs_signature else events.UNSIGNED
            executor = self._executor_for(query)
            if executor and (ask.forwarded or not self._has_better_entry(query)):
                return await self._run_here(ask, query, warrant, executor, progress, stopper)
            return await self._forward(ask, query, progress, stopper)
        finally:
            self.in_flight, self._bytes_in_flight = self.in_flight - 1, self._bytes_in_flight - size
            self._with_no_other_entry.discard(stopper)

    async def tasks(self, name: str, forwarded: bool) -> Sequence[TaskDescription]:
        named = self._registry.by_name.items()
        here = [each.task for known, each in named if name in ("", known) and not known.startswith(".")]
        if here or not name:
            return [TaskDescription(task.name, task.version, task.help, task.fields) for task in here]
        self._require_ready()
        *first, last = self._stand_ins(name, forwarded)
        for address in (*first, last):
            with contextlib.suppress(*([] if address == last else [Unreachable])):
                async with self._connection(address) as connection:
                    reply = await connection.call("Tasks", wire.TasksRequest(name=name, forwarded=True))
                break
        return [asking.task_from_wire(task) for task in reply.tasks]

    def members(self, on: str | None, alive_only: bool, task: str) -> Sequence[MemberInfo]:
        self._require_ready()
        membership = self._driver.node.membership
        members, unknown = roster.targeted(membership.table, on, alive_only)
        suspects, here = membership.suspects(), self._registry.by_name.get(task)

        def status(member: Member) -> str:
            has_task = not task or task in member.tasks or (here and here.task.built_in)
            if member.status is Status.ALIVE and not (
                has_task and (member.allows_exec or not (here and here.task.runs_code))
            ):
                return "unable"
            return "suspect" if member.name in suspects else member.status.name.lower()

        def spelt(name: str) -> str:
            return ring.spell(ring.position(name))

        return [
            *(
                MemberInfo(m.name, m.address, status(m), dict(m.tags), spelt(m.name), m.certificate)
                for m in members
            ),
            *(MemberInfo(name, "", "unknown", {}, spelt(name)) for name in unknown),
        ]

    async def add_handler(self, request: wire.AddHandlerRequest) -> None:
        await self._registry.add_handler(request)

    def hurry(self) -> None:
        """The peer is about to go. Callers that cannot move to another get what is folded so far."""
        for stopper in list(self._with_no_other_entry):
            stopper.stop()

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
        self,
        ask: Ask,
        query: Query,
        warrant: events.Warrant,
        executor: Executor,
        progress: Progress | None,
        stopper: Stopper,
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
            if self._driver.node.membership.behind:
                await self._catch_up(min(CATCH_UP_SECONDS, query.timeout / 4))
            async with self._convoy.place():
                answer = await self._fold(
                    ask, warrant, steps.traits_of(task, executor, ask.trace), progress, stopper
                )
            last = steps.last_step(
                answer, task, replace(call, deadline=ask.began + query.timeout, form=ask.form)
            )
            finished = await executor.call(last) if isinstance(last, Call) else last
        except asyncio.CancelledError:
            cancelled = ask.resumable  # the query may go on through another entry peer
            raise
        finally:
            if listings and not cancelled and os.path.exists(listings):
                shutil.rmtree(listings, ignore_errors=True)
        root = self._driver.node.queries.name if ask.trace else None
        return steps.result_of(answer, finished, monotonic() - started, root)

    async def _catch_up(self, seconds: float) -> None:
        """Or a peer that came back while this one was frozen would be reported dead, and not asked."""
        deadline = monotonic() + seconds
        while self._driver.node.membership.behind and monotonic() < deadline:
            await asyncio.sleep(0.01)

    def _warrant(self, ask: Ask) -> events.Warrant:
        if ask.caller and not ask.signature:  # so that one who cannot sign is told why
            authorize(ask.caller, Action.RUN_CODE)
        return events.Warrant(signer=self._keyring.verifier.check(signing.QUERY, ask.query, ask.signature))

    def _has_better_entry(self, query: Query) -> bool:
        """A peer that cannot be dialled cannot reach others like it, so it lets another be the root."""
        unfit = self._driver.node.membership.me.is_outbound or self._may_differ_from_target(query)
        return unfit and bool(self._holders(query.task, query))

    def _may_differ_from_target(self, query: Query) -> bool:
        """The entry's version of a task is the query's, so a canary's must not be judged by an outsider's."""
        if query.on is None or query.code or not self._registry.is_installed(query.task):
            return False
        targeted = self._targeted(query)
        return self._driver.node.queries.name not in targeted and any(
            query.task in m.tasks for m in targeted.values()
        )

    def _targeted(self, query: Query | None) -> dict[str, Member]:
        if query is None or query.on is None:
            return {}
        members = roster.targeted(self._driver.node.membership.table, query.on, False).members
        return {member.name: member for member in members if member.status is Status.ALIVE}

    def _executor_for(self, query: Query) -> Executor | None:
        if not query.code:
            return self._registry.by_name.get(query.task)
        return self._registry.shipped(query.code) if self._driver.node.queries.allows_exec else None

    async def _fold(
        self,
        ask: Ask,
        warrant: events.Warrant,
        task: events.Traits,
        progress: Progress | None,
        stopper: Stopper,
    ) -> events.Answer:
        if stopper.stopped and not ask.resumed:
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
            driver.handle(
                events.QueryAsked(
                    ticket, ask.query, task, ask.gen_arg, ask.began, ask.resumed, ask.signature, warrant
                )
            )
            stopper.listen(lambda: driver.handle(events.StopAsked(ticket)))
            return await future
        finally:
            del driver.callers[ticket]

    async def _forward(self, ask: Ask, query: Query, progress: Progress | None, stopper: Stopper) -> Result:
        addresses, resumed = self._stand_ins(query.task, ask.forwarded, query), ask.resumed
        while True:
            address = addresses.pop(0)
            passed_on = replace(
                ask, forwarded=True, resumed=resumed, resumable=ask.resumable or bool(addresses)
            )
            conversation = Conversation(passed_on, progress)
            try:
                async with self._connection(address) as connection:
                    return await connection.run(conversation, stopper, cancel_stops=not ask.resumable)
            except Unreachable:
                if not addresses or monotonic() >= ask.began + ask.timeout:
                    raise
                resumed |= conversation.asked

    def _connection(self, address: str) -> contextlib.aclosing[AsyncConnection]:
        return contextlib.aclosing(AsyncConnection(address, self._keyring.credentials, FORWARD_PATIENCE))

    def _stand_ins(self, task: str, forwarded: bool, query: Query | None = None) -> list[str]:
        """This peer could not fold a task that it lacks, so one that has it is the entry instead."""
        if not forwarded and (holders := self._holders(task, query)):
            return [member.address for member in holders[:MAX_STAND_INS]]
        if not forwarded and self._holders(task, query, even_outbound=True):
            what = "allows shipped code" if query and query.code else f"has the task {task!r}"
            raise BadInput(f"no peer that can be dialled {what}, and the others need one to fold for them")
        if query and query.code:
            raise Refused("access refused: no peer runs shipped code; start them with --allow-exec")
        live = (m for m in self._driver.node.membership.table.expected() if m.status is Status.ALIVE)
        raise catalog.unknown_task(
            task, {*self._registry.by_name, *(t for m in live for t in m.tasks)} - {task}
        )

    def _holders(self, task: str, query: Query | None, even_outbound: bool = False) -> list[Member]:
        """The other live peers that could be the entry of this task, the best first."""
        membership, here = self._driver.node.membership, self._registry.by_name.get(task)
        shipped, targeted = bool(query and query.code), self._targeted(query)
        able = (
            member
            for member in membership.table.walk(membership.me.name)
            if member.status is Status.ALIVE and (even_outbound or not member.is_outbound)
            if (member.allows_exec if shipped else task in member.tasks or (here and here.task.built_in))
        )
        return sorted(able, key=lambda m: (m.name not in targeted, m.name in membership.unanswered))

    def _require_ready(self) -> None:
        error: NotReady | None = self._driver.node.not_ready()
        if error:
            raise error
