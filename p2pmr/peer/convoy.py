"""Under load, queries enter the tree in groups.

Waking a peer costs far more than serving a small query. Queries that leave the entry peer together
share one write and one wake-up on every link, down the tree and back. So while a few recent queries are
in the tree, new ones wait for those to return, as small packets do under Nagle's algorithm.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from time import monotonic

FREE_QUERIES = 2
"""This many may be in the tree before any has to wait."""
MAX_WAIT_SECONDS = 0.1
"""A query that takes longer is slow for reasons of its own, and holds nobody back."""


class Convoy:
    def __init__(self) -> None:
        self._recent: set[object] = set()
        self._last_departure = 0.0
        self._gate: asyncio.Event | None = None
        self._timer: asyncio.TimerHandle | None = None

    @contextlib.asynccontextmanager
    async def place(self) -> AsyncIterator[None]:
        """Waits for this query's turn. The block is its time in the tree."""
        wait = self._last_departure + MAX_WAIT_SECONDS - monotonic()
        if wait <= 0:
            self._recent.clear()
        if self._gate is None and len(self._recent) >= FREE_QUERIES:
            self._gate = asyncio.Event()
            self._timer = asyncio.get_running_loop().call_later(wait, self._open)
        if self._gate:
            await self._gate.wait()
        self._recent.add(token := object())
        self._last_departure = monotonic()
        try:
            yield
        finally:
            self._recent.discard(token)
            if not self._recent:
                self._open()

    def _open(self) -> None:
        if self._gate and self._timer:
            self._timer.cancel()
            self._gate.set()
            self._gate = None
            self._recent.clear()
