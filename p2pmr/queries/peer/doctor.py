"""Finds out why a peer cannot join or be reached. It tries what the peer would, and changes nothing."""

import asyncio
import contextlib
import errno
import os
import socket
import time
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from p2pmr.common import VERSION, addresses, home
from p2pmr.common.addresses import Address
from p2pmr.errors import BadInput, Error, Refused
from p2pmr.queries.execution import catalog
from p2pmr.queries.net import diagnosis, protocol, seed_calls
from p2pmr.queries.net.mapreduce_pb2 import ExamineReply
from p2pmr.queries.peer import seeds
from p2pmr.queries.peer.settings import Settings, settings_from, with_bundle
from p2pmr.queries.trust import credentials, revocations, signing
from p2pmr.queries.trust.bundles import Bundle
from p2pmr.queries.trust.certificates import Holder
from p2pmr.queries.trust.credentials import Credentials
from p2pmr.queries.trust.keyring import holder_of
from p2pmr.queries.trust.roles import Role
from p2pmr.queries.trust.verifier import spell_time

CONNECT_SECONDS = 4.0
CLOCK_SECONDS = 5.0
EXPIRY_WARNING_SECONDS = 30 * 24 * 3600


class Finding(NamedTuple):
    verdict: Literal["ok", "warning", "problem"]
    topic: Literal["settings", "credentials", "expiry", "address", "clock", "version", "pool", "reach"]
    text: str


async def examine(given: Mapping[str, Any]) -> list[Finding]:
    try:
        options = with_bundle(given)
        settings = settings_from(options)
        await asyncio.to_thread(catalog.discover, options.get("tasks", ()))
    except Error as error:
        return [Finding("problem", "settings", str(error))]
    try:
        own = _credentials(settings, options.get("bundle"))
        holder = own and holder_of(own)
        findings = list(_check_certificate(own, holder)) if own and holder else []
    except Error as error:
        return [Finding("problem", "credentials", str(error))]
    role = holder.identity.role if holder else Role.PEER
    if role in (Role.PEER, Role.INVITATION):
        findings += _check_home(must_enrol=role == Role.INVITATION)
    if not (settings.seeds or settings.listen.port):
        return findings
    seed_addresses = await seeds.resolve(settings.seeds, settings.listen) or (str(_own_address(settings)),)
    visits = await asyncio.gather(*(_check_seed(seed, own) for seed in seed_addresses))
    replies = {seed: reply for seed, (reply, _) in zip(seed_addresses, visits, strict=True) if reply}
    for reply, found in visits:  # one seed is enough
        findings += [each._replace(verdict="warning") if replies and not reply else each for each in found]
    if role == Role.INVITATION and replies and not any(reply.registrar for reply in replies.values()):
        findings.append(
            Finding("problem", "pool", "no seed that answered is a registrar, so none can enrol it")
        )
    if role == Role.PEER and settings.seeds and replies:
        # A host that is one of the seeds can always dial itself.
        seed = min(replies, key=lambda seed: addresses.is_this_machine(addresses.parse(seed).host))
        name = settings.name or (holder.identity.name if holder and "bundle" in options else "")
        findings += await _check_name(name or settings.name_at(settings.listen.port), settings, own, seed)
        findings.append(await _check_reach(settings, own, seed))
    return findings


def _credentials(settings: Settings, bundle: Bundle | None) -> Credentials | None:
    if bundle:
        return bundle.in_use() or bundle.credentials
    if not (settings.insecure or credentials.exist()):
        raise BadInput(
            "there is no --bundle, so a peer here would make an authority that no other host knows"
        )
    return None if settings.insecure else credentials.load("peer")


def _own_address(settings: Settings) -> Address:
    listen = settings.listen
    return listen._replace(host="127.0.0.1") if listen.is_wildcard else listen


def _check_certificate(own: Credentials, holder: Holder) -> Iterator[Finding]:
    if name := revocations.load(own.authority).revoked(holder):
        yield Finding("problem", "credentials", f"they are revoked, under the name {name}; issue new ones")
    else:
        yield Finding("ok", "credentials", f"they are whole, and are those of {holder.identity}")
    left, when = holder.expires - time.time(), spell_time(holder.expires)
    if left < 0:
        now = spell_time(time.time())
        yield Finding(
            "problem", "expiry", f"they expired at {when}, and this clock says {now}; issue new ones"
        )
    else:
        soon = left < EXPIRY_WARNING_SECONDS and holder.identity.role != Role.INVITATION
        yield Finding("warning" if soon else "ok", "expiry", f"they last until {when}")


def _check_home(must_enrol: bool) -> Iterator[Finding]:
    folder = home.folder()
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not (os.path.isdir(nearest) and os.access(nearest, os.W_OK)):
        loss = "it cannot keep a key of its own" if must_enrol else "it will remember nothing"
        text = f"{folder} is not writable, so {loss}; set P2PMR_HOME"
        yield Finding("problem" if must_enrol else "warning", "settings", text)


