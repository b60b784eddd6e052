"""Finds the keys of a pool that a peer's commands could read, and so use to leave a scope."""

import contextlib
from pathlib import Path

from p2pmr.common import home
from p2pmr.errors import Error
from p2pmr.queries.trust import bundles, certificates, credentials
from p2pmr.queries.trust.credentials import Credentials


def objection(authority: bytes) -> str:
    """Return a sentence that names another key of this pool in the user's p2pmr home, or ""."""
    own = home.folder()
    # A peer of `pool up` has its own home, hosts/POOL/NAME, inside the user's.
    users = own.parents[2] if own.parent.parent.name == "hosts" else own
    for path in (users / "credentials/ca.pem", *users.glob("hosts/*/*/peer.toml")):
        with contextlib.suppress(Error, OSError):
            if path.parent != own and certificates.is_same_pool(authority, _authority_in(path)):
                whose = "the authority's" if path.suffix == ".pem" else "another peer's"
                return (
                    f"{whose} key is in this peer's home, so an operator who is limited to a target runs "
                    "no code here; give the peer a user and a home of its own"
                )
    return ""


def _authority_in(path: Path) -> bytes:
    if path.suffix != ".pem":
        return bundles.read(path).credentials.authority
    made = Credentials(*((path.parent / name).read_bytes() for name in ("ca.pem", "ca.pem", "ca.key")))
    return credentials.renewed(made, path.parents[1]).authority
