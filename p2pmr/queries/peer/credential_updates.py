"""Keeps a peer's credentials current: from its bundle, and by the tasks that renew, rotate and revoke.

What the tasks carry is signed by the authority, and each peer checks that, so they need no other
signature.
"""

import asyncio
from typing import Any

import msgspec

from p2pmr.common import logs
from p2pmr.errors import Error, Failed
from p2pmr.queries.execution import catalog
from p2pmr.queries.net.links import Links
from p2pmr.queries.peer.registry import AdminTask
from p2pmr.queries.task import Context, Task
from p2pmr.queries.trust import credentials
from p2pmr.queries.trust.bundles import Bundle
from p2pmr.queries.trust.keyring import RENEWAL, REVOCATIONS, Keyring
from p2pmr.queries.trust.roles import Role

CHECK_SECONDS = 2.0


async def watch(keyring: Keyring, bundle: Bundle | None, links: Links) -> None:
    """Drop links whose certificates have expired, take new credentials from the bundle, and retry writes."""
    said = set[str]()
    while True:
        try:
            await asyncio.sleep(CHECK_SECONDS)
        finally:  # also as the peer stops
            keyring.backlog.retry()
        links.drop_invalid()
        complaints = set()
        try:
            if bundle and (own := (latest := bundle.again()).in_use()):
                keyring.use(own)
                if latest is not bundle:
                    keyring.take_list_of(latest)
                bundle, keyring.registrar = latest, latest.registrar_in_use()
            elif not bundle:
                _take_stored(keyring)
        except Error as error:
            complaints.add(f"keeping the credentials that are in use: {error}")
        if keyring.holder and (objection := keyring.verifier.objection(keyring.holder)):
            complaints.add(f"{objection}; issue this peer a new bundle")
        for complaint in complaints - said:
            logs.warning(complaint)
        said = complaints


def _take_stored(keyring: Keyring) -> None:
    """Use what another process of this home has put in place of the peer's credentials, if anything."""
    if keyring.credentials:
        keyring.use(credentials.renewed(keyring.credentials))


def tasks(keyring: Keyring) -> list[type[Task]]:
    class Certificates(AdminTask):
        """Returns each peer's certificate, and every list of revocations that a peer has."""

        name = catalog.CERTIFICATES

        def map(self, ctx: Context) -> Any:
            own = keyring.credentials.certificate if keyring.credentials else b""
            return {
                ("certificate", own): [ctx.peer.name],
                ("revocations", keyring.verifier.revocations.signed): [],
            }

    class Renew(AdminTask):
        """Installs new certificates, which are keyed by the fingerprints of those that they replace."""

        name = catalog.RENEW

        def map(self, ctx: Context) -> Any:
            own = keyring.credentials
            if not (renewed := own and ctx.map_arg.get(credentials.fingerprint(own.certificate))):
                raise Failed("no new certificate came for it")
            keyring.take_renewal(renewed, ctx.map_arg.get("authority", b""))
            keyring.backlog.require_stored(RENEWAL)
            return {}

    class Revoke(AdminTask):
        name = catalog.REVOKE

        def map(self, ctx: Context) -> Any:
            keyring.take_revocations(ctx.map_arg)  # a link may have brought them first
            keyring.backlog.require_stored(REVOCATIONS)
            return {}

    class Keys(AdminTask):
        """Returns each peer's certificates, its list of revocations, and when each key last called it."""

        name = catalog.KEYS

        def map(self, ctx: Context) -> Any:
            used = {(*who, issued): at for (who, issued), at in keyring.verifier.last_used.items()}
            return {
                **{("held", own.certificate, own.authority): [ctx.peer.name] for own in keyring.held},
                **{("used", *key, at): [] for key, at in used.items() if key[0] != Role.PEER},
                ("revocations", keyring.verifier.revocations.signed): [],
            }

    class NextKeys(AdminTask):
        """Makes a key to replace each of the peer's, and returns its public half, signed by the old one."""

        name = catalog.NEXT_KEYS

        def map(self, ctx: Context) -> Any:
            _take_stored(keyring)
            return {(own.certificate, *keyring.next_key(own)): [ctx.peer.name] for own in keyring.held}

    class Rotate(AdminTask):
        """Switches to the new keys, and returns the certificates that are now in use."""

        name = catalog.ROTATE

        def map(self, ctx: Context) -> Any:
            authority, offered = msgspec.convert(ctx.map_arg, tuple[bytes, dict[bytes, bytes]])
            for own in keyring.held:
                if certificate := offered.get(keyring.next_key(own)[0]):
                    keyring.take_new_key(own, certificate, authority)
                elif own.certificate not in offered.values():  # as that of a peer with the same home may be
                    raise Failed("no certificate came for its new key; run the command again")
            return {own.certificate: [ctx.peer.name] for own in keyring.held}

    return [Certificates, Renew, Revoke, Keys, NextKeys, Rotate]
