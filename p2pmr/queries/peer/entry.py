"""Serves callers as the entry peer: checks a query, has the node run it, and finishes its value."""

import asyncio
import dataclasses
import itertools
import os
import shutil
import weakref
from collections.abc import Callable, Sequence
from time import monotonic

from msgspec.structs import replace

from p2pmr.common import logs
from p2pmr.errors import BadInput, Error, NotReady, Overloaded, QueryFailed, Refused, Unreachable, Unsigned
from p2pmr.queries.execution import catalog, convert
from p2pmr.queries.execution.calls import Call
from p2pmr.queries.execution.executor import Executor
from p2pmr.queries.net import encoding
from p2pmr.queries.net import mapreduce_pb2 as wire
from p2pmr.queries.net.encoding import TaskDescription
from p2pmr.queries.net.item_queue import ItemQueue
from p2pmr.queries.net.stopper import Progress, Stopper
from p2pmr.queries.net.supply import Supply
from p2pmr.queries.node import events, ring, roster
from p2pmr.queries.node.ask import Ask
from p2pmr.queries.node.computation import map_deadline
from p2pmr.queries.node.events import Traits, Verdict
from p2pmr.queries.node.limits import MAX_QUERY_BYTES
from p2pmr.queries.node.outcome import Outcome
from p2pmr.queries.node.query import Query
from p2pmr.queries.node.table import Member, Status
from p2pmr.queries.peer.batching import Batcher
from p2pmr.queries.peer.call_handle import CallHandle
from p2pmr.queries.peer.driver import Driver
from p2pmr.queries.peer.forwarding import Forwarder
from p2pmr.queries.peer.registry import Registry
from p2pmr.queries.result import MemberInfo, Result
from p2pmr.queries.trust.callers import Caller, Claims
from p2pmr.queries.trust.keyring import Keyring
from p2pmr.queries.trust.roles import Action, Identity, Role, authorize
from p2pmr.values import NONE

MAX_CALLERS = 1024
CATCH_UP_SECONDS = 1.5


