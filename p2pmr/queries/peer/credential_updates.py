"""Keeps a peer's credentials current: from its bundle, and by the tasks that renew and revoke.

What the tasks carry is signed by the authority, and each peer checks that, so they need no other
signature.
"""

import asyncio
from typing import Any

from p2pmr.common import logs
from p2pmr.errors import Error, Failed
from p2pmr.queries.execution import catalog
from p2pmr.queries.net.links import Links
from p2pmr.queries.peer.registry import AdminTask
from p2pmr.queries.task import Context, Task
from p2pmr.queries.trust import credentials
from p2pmr.queries.trust.bundles import Bundle
from p2pmr.queries.trust.keyring import RENEWAL, REVOCATIONS, Keyring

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
                    keyring.take_revocations(latest.revocations)
                bundle, keyring.registrar = latest, latest.registrar
        except Error as error:
            complaints.add(f"keeping the credentials that are in use: {error}")
        if keyring.holder and (objection := keyring.verifier.objection(keyring.holder)):
            complaints.add(f"{objection}; issue this peer a new bundle")
        for complaint in complaints - said:
            logs.warning(complaint)
        said = complaints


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
            keyring.take_renewal(renewed)
            keyring.backlog.require_stored(RENEWAL)
            return {}

    class Revoke(AdminTask):
        name = catalog.REVOKE

        def map(self, ctx: Context) -> Any:
            keyring.take_revocations(ctx.map_arg)  # a link may have brought them first
            keyring.backlog.require_stored(REVOCATIONS)
            return {}

    return [Certificates, Renew, Revoke]
