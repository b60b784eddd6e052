"""Settles what a peer needs from its seeds before it joins: its certificate, and its own address."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine, Iterable, Sequence, Set
from typing import Any

from p2pmr.common import addresses, logs
from p2pmr.errors import BadInput, Error, Refused
from p2pmr.queries.net import seed_calls
from p2pmr.queries.net.mapreduce_pb2 import ExamineReply
from p2pmr.queries.node import events, joining
from p2pmr.queries.node.table import Contact, outbound_address
from p2pmr.queries.peer import seeds, table_store
from p2pmr.queries.peer.driver import Driver
from p2pmr.queries.peer.settings import Settings
from p2pmr.queries.trust import host_keys, keys
from p2pmr.queries.trust.bundles import Bundle
from p2pmr.queries.trust.credentials import Credentials
from p2pmr.queries.trust.keyring import Keyring, holder_of
from p2pmr.queries.trust.revocations import Revocations
from p2pmr.queries.trust.verifier import Verifier

RETRY_SECONDS = 1.0
MAX_RETRY_SECONDS = 30.0
LOOKUP_SECONDS = 30.0


class _FailureLog:
    """Logs why a seed or a member cannot be used, and logs it again only when the reason changes."""

    def __init__(self) -> None:
        self._last: dict[Contact, str] = {}

    def __call__(self, contact: Contact, error: object) -> None:
        if self._last.get(contact) != str(error):
            self._last[contact] = str(error)
            seed = f"cannot join through {contact.address} yet, will keep trying"
            logs.warning(f"{f'cannot link to {contact.name}' if contact.name else seed}: {error}")


def own_bundle(bundle: Bundle | None) -> contextlib.AbstractContextManager[Bundle | None]:
    """Return a context that yields the bundle as one peer is to use it."""
    if not (bundle and bundle.is_invitation):
        return contextlib.nullcontext(bundle)
    return bundle.for_one_peer(can_enrol=not _objection(bundle))


async def keyring_for(settings: Settings, bundle: Bundle | None) -> Keyring:
    """Return the peer's keyring. With an invitation that is not yet used here, wait for a registrar."""
    if settings.insecure:
        return Keyring(None)
    if bundle is None:
        return Keyring(host_keys.load())
    keyring = Keyring(bundle.in_use() or await _enrol(bundle, settings), bundle.registrar_in_use())
    keyring.take_list_of(bundle)
    return keyring


def _objection(invitation: Bundle) -> str:
    given = invitation.credentials
    return Verifier(given.authority, Revocations()).objection(holder_of(given))


async def _enrol(invitation: Bundle, settings: Settings) -> Credentials:
    given, key = invitation.credentials, keys.generate()
    if objection := _objection(invitation):
        raise Refused(f"{objection}; make a new one with `p2pmr credentials invite`")
    if not settings.seeds:
        raise BadInput("an invitation needs a registrar among its seeds; give --join")
    log_failure, pause = _FailureLog(), RETRY_SECONDS
    while True:
        for address in await seeds.resolve(settings.seeds, settings.listen, limit=False):
            try:
                certificate = await seed_calls.enrol(
                    address, given, keys.public_pem(keys.private(key).public_key())
                )
            except Error as error:
                log_failure(Contact("", address), error)
                continue
            own = Credentials(given.authority, certificate, key)
            name = holder_of(own).identity.name
            invitation.keep_enrolment(certificate, key)
            logs.info(f"enrolled as {name}")
            return own
        await asyncio.sleep(pause)
        pause = min(1.5 * pause, MAX_RETRY_SECONDS)


