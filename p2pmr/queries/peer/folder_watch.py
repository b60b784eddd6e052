"""Keeps the pool informed of the folders that a peer serves, as mounts come and go."""

import asyncio
import contextlib
import threading
from collections.abc import Callable

from p2pmr.files import Access
from p2pmr.files.shared import mounts
from p2pmr.files.shared.folders import Folder
from p2pmr.queries.node import events

POLL_SECONDS = 5.0


async def watch(
    peer: str, access: Access, known: tuple[Folder, ...], report: Callable[[events.Event], None]
) -> None:
    """Report each change from `known`, until cancelled."""
    loop, ended = asyncio.get_running_loop(), threading.Event()

    def poll() -> None:
        last = known
        while not ended.wait(POLL_SECONDS):
            with contextlib.suppress(OSError, RuntimeError):  # the latter if the loop has closed
                if (folders := mounts.served(peer, access.tops, access.shared)) != last:
                    last = folders
                    loop.call_soon_threadsafe(report, events.RecordChanged({"folders": folders}))

    # A dead NFS server blocks the poll for good, so it must hold up neither the loop nor the peer's exit.
    threading.Thread(target=poll, daemon=True).start()
    try:
        await loop.create_future()
    finally:
        ended.set()
