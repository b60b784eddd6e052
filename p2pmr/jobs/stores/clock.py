"""A server's time, which all hosts share however wrong their own clocks are."""

import time


class Clock:
    def __init__(self) -> None:
        self._offset = time.time() - time.monotonic()

    def now(self) -> float:
        return time.monotonic() + self._offset

    def correct(self, told: float, asked: float, resolution: float = 0.0) -> None:
        """Adjust the clock to a server's time, `told`, read and rounded down since the monotonic `asked`."""
        self._offset = min(max(self._offset, told - time.monotonic()), told + resolution - asked)