class Bootstrap:
    def __init__(self, settings: Settings, port: int, keyring: Keyring, driver: Driver) -> None:
        self._settings, self._port, self._keyring, self._driver = settings, port, keyring, driver
        me = driver.node.membership.me
        self._name, self.address = me.name, me.address
        self._log_failure = driver.links.on_failure = _FailureLog()
        self._foreign: Set[str] = frozenset()

    def report_other_pools(self, foreign: Set[str]) -> None:
        """Log each seed that has just been found to be in another pool."""
        for address in sorted(foreign - self._foreign):
            logs.warning(
                f"the peer at {address} is in another pool, so {self._name} keeps apart from it; take it out "
                f"of --join, or to move {self._name} there, give --join that pool's seeds alone and remove "
                f"{table_store.path_for(self._name)}"
            )
        self._foreign = foreign

    async def join(self, spawn: Callable[[Coroutine[Any, Any, None]], None]) -> None:
        """Start the node once its address is known, and go on resolving the seeds' host names."""
        settings, known, started = self._settings, set[str](), False
        while not started or any(seed.is_name for seed in settings.seeds):
            found = await seeds.resolve(settings.seeds, settings.listen)
            self._driver.handle(
                events.SeedsChanged(tuple(known - set(found)), tuple(s for s in found if s not in known))
            )
            known = set(found)
            if not started and (address := await self._address_to_give()):
                self._driver.start(events.Started(address))
                spawn(self._await_network())
                started = True
            await asyncio.sleep(LOOKUP_SECONDS if self._driver.node.joining.ready else RETRY_SECONDS)

    async def _address_to_give(self) -> str | None:
        """Return the address to announce, or None if it is not yet clear whether the peer can be dialled."""
        membership = self._driver.node.membership
        outbound = outbound_address(membership.me.boot)
        self.address = self._current_address()
        if not self._settings.tests_its_reach:
            return outbound if self._settings.outbound_only else self.address
        seed_addresses = (contact.address for contact in joining.contacts_to_ask(membership))
        replies = await _dial_backs(
            seed_addresses, self.address, self._keyring.credentials, self._log_failure
        )
        if _is_unreachable(membership.me.boot, replies):
            logs.info(f"{self._name} cannot be dialled at {self.address}, so it only dials out")
            return outbound
        if replies or self._driver.was_dialled.is_set():
            return self.address
        earlier = membership.table.members.get(self._name)
        if earlier and earlier.is_outbound:
            return outbound
        return self.address if earlier and earlier.address == self.address else None

    def _current_address(self) -> str:
        return str(self._settings.address(self._port, self._driver.node.membership.seeds))

    async def _await_network(self) -> None:
        """Move a peer that listens on all addresses off loopback, as soon as its host has another."""
        settings, first = self._settings, self._driver.node.membership.me.address
        guessed = settings.listen.is_wildcard and not settings.advertise and first == self.address
        if guessed and addresses.parse(first).is_loopback:
            while self.address == first:
                await asyncio.sleep(RETRY_SECONDS)
                self.address = self._current_address()
            logs.info(f"{self._name} is now at {self.address}")
            self._driver.links.set_address(self.address)
            self._driver.handle(events.RecordChanged({"address": self.address}))


async def _dial_backs(
    seed_addresses: Iterable[str], address: str, own: Credentials | None, log_failure: _FailureLog
) -> list[ExamineReply]:
    """Ask each seed that is up to dial `address`, and return their replies."""

    async def is_up(seed: str) -> str | None:
        try:
            await seed_calls.examine(seed, own)
        except Error as error:
            log_failure(Contact("", seed), error)
            return None
        return seed

    asked = [asyncio.create_task(is_up(seed)) for seed in seed_addresses]
    try:
        for first in asyncio.as_completed(asked):
            if await first:
                await asyncio.wait(asked, timeout=RETRY_SECONDS)
                break
        up = [seed for task in asked if task.done() and (seed := task.result())]
    finally:
        for task in asked:
            task.cancel()
    replies = await asyncio.gather(
        *(seed_calls.examine(seed, own, address) for seed in up), return_exceptions=True
    )
    return [reply for reply in replies if isinstance(reply, ExamineReply)]


def _is_unreachable(boot: int, replies: Sequence[ExamineReply]) -> bool:
    """Return whether a seed failed to dial this peer. A peer that is itself a seed counts as reachable."""
    return all(reply.boot != boot for reply in replies) and any(
        reply.dialled_boot != boot for reply in replies
    )
