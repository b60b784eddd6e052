"""The calls that a host makes to a seed without being a member."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

from p2pmr.queries.net import mapreduce_pb2 as wire
from p2pmr.queries.net.connection import AsyncConnection
from p2pmr.queries.trust.credentials import Credentials

PATIENCE_SECONDS = 4.0


async def examine(address: str, own: Credentials | None, dial_back: str = "") -> wire.ExamineReply:
    """Ask a peer about itself, and with `dial_back`, whether it can reach that address."""
    reply: wire.ExamineReply = await _call(address, own, "Examine", wire.ExamineRequest(dial_back=dial_back))
    return reply


async def enrol(address: str, invitation: Credentials, key: bytes) -> bytes:
    """Trade an invitation for a certificate for this public key."""
    reply: wire.EnrolReply = await _call(address, invitation, "Enrol", wire.EnrolRequest(public_key=key))
    return reply.certificate


async def members(address: str, own: Credentials | None) -> Sequence[wire.Member]:
    reply: wire.MembersReply = await _call(address, own, "Members", wire.MembersRequest())
    return reply.members


async def forget(address: str, own: Credentials | None, names: Iterable[str]) -> None:
    await _call(address, own, "Forget", wire.ForgetRequest(names=names))


async def _call(address: str, own: Credentials | None, method: str, request: Any) -> Any:
    async with contextlib.aclosing(AsyncConnection(address, own, PATIENCE_SECONDS)) as connection:
        return await connection.call(method, request)
