"""Resolves seeds to addresses. One host name may stand for many hosts, and for others a minute later."""

import asyncio
import random
import socket
from collections.abc import Iterable

from p2pmr.common.addresses import Address
from p2pmr.queries.net.threads import in_daemon_thread

SHARED = 6
"""How many of a name's lowest addresses every peer takes, so that peers which start together meet."""
SPARE = 2
"""How many more it takes at random."""


async def resolve(seeds: Iterable[Address], listen: Address, limit: bool = True) -> tuple[str, ...]:
    family = socket.AF_INET6 if ":" in listen.host else socket.AF_INET
    found = await asyncio.gather(*(_addresses_of(seed, family) for seed in seeds))
    return tuple(dict.fromkeys(str(each) for some in found for each in (_some_of(some) if limit else some)))


async def _addresses_of(seed: Address, family: int) -> list[Address]:
    if not seed.is_name:
        return [seed]
    return await asyncio.wrap_future(in_daemon_thread(lambda: seed.resolved(family)))


def _some_of(addresses: list[Address]) -> list[Address]:
    rest = addresses[SHARED:]
    return addresses[:SHARED] + random.sample(rest, min(SPARE, len(rest)))
