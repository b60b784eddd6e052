"""Chooses the pool that a client calls, and the credentials that it uses."""

import os
from collections.abc import Iterable

from p2pmr.common import addresses
from p2pmr.errors import BadInput
from p2pmr.queries.trust import bundles, credentials
from p2pmr.queries.trust.credentials import Credentials, LocalAddress

MAX_SPARES = 8


def has_credentials(path: addresses.PathLike | None) -> bool:
    """Return whether a client has credentials to call with. Without any, it would make an authority."""
    return bool(path) or _names_bundle() or credentials.exist()


def has_pool() -> bool:
    """Return whether a client with no arguments would find a pool, and not just try the default address."""
    return bool(_named_peers() or _names_bundle() or _kept_peers(dialling=False))


def addresses_and_credentials(
    address: str | Iterable[str] | None, path: addresses.PathLike | None, insecure: bool
) -> tuple[list[str], Credentials | None]:
    """Return the addresses to try, and the credentials to call them with."""
    if insecure and path:
        raise BadInput("a bundle holds credentials, so it cannot go with --insecure")
    given = _named_peers() if address is None else addresses.several(address)
    takes_bundle = (bool(path) or _names_bundle()) and not insecure
    is_kept = False
    if not path and (takes_bundle or not given):
        kept = _kept_peers(dialling=address is None and not given)
        given = given or (kept if address is None else [])
        local = {each for each in (*kept, *given) if isinstance(each, LocalAddress)}
        takes_bundle &= not (given and local.issuperset(given))
        is_kept = bool(given) and {*local, *kept}.issuperset(given)
    bundle = bundles.named(path) if takes_bundle else None
    if bundle and is_kept and not _is_of_own_authority(bundle):
        bundle = None
    if address is None and not given:
        given = (bundle.options.get("join") if bundle else None) or [addresses.DEFAULT]
    if not given:
        raise BadInput("a client needs at least one address")
    parsed = [addresses.parse(text) for text in given]
    # gRPC keeps to the first of a name's addresses that connects, even if that peer is not ready.
    spares = [spare for each in parsed if len(found := each.resolved()) > 1 for spare in found[:MAX_SPARES]]
    return list(dict.fromkeys(map(str, parsed + spares))), None if insecure else bundles.for_caller(bundle)


def _is_of_own_authority(bundle: bundles.Bundle) -> bool:
    from p2pmr.queries.trust import certificates

    return certificates.is_same_pool(bundle.credentials.authority, bundles.for_caller(None).authority)


def _named_peers() -> list[str]:
    return os.environ.get("P2PMR_PEER", "").replace(",", " ").split()


def _names_bundle() -> bool:
    return bool(os.environ.get("P2PMR_BUNDLE"))


def _kept_peers(dialling: bool) -> list[str]:
    """Return the addresses of the pool of `pool up`. For `dialling` they may be those of a tunnel."""
    from p2pmr.queries.host_pool import record, routes
    from p2pmr.queries.local_pool import detached

    if local := detached.current():
        return [LocalAddress(peer.address) for peer in local.peers]
    if not (pool := record.current()):
        return []
    return routes.entries(pool) if dialling else [host.address for host in pool.members]