async def _check_name(name: str, settings: Settings, own: Credentials | None, seed: str) -> list[Finding]:
    with contextlib.suppress(Error):
        if (await seed_calls.examine(str(_own_address(settings)), own)).name == name:
            return []
    with contextlib.suppress(Error):
        for member in await seed_calls.members(seed, own):
            if member.name == name and member.status == "alive":
                text = f"a live peer at {member.address} is named {name}; if it is another, change --name"
                return [Finding("warning", "pool", text)]
    return []


async def _check_seed(seed: str, own: Credentials | None) -> tuple[ExamineReply | None, list[Finding]]:
    if cause := await _connect_error(addresses.parse(seed)):
        return None, [Finding("problem", "address", f"{seed}: {cause}")]
    try:
        reply = await seed_calls.examine(seed, own)
    except Refused as error:
        return None, [Finding("problem", "credentials", f"{seed}: {error}")]
    except Error:
        cause = (
            "it is no p2pmr peer, is frozen, or does not accept these credentials, as when they have expired"
        )
        return None, [Finding("problem", "credentials", f"{seed} takes connections but no call: {cause}")]
    return reply, list(_check_reply(seed, reply, time.time()))


async def _connect_error(seed: Address) -> str:
    """Return why no connection to the seed can be opened, or "" if one can."""
    try:
        _, writer = await asyncio.wait_for(asyncio.open_connection(*seed), CONNECT_SECONDS)
    except (OSError, UnicodeError) as error:
        return diagnosis.cause_of(error)
    writer.close()
    return ""


def _check_reply(seed: str, reply: ExamineReply, now: float) -> Iterator[Finding]:
    yield Finding("ok", "address", f"{seed} is {reply.name}, and accepts the credentials")
    if mismatch := protocol.mismatch(reply.protocol, reply.name, "this host"):
        yield Finding("problem", "version", mismatch)
    else:
        yield Finding("ok", "version", f"{reply.name} has p2pmr {reply.version}, and this host {VERSION}")
    if (apart := abs(now - reply.clock)) < CLOCK_SECONDS:
        yield Finding("ok", "clock", f"it agrees with that of {reply.name}")
    else:
        text = f"it is {apart:.0f} s {'ahead of' if now > reply.clock else 'behind'} that of {reply.name}"
        limit = f"commands are refused past {signing.CLOCK_LEEWAY:.0f} s"
        yield Finding("warning" if apart < signing.CLOCK_LEEWAY else "problem", "clock", f"{text}; {limit}")
    if reply.not_ready:
        yield Finding("warning", "pool", reply.not_ready)


async def _check_reach(settings: Settings, own: Credentials | None, seed: str) -> Finding:
    if settings.outbound_only:
        return Finding("ok", "reach", "it only dials out, so nobody needs to reach it")
    try:
        address, reached = await _dial_back(settings, own, seed)
    except Error as error:
        return Finding("problem", "reach", str(error))
    if reached:
        return Finding("ok", "reach", f"{seed} can dial this host at {address}")
    text = f"{seed} cannot dial this host at {address}, because of NAT, a firewall or a wrong address"
    if settings.tests_its_reach:
        result = "the peer will only dial out, unless you open the port or --advertise"
        return Finding("warning", "reach", f"{text}; {result}")
    return Finding("problem", "reach", f"{text}; mend that, or give --outbound-only")


def _bound(listen: Address) -> socket.socket:
    """Return a socket bound as gRPC would bind it, where either wildcard takes both address families."""
    if listen.is_wildcard and socket.has_dualstack_ipv6():
        return socket.create_server(("::", listen.port), family=socket.AF_INET6, dualstack_ipv6=True)
    return socket.create_server(listen, family=socket.AF_INET6 if ":" in listen.host else socket.AF_INET)


async def _dial_back(settings: Settings, own: Credentials | None, seed: str) -> tuple[Address, bool]:
    """Have the seed dial the running peer, or a socket in its place. Return the address and the success."""
    called = asyncio.Event()

    def answer(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        called.set()
        writer.close()

    try:
        server = await asyncio.start_server(answer, sock=_bound(settings.listen))
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            with contextlib.suppress(Error):
                running = await seed_calls.examine(str(_own_address(settings)), own)
                address = settings.address(settings.listen.port, [seed])
                reply = await seed_calls.examine(seed, own, str(address))
                return address, reply.dialled_boot == running.boot
            raise BadInput(f"{settings.listen} is in use, and not by a peer of this pool") from None
        raise BadInput(
            f"cannot listen on {settings.listen}: this host has no such address, or may not use the port"
        ) from None
    async with server:
        address = settings.address(server.sockets[0].getsockname()[1], [seed])
        await seed_calls.examine(seed, own, str(address))
    return address, called.is_set()