class Entry:
    def __init__(self, driver: Driver, registry: Registry, keyring: Keyring) -> None:
        self._driver, self._registry = driver, registry
        self.observe: Callable[[str, str, float], None] = lambda task, outcome, seconds: None
        self._tickets = itertools.count()
        self._batchers: weakref.WeakKeyDictionary[Executor, Batcher] = weakref.WeakKeyDictionary()
        self._forwarder = Forwarder(lambda: driver.node.membership, registry, keyring)
        self._unresumable: set[Stopper] = set()
        self._following: set[Stopper] = set()
        self.in_flight = self._bytes_in_flight = 0

    async def run(
        self,
        ask: Ask,
        progress: Progress | None,
        stopper: Stopper,
        items: ItemQueue | None = None,
        supply: Supply | None = None,
    ) -> Result:
        """Run a caller's query, and log and count its outcome."""
        try:
            result = await self._run_or_forward(
                ask, CallHandle(self._driver, progress, stopper, items, supply)
            )
        except BaseException as error:
            self._log_failure(ask, error)
            raise
        outcome, missing = "complete" if result.complete else "incomplete", len(result.missing)
        self._log(ask, outcome, answered=result.answered, failed=len(result.failed), missing=missing)
        return result

    def check(self, ask: Ask) -> None:
        """Raise the error, if any, with which `run` would refuse the caller or the task."""
        try:
            self._require_ready()
            if not self._executor_for(ask.query, verdict := self._verdict(ask)):
                self._forwarder.candidates(ask.query.task, False, ask.query, verdict.caller.scope)
        except Error as error:
            self._log_failure(ask, error)
            raise

    def _log_failure(self, ask: Ask, error: BaseException) -> None:
        if not isinstance(error, Error):
            self._log(ask, "cancelled")
        elif isinstance(error, Refused | Unreachable):
            self._log(ask, "refused" if isinstance(error, Refused) else "error", why=str(error)[:500])
        else:  # its text may quote the arguments
            self._driver.admission.record_failure(ask.query, False, str(error))
            self._log(ask, "error", why=type(error).__name__)

    def _log(self, ask: Ask, outcome: str, **details: object) -> None:
        query, seconds = ask.query, round(monotonic() - ask.began, 4)
        self.observe(query.task, outcome, seconds)
        caller = str(ask.caller.identity)[:200] + (f" via {ask.via.identity.name}" if ask.via else "")
        asked = {"query": query.id, "task": query.task[:200], "caller": caller}
        logs.info("asked", **asked, outcome=outcome, seconds=seconds, **details)

    async def run_own(
        self, task: str, on: str, timeout: float, map_arg: bytes = NONE, scope: str = ""
    ) -> Result:
        """Run a query that this peer itself asks."""
        me = Identity(Role.PEER, self._driver.node.membership.me.name)
        caller = Caller(me, claims=Claims(scope) if scope else None)
        ask = encoding.new_ask(Query(encoding.new_id(), task, timeout, map_arg, on=on), caller=caller)
        return await self.run(ask, None, Stopper())

    async def _run_or_forward(self, ask: Ask, handle: CallHandle) -> Result:
        """Check the limits and the caller's rights, then run the query here or forward it."""
        self._require_ready()
        if ask.origin not in (0, self._driver.node.membership.me.origin):
            raise NotReady("the peer that has this task is gone, and another has taken its address")
        query, size = ask.query, len(ask.encoded) + len(ask.gen_arg)
        if self.in_flight >= MAX_CALLERS or self._bytes_in_flight + size > MAX_QUERY_BYTES:
            raise Overloaded(f"{self._driver.node.queries.name} has too many queries in flight; try again")
        self.in_flight, self._bytes_in_flight = self.in_flight + 1, self._bytes_in_flight + size
        if not ask.resumable:
            self._unresumable.add(handle.stopper)
        if query.follows:
            self._following.add(handle.stopper)
        try:
            verdict = self._verdict(ask)
            executor, scope = self._executor_for(query, verdict), verdict.caller.scope
            if executor and (ask.forwarded or not self._forwarder.should_forward(query, scope)):
                result = await self._run_here(ask, verdict, executor, handle)
                return dataclasses.replace(result, scope=scope) if scope else result
            passed_on = replace(ask, caller=self._vouched(ask, verdict).caller)
            return await self._forwarder.run(passed_on, handle)
        finally:
            self.in_flight, self._bytes_in_flight = self.in_flight - 1, self._bytes_in_flight - size
            self._unresumable.discard(handle.stopper)
            self._following.discard(handle.stopper)

    async def tasks(self, name: str, forwarded: bool, scope: str) -> Sequence[TaskDescription]:
        named = self._registry.by_name.items()
        here = [each.task for known, each in named if name in ("", known) and not known.startswith(".")]
        if here or not name:
            return [TaskDescription(task.name, task.version, task.help, task.fields) for task in here]
        self._require_ready()
        return await self._forwarder.tasks(name, forwarded, scope)

    def members(self, on: str | None, alive_only: bool, task: str, scope: str) -> Sequence[MemberInfo]:
        self._require_ready()
        membership = self._driver.node.membership
        members, unknown = roster.targeted(membership.table, on, alive_only, scope)
        suspects, here = membership.suspects(), self._registry.by_name.get(task)

        def status(member: Member) -> str:
            has_task = not task or task in member.tasks or (here and here.task.built_in)
            if member.status is Status.ALIVE and not (
                has_task and (member.allows_exec or not (here and here.task.runs_code))
            ):
                return "unable"
            return "suspect" if member.name in suspects else member.status.name.lower()

        def ring_address(name: str) -> str:
            return ring.spell(ring.position(name))

        return [
            *(
                MemberInfo(
                    m.name, m.address, status(m), dict(m.tags), ring_address(m.name), m.certificate, m.version
                )
                for m in members
            ),
            *(MemberInfo(name, "", "unknown", {}, ring_address(name)) for name in unknown),
        ]

    async def add_handler(self, request: wire.AddHandlerRequest) -> None:
        await self._registry.add_handler(request)

    def owes_an_answer(self) -> bool:
        """Say whether a caller's query will end by itself. One that follows must be stopped first."""
        return self.in_flight > sum(not stopper.stopped for stopper in self._following)

    def stop_unresumable(self) -> None:
        """Stop the queries whose callers have no other entry peer, so they get an answer before it leaves."""
        for stopper in list(self._unresumable):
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

    async def _run_here(self, ask: Ask, verdict: Verdict, executor: Executor, handle: CallHandle) -> Result:
        """Run the query, and again for as long as its `finish` asks for that."""
        started, again = monotonic(), b""
        for _ in range(convert.MAX_RUNS):
            this_run = ask if ask.again == again else replace(ask, again=again)
            answer, finished = await self._run_once(this_run, verdict, executor, handle)
            if not (again := finished.again):
                break
            if handle.stopper.stopped:
                raise QueryFailed("the query was stopped when its task was about to run it again")
            if handle.items and handle.items.had_items:  # they would repeat
                raise QueryFailed("a query that has emitted items cannot run again")
        root = self._driver.node.queries.name if ask.trace else None
        return convert.result_of(answer, finished, monotonic() - started, root)

    async def _run_once(
        self, ask: Ask, verdict: Verdict, executor: Executor, handle: CallHandle
    ) -> tuple[events.Answer, Outcome]:
        """Check the arguments, run the query on the tree, and finish its value."""
        query, task = ask.query, executor.task
        if query.version not in ("", task.version):
            raise BadInput(
                f"the pool has another version of {task.name!r}; restart its peers with the new file"
            )
        cwd, listings = self._driver.folders_for(query)
        to_check = listings if listings and task.fields and self._is_local_pool_alone() else b""
        call = convert.new_call("check", map_deadline(query, ask.began), query, cwd, listings=to_check)
        cancelled = False
        try:
            if task.fields is not None and (checked := await executor.call(call)).error:
                raise BadInput(checked.error)
            if self._driver.node.membership.behind:
                await self._catch_up(min(CATCH_UP_SECONDS, query.timeout / 4))
            async with self._batchers.setdefault(executor, Batcher()).turn(query.timeout):
                traits = convert.traits_of(task, executor, ask.trace)
                answer = await self._run_on_tree(ask, verdict, traits, handle)
            call = replace(call, deadline=ask.deadline, form=ask.form)
            last = convert.finish_call(answer, task, call)
            return answer, await executor.call(last) if isinstance(last, Call) else last
        except asyncio.CancelledError:
            cancelled = ask.resumable  # the query may go on through another entry peer
            raise
        finally:
            if listings and not cancelled and os.path.exists(listings):
                shutil.rmtree(listings, ignore_errors=True)

    def _is_local_pool_alone(self) -> bool:
        """Return whether all members share this disk, so that a pattern with no match here has none."""
        return all(member.shares_disk for member in self._driver.node.membership.table.expected())

    async def _catch_up(self, seconds: float) -> None:
        """Wait for the news that this peer missed while frozen, or it would skip peers that came back."""
        deadline = monotonic() + seconds
        while self._driver.node.membership.behind and monotonic() < deadline:
            await asyncio.sleep(0.01)

    def _verdict(self, ask: Ask) -> Verdict:
        query, me = ask.query, self._driver.node.membership.me
        if query.task == catalog.INSTALL_RECORDS:  # they hold code, which is not for readers
            authorize(ask.caller.identity, Action.LINK)
        if query.task in (catalog.KEYS, catalog.NEXT_KEYS):
            authorize(ask.caller.identity, Action.CHANGE_POOL, ask.caller.scope)
        runs_code = self._driver.runs_code(query)
        if runs_code and not ask.signature:  # so that one who cannot sign is told why
            authorize(ask.caller.identity, Action.RUN_CODE)
        verdict = self._driver.admission.verdict(
            query, ask.encoded, ask.signature, runs_code, ask.caller, ask.via or ask.caller, me
        )
        if runs_code and verdict.signer is None:
            raise (Refused if ask.signature else Unsigned)(verdict.code_refusal)
        if ask.caller.scope not in ("", verdict.caller.scope):
            raise Refused("access refused: a caller who is limited to a target must sign its own queries")
        return verdict

    def _vouched(self, ask: Ask, verdict: Verdict) -> Verdict:
        """Return the verdict with the caller to pass on. Call it last, so it sees the roster's table."""
        caller = self._driver.admission.vouched(ask, verdict.caller, self._driver.node.membership.table)
        return verdict if caller is verdict.caller else replace(verdict, caller=caller)

    def _executor_for(self, query: Query, verdict: Verdict) -> Executor | None:
        if not query.code:
            return self._registry.by_name.get(query.task)
        may_run = self._driver.node.queries.allows_exec and not verdict.code_refusal
        return self._registry.shipped(query.code) if may_run else None

    async def _run_on_tree(
        self, ask: Ask, verdict: Verdict, task: Traits, handle: CallHandle
    ) -> events.Answer:
        if handle.stopper.stopped and not ask.resumed:
            raise QueryFailed("the query was stopped before it began")
        return await handle.run(
            events.QueryAsked(next(self._tickets), ask, task, self._vouched(ask, verdict))
        )

    def _require_ready(self) -> None:
        if error := self._driver.node.not_ready():
            raise error
