"""Replaces keys across a running pool, and retires the old ones. No private key leaves its host."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Unpack

import msgspec

from p2pmr.common import names as peer_names
from p2pmr.errors import BadInput, QueryFailed, Refused
from p2pmr.queries.certificate_admin import require_own_pool
from p2pmr.queries.client import Client, request
from p2pmr.queries.client.request import Options
from p2pmr.queries.execution import catalog
from p2pmr.queries.node import scopes
from p2pmr.queries.result import Result
from p2pmr.queries.trust import authority, certificates, retiring
from p2pmr.queries.trust.callers import Claims
from p2pmr.queries.trust.certificates import Holder
from p2pmr.queries.trust.issuing import Issuer
from p2pmr.queries.trust.roles import Identity, Role


class Change(NamedTuple):
    """What changes besides the peers' keys."""

    tags: Mapping[str, str]
    confined: bool = False
    authority: bool = False


class Retired(NamedTuple):
    result: Result | None
    """The peers that have stored the new list, or None if nothing was retired."""
    whose: str
    notes: list[str]


class _Offer(NamedTuple):
    """A certificate for a peer's new key, and the certificate that it replaces."""

    name: str
    peers: list[str]
    public: bytes
    old: bytes
    new: bytes


def rotate(client: Client, issuer: Issuer, change: Change, **options: Unpack[Options]) -> Result:
    """Have each targeted peer make a new key, certify that, and have the peer switch to it."""
    require_own_pool(client, issuer)
    options["partial"], on = True, request.target(options.get("on"))
    if change.authority:
        client.members(on)  # change nothing if the pool cannot be reached
        issuer = issuer.rotate_own()
    found = _value(client.run(catalog.NEXT_KEYS, **options), dict[tuple[bytes, bytes, bytes], list[str]])
    offers, failed, now_ms = list[_Offer](), dict[str, str](), authority.now_ms()
    for (old, public, proof), peers in found.items():
        try:
            holder = certificates.verified(issuer.authority, old)
            new = issuer.rotation(holder, public, proof, _claims_after(change, holder, on, issuer), now_ms)
            offers.append(_Offer(holder.identity.name, peers, public, old, new))
        except (BadInput, Refused) as error:
            failed |= dict.fromkeys(peers, str(error))
    given = {offer.public: offer.new for offer in offers if failed.keys().isdisjoint(offer.peers)}
    result = client.run(catalog.ROTATE, [issuer.authority, given], **options)
    in_use = _value(result, dict[bytes, Any])
    taken = [offer for offer in offers if offer.new in in_use]
    for offer in taken:
        issuer.record(offer.new, offer.old)
    failed = {name: failed.get(name, why) for name, why in result.failed.items()}
    if change.confined and taken:  # a command could read the old key, which is still in the bundle
        ended = retire(client, issuer, [offer.name for offer in taken], False, options.get("timeout"))
        if ended.result is None:
            why = f"its old key is still good; run `p2pmr credentials retire` ({'; '.join(ended.notes[:3])})"
            failed |= {peer: why for offer in taken for peer in offer.peers}
    answered = result.answered - len(failed.keys() - result.failed.keys())
    return dataclasses.replace(result, answered=answered, failed=failed)


def retire(
    client: Client, issuer: Issuer, names: Sequence[str], force: bool, timeout: float | None
) -> Retired:
    """Retire the replaced keys of these names, or with none all, unless that would cut someone off."""
    require_own_pool(client, issuer)
    latest = [each for each in issuer.issued() if each.identity.name in names] if names else issuer.replaced()
    if unknown := set(names) - {holder.identity.name for holder in latest}:
        raise BadInput(f"nothing has been issued under the name {min(unknown)!r}")
    old_roots = [] if names else issuer.old_roots
    if not (latest or old_roots):
        raise BadInput("no key awaits retiring; replace one with `p2pmr credentials rotate` or `issue`")
    plan, (seen, lists) = retiring.plan(latest, old_roots), _keys_in_use(client, issuer, timeout)
    notes = [
        f"{name}: {why}" for name, why in sorted(retiring.cut_off(plan, issuer.in_force(), seen).items())
    ]
    if notes and not force:
        return Retired(None, "", notes)
    signed = issuer.revoke((), lists, plan).signed
    result = client.run(catalog.REVOKE, signed, partial=True, timeout=timeout)
    if old_roots or any(holder.identity.role == Role.OPERATOR for holder in latest):
        notes.append("Peers that join later get no task that an old key installed, so install those again.")
    whose = peer_names.in_order({holder.identity.name for holder in latest})
    return Retired(result, ", ".join(["the authority"] * bool(old_roots) + whose), notes)


def _claims_after(change: Change, holder: Holder, on: str | None, issuer: Issuer) -> Claims:
    """Return what the new certificate says. A peer gets no tag on its own word that it is in the target."""
    (role, name), claims = holder.identity, holder.claims
    if change.confined and (role == Role.REGISTRAR or name == issuer.own_name):
        raise BadInput("it has a key that signs for others, so it cannot be confined")
    if role == Role.REGISTRAR:
        return claims
    if change.tags and not (on and scopes.matches_certificate(on, name, claims.tags)):
        raise BadInput(f"its certificate is that of {name}, which the target does not select; name the peer")
    tags = tuple(sorted({**dict(claims.tags), **change.tags}.items()))
    return claims._replace(tags=tags, confined=claims.confined or change.confined)


def _keys_in_use(
    client: Client, issuer: Issuer, timeout: float | None
) -> tuple[retiring.KeysInUse, list[bytes]]:
    """Return what the peers say of the keys that they hold and see, and their lists of revocations."""
    found = client.run(catalog.KEYS, partial=True, timeout=timeout)
    held, used, lists = list[tuple[str, Holder]](), list[tuple[str, str, int, float]](), list[bytes]()
    silent = {*found.failed, *found.missing}
    for (kind, *report), peers in _value(found, dict[tuple[Any, ...], list[str]]).items():
        try:
            if kind == "held":
                certificate, roots = msgspec.convert(report, tuple[bytes, bytes])
                holder = certificates.verified(issuer.authority, certificate)
                if (root := certificates.newest_root(roots)) != issuer.root:
                    holder = holder._replace(root=root)  # it trusts the new root only through the old
                held += [(peer, holder) for peer in peers]
            elif kind == "used":
                used.append(msgspec.convert(report, tuple[str, str, int, float]))
            else:
                lists += msgspec.convert(report, list[bytes])
        except (Refused, msgspec.ValidationError):
            silent.update(peers)
    last_used = {Identity(role, name): issued for role, name, issued, _ in sorted(used, key=lambda u: u[3])}
    named = {member.name: member.certificate for member in client.members() if member.name in silent}
    return retiring.KeysInUse(held, named, last_used), lists


def _value(result: Result, kind: Any) -> dict[Any, list[str]]:
    try:
        found: dict[Any, list[str]] = msgspec.convert(result.value or {}, kind)
    except msgspec.ValidationError:
        raise QueryFailed("a peer garbled the list of keys") from None
    return found
