"""Retries calls to a service that restarts or throttles."""

import random
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

T = TypeVar("T")
SECONDS = 60.0


def tries(seconds: float | None = None) -> Iterator[None]:
    """Yield at once, and then after growing pauses until the time is used up."""
    left, pause = SECONDS if seconds is None else seconds, 0.02
    while True:
        began = time.monotonic()
        yield
        if left <= 0:
            return
        time.sleep(pause * random.SystemRandom().uniform(0.5, 1))
        # A process that was frozen meanwhile has not had its chance.
        left -= min(time.monotonic() - began, SECONDS / 3)
        pause = min(2 * pause, 1.0)


def retried(call: Callable[[], T], is_transient: Callable[[Exception], bool]) -> T:
    """Repeat `call` while its errors are transient, and raise the last if the time runs out."""
    for _ in tries():
        try:
            return call()
        except Exception as error:
            if not is_transient(error):
                raise
            last = error
    raise last
