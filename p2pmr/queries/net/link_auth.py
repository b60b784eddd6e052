"""Authenticates the other end of a link, and exchanges lists of revocations with it."""

from p2pmr.queries.net.framing import LinkError
from p2pmr.queries.net.mapreduce_pb2 import Notice
from p2pmr.queries.node import scopes
from p2pmr.queries.trust.callers import UNKNOWN
from p2pmr.queries.trust.certificates import Holder
from p2pmr.queries.trust.keyring import Keyring


class LinkAuth:
    """What one link knows of its other end. If that end dialled, `dialler` is the holder that TLS showed."""

    def __init__(self, keyring: Keyring, dialler: Holder | None = None) -> None:
        self._keyring, self._other, self._was_dialled = keyring, dialler, dialler is not None
        self._me = keyring.holder
        self._proved: Holder | None = None
        self.their_version = 0
        self.sender = dialler.caller if dialler else UNKNOWN
        """The identity of the other end, once it is known."""

    def notice(self) -> Notice | None:
        """Return the certificate and revocations that the other end has yet to be sent, if any."""
        notice, keyring = Notice(), self._keyring
        if self._was_dialled and self._other and self._proved is not keyring.holder:
            notice.certificate, notice.proof = keyring.proof_for(self._other)
            self._proved = keyring.holder
        if (known := keyring.verifier.revocations).version > self.their_version:
            notice.revocations, self.their_version = known.signed, known.version
        return notice if notice.ByteSize() else None

    def hear(self, notice: Notice) -> None:
        """Take a notice. Raise unless the other end has by now shown a valid peer's certificate."""
        if self._me is None:
            return
        if notice.certificate and not self._was_dialled:
            self._other = self._keyring.prover(self._me, notice.certificate, notice.proof)
            self.sender = self._other.caller
        if self._other is None:
            raise LinkError("it did not show its certificate")
        if notice.revocations:
            self._keyring.take_revocations(notice.revocations)

    def is_in(self, scope: str) -> bool:
        """Return whether the other end's certificate is in the scope, whatever its member record says."""
        other = self._other
        return other is not None and scopes.matches_certificate(scope, other.identity.name, other.claims.tags)

    def objection(self) -> str:
        return self._keyring.verifier.objection(self._other) if self._other else ""
