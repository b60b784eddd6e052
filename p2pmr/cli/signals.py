"""Handling Ctrl-C and the other signals that end a command."""

import contextlib
import signal
from collections.abc import Callable, Iterator, Sequence

LOSS_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
"""The signals that a command gets when it is killed, or its terminal hangs up."""


def on_signals(
    *steps: Callable[[], object], signals: Sequence[int] = (signal.SIGINT, *LOSS_SIGNALS)
) -> contextlib.AbstractContextManager[None]:
    """Let each of these signals take the next step. One more ends the command."""
    remaining = list(steps)

    def handle() -> None:
        if not remaining:
            raise KeyboardInterrupt
        remaining.pop(0)()

    return handling(signals, handle)


@contextlib.contextmanager
def handling(signals: Sequence[int], handle: Callable[[], object]) -> Iterator[None]:
    """Call `handle` for each of these signals, but leave SIGHUP ignored under nohup."""
    is_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    heeded = [number for number in signals if not (number == signal.SIGHUP and is_nohup)]
    before = {number: signal.signal(number, lambda *_: handle()) for number in heeded}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
