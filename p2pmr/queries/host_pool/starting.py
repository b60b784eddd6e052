"""`pool up` on hosts: starts the peers that do not run, and joins them to those that do."""

import asyncio
import contextlib
import hashlib
import ipaddress
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from p2pmr.common import addresses, home
from p2pmr.common.addresses import Address
from p2pmr.errors import Error
from p2pmr.queries.execution import catalog, catalog_cache
from p2pmr.queries.host_pool import reaching, record
from p2pmr.queries.host_pool.messages import Opened, Prepare, Prepared, Probe, Probed, Start, Started
from p2pmr.queries.host_pool.record import Host, Record
from p2pmr.queries.host_pool.scripts import Wheel
from p2pmr.queries.host_pool.session import STRAY_PEER, Session, on_each, session
from p2pmr.queries.net import protocol
from p2pmr.queries.trust import callers, keys
from p2pmr.queries.trust.authority import MAX_NAME_CHARS
from p2pmr.queries.trust.issuing import Issuer

SEEDS = 3
MAX_PASSED_OVER = 2
"""How many hosts in a row may be found unfit to found the pool. After that, the fault may be the prober's."""


class Outcome(NamedTuple):
    failures: dict[str, str]
    """Why each host failed that did."""
    entry: str
    """The address of a peer that answers, if any does."""
    outdated: list[str]
    """The names of the certificates whose earlier keys have other tags, or are not confined."""


async def up(pool: Record, hosts: Sequence[Host], wheel: Wheel | None, seconds: float) -> Outcome:
    """Give each host a running peer, and update the record."""
    return await _Start(pool, wheel, seconds).run(hosts)


def candidates(opened: Opened, network: str) -> list[str]:
    """Return the addresses that a host might give the others, the likeliest first."""
    found = sorted(opened.addresses, key=lambda host: host != opened.ssh_address)
    if not network:
        return found or ["127.0.0.1"]
    if within := [host for host in found if ipaddress.ip_address(host) in ipaddress.ip_network(network)]:
        return within
    raise Error(f"it has no address in {network}, only {', '.join(found) or 'loopback'}")


def must_move(address: str, port: int, network: str) -> bool:
    """Say whether a peer cannot keep its address, given the port and network that the user chose."""
    now = addresses.parse(address)
    is_outside = bool(network) and ipaddress.ip_address(now.host) not in ipaddress.ip_network(network)
    return is_outside or port not in (0, now.port)


def certificate_name(peer: str, callers_name: str) -> str:
    """Return the peer's name, or one like it if a certificate cannot have that.

    The caller's own host is often in the pool, and revoking its peer must not revoke the caller.
    """
    fit = peer.replace(":", "_")[:MAX_NAME_CHARS]
    if fit == peer != callers_name:
        return peer
    return callers.with_suffix(fit[: MAX_NAME_CHARS - 7], peer)


def _task_cache() -> bytes:
    with contextlib.suppress(Error, OSError):
        catalog.discover(())
        return (home.folder() / catalog_cache.FILE).read_bytes()
    return b""


