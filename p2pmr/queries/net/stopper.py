"""The two ways in which a caller keeps in touch with a running query: progress reports, and stopping it."""

from collections.abc import Callable

Progress = Callable[[int, int], None]
"""A function that is given the number of peers that have answered, and the number asked."""


class Stopper:
    """Stops the queries that it was passed to. Safe to use from any thread, or a signal handler."""

    def __init__(self) -> None:
        self.stopped = False
        self._listeners: list[Callable[[], object]] = []

    def stop(self) -> None:
        self.stopped = True
        for listener in list(self._listeners):
            listener()

    def listen(self, listener: Callable[[], object]) -> Callable[[], None]:
        """Call `listener` on a stop, perhaps more than once, until the function returned is called."""
        self._listeners.append(listener)
        if self.stopped:
            listener()
        return lambda: self._listeners.remove(listener)
