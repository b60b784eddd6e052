"""Turning SIGTERM and a hang-up into exceptions, so that they stop a job as Ctrl-C does."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def exiting_on_signals(status: int | None = None, within: int | None = None) -> Iterator[None]:
    """Raises SystemExit on the first such signal, unless the program handles or ignores it itself.

    The status is the shell's for that signal by default. The process ends `within` so many seconds anyway.
    """
    has_come = False

    def leave(number: int, _: object) -> None:
        nonlocal has_come
        if has_come:  # a terminal and its shell both hang up
            return
        has_come, code = True, 128 + number if status is None else status
        if within:
            signal.signal(signal.SIGALRM, lambda *_: os._exit(code))
            signal.alarm(within)
        sys.exit(code)

    numbers = (signal.SIGTERM, signal.SIGHUP) if threading.current_thread() is threading.main_thread() else ()
    unhandled = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in unhandled:
        signal.signal(number, leave)
    try:
        yield
    finally:
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)