class _Start:
    def __init__(self, pool: Record, wheel: Wheel | None, seconds: float) -> None:
        self._pool, self._wheel, self._seconds, self._issuer = pool, wheel, seconds, Issuer()
        self._seeds: list[str] = []
        self._entry = ""
        self._known: dict[str, str] = {}
        """What the pool said of each peer before anything was changed."""
        self._founding = asyncio.Lock()
        self._waiting: list[Session] = []
        """The hosts that are ready to start as soon as there is a seed."""
        self._unheard: set[str] = set()
        self._heard = asyncio.Event()
        self._passed_over = 0
        self._outdated: list[str] = []
        self._task_cache = asyncio.create_task(asyncio.to_thread(_task_cache))

    async def run(self, hosts: Sequence[Host]) -> Outcome:
        pool = self._pool
        await self._find_seeds(hosts)
        new = [host for host in hosts if host.name not in pool.hosts]
        # Stored first, so that `pool down` finds each peer even if this command is killed.
        pool.hosts |= {host.name: host for host in new}
        record.save(pool)
        self._unheard = {host.name for host in hosts}
        try:
            failures = await on_each(hosts, self._bring_up)
        finally:
            for host in new:
                if not host.found_python:  # nothing was started there
                    del pool.hosts[host.name]
        if running := [host.name for host in hosts if host.name not in failures]:
            # Callers try the hosts in this order.
            first = sorted(pool.hosts.values(), key=lambda host: host.name not in running)
            pool.hosts = {host.name: host for host in first}
            try:
                self._entry = await reaching.choose_route(pool)
                await reaching.await_statuses(self._entry, running, alive=True)
            except Error as error:
                return Outcome(failures | dict.fromkeys(running, str(error)), "", self._outdated)
        return Outcome(failures, self._entry, self._outdated)

    async def _find_seeds(self, hosts: Sequence[Host]) -> None:
        """Ask the pool which peers run, or else the hosts, so that no second pool is founded."""
        pool, running, wanted = self._pool, {}, {host.name: host for host in hosts}

        async def look(host: Host) -> None:
            async with session(pool.id, host, self._seconds) as talk:
                running[host.name] = talk.opened.running

        try:
            self._entry, self._known = await reaching.statuses(pool)
            members = sorted(pool.members, key=lambda host: host.entry(pool.route) != self._entry)
            running = {host.name: host.address for host in members if self._known.get(host.name) == "alive"}
        except Error:
            await on_each(pool.hosts.values(), look)
        self._seeds = [
            address
            for name, address in running.items()
            if address and not (name in wanted and must_move(address, wanted[name].port, pool.network))
        ]

    async def _bring_up(self, host: Host) -> None:
        try:
            if host.found_python and self._is_revoked(host):
                raise Error(
                    f"it is revoked; to trust it again, first run `p2pmr pool down --ssh {host.name}`"
                )
            async with session(self._pool.id, host, self._seconds, self._wheel) as talk:
                await self._start_or_keep(talk)
        finally:
            self._hear(host)

    def _is_revoked(self, host: Host) -> bool:
        issuer, name = self._issuer, certificate_name(host.name, self._issuer.own_name)
        holders = issuer.issued() if issuer.verifier.revocations.names else ()
        return any(each.identity.name == name and issuer.verifier.revocation(each) for each in holders)

    async def _start_or_keep(self, talk: Session) -> None:
        host, opened = talk.host, talk.opened
        if talk.hello.protocol != protocol.VERSION:
            raise Error(f"{opened.python} has a p2pmr with another protocol; give --install WHEEL")
        if await talk.has_stray_peer(host.address):
            raise Error(STRAY_PEER)
        host.wheel = self._wheel.digest if self._wheel else host.wheel
        is_heard = not self._known or self._known.get(host.name) == "alive"
        if opened.running and is_heard and opened.settings == self._digest(talk):
            self._keep(talk, opened.running)
            return
        own = candidates(opened, self._pool.network)
        prepared = await talk.ask(Prepare(host.port, host.options), Prepared, more_seconds=15)
        self._waiting.append(talk)
        self._hear(host)
        while not self._seeds:
            async with self._founding:
                if not self._seeds and (address := await self._address_of_founder(talk, own, prepared.port)):
                    await self._start(talk, prepared, address)
                    self._seeds = [host.address]
                    return
        await self._start(talk, prepared, own[0] if self._pool.network else "")

    def _hear(self, host: Host) -> None:
        self._unheard.discard(host.name)
        self._heard.set()

    async def _address_of_founder(self, talk: Session, own: list[str], port: int) -> str:
        """Return the address at which another host reaches this one, or "" if it should not be first."""
        self._waiting.remove(talk)
        while self._unheard and not self._waiting:
            self._heard.clear()
            await self._heard.wait()
        if not self._waiting or self._passed_over == MAX_PASSED_OVER:
            return own[0]
        prober = self._waiting[-1]
        # An address that both have, such as that of Docker's bridge, would lead the prober to itself.
        distinct = [host for host in own if host not in prober.opened.addresses] or own
        with contextlib.suppress(Error):
            probe = Probe([str(Address(host, port)) for host in distinct])
            if found := (await prober.ask(probe, Probed, more_seconds=2 * len(distinct))).address:
                return addresses.parse(found).host
        self._passed_over += 1
        self._waiting.append(talk)
        return ""

    async def _start(self, talk: Session, prepared: Prepared, advertised: str) -> None:
        host, issuer, seeds = talk.host, self._issuer, self._seeds[:SEEDS]
        is_v6 = ":" in (advertised or addresses.parse(seeds[0]).host)
        listen = Address("::" if is_v6 else "0.0.0.0", prepared.port)
        options = {
            "allow_exec": True,
            **host.options,
            "name": host.name,
            "listen": str(listen),
            "join": seeds,
        }
        options |= {"advertise": str(listen._replace(host=advertised))} if advertised else {}
        name = certificate_name(host.name, issuer.own_name)
        before = issuer.claims_of_peer(name) if host.found_python else None
        confined = host.confined or bool(before and before.confined)  # as by `credentials rotate`
        issued = issuer.certify(name, keys.public(prepared.public_key), options, confined)
        # The rest is stored once the peer runs, so that a plain `pool up` goes back to what worked.
        (stored := self._pool.hosts[host.name]).found_python = talk.opened.python
        start = Start(
            issued.authority,
            issued.certificate,
            name,
            issuer.verifier.revocations.signed,
            options,
            await self._task_cache,
            self._digest(talk),
            self._seconds,
            stays=not host.ssh,
        )
        self._keep(talk, (await talk.ask(start, Started, more_seconds=20)).address)
        # A start that failed has left a certificate with the new claims, so the record is compared too.
        has_changed = (stored.options.get("tags"), stored.confined) != (options.get("tags"), host.confined)
        if before and (has_changed or before != issuer.claims_of_peer(name)):
            self._outdated.append(name)
        if start.stays:
            talk.dialogue.let_go()

    def _keep(self, talk: Session, address: str) -> None:
        host, opened = talk.host, talk.opened
        host.address, host.found_python = address, opened.python
        host.ssh_address = opened.ssh_address if host.ssh else ""
        self._pool.hosts[host.name] = host

    def _digest(self, talk: Session) -> str:
        """Return a digest of all that a running peer must be restarted for."""
        host = talk.host
        settings = [
            host.options,
            host.port,
            host.wheel,
            talk.opened.python,
            self._pool.network,
            host.confined,
        ]
        return hashlib.sha256(msgspec.json.encode(settings, order="sorted")).hexdigest()
