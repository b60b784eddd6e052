"""Under load, the queries of one task enter the tree in groups.

Waking a peer costs far more than serving a small query. Queries that leave the entry peer together
share one write and one wake-up on every link, down the tree and back. So while a few recent queries are
in the tree, new ones wait for those to return, as small packets do under Nagle's algorithm. The
callers of a group that has returned are likely to ask again at once, so the next group waits for them too.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from time import monotonic

FREE_QUERIES = 2
"""How many queries may be in the tree before any has to wait."""
MAX_WAIT_SECONDS = 0.25
"""The longest wait. A query that takes longer is slow for reasons of its own, and holds nobody back."""
LINGER = 0.3
"""How long the callers of a group that has returned are waited for, as a share of its time in the tree."""


class Batcher:
    def __init__(self) -> None:
        self._recent: set[object] = set()
        self._last_departure = 0.0
        self._group = self._waiting = self._awaited = 0
        self._gate: asyncio.Event | None = None
        self._timers: list[asyncio.TimerHandle] = []

    @contextlib.asynccontextmanager
    async def turn(self, timeout: float) -> AsyncIterator[None]:
        """Wait for this query's turn, unless its timeout is short. Run the query inside the block."""
        wait = self._last_departure + MAX_WAIT_SECONDS - monotonic()
        if wait <= 0:
            self._recent.clear()
        if self._gate is None and len(self._recent) >= FREE_QUERIES:
            self._close(wait)
        if (gate := self._gate) and timeout > 20 * MAX_WAIT_SECONDS:
            self._waiting += 1
            if self._waiting == self._awaited:
                asyncio.get_running_loop().call_soon(self._open)
            await gate.wait()
        self._recent.add(token := object())
        self._last_departure = monotonic()
        try:
            yield
        finally:
            if self._recent == {token}:
                self._returned()
            self._recent.discard(token)

    def _returned(self) -> None:
        group, self._group = self._group, 0
        if group < 2:
            self._open()
        else:
            self._awaited = self._waiting + group
            self._close(LINGER * min(monotonic() - self._last_departure, MAX_WAIT_SECONDS))

    def _close(self, seconds: float) -> None:
        self._gate = self._gate or asyncio.Event()
        self._timers.append(asyncio.get_running_loop().call_later(seconds, self._open))

    def _open(self) -> None:
        if self._gate:
            while self._timers:
                self._timers.pop().cancel()
            self._gate.set()
            self._gate, self._group, self._waiting, self._awaited = None, self._waiting, 0, 0
            self._recent.clear()
