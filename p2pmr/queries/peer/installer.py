"""Tasks that operators install and remove.

A peer keeps the signed orders that were for it, also those to remove, and shows a digest of them in its
record. For each other digest that it sees, it fetches one member's orders, checks the signatures for itself,
and takes those that are for it. For each name, the latest is in force.
"""

import asyncio
import hashlib
import random
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from p2pmr import values
from p2pmr.common import home, logs, names
from p2pmr.errors import BadInput, Error, Failed
from p2pmr.queries.execution import catalog, shipping
from p2pmr.queries.execution.shipping import Order, SignedOrder
from p2pmr.queries.net import asking
from p2pmr.queries.node import events, targets
from p2pmr.queries.node.messages import Query
from p2pmr.queries.node.table import Status
from p2pmr.queries.peer import orders
from p2pmr.queries.peer.driver import Driver
from p2pmr.queries.peer.entry import Entry
from p2pmr.queries.peer.registry import Manager, Registry
from p2pmr.queries.task import Context, Task
from p2pmr.queries.trust.backlog import Backlog
from p2pmr.queries.trust.callers import Caller
from p2pmr.queries.trust.roles import Identity, Role

FORMAT = 1
FETCH_SECONDS = 30.0
LOOK_SECONDS = 2.0
MAX_PAUSE_SECONDS = 60.0
_STORED = "its installed tasks"


class Installer:
    def __init__(
        self, store: Path | None, registry: Registry, driver: Driver, entry: Entry, backlog: Backlog
    ) -> None:
        self._store, self._registry, self._driver, self._entry = store, registry, driver, entry
        self._backlog = backlog
        self._orders: dict[Order, SignedOrder] = {}
        self._installed: dict[str, bytes] = {}

    def tasks(self) -> list[type[Task]]:
        installer = self

        class Install(Manager):
            """Its value says which peers had anything to change."""

            name, runs_code = catalog.INSTALL, True

            def map(self, ctx: Context) -> Any:
                return {installer._obey(msgspec.convert(ctx.map_arg, list[SignedOrder])): [ctx.peer.name]}

        class Orders(Manager):
            name = catalog.ORDERS

            def map(self, ctx: Context) -> Any:
                return {signed: [] for signed in installer._orders.values()}

        class LatestOrder(Task):
            name, inline = catalog.LATEST_ORDER, True

            def map(self, ctx: Context) -> float:
                return max((order.given for order in installer._orders), default=0.0)

            def reduce(self, ctx: Context, acc: float, value: float) -> float:
                return max(acc, value)

        return [Install, Orders, LatestOrder]

    def restore(self) -> None:
        """Follow the orders from before a restart, but for names that the peer's own --tasks now have."""
        stored = home.read_record(self._store, FORMAT) if self._store else None
        try:
            signed = msgspec.convert((stored or {}).get("orders", []), list[SignedOrder])
            kept = {_opened(each): each for each in signed}
            self._apply({order: kept[order] for order in kept if order.name not in self._registry.by_name})
        except (ValueError, TypeError):
            raise BadInput(f"{self._store} is damaged; restore or remove it") from None

    async def keep_up(self) -> None:
        """From when the peer has joined."""
        seen, pause = set[int](), LOOK_SECONDS
        while True:
            membership = self._driver.node.membership
            members = [member for member in membership.table.expected() if member.status is Status.ALIVE]
            random.shuffle(members)
            seen = {0, membership.me.orders} | seen & {member.orders for member in members}
            holders = {member.orders: member.name for member in members if member.orders not in seen}
            if not holders or await self._fetch(names.fold(holders.values())):
                seen, pause = {*seen, *holders}, LOOK_SECONDS
            else:
                pause = min(2 * pause, MAX_PAUSE_SECONDS)
            await asyncio.sleep(pause)

    def _obey(self, signed: list[SignedOrder]) -> bool:
        """Whether any task was installed or removed."""
        given = {_opened(each): each for each in signed}
        for order in given:
            self._check(order)
            if any(other.name == order.name and other.given > order.given for other in self._orders):
                raise Failed(f"it has a later order for {order.name!r}; run the command again")
        has_changed = self._take(given)
        self._backlog.require_stored(_STORED)
        return has_changed or any(order.code for order in given)

    async def _fetch(self, holders: str) -> bool:
        """Whether all of them answered."""
        caller = Caller(Identity(Role.PEER, self._driver.node.membership.me.name))
        try:
            ask = asking.ask(Query(asking.new_id(), catalog.ORDERS, FETCH_SECONDS, on=holders))
            result = await self._entry.run(replace(ask, caller=caller), None, asking.Stopper())
            offered = msgspec.convert(values.decode(result.data) or {}, dict[SignedOrder, Any])
            self._take({order: signed for signed in offered if (order := self._vetted(signed))})
        except (Error, msgspec.ValidationError) as error:
            logs.warning("could not catch up with the installed tasks", why=str(error))
            return False
        return result.complete

    def _vetted(self, signed: SignedOrder) -> Order | None:
        """The order, if it is news for this peer, and an operator's."""
        try:
            order, me = _opened(signed), self._driver.node.membership.me
            if order in self._orders:
                return None
            signer = self._driver.admission.verifier.check(shipping.ORDER, *signed)
            if order.on is not None and not targets.includes(order.on, me):
                return None
            self._check(order)
        except Error as error:
            logs.warning("passed over an order to install or remove a task", why=str(error))
            return None
        logs.info("fetched an order", task=order.name, operator=signer.identity.name, on=order.on)
        return order

    def _check(self, order: Order) -> None:
        if order.name not in self._installed and (other := self._registry.by_name.get(order.name)):
            what = (
                f"duplicate task name {order.name!r}:" if order.code else f"{order.name!r} was not installed;"
            )
            raise BadInput(f"{what} the peer has it from {other.task.origin}")
        if order.code and shipping.unpack(order.code).name != order.name:
            raise BadInput("damaged task: it has another name")

    def _take(self, new: dict[Order, SignedOrder]) -> bool:
        """Whether that changed any task."""
        known, before = self._orders | new, self._installed
        kept = {order: known[order] for order in orders.worth_keeping(known)}
        if kept == self._orders:
            return False
        self._apply(kept)
        self._backlog.write(_STORED, self._save)
        for name in before.keys() - self._installed.keys():
            logs.info("removed", task=name)
        for name, code in self._installed.items() - before.items():
            logs.info("installed", task=name, code=hashlib.sha256(code).hexdigest())
        return before != self._installed

    def _save(self) -> None:
        if self._store:
            home.make_private(self._store.parent)
            home.write_record(self._store, FORMAT, {"orders": msgspec.to_builtins([*self._orders.values()])})

    def _apply(self, kept: dict[Order, SignedOrder]) -> None:
        before, self._installed, self._orders = self._installed, orders.in_force(list(kept)), kept
        self._registry.installed = set(self._installed)
        for name in before.keys() - self._installed.keys():
            self._registry.remove(name)
        for _, code in self._installed.items() - before.items():
            self._registry.add_class(shipping.unpack(code))
        if kept:
            digest = hashlib.sha256(b"".join(order for order, _ in kept.values())).digest()
            self._driver.handle(events.OrdersChanged(int.from_bytes(digest[:7])))


def _opened(signed: SignedOrder) -> Order:
    try:
        return msgspec.msgpack.decode(signed[0], type=Order)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadInput(f"damaged task: {error}") from None
