"""Stores the end of what a running attempt has printed, so that its log can be read before it ends."""

import time
from collections.abc import Callable

QUIET_SECONDS = 2.0
"""An attempt that ends sooner stores its log only once, at its end."""
LIVE_BYTES = 16 << 10
BYTES_PER_SECOND = 4 << 10
"""Each save writes the whole end again, so a long one is saved less often."""


class LiveLog:
    def __init__(self, read: Callable[[int], bytes], save: Callable[[bytes], None]) -> None:
        self._read, self._save = read, save
        self._saved, self._due = b"", time.monotonic() + QUIET_SECONDS

    def save_if_due(self) -> None:
        if (now := time.monotonic()) >= self._due and (log := self._read(LIVE_BYTES)) not in (
            self._saved,
            b"",
        ):
            self._save(log)
            self._saved, self._due = log, now + len(log) / BYTES_PER_SECOND
