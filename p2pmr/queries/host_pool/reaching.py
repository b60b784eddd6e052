"""Finds the way from the caller to a host pool, and asks the pool who is in it."""

import asyncio
import contextlib
from collections.abc import Collection
from typing import get_args

from msgspec.structs import replace

from p2pmr.errors import Error, Unreachable
from p2pmr.queries.host_pool import routes, tunnel
from p2pmr.queries.host_pool.record import Record, Route
from p2pmr.queries.net import seed_calls
from p2pmr.queries.trust import credentials

ASKED_AT_ONCE = 16
STAGGER_SECONDS = 0.25
SPREAD_SECONDS = 10.0
"""How long news of a peer may take to reach the entry peer."""


async def statuses(pool: Record) -> tuple[str, dict[str, str]]:
    """Return the entry that answered first, and what it says of each peer. Raises an Error if none does."""
    entries = await asyncio.to_thread(routes.entries, pool)

    async def ask(place: int, entry: str) -> tuple[str, dict[str, str]]:
        await asyncio.sleep(STAGGER_SECONDS * (place > 0) + place // ASKED_AT_ONCE)
        if pool.hosts.keys().isdisjoint(found := await _statuses_at(entry)):
            raise Unreachable(f"the peer at {entry} is in another pool")
        return entry, found

    asked = [asyncio.create_task(ask(*each)) for each in enumerate(entries)]
    failure: Error = Unreachable("the pool has no peer")
    try:
        for answer in asyncio.as_completed(asked):
            try:
                return await answer
            except Error as error:
                failure = error
    finally:
        for task in asked:
            task.cancel()
    raise failure


async def choose_route(pool: Record) -> str:
    """Set the pool's route to the first that works from here, and return an entry that answers."""
    tunnel.close(pool)  # it may lead to peers that have moved
    choices: list[Route] = [pool.route, *get_args(Route)[: 2 if pool.allocation else None]]
    # The two direct routes are often the same.
    distinct = {route == "tunnel" or tuple(h.entry(route) for h in pool.members): route for route in choices}
    for route in distinct.values():
        try:
            entry, _ = await statuses(replace(pool, route=route))
        except Error as error:
            why = str(error)
        else:
            pool.route = route
            return entry
    raise Unreachable(f"its peer runs, but does not answer this host: {why}")


async def await_statuses(entry: str, names: Collection[str], *, alive: bool) -> dict[str, str]:
    """Wait a while for the entry peer to see all these peers as alive, or none. Return what it sees."""
    found = await _statuses_at(entry)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(SPREAD_SECONDS):
            while any(
                (found.get(name) != "alive" if alive else found.get(name) in ("alive", "suspect"))
                for name in names
            ):
                await asyncio.sleep(0.03)
                found = await _statuses_at(entry)
    return found


async def _statuses_at(entry: str) -> dict[str, str]:
    return {m.name: m.status for m in await seed_calls.members(entry, credentials.load("client"))}
