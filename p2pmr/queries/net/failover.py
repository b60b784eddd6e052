"""Moves a call on to the next peer when one fails. It serves clients, and peers that forward a query."""

from collections.abc import Awaitable, Callable, Sequence
from math import inf
from time import monotonic
from typing import Any, TypeVar

from msgspec.structs import replace

from p2pmr.errors import Error, Refused, Unreachable, Unsigned
from p2pmr.queries.net.connection import Connection, Conversation
from p2pmr.queries.net.item_queue import ItemQueue
from p2pmr.queries.net.stopper import Progress, Stopper
from p2pmr.queries.net.supply import Supply
from p2pmr.queries.node.ask import Ask
from p2pmr.queries.result import Result

PATIENCE_SECONDS = 2.0
"""How long a peer may be silent before the call moves on."""

T = TypeVar("T")


class Failover:
    """Calls the first of several peers that answers. A peer that fails is tried last from then on."""

    def __init__(
        self,
        addresses: list[str],
        connect: Callable[[str], Connection],
        moves_on: tuple[type[Error], ...] = (Unreachable, Refused),
    ) -> None:
        self.addresses, self._connect, self._moves_on = addresses, connect, moves_on
        self._connections: dict[str, Connection] = {}

    async def call(self, method: str, request: Any) -> Any:
        return await self._try_each(lambda connection, _place: connection.call(method, request))

    async def run(
        self,
        ask: Ask,
        progress: Progress | None,
        stopper: Stopper,
        origins: Sequence[int] = (),
        items: ItemQueue | None = None,
        supply: Supply | None = None,
    ) -> Result:
        """Run a query. Each later peer is told that it may have begun, so that no map runs twice.

        `origins`, if given, has the origin of the member that is expected at each address.
        """
        resumed, last = ask.resumed, len(self.addresses) - 1

        async def attempt(connection: Connection, place: int) -> Result:
            nonlocal resumed
            resumable, origin = ask.resumable or place < last, origins[place] if origins else 0
            conversation = Conversation(
                replace(ask, resumed=resumed, resumable=resumable, origin=origin), progress, items, supply
            )
            try:
                return await connection.run(conversation, stopper)
            except Unsigned as refusal:
                refusal.resumed = resumed
                raise
            finally:
                resumed |= conversation.asked

        return await self._try_each(attempt, ask.deadline)

    async def aclose(self) -> None:
        while self._connections:
            await self._connections.popitem()[1].aclose()

    async def _try_each(self, attempt: Callable[[Connection, int], Awaitable[T]], deadline: float = inf) -> T:
        errors: list[Error] = []
        for place, address in enumerate(self.addresses):
            if address not in self._connections:
                self._connections[address] = self._connect(address)
            try:
                return await attempt(self._connections[address], place)
            except Unsigned:  # the next peer would want the signature too
                raise
            except self._moves_on as error:
                errors.append(error.with_traceback(None))  # its frames would keep the next peer's value
            # A new list, since other calls may be going through the old one.
            self.addresses = [*(other for other in self.addresses if other != address), address]
            if monotonic() >= deadline:
                break
        first, more = errors[0], len(errors) - 1
        if not more:
            raise first
        raise type(first)(f"{first} (and {more} more {'peer' if more == 1 else 'peers'} failed)")
