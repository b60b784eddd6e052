"""The tasks by which the authority's holder renews and revokes certificates across the pool.

What they carry is signed by the authority, and each peer checks that, so they need no other signature.
"""

from typing import Any

from p2pmr.errors import Failed
from p2pmr.peer.registry import Manager
from p2pmr.running import catalog
from p2pmr.task import Context, Task
from p2pmr.trust import credentials
from p2pmr.trust.keyring import Keyring


def tasks(keyring: Keyring) -> list[type[Task]]:
    class Certificates(Manager):
        """Gives each peer's certificate, and each list of revocations that any has."""

        name = catalog.CERTIFICATES

        def map(self, ctx: Context) -> Any:
            own = keyring.credentials.certificate if keyring.credentials else b""
            return {
                ("certificate", own): [ctx.peer.name],
                ("revocations", keyring.verifier.revocations.signed): [],
            }

    class Renew(Manager):
        """Takes new certificates, by the fingerprints of those that they replace."""

        name = catalog.RENEW

        def map(self, ctx: Context) -> Any:
            own = keyring.credentials
            if not (renewed := own and ctx.map_arg.get(credentials.fingerprint(own.certificate))):
                raise Failed("no new certificate came for it")
            keyring.take_renewal(renewed)
            return {}

    class Revoke(Manager):
        name = catalog.REVOKE

        def map(self, ctx: Context) -> Any:
            keyring.take_revocations(ctx.map_arg)
            return {}

    return [Certificates, Renew, Revoke]
