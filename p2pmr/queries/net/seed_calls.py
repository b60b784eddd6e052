"""The calls that a host makes to a seed before it is a member."""

import contextlib
from collections.abc import Sequence
from typing import Any

from p2pmr.queries.net import mapreduce_pb2 as wire
from p2pmr.queries.net.connection import AsyncConnection
from p2pmr.queries.trust.credentials import Credentials

PATIENCE_SECONDS = 4.0


async def examine(address: str, credentials: Credentials | None, dial_back: str = "") -> wire.ExamineReply:
    """Ask a peer about itself, and with `dial_back`, whether it can reach that address."""
    reply: wire.ExamineReply = await _call(
        address, credentials, "Examine", wire.ExamineRequest(dial_back=dial_back)
    )
    return reply


async def enrol(address: str, invitation: Credentials, public_key: bytes) -> bytes:
    """Trade an invitation for a certificate for this key."""
    reply: wire.EnrolReply = await _call(
        address, invitation, "Enrol", wire.EnrolRequest(public_key=public_key)
    )
    return reply.certificate


async def members(address: str, credentials: Credentials | None) -> Sequence[wire.Member]:
    reply: wire.MembersReply = await _call(address, credentials, "Members", wire.MembersRequest())
    return reply.members


async def _call(address: str, credentials: Credentials | None, method: str, request: Any) -> Any:
    async with contextlib.aclosing(AsyncConnection(address, credentials, PATIENCE_SECONDS)) as connection:
        return await connection.call(method, request)
