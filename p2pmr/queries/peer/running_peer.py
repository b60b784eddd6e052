"""Assembles one peer from its parts, and takes it through its life: bind, join, serve, leave."""

import asyncio
import contextlib
import dataclasses
import secrets
from collections.abc import Callable, Coroutine, Sequence
from time import monotonic
from typing import Any

from msgspec.structs import replace

from p2pmr.common import VERSION, home, logs
from p2pmr.errors import Error
from p2pmr.files.shared import mounts
from p2pmr.process.budget import Budget
from p2pmr.queries.execution.calls import Host, TaskInfo
from p2pmr.queries.execution.executor import Spawn
from p2pmr.queries.net.server import Server
from p2pmr.queries.node import events, pools
from p2pmr.queries.node.active_queries import ActiveQueries
from p2pmr.queries.node.membership import Membership
from p2pmr.queries.node.node import Node
from p2pmr.queries.node.table import Member, Table
from p2pmr.queries.peer import credential_updates, folder_watch, restarting, table_store
from p2pmr.queries.peer.admission import Admission
from p2pmr.queries.peer.audit import Audit
from p2pmr.queries.peer.bootstrap import Bootstrap
from p2pmr.queries.peer.detached import tasks as detached_tasks
from p2pmr.queries.peer.detached.supervisor import Supervisor
from p2pmr.queries.peer.driver import Driver
from p2pmr.queries.peer.entry import Entry
from p2pmr.queries.peer.installer import Installer
from p2pmr.queries.peer.job_supervisor import JobSupervisor
from p2pmr.queries.peer.join_service import JoinService
from p2pmr.queries.peer.journal import Journal
from p2pmr.queries.peer.registry import Registry
from p2pmr.queries.peer.settings import Settings
from p2pmr.queries.trust.bundles import Bundle
from p2pmr.queries.trust.keyring import Keyring

DRAIN_SECONDS = 5.0
"""How long a leaving peer goes on with the queries that it has."""
HURRY_SECONDS = 2.0
"""How long it then waits for the queries that it has stopped."""
FAREWELL_SECONDS = 3.0
"""How long a leaving peer tries to tell one that stays. Otherwise the pool would take it for dead."""
FLUSH_SECONDS = 1.0
SAVE_SECONDS = 0.5
"""The least time between two saves of the table."""


