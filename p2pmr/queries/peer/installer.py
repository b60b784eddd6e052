"""Installs and removes operators' tasks, and spreads that to peers that were away.

An operator signs an install record for each install or removal. A peer keeps the records whose target it is
in, and shows a digest of them in the membership table. For each other digest that it sees there, it fetches
one member's records, checks their signatures, and takes those that are for it. For each task name, the latest
record is in force.
"""

import asyncio
import hashlib
import random
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from p2pmr import values
from p2pmr.common import home, logs, names
from p2pmr.errors import BadInput, Error, Failed
from p2pmr.queries.execution import catalog, shipping
from p2pmr.queries.execution.shipping import InstallRecord, SignedRecord
from p2pmr.queries.node import events
from p2pmr.queries.node.table import Status
from p2pmr.queries.peer.admission import OutsideTarget, open_signed
from p2pmr.queries.peer.driver import Driver
from p2pmr.queries.peer.entry import Entry
from p2pmr.queries.peer.registry import AdminTask, Registry
from p2pmr.queries.task import Context, Task
from p2pmr.queries.trust.backlog import Backlog

FORMAT = 1
FETCH_SECONDS = 30.0
POLL_SECONDS = 2.0
MAX_PAUSE_SECONDS = 60.0
MAX_TARGETS = 8
"""How many records with different targets are kept for one task."""
MAX_REMOVALS = 1000
_STORED = "its installed tasks"


