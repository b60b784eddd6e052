"""Renewing and revoking certificates across a running pool."""

import dataclasses
import difflib
from collections.abc import Sequence
from datetime import timedelta
from typing import Unpack

from p2pmr import names as peer_names
from p2pmr.client import Client, Options
from p2pmr.errors import BadInput, Refused
from p2pmr.node.table import OUTBOUND
from p2pmr.result import MemberInfo, Result
from p2pmr.running import catalog
from p2pmr.trust import authority, certificates, credentials
from p2pmr.trust.issuing import Issuer


def revoke(client: Client, issuer: Issuer, names: Sequence[str], timeout: float) -> tuple[Result, list[str]]:
    """Who has the new list, and the peers that it shuts out. Those are asked nothing that matters."""
    members = client.members()
    _check_names(issuer, names, members)
    shut_out = {member.name for member in members if member.certificate in names}
    found = client.run(catalog.CERTIFICATES, alive=True, partial=True, timeout=min(timeout, 10))
    revocations = issuer.revoke(names, _reported(found, "revocations"))
    for certificate, peers in _reported(found, "certificate").items():
        if issuer.is_revoked(certificate):
            shut_out.update({member.name for member in members}.intersection(peers))
    others = [member for member in members if member.name not in shut_out] or members
    # The entry peer may be the very one that is revoked, and would have no reason to pass this on.
    entries = [m.address for m in others if m.status == "alive" and not m.address.startswith(OUTBOUND)]
    with client.through(entries[:8]) as honest:
        on = f"not ({','.join(map(_quoted, shut_out))})" if shut_out and others is not members else None
        result = honest.run(catalog.REVOKE, revocations.signed, on=on, partial=True, timeout=timeout)
    return result, peer_names.in_order(shut_out)


def renew(client: Client, issuer: Issuer, life: timedelta, **options: Unpack[Options]) -> Result:
    options["partial"] = True
    found = client.run(catalog.CERTIFICATES, **options)
    renewals, failed = {}, dict[str, str]()
    for certificate, peers in _reported(found, "certificate").items():
        try:
            renewals[credentials.fingerprint(certificate)] = issuer.renewal(certificate, life)
        except (BadInput, Refused) as error:
            failed |= dict.fromkeys(peers, str(error))
    result = client.run(catalog.RENEW, renewals, **options)
    return dataclasses.replace(result, failed={**result.failed, **failed})


def renew_own(issuer: Issuer) -> None:
    for own in (credentials.load("client"), credentials.load("peer")):
        renewed = authority.renew(issuer.pair, certificates.verified(own.authority, own.certificate))
        credentials.keep_renewed(own._replace(certificate=renewed))


def _quoted(name: str) -> str:
    return f'"{name}"'


def _reported(result: Result, kind: str) -> dict[bytes, list[str]]:
    return {data: peers for (found, data), peers in (result.value or {}).items() if found == kind}


def _check_names(issuer: Issuer, names: Sequence[str], members: Sequence[MemberInfo]) -> None:
    """A misspelt name would revoke nothing, and leave its owner thinking otherwise."""
    own = certificates.verified(issuer.authority, credentials.load("client").certificate).identity.name
    known = {holder.identity.name for holder in issuer.issued()} | {member.certificate for member in members}
    certified_as = {member.name: member.certificate for member in members}
    for name in names:
        if own in (name, certified_as.get(name)):
            raise BadInput(f"{name} has this home's own certificate, which cannot be revoked")
        if name not in known and name in certified_as:
            raise BadInput(f"{name} runs with the certificate of {certified_as[name]}; revoke that name")
        if name not in known and not authority.is_enrolled_name(name, known):
            near = "".join(f"; did you mean {each}?" for each in difflib.get_close_matches(name, known, n=1))
            raise BadInput(f"nothing has been issued under the name {name!r}{near}")
