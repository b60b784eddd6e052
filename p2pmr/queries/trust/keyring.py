"""A running peer's credentials and list of revocations. Both may change while it runs."""

import contextlib
from collections.abc import Callable

from p2pmr.common import logs
from p2pmr.errors import BadInput, Refused
from p2pmr.queries.trust import certificates, credentials, keys, revocations
from p2pmr.queries.trust.backlog import Backlog
from p2pmr.queries.trust.bundles import Bundle
from p2pmr.queries.trust.certificates import Holder
from p2pmr.queries.trust.credentials import Credentials
from p2pmr.queries.trust.revocations import Revocations
from p2pmr.queries.trust.roles import Action, Role
from p2pmr.queries.trust.verifier import Verifier, spell_time

RENEWAL, REVOCATIONS = "its renewed certificate", "the list of revocations"
_PROOF_PREFIX = b"p2pmr link 1\n"
_NEW_KEY_PREFIX = b"p2pmr new key 1\n"


class Keyring:
    """Holds a peer's credentials, and tells listeners of changes. Under --insecure it has none."""

    def __init__(self, own: Credentials | None, registrar: Credentials | None = None) -> None:
        self.credentials, self.registrar = own, registrar
        self.verifier = Verifier(None, Revocations())
        self.holder: Holder | None = None
        self.backlog = Backlog()
        self.on_new_credentials: list[Callable[[], None]] = []
        self.on_new_revocations: list[Callable[[], None]] = []
        self._next_keys: dict[bytes, bytes] = {}
        """The keys that wait for a certificate, by the keys that they are to replace."""
        if own:
            self.holder, known = holder_of(own), revocations.load(own.authority)
            self.credentials = own._replace(authority=known.trusted(own.authority))
            self.verifier = Verifier(self.credentials.authority, known)
            self._require_usable(self.holder)

    @property
    def held(self) -> list[Credentials]:
        """The peer's own credentials, and those with which it signs if it is a registrar."""
        return [each for each in (self.credentials, self.registrar) if each]

    @property
    def invitation(self) -> str:
        """The invitation that this peer enrolled with, if any. A confined peer has one of its own."""
        return self.holder.caller.invitation if self.holder else ""

    def use(self, new: Credentials) -> None:
        """Switch to new credentials of the same pool."""
        if self.credentials in (None, new):
            return
        assert self.credentials and self.holder
        if not certificates.is_same_pool(new.authority, self.credentials.authority):
            raise BadInput("they are another pool's; restart the peer to move it")
        holder = holder_of(new)
        if holder.key == self.holder.key and holder.expires < self.holder.expires:
            return  # the renewal that is in use has yet to be stored
        self._require_usable(holder)
        if new.certificate != self.credentials.certificate:
            what = "certificate" if holder.key == self.holder.key else "key"
            logs.info(f"using a new {what}", expires=spell_time(holder.expires))
        self._switch(new, holder)

    def next_key(self, old: Credentials) -> tuple[bytes, bytes]:
        """Return the public key that is to replace this one, and the old key's signature over it."""
        key = self._next_keys.setdefault(old.key, keys.generate())
        public = keys.public_pem(keys.private(key).public_key())
        return public, keys.sign(old.key, new_key_bytes(public))

    def take_renewal(self, certificate: bytes, authority: bytes = b"") -> None:
        """Use the authority's new certificate for this peer's key, and trust the roots that came with it."""
        if self.credentials and self.holder:
            renewed = self._offered(old := self.credentials, certificate, authority or old.authority, old.key)
            if not certificates.is_renewal(holder_of(renewed), self.holder):
                raise Refused("access refused: that is not the authority's renewal of its certificate")
            if holder_of(renewed).expires < self.holder.expires:
                raise BadInput("its certificate outlasts the renewed one")
            self.use(renewed)
            self.backlog.write(RENEWAL, lambda: credentials.keep_renewed(old, renewed))

    def take_new_key(self, old: Credentials, certificate: bytes, authority: bytes) -> None:
        """Use the key that `next_key` gave. It is stored first, or a restart might find a retired one."""
        new = self._offered(old, certificate, authority, self._next_keys[old.key])
        was, holder = holder_of(old), holder_of(new)
        if not (holder.by_authority and holder.identity == was.identity):
            raise Refused("access refused: that is not the authority's certificate for its new key")
        credentials.keep_renewed(old, new)
        del self._next_keys[old.key]
        if old is self.registrar:
            self.registrar = new
        else:
            self.use(new)

    def take_revocations(self, signed: bytes) -> None:
        authority = self.verifier.authority
        if authority is None or signed in (b"", self.verifier.revocations.signed):
            return
        offered = revocations.opened(authority, signed)
        if offered.version <= self.verifier.revocations.version:
            return
        earlier, self.verifier.revocations = self.verifier.revocations, offered
        if names := sorted(name for name, _ in offered.names.items() - earlier.names.items()):
            logs.info("revoked", names=names)
        retired = sorted(name for name, _ in offered.retired.items() - earlier.retired.items())
        if retired := retired + ["the authority"] * (offered.retired_roots != earlier.retired_roots):
            logs.info("retired old keys", of=retired)
        for listener in self.on_new_revocations:
            listener()
        self.backlog.write(REVOCATIONS, lambda: revocations.save(authority, offered))
        assert self.credentials and self.holder
        self._switch(self.credentials, self.holder)

    def take_list_of(self, bundle: Bundle) -> None:
        """Take a bundle's revocations. Those that a retired key of the authority's signed are outdated."""
        is_outdated = self.verifier.revocations.retired_roots
        with contextlib.suppress(BadInput) if is_outdated else contextlib.nullcontext():
            self.take_revocations(bundle.revocations)

    def proof_for(self, dialler: Holder) -> tuple[bytes, bytes]:
        """Return this peer's certificate, and a signature that proves to the dialler that it has the key.

        gRPC does not show a dialler the certificate. The proof names the dialler, so nobody can reuse it.
        """
        assert self.credentials
        return self.credentials.certificate, keys.sign(self.credentials.key, _proved_bytes(dialler))

    def prover(self, dialler: Holder, certificate: bytes, proof: bytes) -> Holder:
        """Check what `proof_for` gave at the other end, and return who that end is."""
        assert self.verifier.authority
        holder = certificates.verified(self.verifier.authority, certificate)
        if not keys.verifies(holder.key, proof, _proved_bytes(dialler)):
            raise Refused("it does not hold the certificate that it showed")
        self.verifier.admit(holder, Action.LINK)
        return holder

    def _switch(self, new: Credentials, holder: Holder) -> None:
        new = new._replace(authority=self.verifier.revocations.trusted(new.authority))
        if new != self.credentials:
            self.credentials, self.holder, self.verifier.authority = new, holder, new.authority
            for listener in self.on_new_credentials:
                listener()

    def _offered(self, old: Credentials, certificate: bytes, authority: bytes, key: bytes) -> Credentials:
        """Return credentials that came by a query. A new root counts only if a trusted one signed for it."""
        trusted = self.verifier.authority or old.authority
        root = certificates.verified(trusted, certificate).root
        known = certificates.roots(trusted)
        if root not in known and root not in certificates.roots(authority):
            raise Refused("access refused: the authority's new root did not come with the certificate")
        added = b"" if root in known else certificates.roots(authority)[root]
        return Credentials(added + trusted, certificate, key)

    def _require_usable(self, holder: Holder) -> None:
        if holder.identity.role != Role.PEER:
            raise BadInput(f"a peer cannot run with the credentials of {holder.identity}; issue it a peer's")
        if objection := self.verifier.objection(holder):
            raise Refused(objection)


def holder_of(own: Credentials) -> Holder:
    """Return the holder, and check that the three parts belong together. TLS would only close the socket."""
    try:
        holder = certificates.verified(own.authority, own.certificate)
    except Refused:
        raise BadInput(
            "the credentials are damaged: their authority did not sign their certificate"
        ) from None
    if keys.private(own.key).public_key() != holder.key:
        raise BadInput("the credentials are damaged: their key is not their certificate's")
    return holder


def new_key_bytes(public_pem: bytes) -> bytes:
    """Return what an old key signs to ask for a certificate for a new one."""
    return _NEW_KEY_PREFIX + public_pem


def _proved_bytes(dialler: Holder) -> bytes:
    return _PROOF_PREFIX + keys.public_pem(dialler.key)