class Installer:
    def __init__(
        self, store: Path | None, registry: Registry, driver: Driver, entry: Entry, backlog: Backlog
    ) -> None:
        self._store, self._registry, self._driver, self._entry = store, registry, driver, entry
        self._backlog = backlog
        self._records: dict[InstallRecord, SignedRecord] = {}
        self._installed: dict[str, bytes] = {}

    def tasks(self) -> list[type[Task]]:
        """Return the tasks by which operators and other peers reach the installer."""
        installer = self

        class Install(AdminTask):
            """Applies install records. Its value says which peers had anything to change."""

            name, runs_code = catalog.INSTALL, True

            def map(self, ctx: Context) -> Any:
                return {installer._install(msgspec.convert(ctx.map_arg, list[SignedRecord])): [ctx.peer.name]}

        class InstallRecords(AdminTask):
            name = catalog.INSTALL_RECORDS

            def map(self, ctx: Context) -> Any:
                return {signed: [] for signed in installer._records.values()}

        class LatestInstall(Task):
            name, inline = catalog.LATEST_INSTALL, True

            def map(self, ctx: Context) -> float:
                return max((record.given for record in installer._records), default=0.0)

            def reduce(self, ctx: Context, acc: float, value: float) -> float:
                return max(acc, value)

        return [Install, InstallRecords, LatestInstall]

    def restore(self) -> None:
        """Apply the stored records, except for names that the peer's own --tasks now have."""
        stored = home.read_record(self._store, FORMAT) if self._store else None
        try:
            signed = msgspec.convert((stored or {}).get("orders", []), list[SignedRecord])
            kept = {_decode(each): each for each in signed}
            self._apply({each: kept[each] for each in kept if each.name not in self._registry.by_name})
        except (ValueError, TypeError):
            raise BadInput(f"{self._store} is damaged; restore or remove it") from None

    async def sync(self) -> None:
        """Fetch the records of members whose digest is new, until cancelled. The peer must have joined."""
        seen, pause = set[int](), POLL_SECONDS
        while True:
            membership = self._driver.node.membership
            members = [member for member in membership.table.expected() if member.status is Status.ALIVE]
            random.shuffle(members)
            seen = {0, membership.me.installs} | seen & {member.installs for member in members}
            holders = {member.installs: member.name for member in members if member.installs not in seen}
            if not holders or await self._fetch(names.as_target(holders.values())):
                seen, pause = {*seen, *holders}, POLL_SECONDS
            else:
                pause = min(2 * pause, MAX_PAUSE_SECONDS)
            await asyncio.sleep(pause)

    def _install(self, signed: list[SignedRecord]) -> bool:
        """Apply an operator's records, and return whether any task was installed or removed."""
        given = {_decode(each): each for each in signed}
        for record in given:
            self._check(record)
            if any(other.name == record.name and other.given > record.given for other in self._records):
                raise Failed(f"it has a later install record for {record.name!r}; run the command again")
        has_changed = self._take(given)
        self._backlog.require_stored(_STORED)
        return has_changed or any(record.code for record in given)

    async def _fetch(self, holders: str) -> bool:
        """Take the records of the peers in the target `holders`, and return whether all of them answered."""
        try:
            result = await self._entry.run_own(catalog.INSTALL_RECORDS, holders, FETCH_SECONDS)
            offered = msgspec.convert(values.decode(result.data) or {}, dict[SignedRecord, Any])
            self._take({record: signed for signed in offered if (record := self._verify(signed))})
        except (Error, msgspec.ValidationError) as error:
            logs.warning("could not catch up with the installed tasks", why=str(error))
            return False
        return result.complete

    def _verify(self, signed: SignedRecord) -> InstallRecord | None:
        """Return the record if it is new, is for this peer, and was signed by an operator."""
        try:
            record, me = _decode(signed), self._driver.node.membership.me
            if record in self._records:
                return None
            verifier = self._driver.admission.verifier
            _, signer = open_signed(verifier, shipping.INSTALL_PURPOSE, *signed, InstallRecord, me)
            self._check(record)
        except OutsideTarget:
            return None
        except Error as error:
            logs.warning("passed over an install record", why=str(error))
            return None
        logs.info("fetched an install record", task=record.name, operator=signer.identity.name, on=record.on)
        return record

    def _check(self, record: InstallRecord) -> None:
        name = record.name
        if name not in self._installed and (other := self._registry.by_name.get(name)):
            what = f"duplicate task name {name!r}:" if record.code else f"{name!r} was not installed;"
            raise BadInput(f"{what} the peer has it from {other.task.origin}")
        if record.code and shipping.unpack(record.code).name != record.name:
            raise BadInput("damaged task: it has another name")

    def _take(self, new: dict[InstallRecord, SignedRecord]) -> bool:
        """Add and store these records, and return whether that changed any task."""
        known, before = self._records | new, self._installed
        kept = {record: known[record] for record in worth_keeping(known)}
        if kept == self._records:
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
            home.write_record(self._store, FORMAT, {"orders": msgspec.to_builtins([*self._records.values()])})

    def _apply(self, kept: dict[InstallRecord, SignedRecord]) -> None:
        before, self._installed, self._records = self._installed, _in_force(list(kept)), kept
        self._registry.installed = set(self._installed)
        for name in before.keys() - self._installed.keys():
            self._registry.remove(name)
        for _, code in self._installed.items() - before.items():
            self._registry.add_class(shipping.unpack(code))
        if kept:
            digest = hashlib.sha256(b"".join(record for record, _ in kept.values())).digest()
            self._driver.handle(events.RecordChanged({"installs": int.from_bytes(digest[:7])}))


def _decode(signed: SignedRecord) -> InstallRecord:
    try:
        return msgspec.msgpack.decode(signed[0], type=InstallRecord)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadInput(f"damaged task: {error}") from None


def worth_keeping(records: Iterable[InstallRecord]) -> list[InstallRecord]:
    """Return the records that are still needed, newest first.

    An older record still counts for the peers that the target of a newer one leaves out.
    """
    kept, removals = [], 0
    targets = defaultdict[str, set[str | None]](set)
    for record in sorted(records, key=lambda each: (each.given, each.code, each.on or ""), reverse=True):
        newer = targets[record.name]
        if None in newer or record.on in newer or (record.on is not None and len(newer) >= MAX_TARGETS):
            continue
        removals += not record.code
        if record.code or removals <= MAX_REMOVALS:
            kept.append(record)
            newer.add(record.on)
        else:  # what it removed goes with it
            newer.add(None)
    return kept


def _in_force(kept: list[InstallRecord]) -> dict[str, bytes]:
    """Return the code of each task that is installed."""
    latest = {record.name: record.code for record in reversed(kept)}
    return {name: code for name, code in latest.items() if code}
