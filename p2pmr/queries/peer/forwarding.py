"""Forwards a query that this peer cannot be the entry of to a peer that can."""

import contextlib
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from p2pmr.errors import BadInput, Refused, Unreachable
from p2pmr.queries.execution import catalog
from p2pmr.queries.net import encoding
from p2pmr.queries.net import mapreduce_pb2 as wire
from p2pmr.queries.net.connection import AsyncConnection, Conversation
from p2pmr.queries.net.encoding import TaskDescription
from p2pmr.queries.net.failover import PATIENCE_SECONDS, Failover
from p2pmr.queries.net.stopper import Stopper
from p2pmr.queries.node import roster, scopes
from p2pmr.queries.node.ask import Ask
from p2pmr.queries.node.membership import Membership
from p2pmr.queries.node.query import Query
from p2pmr.queries.node.table import Member, Status
from p2pmr.queries.peer.call_handle import CallHandle
from p2pmr.queries.peer.registry import Registry
from p2pmr.queries.result import Result
from p2pmr.queries.trust.keyring import Keyring

MAX_CANDIDATES = 8


class _ScopedConnection(AsyncConnection):
    """Sends nothing until the peer has proved that its certificate is in the caller's scope.

    A member record is the peer's own word, and the root of a query sees all its values.
    """

    def __init__(self, address: str, keyring: Keyring, scope: str) -> None:
        super().__init__(address, keyring.credentials, PATIENCE_SECONDS)
        self._keyring, self._me, self._scope = keyring, keyring.holder, scope

    async def call(self, method: str, request: Any) -> Any:
        await self._require_in_scope()
        return await super().call(method, request)

    async def run(self, conversation: Conversation, stopper: Stopper) -> Result:
        await self._require_in_scope()
        return await super().run(conversation, stopper)

    async def _require_in_scope(self) -> None:
        assert self._me
        reply = await super().call("Examine", wire.ExamineRequest(prove=True))
        with contextlib.suppress(Refused):
            other = self._keyring.prover(self._me, reply.certificate, reply.proof)
            if scopes.matches_certificate(self._scope, other.identity.name, other.claims.tags):
                return
        raise Unreachable(f"the peer at {self.address} did not show a certificate that is in the scope")


class Forwarder:
    def __init__(self, membership: Callable[[], Membership], registry: Registry, keyring: Keyring) -> None:
        self._membership, self._registry, self._keyring = membership, registry, keyring

    def should_forward(self, query: Query, scope: str) -> bool:
        """Return whether to forward a query although this peer has its task.

        A peer that cannot be dialled cannot reach others like it, so it lets another be the root.
        """
        unfit = self._membership().me.is_outbound or self._may_differ_from_target(query, scope)
        return unfit and bool(self._holders(query.task, query, scope))

    async def run(self, ask: Ask, handle: CallHandle) -> Result:
        """Run the query through the best of the peers that can be its entry."""
        holders = self.candidates(ask.query.task, ask.forwarded, ask.query, ask.caller.scope)
        async with self._failover(holders, ask.caller.scope) as peers:
            origins = [holder.origin for holder in holders]
            return await peers.run(
                replace(ask, forwarded=True),
                handle.progress,
                handle.stopper,
                origins,
                handle.items,
                handle.supply,
            )

    async def tasks(self, name: str, forwarded: bool, scope: str) -> list[TaskDescription]:
        """Return the description of a task, from a peer that has it."""
        async with self._failover(self.candidates(name, forwarded, None, scope), scope) as peers:
            reply = await peers.call("Tasks", wire.TasksRequest(name=name, forwarded=True))
        return [encoding.task_from_wire(task) for task in reply.tasks]

    def _failover(self, holders: list[Member], scope: str) -> contextlib.aclosing[Failover]:
        def connect(address: str) -> AsyncConnection:
            if scope:
                return _ScopedConnection(address, self._keyring, scope)
            return AsyncConnection(address, self._keyring.credentials, PATIENCE_SECONDS)

        return contextlib.aclosing(Failover([each.address for each in holders], connect, (Unreachable,)))

    def candidates(self, task: str, forwarded: bool, query: Query | None, scope: str) -> list[Member]:
        """Return the peers to forward to, or raise the reason why there are none."""
        if not forwarded and (holders := self._holders(task, query, scope)):
            return holders[:MAX_CANDIDATES]
        if not forwarded and self._holders(task, query, scope, even_outbound=True):
            what = "allows shipped code" if query and query.code else f"has the task {task!r}"
            raise BadInput(f"no peer that can be dialled {what}, and the others need one to fold for them")
        live = [m for m in scopes.inside(scope, self._membership().table) if m.status is Status.ALIVE]
        if query and query.code:
            if scope and not any(member.confined for member in live):
                raise Refused(f"access refused: {scopes.NOT_CONFINED}")
            raise Refused("access refused: no peer runs shipped code; start them with --allow-exec")
        raise catalog.unknown_task(
            task, {*self._registry.by_name, *(t for m in live for t in m.tasks)} - {task}
        )

    def _holders(
        self, task: str, query: Query | None, scope: str, even_outbound: bool = False
    ) -> list[Member]:
        """Return the other live peers that could be the entry of this task, the best first."""
        membership, here = self._membership(), self._registry.by_name.get(task)
        shipped, targeted = bool(query and query.code), self._targeted(query, scope)
        able = (
            member
            for member in membership.table.walk(membership.me.name)
            if member.status is Status.ALIVE and (even_outbound or not member.is_outbound)
            if (member.allows_exec if shipped else task in member.tasks or (here and here.task.built_in))
            if not scopes.objection(scope, member, shipped)
        )
        return sorted(able, key=lambda m: (m.name not in targeted, m.name in membership.unanswered))

    def _may_differ_from_target(self, query: Query, scope: str) -> bool:
        """Return whether the targeted peers may have another version of the task than this peer has.

        A query runs its entry peer's version, so a trial of a new version needs an entry peer in the target.
        """
        if (query.on is None and not scope) or query.code or query.task not in self._registry.installed:
            return False
        targeted = self._targeted(query, scope)
        return self._membership().me.name not in targeted and any(
            query.task in m.tasks for m in targeted.values()
        )

    def _targeted(self, query: Query | None, scope: str) -> dict[str, Member]:
        if query is None or (query.on is None and not scope):
            return {}
        members = roster.targeted(self._membership().table, query.on, False, scope).members
        return {member.name: member for member in members if member.status is Status.ALIVE}
