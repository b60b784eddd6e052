"""Decides which old keys to retire, and who would be cut off by that."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from p2pmr.queries.trust.callers import invitation_in
from p2pmr.queries.trust.certificates import Holder
from p2pmr.queries.trust.revocations import Revocations
from p2pmr.queries.trust.roles import Identity, Role


class KeysInUse(NamedTuple):
    """What a pool reports of the keys that it sees."""

    held: Sequence[tuple[str, Holder]]
    """Each peer that answered, once for each key that it has."""
    silent: Mapping[str, str]
    """The name in the certificate of each peer that did not."""
    last_used: Mapping[Identity, int]
    """The time of issue of the key with which each caller last called."""


def plan(latest: Collection[Holder], old_roots: Collection[str] = ()) -> Revocations:
    """Return a list that retires these roots, and each holder's keys before its latest."""
    retired = {str(holder.identity): holder.issued_ms for holder in latest}
    return Revocations(retired=retired, retired_roots=frozenset(old_roots))


def cut_off(retiring: Revocations, in_force: Sequence[Holder], seen: KeysInUse) -> dict[str, str]:
    """Return the names in certificates that this list may cut off, each with the reason and the remedy."""
    found = {}
    for holder in in_force:
        (role, name), is_caller = holder.identity, holder.identity.role in (Role.READER, Role.OPERATOR)
        if retiring.retirement(holder) and not holder.registrar:
            found[name] = "its bundle is from the authority's old key; issue a new one, or revoke it"
        elif is_caller and str(holder.identity) in retiring.retired:
            if holder.identity not in seen.last_used:
                found[name] = f"no peer has seen this {role}'s new key; have them call with the new bundle"
            elif seen.last_used[holder.identity] < holder.issued_ms:
                found[name] = (
                    f"this {role} last called with an old key; have them use the new bundle, "
                    "also in any dashboard or --follow that still runs"
                )
    registrar_changes = any(Identity.of(each).role == Role.REGISTRAR for each in retiring.retired)
    for peer, name in seen.silent.items():
        is_affected = str(Identity(Role.PEER, name)) in retiring.retired or retiring.retired_roots
        if is_affected or (registrar_changes and invitation_in(name)):
            found[name] = f"the peer {peer} did not answer, so it may have an old key; start it, or forget it"
    for peer, holder in seen.held:
        if retiring.retirement(holder):
            remedy = f"give it its new bundle, or run `p2pmr credentials rotate --on {peer}`"
            found[holder.identity.name] = f"the peer {peer} has an old key; {remedy}"
    return found
