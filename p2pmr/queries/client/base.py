"""The logic that `Client` and `AsyncClient` share: choosing a peer, signing, and making each call."""

import contextlib
import copy
import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, Self

from msgspec.structs import replace

from p2pmr.common import addresses
from p2pmr.common.python_options import public
from p2pmr.errors import Unsigned
from p2pmr.queries.client import detached, discovery, request, sql
from p2pmr.queries.client.copying import Copy
from p2pmr.queries.client.detached import Command, Started
from p2pmr.queries.client.request import Options, Runnable, Target
from p2pmr.queries.client.sql import Params, SqlOptions, SqlResult
from p2pmr.queries.execution import catalog
from p2pmr.queries.execution.payload import payload_of
from p2pmr.queries.net import encoding
from p2pmr.queries.net import mapreduce_pb2 as wire
from p2pmr.queries.net.connection import Connection
from p2pmr.queries.net.encoding import TaskDescription
from p2pmr.queries.net.failover import PATIENCE_SECONDS, Failover
from p2pmr.queries.net.item_queue import ItemQueue
from p2pmr.queries.net.stopper import Progress, Stopper
from p2pmr.queries.net.supply import LocalSupply, Supply
from p2pmr.queries.node.ask import Ask
from p2pmr.queries.result import MemberInfo, Members, Result
from p2pmr.queries.trust.credentials import Credentials

LONE_PATIENCE_SECONDS = 8.0
"""How long a silent peer is waited for when there is no other to move to."""


@public()
class BaseClient:
    """The logic of both clients, as coroutines. Over blocking connections they need no event loop."""

    _connection_type: type[Connection]

    def __init__(
        self,
        address: str | Iterable[str] | None = None,
        *,
        bundle: addresses.PathLike | None = None,
        insecure: bool = False,
    ) -> None:
        """Find the pool. With several addresses, a call moves on if its peer dies; nothing runs twice."""
        found, own = discovery.addresses_and_credentials(address, bundle, insecure)
        self.credentials: Credentials | None = own
        self._peers = self._failover(found)
        self._signed_tasks: set[str] = {"exec", "copy", catalog.INSTALL, catalog.RESTART, *detached.TASKS}
        """The tasks whose queries are signed. A check costs every peer time, so others join when refused."""

    def through(self, entries: Iterable[str]) -> Self:
        """Return a new client with the same credentials, which tries these addresses first."""
        other = copy.copy(self)
        other._peers = self._failover(list(dict.fromkeys([*entries, *self._peers.addresses])))
        return other

    def _failover(self, peers: list[str]) -> Failover:
        patience = PATIENCE_SECONDS if len(peers) > 1 else LONE_PATIENCE_SECONDS
        kind, own = self._connection_type, self.credentials
        return Failover(peers, lambda address: kind(address, own, patience))

    async def _run(
        self,
        task: Runnable,
        map_arg: Any,
        options: Options,
        items: ItemQueue | None = None,
        follow: bool = False,
    ) -> Result:
        payload = payload_of(options.get("payload"))
        ask = request.ask_for(task, map_arg, options, items is not None, follow, payload)
        progress, stopper = options.get("progress"), options.get("stopper") or Stopper()
        if payload is None:
            result = await self._ask(ask, progress, stopper, items, None)
        else:
            supply = LocalSupply(payload, inner := Stopper())  # the caller's stopper may serve other queries
            with contextlib.ExitStack() as cleanup:
                cleanup.callback(stopper.listen(inner.stop))
                result = await self._ask(ask, progress, inner, items, supply)
            if supply.error:
                raise supply.error
        return dataclasses.replace(result, form=ask.form, partial=options.get("partial", False))

    async def _ask(
        self,
        ask: Ask,
        progress: Progress | None,
        stopper: Stopper,
        items: ItemQueue | None,
        supply: Supply | None,
    ) -> Result:
        """Run a query, and sign it if it needs that."""
        if ask.query.code or ask.query.task in self._signed_tasks:
            ask = request.signed(ask, self.credentials)
        try:
            return await self._peers.run(ask, progress, stopper, items=items, supply=supply)
        except Unsigned as refusal:
            if ask.signature or ask.query.code:
                raise
            self._signed_tasks.add(ask.query.task)
            ask = request.signed(replace(ask, resumed=refusal.resumed), self.credentials)
            return await self._peers.run(ask, progress, stopper, items=items, supply=supply)

    async def _sql(self, query: str, params: Params, options: SqlOptions) -> SqlResult:
        return SqlResult.of(await self._run("sql", *sql.split(query, params, options)))

    async def _copy(self, prepared: Copy, options: Options) -> Result:
        timeout = prepared.timeout if (given := options.get("timeout")) is None else given
        return await self._run(
            "copy", prepared.args, {**options, "timeout": timeout, "payload": prepared.payload}
        )

    async def _detach(self, command: Command, options: Options) -> Started:
        members = await self._members(options.get("on"), bool(options.get("alive")), "")
        return await detached.start(self._run, members, command, {"partial": True, **options})

    async def _detached(self, timeout: float | None) -> Result:
        members = await self._members(None, False, catalog.DETACHED)
        return await detached.recent(self._run, members, {"partial": True, "timeout": timeout})

    async def _members(self, on: Target, alive: bool, task: str) -> Members:
        asked = wire.MembersRequest(on=request.target(on), alive=alive, task=request.text(task))
        reply = await self._peers.call("Members", asked)
        members = Members(
            MemberInfo(
                m.name,
                m.address,
                m.status,
                dict(sorted(m.tags.items())),
                m.ring_address,
                m.certificate,
                m.version,
            )
            for m in reply.members
        )
        members.scope = reply.scope
        return members

    async def _tasks(self, name: str) -> list[TaskDescription]:
        reply = await self._peers.call("Tasks", wire.TasksRequest(name=request.text(name)))
        return sorted(map(encoding.task_from_wire, reply.tasks), key=lambda task: task.name)

    async def _forget(self, names: Sequence[str]) -> None:
        await self._peers.call("Forget", wire.ForgetRequest(names=map(request.text, names)))
