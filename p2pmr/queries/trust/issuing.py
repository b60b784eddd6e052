"""What the holder of the authority's key does: issue bundles, and renew and revoke certificates."""

import contextlib
import time
from collections.abc import Collection, Iterable
from datetime import timedelta

from p2pmr.common import config, home
from p2pmr.errors import BadInput, Refused
from p2pmr.queries.trust import authority, certificates, credentials, revocations
from p2pmr.queries.trust.bundles import Bundle
from p2pmr.queries.trust.certificates import Holder
from p2pmr.queries.trust.credentials import Credentials
from p2pmr.queries.trust.revocations import Revocations
from p2pmr.queries.trust.roles import Action, Identity, Role
from p2pmr.queries.trust.verifier import Verifier, spell_time


class Issuer:
    def __init__(self) -> None:
        self.authority, certificate, key = credentials.load("ca")
        self.pair = authority.Pair(certificate, key)
        own = certificates.verified(self.authority, credentials.load("client").certificate)
        self.own_name = own.identity.name
        self._issued_folder = credentials.folder() / "issued"
        self.verifier = Verifier(self.authority, revocations.load(self.authority))

    def bundle(self, identity: Identity, life: timedelta, options: config.Options) -> Bundle:
        """Issue a bundle. A registrar's is a peer's, with a second certificate to sign for invited peers."""
        if identity.name == self.own_name:
            raise BadInput(
                f"{identity.name} is the name in this home's own certificate, so it could never be revoked; "
                "choose another"
            )
        is_registrar = identity.role == Role.REGISTRAR
        holder = identity._replace(role=Role.PEER) if is_registrar else identity
        own = self._issue(holder, life)
        registrar = self._issue(identity, authority.AUTHORITY_LIFE) if is_registrar else None
        return Bundle(holder, own, options, registrar, revocations=self.verifier.revocations.signed)

    def issued(self) -> list[Holder]:
        """Return the holder of the latest certificate of each role and name."""
        return self._recorded("*.pem")

    def in_force(self) -> list[Holder]:
        """Return those of `issued` that have neither expired nor been revoked."""
        return [holder for holder in self.issued() if not self.verifier.objection(holder)]

    def renewal(self, certificate: bytes, life: timedelta) -> bytes:
        holder = certificates.verified(self.authority, certificate)
        self.verifier.admit(holder, Action.LINK)  # or a stolen peer could have its invitation extended
        if holder.expires > time.time() + life.total_seconds():
            raise BadInput(f"its certificate outlasts a renewed one, until {spell_time(holder.expires)}")
        renewed = authority.renew(self.pair, holder, life)
        recorded = (
            [] if holder.registrar else self._recorded(f"{holder.identity.name}.{holder.identity.role}.pem")
        )
        if any(each.key == holder.key for each in recorded):
            self._record(holder.identity, renewed)
        return renewed

    def renew_own(self, life: timedelta) -> None:
        """Renew this home's operator and peer certificates, even if they have expired."""
        for own in (credentials.load("client"), credentials.load("peer")):
            holder = certificates.verified(self.authority, own.certificate)
            if holder.expires < time.time() + life.total_seconds():
                credentials.keep_renewed(own._replace(certificate=authority.renew(self.pair, holder, life)))

    def is_revoked(self, certificate: bytes) -> bool:
        try:
            return bool(self.verifier.revocation(certificates.verified(self.authority, certificate)))
        except Refused:
            return False

    def revoke(self, names: Collection[str], signed_lists: Iterable[bytes]) -> Revocations:
        """Store and return a new list. It includes the peers' lists, so a restored home undoes nothing."""
        lists = [self.verifier.revocations]
        for signed in signed_lists:
            with contextlib.suppress(BadInput):  # a stolen peer must not hold up its own revocation
                lists.append(revocations.opened(self.authority, signed))
        # This host's clock may have been ahead when it issued them.
        issues = [holder.issued_ms for holder in self.issued() if holder.identity.name in names]
        extended = revocations.extended(lists, names, max([authority.now_ms(), *issues]), self.pair.key)
        revocations.save(self.authority, extended)
        self.verifier.revocations = extended
        return extended

    def _issue(self, identity: Identity, life: timedelta) -> Credentials:
        pair = authority.issue(self.pair, identity, life)
        self._record(identity, pair.certificate)
        return Credentials(self.authority, *pair)

    def _recorded(self, pattern: str) -> list[Holder]:
        files = sorted(self._issued_folder.glob(pattern))
        return [certificates.verified(self.authority, path.read_bytes()) for path in files]

    def _record(self, identity: Identity, certificate: bytes) -> None:
        home.write_private(
            home.make_private(self._issued_folder) / f"{identity.name}.{identity.role}.pem", certificate
        )
