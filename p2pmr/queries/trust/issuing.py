"""What the holder of the authority's key does: issue bundles, and renew, replace and revoke keys."""

import contextlib
import time
import urllib.parse
from collections.abc import Collection, Iterable, Mapping
from datetime import timedelta
from pathlib import Path

from p2pmr.common import config, home
from p2pmr.errors import BadInput, Refused
from p2pmr.queries.trust import authority, certificates, credentials, keys, revocations
from p2pmr.queries.trust.bundles import Bundle
from p2pmr.queries.trust.callers import NO_CLAIMS, Claims
from p2pmr.queries.trust.certificates import Holder
from p2pmr.queries.trust.credentials import Credentials
from p2pmr.queries.trust.keyring import new_key_bytes
from p2pmr.queries.trust.revocations import Revocations
from p2pmr.queries.trust.roles import Action, Identity, Role
from p2pmr.queries.trust.verifier import Verifier, spell_time


class Issuer:
    def __init__(self) -> None:
        ca = credentials.load("ca")
        known = revocations.load(ca.authority)
        self.authority, self.pair = known.trusted(ca.authority), authority.Pair(ca.certificate, ca.key)
        self._all_roots = ca.authority
        """The retired roots too, by which old records are read."""
        self.root, *self.old_roots = certificates.roots(self.authority)
        self._cross = ca.certificate if self.old_roots else b""
        own = credentials.load("client")
        self.own_name = certificates.verified(own.authority, own.certificate).identity.name
        self._issued_folder = credentials.folder() / "issued"
        self.verifier = Verifier(self.authority, known)

    def bundle(
        self,
        identity: Identity,
        life: timedelta,
        options: config.Options,
        scope: str = "",
        confined: bool = False,
    ) -> Bundle:
        """Issue a bundle. A registrar's is a peer's, with a second certificate to sign for invited peers."""
        is_registrar = identity.role == Role.REGISTRAR
        holder = identity._replace(role=Role.PEER) if is_registrar else identity
        own = self._issue(holder, life, Claims(scope, confined, _tags(options)))
        registrar = self._issue(identity, authority.AUTHORITY_LIFE, NO_CLAIMS) if is_registrar else None
        return Bundle(holder, own, options, registrar, revocations=self.verifier.revocations.signed)

    def certify(
        self, name: str, key: keys.PublicKey, options: config.Options, confined: bool = False
    ) -> Credentials:
        """Return a peer's credentials, but for the private key, which stays on the host that made it."""
        claims = Claims(confined=confined, tags=_tags(options))
        certificate = self._certify(Identity(Role.PEER, name), key, authority.LIFE, claims)
        return Credentials(self.authority, certificate, b"")

    def claims_of_peer(self, name: str) -> Claims:
        """Return what the latest certificate of a peer says, if it has one."""
        return latest.claims if (latest := self._latest(Identity(Role.PEER, name))) else NO_CLAIMS

    def issued(self) -> list[Holder]:
        """Return the holder of the latest certificate of each role and name."""
        return [self._read(path) for path in sorted(self._issued_folder.glob("*.pem"))]

    def replaced(self) -> list[Holder]:
        """Return those of `issued` that have an earlier key which is still good."""
        earlier = map(self._read, (self._issued_folder / "replaced").glob("*.pem"))
        good = {holder.identity for holder in earlier if not self.verifier.objection(holder)}
        return [holder for holder in self.issued() if holder.identity in good]

    def in_force(self) -> list[Holder]:
        """Return those of `issued` that have neither expired nor been revoked."""
        return [holder for holder in self.issued() if not self.verifier.objection(holder)]

    def renewal(self, certificate: bytes, life: timedelta) -> bytes:
        holder = certificates.verified(self.authority, certificate)
        self.verifier.admit(holder, Action.LINK)  # or a stolen peer could have its invitation extended
        if holder.expires > time.time() + life.total_seconds():
            raise BadInput(f"its certificate outlasts a renewed one, until {spell_time(holder.expires)}")
        renewed = self._sign(holder, life)
        if not holder.registrar and (latest := self._latest(holder.identity)) and latest.key == holder.key:
            self.record(renewed)
        return renewed

    def rotation(self, holder: Holder, public: bytes, proof: bytes, claims: Claims, issued_ms: int) -> bytes:
        """Return a certificate for the key that a peer's old key has signed. `record` it once in use."""
        if objection := self.verifier.objection(holder):
            raise Refused(objection)
        is_peer = holder.identity.role in (Role.PEER, Role.REGISTRAR)
        if not (is_peer and keys.verifies(holder.key, proof, new_key_bytes(public))):
            raise Refused("its old key did not sign for the new one")
        if (latest := self._latest(holder.identity)) and latest.issued_ms > holder.issued_ms:
            raise BadInput(f"a later key was issued as {holder.identity.name}; give it a new bundle")
        issued_ms = max(issued_ms, holder.issued_ms + 1)
        new = holder._replace(key=keys.public(public), issued_ms=issued_ms, claims=claims)
        return self._sign(new, timedelta(seconds=holder.expires - time.time()))

    def rotate_own(self) -> "Issuer":
        """Replace the authority's key, unless an old one awaits retiring, and return the new issuer."""
        if not self.old_roots:
            new, cross = authority.successor(self.pair)
            ca = Credentials(new.certificate + self._all_roots, cross, new.key)
            credentials.keep_renewed(credentials.load("ca"), ca)
            return Issuer().rotate_own()
        for own in (credentials.load("client"), credentials.load("peer")):
            if (holder := certificates.verified(own.authority, own.certificate)).root != self.root:
                key = keys.generate()
                holder = holder._replace(key=keys.private(key).public_key(), issued_ms=authority.now_ms())
                credentials.keep_renewed(own, Credentials(self.authority, self._sign(holder), key))
        return self

    def renew_own(self, life: timedelta) -> None:
        """Renew this home's operator and peer certificates, even if they have expired."""
        for own in (credentials.load("client"), credentials.load("peer")):
            holder = certificates.verified(own.authority, own.certificate)
            if holder.expires < time.time() + life.total_seconds():
                credentials.keep_renewed(own, Credentials(self.authority, self._sign(holder, life), own.key))

    def is_revoked(self, certificate: bytes) -> bool:
        try:
            return bool(self.verifier.revocation(certificates.verified(self.authority, certificate)))
        except Refused:
            return False

    def revoke(
        self, names: Collection[str], signed_lists: Iterable[bytes], retiring: Revocations | None = None
    ) -> Revocations:
        """Store and return a new list. It includes the peers' lists, so a restored home undoes nothing."""
        lists = [self.verifier.revocations, retiring or Revocations()]
        for signed in signed_lists:
            with contextlib.suppress(BadInput):  # a stolen peer must not hold up its own revocation
                lists.append(revocations.opened(self.authority, signed))
        # This host's clock may have been ahead when it issued them.
        issues = [holder.issued_ms for holder in self.issued() if holder.identity.name in names]
        now_ms = max([authority.now_ms(), *issues])
        extended = revocations.extended(lists, names, now_ms, self.pair.key, self._cross)
        revocations.save(self.authority, extended)
        self.verifier.revocations = extended
        for own in (credentials.load("client"), credentials.load("peer")):
            if (trusted := extended.trusted(own.authority)) != own.authority:
                credentials.keep_renewed(own, own._replace(authority=trusted))
        return extended

    def record(self, certificate: bytes, replaces: bytes = b"") -> None:
        """Keep a certificate as the latest of its role and name, with the one whose key it replaces."""
        holder = certificates.verified(self.authority, certificate)
        if holder.identity.name == self.own_name:  # its keys are replaced with the authority's
            return
        path = self._path(holder.identity)
        if (latest := self._latest(holder.identity)) and latest.key != holder.key:
            replaces = path.read_bytes()
        home.make_private(path.parent)
        if replaces:  # an invited peer's first certificate is on no record
            home.write_private(home.make_private(path.parent / "replaced") / path.name, replaces)
        home.write_private(path, certificate)

    def _issue(self, identity: Identity, life: timedelta, claims: Claims) -> Credentials:
        key = keys.generate()
        certificate = self._certify(identity, keys.private(key).public_key(), life, claims)
        return Credentials(self.authority, certificate, key)

    def _certify(self, identity: Identity, key: keys.PublicKey, life: timedelta, claims: Claims) -> bytes:
        if identity.name == self.own_name:
            raise BadInput(
                f"{identity.name} is the name in this home's own certificate, so it could never be revoked; "
                "choose another"
            )
        self.record(certificate := authority.certify(self.pair, identity, key, life, claims) + self._cross)
        return certificate

    def _sign(self, holder: Holder, life: timedelta = authority.LIFE) -> bytes:
        return authority.renew(self.pair, holder, life) + self._cross

    def _latest(self, identity: Identity) -> Holder | None:
        return self._read(path) if (path := self._path(identity)).exists() else None

    def _read(self, path: Path) -> Holder:
        return certificates.verified(self._all_roots, path.read_bytes())

    def _path(self, identity: Identity) -> Path:
        """Return the record's file. A registrar chooses the names that it signs, so one may be any text."""
        return self._issued_folder / f"{urllib.parse.quote(identity.name, safe='@')}.{identity.role}.pem"


def _tags(options: config.Options) -> tuple[tuple[str, str], ...]:
    tags: Mapping[str, str] = options.get("tags", {})
    return tuple(sorted(tags.items()))
