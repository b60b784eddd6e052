"""A running peer's credentials and list of revocations. Both may change while it runs."""

from collections.abc import Callable

from p2pmr.common import logs
from p2pmr.errors import BadInput, Refused
from p2pmr.queries.trust import certificates, credentials, keys, revocations
from p2pmr.queries.trust.backlog import Backlog
from p2pmr.queries.trust.certificates import Holder
from p2pmr.queries.trust.credentials import Credentials
from p2pmr.queries.trust.revocations import Revocations
from p2pmr.queries.trust.roles import Action, Role
from p2pmr.queries.trust.verifier import Verifier, spell_time

RENEWAL, REVOCATIONS = "its renewed certificate", "the list of revocations"
_PROOF_PREFIX = b"p2pmr link 1\n"


class Keyring:
    """Holds a peer's credentials, and tells listeners of changes. Under --insecure it has none."""

    def __init__(self, own: Credentials | None, registrar: Credentials | None = None) -> None:
        self.credentials, self.registrar = own, registrar
        self.verifier = Verifier(None, Revocations())
        self.holder: Holder | None = None
        self.backlog = Backlog()
        self.on_new_credentials: list[Callable[[], None]] = []
        self.on_new_revocations: list[Callable[[], None]] = []
        if own:
            self.holder = holder_of(own)
            self.verifier = Verifier(own.authority, revocations.load(own.authority))
            self._require_usable(self.holder)

    @property
    def invitation(self) -> str:
        """The invitation that this peer enrolled with, if any."""
        return self.holder.caller.invitation if self.holder and self.holder.registrar else ""

    def use(self, new: Credentials) -> None:
        """Switch to new credentials of the same pool."""
        if self.credentials in (None, new):
            return
        if new.authority != self.verifier.authority:
            raise BadInput("they are another pool's; restart the peer to move it")
        holder = holder_of(new)
        if self.holder and holder.key == self.holder.key and holder.expires < self.holder.expires:
            return  # the renewal that is in use has yet to be stored
        self._require_usable(holder)
        self.credentials, self.holder = new, holder
        logs.info("using a new certificate", expires=spell_time(holder.expires))
        for listener in self.on_new_credentials:
            listener()

    def take_renewal(self, certificate: bytes) -> None:
        if self.credentials and self.holder:
            renewed = self.credentials._replace(certificate=certificate)
            if not certificates.is_renewal(renewed.authority, certificate, self.holder):
                raise Refused("access refused: that is not the authority's renewal of its certificate")
            if holder_of(renewed).expires < self.holder.expires:
                raise BadInput("its certificate outlasts the renewed one")
            self.use(renewed)
            self.backlog.write(RENEWAL, lambda: credentials.keep_renewed(renewed))

    def take_revocations(self, signed: bytes) -> None:
        authority = self.verifier.authority
        if authority is None or signed in (b"", self.verifier.revocations.signed):
            return
        offered = revocations.opened(authority, signed)
        if offered.version <= self.verifier.revocations.version:
            return
        earlier, self.verifier.revocations = self.verifier.revocations, offered
        logs.info("revoked", names=sorted(name for name, _ in offered.names.items() - earlier.names.items()))
        for listener in self.on_new_revocations:
            listener()
        self.backlog.write(REVOCATIONS, lambda: revocations.save(authority, offered))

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


def _proved_bytes(dialler: Holder) -> bytes:
    return _PROOF_PREFIX + keys.public_pem(dialler.key)
