"""Renews and revokes certificates across a running pool."""

import contextlib
import dataclasses
import difflib
import shlex
from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple, Unpack

import msgspec

from p2pmr.common import names as peer_names
from p2pmr.errors import BadInput, Error, QueryFailed, Refused
from p2pmr.queries.client import Client
from p2pmr.queries.client.request import Options
from p2pmr.queries.execution import catalog
from p2pmr.queries.node.table import OUTBOUND
from p2pmr.queries.result import MemberInfo, Result
from p2pmr.queries.trust import certificates, credentials
from p2pmr.queries.trust.callers import invitation_in
from p2pmr.queries.trust.issuing import Issuer
from p2pmr.queries.trust.roles import Role


class Revoked(NamedTuple):
    result: Result
    """The peers that have stored the new list."""
    shut_out: list[str]
    problems: list[str]
    """A sentence for each peer that has a revoked name but another certificate, and so stays."""
    notes: list[str]
    """A sentence for each other way in which the revoked may still have access."""


def revoke(client: Client, issuer: Issuer, names: Sequence[str], timeout: float) -> Revoked:
    """Revoke the names and tell the pool. The outcome does not depend on the revoked peers."""
    require_own_pool(client, issuer)
    members = client.members()
    _check_names(issuer, names, members)
    shut_out = {member.name for member in members if member.certificate in names}
    lists, holders = dict[bytes, list[str]](), dict[bytes, list[str]]()
    with contextlib.suppress(Error):  # a stolen peer must not hold up its own revocation
        found = client.run(catalog.CERTIFICATES, alive=True, partial=True, timeout=min(timeout, 10))
        lists, holders = _reported(found, "revocations"), _reported(found, "certificate")
    revocations = issuer.revoke(names, lists)
    revoked = {
        peer for certificate, peers in holders.items() if issuer.is_revoked(certificate) for peer in peers
    }
    shut_out.update(member.name for member in members if member.name in revoked)
    if heard := {peer for peers in holders.values() for peer in peers}:  # add those revoked earlier
        shut_out.update(m.name for m in members if m.certificate in revocations.names and m.name not in heard)
    others = [member for member in members if member.name not in shut_out] or members
    # The entry peer may be the very one that is revoked, and would have no reason to pass this on.
    entries = [m.address for m in others if m.status == "alive" and not m.address.startswith(OUTBOUND)]
    with client.through(entries[:8]) as honest:
        quoted = ",".join(f'"{name}"' for name in shut_out)
        on = f"not ({quoted})" if shut_out and others is not members else None
        result = honest.run(catalog.REVOKE, revocations.signed, on=on, partial=True, timeout=timeout)
    staying = [member for member in members if member.name not in shut_out]
    # A peer picks its own name, so this is no reason to hold up the revocation.
    problems = [
        f"the peer {member.name} is not shut out: {_what_to_revoke(issuer, member)}"
        for member in staying
        if member.name in names
    ]
    return Revoked(result, peer_names.in_order(shut_out), problems, _leftovers(issuer, names, staying))


def renew(client: Client, issuer: Issuer, life: timedelta, **options: Unpack[Options]) -> Result:
    """Give each targeted peer a new certificate for the key that it has."""
    require_own_pool(client, issuer)
    options["partial"] = True
    found = client.run(catalog.CERTIFICATES, **options)
    renewals, failed = {}, dict[str, str]()
    for certificate, peers in _reported(found, "certificate").items():
        try:
            renewals[credentials.fingerprint(certificate)] = issuer.renewal(certificate, life)
        except (BadInput, Refused) as error:
            failed |= dict.fromkeys(peers, str(error))
    result = client.run(catalog.RENEW, {**renewals, "authority": issuer.authority}, **options)
    return dataclasses.replace(result, failed={**result.failed, **failed})


def _reported(result: Result, kind: str) -> dict[bytes, list[str]]:
    """Return each distinct certificate or revocation list, with the peers that reported it."""
    try:
        found = msgspec.convert(result.value or {}, dict[tuple[str, bytes], list[str]])
    except msgspec.ValidationError:
        raise QueryFailed("a peer garbled the list of certificates") from None
    return {data: peers for (each, data), peers in found.items() if each == kind}


def require_own_pool(client: Client, issuer: Issuer) -> None:
    own = client.credentials
    if own is None or not certificates.is_same_pool(own.authority, issuer.authority):
        raise BadInput("this home's authority is not in use with --insecure, or with another pool's bundle")


def _check_names(issuer: Issuer, names: Sequence[str], members: Sequence[MemberInfo]) -> None:
    """Refuse names that were never issued, since a misspelt one would seem to be revoked."""
    known = {holder.identity.name for holder in issuer.issued()} | {member.certificate for member in members}
    known.discard("")
    by_name = {member.name: member for member in members}
    for name in names:
        if name == issuer.own_name and name not in by_name:
            raise BadInput(f"{name} has this home's own certificate, which cannot be revoked")
        if name == issuer.own_name:
            raise BadInput(f"{name} was not revoked: {_what_to_revoke(issuer, by_name[name])}")
        if name not in known and name in by_name:
            raise BadInput(f"nothing was issued as {name}: {_what_to_revoke(issuer, by_name[name])}")
        if name not in known and invitation_in(name) not in known:
            near = "".join(f"; did you mean {each}?" for each in difflib.get_close_matches(name, known, n=1))
            raise BadInput(f"nothing has been issued under the name {name!r}{near}")


def _what_to_revoke(issuer: Issuer, member: MemberInfo) -> str:
    if member.certificate == issuer.own_name:
        return "it has this home's own certificate, which cannot be revoked"
    name = member.certificate
    return f"it runs with the certificate of {name}; revoke that name with {_command([name])}"


def _leftovers(issuer: Issuer, names: Sequence[str], staying: Sequence[MemberInfo]) -> list[str]:
    notes = []
    for holder in issuer.in_force():
        role, name = holder.identity
        if role == Role.INVITATION and name in map(invitation_in, names):
            notes.append(
                f"whoever has the invitation {name} can enrol again until you run {_command([name])}"
            )
    for role, name in (holder.identity for holder in issuer.issued() if holder.identity.name in names):
        if role == Role.OPERATOR:
            notes.append(f"any task that {name} installed stays until `p2pmr task remove`; see `p2pmr tasks`")
        if enrolled := sorted({m.certificate for m in staying if invitation_in(m.certificate) == name}):
            notes.append(f"the peers that enrolled with {name} stay until you run {_command(enrolled)}")
    return notes


def _command(names: Sequence[str]) -> str:
    return f"`p2pmr credentials revoke {shlex.join(names)}`"
