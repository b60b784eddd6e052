"""What a peer settles with its seeds before it joins: its certificate, and whether it can be dialled."""

import asyncio
from collections.abc import Iterable, Sequence

from p2pmr import logs
from p2pmr.errors import BadInput, Error, Refused
from p2pmr.net import examining
from p2pmr.net.mapreduce_pb2 import ExamineReply
from p2pmr.node.table import Contact
from p2pmr.peer import seeds
from p2pmr.peer.settings import Settings
from p2pmr.trust import credentials, keys
from p2pmr.trust.bundles import Bundle
from p2pmr.trust.credentials import Credentials
from p2pmr.trust.keyring import Keyring, holder_of
from p2pmr.trust.revocations import Revocations
from p2pmr.trust.verifier import Verifier

RETRY_SECONDS = 1.0
MAX_RETRY_SECONDS = 30.0


class Complaints:
    """Says why a seed or a member is of no use, and again only when the reason changes."""

    def __init__(self) -> None:
        self._last: dict[Contact, str] = {}

    def __call__(self, contact: Contact, error: object) -> None:
        if self._last.get(contact) != str(error):
            self._last[contact] = str(error)
            seed = f"cannot join through {contact.address} yet, will keep trying"
            logs.warning(f"{f'cannot link to {contact.name}' if contact.name else seed}: {error}")


async def keyring_for(settings: Settings, bundle: Bundle | None) -> Keyring:
    """With an invitation that this host has not taken up, this waits for a registrar."""
    if settings.insecure:
        return Keyring(None)
    if bundle is None:
        return Keyring(credentials.load("peer"))
    return Keyring(bundle.in_use() or await _enrol(bundle, settings), bundle.registrar)


async def _enrol(invitation: Bundle, settings: Settings) -> Credentials:
    given, key = invitation.credentials, keys.generate()
    if objection := Verifier(given.authority, Revocations()).objection(holder_of(given)):
        raise Refused(f"{objection}; make a new one with `p2pmr credentials invite`")
    if not settings.seeds:
        raise BadInput("an invitation needs a registrar among its seeds; give --join")
    complain, pause = Complaints(), RETRY_SECONDS
    while True:
        for address in await seeds.resolve(settings.seeds, settings.listen, limit=False):
            try:
                certificate = await examining.enrol(
                    address, given, keys.public_pem(keys.private(key).public_key())
                )
            except Error as error:
                complain(Contact("", address), error)
                continue
            own = Credentials(given.authority, certificate, key)
            name = holder_of(own).identity.name
            invitation.keep_enrolment(certificate, key)
            logs.info(f"enrolled as {name}")
            return own
        await asyncio.sleep(pause)
        pause = min(1.5 * pause, MAX_RETRY_SECONDS)


async def dial_backs(
    doors: Iterable[str], address: str, own: Credentials | None, complain: Complaints
) -> list[ExamineReply]:
    """What the doors found at `address`. A dial that fails is slow, so all that are up are waited for."""

    async def is_up(door: str) -> str | None:
        try:
            await examining.examine(door, own)
        except Error as error:
            complain(Contact("", door), error)
            return None
        return door

    asked = [asyncio.create_task(is_up(door)) for door in doors]
    try:
        for first in asyncio.as_completed(asked):
            if await first:
                await asyncio.wait(asked, timeout=RETRY_SECONDS)
                break
        up = [door for task in asked if task.done() and (door := task.result())]
    finally:
        for task in asked:
            task.cancel()
    replies = await asyncio.gather(
        *(examining.examine(door, own, address) for door in up), return_exceptions=True
    )
    return [reply for reply in replies if isinstance(reply, ExamineReply)]


def is_unreachable(boot: int, replies: Sequence[ExamineReply]) -> bool:
    """A peer that is itself a seed takes calls, whatever the others could do just now."""
    return all(reply.boot != boot for reply in replies) and any(
        reply.dialled_boot != boot for reply in replies
    )
