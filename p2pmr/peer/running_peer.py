"""The life of one peer on an event loop: bind, join, serve, leave."""

import asyncio
import logging
import secrets
from time import monotonic

from p2pmr.errors import Error
from p2pmr.net.server import Server
from p2pmr.node import events
from p2pmr.node.membership import Membership
from p2pmr.node.node import Node
from p2pmr.node.queries import Queries
from p2pmr.node.table import Member, Table
from p2pmr.peer import memory
from p2pmr.peer.driver import Driver
from p2pmr.peer.entry import Entry
from p2pmr.peer.registry import Registry
from p2pmr.peer.settings import Settings
from p2pmr.running.calls import Host
from p2pmr.trust import credentials

DRAIN_SECONDS = 5.0
"""How long a leaving peer goes on with the queries that it has."""
HURRY_SECONDS = 2.0
FLUSH_SECONDS = 1.0
SAVE_SECONDS = 0.5
"""The least time between two saves of the table."""

_log = logging.getLogger("p2pmr")


class RunningPeer:
    def __init__(self, settings: Settings) -> None:
        tls = None if settings.insecure else credentials.load("peer")
        self._server = Server(settings.listen, tls)
        self.name = settings.name_at(self._server.port)
        self.address = str(settings.address(self._server.port))
        self._memory = memory.path_for(self.name) if settings.remembers else None
        self._seeds = tuple(map(str, settings.seeds))
        self._saved = memory.load(self._memory, self._seeds) if self._memory else Table()
        tags = tuple(sorted(settings.tags.items()))
        me = Member(
            self.name,
            self.address,
            secrets.randbits(61) + 1,
            tags=tags,
            shares_disk=bool(settings.local_pool),
            allows_exec=settings.allow_exec,
        )
        expiry = None if settings.forget_after is None else round(settings.forget_after / events.BEAT)
        membership = Membership(me, self._saved, self._seeds, forget_after_beats=expiry)
        node = Node(membership, Queries.of(me, monotonic(), settings.fanout), patience=settings.patience)
        host = Host(self.name, self.address, dict(tags), settings.access, settings.fanout)
        installed = self._memory and self._memory.parent.with_name("installed") / self._memory.name
        self.registry: Registry = Registry(host, installed, lambda event: self.driver.handle(event))
        self.driver: Driver = Driver(node, settings, tls, self.registry.shipped)
        self._entry = Entry(self.driver, self.registry, tls)
        self._allows_exec = settings.allow_exec
        self.ready, self.ended = asyncio.Event(), asyncio.Event()
        self.error: Error | None = None
        """Why the peer ended by itself, if it did."""
        self._changed = asyncio.Event()
        self._upkeep: asyncio.Task[None] | None = None

    async def start(self, first_event: events.Event) -> None:
        self.registry.start(self._allows_exec)
        self.driver.on_membership, self.driver.on_quit = self._note_change, self._quit
        await self._server.start(self._entry, self.driver.links)
        self._upkeep = asyncio.create_task(self._keep_up())
        self.driver.handle(first_event)

    async def leave(self) -> None:
        """Tell the pool, finish the queries in flight, and stop."""
        self.driver.handle(events.LeaveAsked())
        await self._server.set_ready(False)
        await self._drain(DRAIN_SECONDS)
        self._entry.hurry()
        await self._drain(HURRY_SECONDS)
        if self._upkeep:
            self._upkeep.cancel()
            await asyncio.wait([self._upkeep])
        if self.ready.is_set() and not self.error:  # otherwise the file may be another peer's
            await self._save()
        self.end_work()
        await self.driver.links.close(FLUSH_SECONDS)
        await self._server.stop(FLUSH_SECONDS / 4)
        self.ended.set()

    async def _drain(self, seconds: float) -> None:
        deadline = monotonic() + seconds
        while (self.driver.node.queries.computations or self._entry.in_flight) and monotonic() < deadline:
            await asyncio.sleep(0.02)

    def end_work(self) -> None:
        self.driver.close()
        self.registry.close()

    def _note_change(self) -> None:
        node = self.driver.node
        if (self._memory and node.membership.table is not self._saved) or not self.ready.is_set():
            self._changed.set()

    def _quit(self, error: Error) -> None:
        self.error = error
        self.ended.set()

    async def _keep_up(self) -> None:
        while True:
            await self._changed.wait()
            self._changed.clear()
            if self.driver.node.not_ready():
                continue
            await self._server.set_ready(True)
            await self._save()
            self.ready.set()
            await asyncio.sleep(SAVE_SECONDS)

    async def _save(self) -> None:
        table = self.driver.node.membership.table
        if self._memory and table is not self._saved:
            self._saved = table
            try:
                await asyncio.to_thread(memory.save, self._memory, table, self._seeds)
            except Error as error:
                _log.warning("%s", error)
