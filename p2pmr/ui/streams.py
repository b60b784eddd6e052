"""Runs a query as a stream, whose items and followed log lines go to a feed."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any, Unpack

from p2pmr import values
from p2pmr.errors import BadInput
from p2pmr.queries.client import AsyncClient
from p2pmr.queries.client.request import Options, follows_logs
from p2pmr.queries.result import Result
from p2pmr.ui.feeds import Feeds, Recording
from p2pmr.ui.wording import Wording

MAX_FOLLOWS = 3
"""Each holds one of the six connections that a browser makes to a server, for all its tabs together."""


class Streams:
    def __init__(self) -> None:
        self.feeds, self._follows = Feeds(), set[str]()

    async def run(
        self,
        client: AsyncClient,
        id: str,
        task: str,
        map_arg: Any,
        reworded: Wording,
        **options: Unpack[Options],
    ) -> tuple[Result, Recording]:
        """Run a query, and return its result and lines. Cancelling this stops the query on every peer."""
        if follows := follows_logs(task, map_arg):
            if len(self._follows) >= MAX_FOLLOWS:
                raise BadInput(f"{MAX_FOLLOWS} tabs are following logs already; stop one of them first")
            self._follows.add(id)
        feed, loop = self.feeds.open(id), asyncio.get_running_loop()
        recording = feed.recording = Recording()

        def on_loop(tell: Callable[[str, Any], None]) -> Callable[[str, Any], object]:
            return lambda peer, text: loop.call_soon_threadsafe(tell, peer, text and reworded(text))

        def note(peers: str, text: str) -> None:
            if text.startswith("gap: "):
                feed.note_gap(peers, text.removeprefix("gap: "))
            else:
                feed.add(peers, "note", text)

        # Of any other query, the result names the lost peers.
        told: dict[str, Any] = (
            {"presence": on_loop(feed.note_presence), "notes": on_loop(note)} if follows else {}
        )
        try:
            with reworded.errors():
                stream = client.stream(task, map_arg, **told, **options)
                async with contextlib.aclosing(stream.batches()) as batches:
                    async for batch in batches:
                        for peer, item in batch:
                            feed.add(peer, *(_log_line(item) if follows else ("line", _text(item))))
        finally:
            self._follows.discard(id)
            self.feeds.close(id)
        return reworded.result(stream.result), recording


def _log_line(line: dict[str, Any]) -> tuple[str, str, str]:
    if "break" in line:
        return "context", "--", line["path"]
    return "context" if "context" in line else "line", line["text"], line["path"]


def _text(item: Any) -> str:
    if isinstance(item, bytes):
        return item.decode(errors="surrogateescape")
    return item if isinstance(item, str) else values.cell(item)
