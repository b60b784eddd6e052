"""The caller of a query, as its entry peer records it and passes it to every peer."""

import hashlib
import re
from typing import NamedTuple, Self

from msgspec import Struct
from msgspec.structs import replace

from p2pmr.queries.trust.roles import Identity

SEVERAL_INVITATIONS = "*"


class Claims(NamedTuple):
    """What a certificate says of its holder besides a role and a name."""

    scope: str = ""
    """The target to which a reader or an operator is limited."""
    confined: bool = False
    """Whether it is a peer that is trusted as if it were alone in an invitation of its own."""
    tags: tuple[tuple[str, str], ...] = ()
    """A peer's tags, as the authority gave them."""


NO_CLAIMS = Claims()


class Caller(Struct, frozen=True, gc=False, array_like=True, omit_defaults=True):
    identity: Identity
    grants: tuple[tuple[str, int], ...] = ()
    """The names whose revocation shuts it out, each with its time of issue."""
    invitation: str = ""
    """If set, only the peers of this invitation serve it."""
    signature: bytes = b""
    """The entry peer's signature over the other fields and the query."""
    claims: Claims | None = None
    """None if its certificate has none, which keeps most requests short."""

    @property
    def scope(self) -> str:
        return self.claims.scope if self.claims else ""

    def is_trusted_by(self, invitation: str) -> bool:
        """Return whether the peers of `invitation` ("" for the named peers) serve and believe it."""
        return self.invitation in ("", invitation)

    def limited_to(self, invitation: str) -> Self:
        """Return the caller as it counts when only a peer of `invitation` speaks for it."""
        narrowed = invitation if self.is_trusted_by(invitation) else SEVERAL_INVITATIONS
        return replace(self, invitation=narrowed, signature=b"")


UNKNOWN = Caller(Identity("unknown", ""))
"""The caller where no certificate has been seen, as in a client and in the simulator."""


def invitation_in(name: str) -> str:
    """Return the invitation that a certificate's name seems to come from, or nothing."""
    match = re.fullmatch(r"(.+)-[0-9a-f]{10}", name)
    return match[1] if match else ""


def with_suffix(start: str, peer: str) -> str:
    """Return a name for the certificate of a peer that cannot have its own name there."""
    return f"{start}.{hashlib.sha256(peer.encode()).hexdigest()[:6]}"


def peer_in(name: str) -> str:
    """Return the peer's name that a certificate's name stands for."""
    start = name.rpartition(".")[0]
    return start if start and name == with_suffix(start, start) else name