class RunningPeer:
    def __init__(
        self,
        settings: Settings,
        keyring: Keyring,
        bundle: Bundle | None = None,
        seed_addresses: Sequence[str] = (),
        spawn: Spawn | None = None,
        restarter: restarting.Restarter | None = None,
    ) -> None:
        """`seed_addresses` tell a host with several addresses which one to give."""
        certified = keyring.holder.identity.name if keyring.holder else ""
        if bundle:
            settings = dataclasses.replace(settings, name=settings.name or certified)
        self._settings, self._keyring, self._bundle = settings, keyring, bundle
        self._restarter, handover = restarter, restarter.handover if restarter else None
        port = settings.listen.port or (handover.port if handover else 0)
        self._server = Server(settings.listen._replace(port=port), keyring)
        self.name = settings.name_at(self._server.port)
        address = str(settings.address(self._server.port, seed_addresses))
        table_file = self._table_file = table_store.path_for(self.name) if settings.remembers else None
        self._seeds = tuple(map(str, settings.seeds))
        self._saved = table_store.load(table_file, self._seeds, address) if table_file else Table()
        if handover:
            self._saved = Table().put(handover.members)
        tags = tuple(sorted(settings.tags.items()))
        me = Member(
            self.name,
            address,
            secrets.randbits(61) + 1,
            tags=tags,
            shares_disk=bool(settings.local_pool),
            allows_exec=settings.allow_exec,
            certificate=certified,
            folders=mounts.served(self.name, settings.access.tops, settings.access.shared),
            version=VERSION,
        )
        if not settings.local_pool:
            me = replace(me, origin=pools.origin_for(me, self._saved, self._seeds))
        expiry = None if settings.forget_after is None else round(settings.forget_after / events.BEAT)
        membership = Membership(me, self._saved, forget_after_beats=expiry)
        queries = ActiveQueries.of(me, monotonic(), settings.fanout)
        node = Node(membership, queries, patience=settings.patience)
        host = Host(self.name, address, dict(tags), settings.access, settings.fanout)
        installed = table_file and home.folder() / "installed" / table_file.name
        journal = table_file and home.folder() / "journals" / f"{table_file.stem}.jsonl"
        self._journal = Journal(journal, keyring.backlog)
        budget_for = _budgets(settings)
        self.registry: Registry = Registry(host, lambda event: self.driver.handle(event), spawn, budget_for)
        audited_as = self.name if settings.remembers else "unnamed"
        admission = Admission(keyring, self._journal, Audit(None if settings.local_pool else audited_as))
        self.driver: Driver = Driver(node, settings, keyring, admission, self.registry.shipped)
        self._entry = Entry(self.driver, self.registry, keyring)
        self._installer = Installer(installed, self.registry, self.driver, self._entry, keyring.backlog)
        self._jobs = JobSupervisor(
            keyring.verifier, lambda: self.driver.node.membership, self._entry, settings.access
        )
        self._detached = Supervisor(table_file and home.folder() / "detached" / table_file.stem, keyring)
        self.bootstrap = Bootstrap(settings, self._server.port, keyring, self.driver)
        self.ready, self.ended = asyncio.Event(), asyncio.Event()
        self.error: Error | None = None
        """Why the peer ended by itself, if it did."""
        self._changed = asyncio.Event()
        self._background_tasks: list[asyncio.Task[None]] = []
        self._cannot_save = False
        self._closing = contextlib.ExitStack()

    async def start(self, introduced: events.Introduced | None = None) -> None:
        """Serve, and begin to join."""
        self.registry.add_own(
            [
                *self._installer.tasks(),
                *credential_updates.tasks(self._keyring),
                self._jobs.task(),
                restarting.task(
                    self._restarter,
                    self.driver.node.membership.me.boot,
                    self.ended.set,
                    self._detached.running,
                ),
                *detached_tasks.tasks(self._detached, self.driver),
            ]
        )
        if self._settings.allow_exec:
            self._installer.restore()
            self._detached.records.load()
        if self._settings.metrics:
            from p2pmr.queries.peer.metrics import Metrics

            metrics = Metrics(
                self._settings.metrics, self.driver, self._keyring, lambda: self._server.guard.refusals
            )
            self._entry.observe = self._closing.enter_context(contextlib.closing(metrics)).observe
            logs.info(f"metrics are at http://{metrics.address}/metrics")
        self.driver.on_membership, self.driver.on_quit = self._note_change, self._quit
        await self._server.start(self._entry, JoinService(self.driver, self._keyring), self.driver.links)
        self._spawn(self._follow_membership())
        self._spawn(credential_updates.watch(self._keyring, self._bundle, self.driver.links))
        if self._settings.access.tops:
            known = self.driver.node.membership.me.folders
            self._spawn(folder_watch.watch(self.name, self._settings.access, known, self.driver.handle))
        if introduced:
            self.driver.start(introduced)
        else:
            self._spawn(self.bootstrap.join(self._spawn))

    async def leave(self) -> None:
        """Tell the pool, finish the queries in flight, and stop."""
        restarts = bool(self._restarter and self._restarter.is_asked)
        self.driver.handle(events.LeaveAsked(for_good=self._settings.ephemeral and not restarts))
        farewell_ends = monotonic() + FAREWELL_SECONDS
        detached_end = asyncio.create_task(self._detached.leave(DRAIN_SECONDS))
        await self._server.set_ready(False)
        await self._jobs.hand_back()
        await self._drain(DRAIN_SECONDS)
        self._entry.stop_unresumable()
        await self._drain(HURRY_SECONDS)
        await detached_end
        while self.driver.node.membership.farewells is not None and monotonic() < farewell_ends:
            await asyncio.sleep(0.005)
        for task in self._background_tasks:
            task.cancel()
        await asyncio.gather(*self._background_tasks, return_exceptions=True)
        if self.ready.is_set() and not self.error:  # otherwise the file may be another peer's
            await self._save()
        if self._restarter:
            members = tuple(self.driver.node.membership.table.members.values())
            self._restarter.handover = restarting.Handover(self._server.port, members)
        self.end_work()
        await self.driver.links.close(FLUSH_SECONDS)
        await self._server.stop(FLUSH_SECONDS / 4)
        await asyncio.to_thread(self._closing.close)
        self.ended.set()

    async def _drain(self, seconds: float) -> None:
        deadline = monotonic() + seconds
        while self._has_work() and monotonic() < deadline:
            await asyncio.sleep(0.02)

    def _has_work(self) -> bool:
        """Say whether a query is worth waiting for. One that follows goes on until its caller ends it."""
        computations = self.driver.node.queries.computations.values()
        return self._entry.owes_an_answer() or not all(each.follows for each in computations)

    def end_work(self) -> None:
        self.driver.close()
        self.registry.close()
        self._jobs.close()

    def _note_change(self) -> None:
        node = self.driver.node
        self.bootstrap.report_other_pools(node.joining.foreign)
        if (self._table_file and node.membership.table is not self._saved) or not self.ready.is_set():
            self._changed.set()

    def _quit(self, error: Error) -> None:
        self.error = error
        self.ended.set()

    def _spawn(self, coroutine: Coroutine[Any, Any, None]) -> None:
        """Run a coroutine until the peer leaves. If it fails, the peer ends."""

        def ended(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()):
                self._quit(error if isinstance(error, Error) else Error(f"the peer failed: {error!r}"))

        self._background_tasks.append(asyncio.create_task(coroutine))
        self._background_tasks[-1].add_done_callback(ended)

    async def _follow_membership(self) -> None:
        """Mark the peer as ready once it has joined, and save its table after each change."""
        while True:
            await self._changed.wait()
            self._changed.clear()
            if self.driver.node.not_ready():
                continue
            if not self.ready.is_set():  # only now is the name, and so the file, surely this peer's
                self._journal.start()
                if self._settings.allow_exec:
                    self._spawn(self._detached.keep_tidy())
                # The peers of a new local pool all begin with no installed task.
                is_restarted = self._restarter and self._restarter.handover
                if self._settings.allow_exec and (is_restarted or not self._settings.local_pool):
                    self._spawn(self._installer.sync())
            await self._server.set_ready(True)
            await self._save()
            self.ready.set()
            await asyncio.sleep(SAVE_SECONDS)

    async def _save(self) -> None:
        table = self.driver.node.membership.table
        if self._table_file and table is not self._saved:
            self._saved = table
            try:
                await asyncio.to_thread(table_store.save, self._table_file, table, self._seeds)
                self._cannot_save = False
            except Error as error:
                if not self._cannot_save:
                    logs.warning(f"the pool will not be remembered: {error}")
                self._cannot_save = True


def _budgets(settings: Settings) -> Callable[[TaskInfo], Budget | None]:
    """Return the function that says which budget, if any, limits a task.

    In a local pool only `sql` has one, since one line of SQL can ask for any amount of memory.
    """
    remedy = "ask about less at once"
    if settings.local_pool:
        budget = Budget(None, remedy, niceness=0)
        return lambda task: budget if task.built_in and task.name == "sql" else None
    budget = Budget(settings.reader_memory, f"{remedy}, or start the peer with a larger --reader-memory")
    return lambda task: budget if task.built_in and not task.runs_code else None
