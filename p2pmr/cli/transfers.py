"""Shows the progress and the size of a transfer of files."""

import contextlib
import sys
from collections.abc import Iterator
from time import monotonic
from typing import Any

QUIET_SECONDS = 0.3
"""Work that ends sooner gets no bar."""


class TransferBar:
    """A bar of bytes, with the peers that are done. Any thread may report to it."""

    def __init__(self, verb: str, stack: contextlib.ExitStack | None) -> None:
        self._verb, self._stack = verb, stack
        self._next_draw = monotonic() + QUIET_SECONDS
        self._done, self._total, self._peers = 0, 0, ""
        self._bar: Any = None

    def bytes(self, done: int, total: int) -> None:
        self._done, self._total = max(done, self._done), total
        self._draw()

    def peers(self, answered: int, expected: int) -> None:
        self._peers = f"{answered}/{expected} peers"
        self._draw()

    def _draw(self) -> None:
        if self._stack is None or monotonic() < self._next_draw:
            return
        self._next_draw = monotonic() + 0.05
        if self._bar is None:
            from rich import console, progress

            self._bar = progress.Progress(
                self._verb,
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                progress.TransferSpeedColumn(),
                progress.TimeRemainingColumn(),
                "{task.description}",
                console=console.Console(stderr=True),
                transient=True,
                redirect_stdout=False,
            )
            self._stack.enter_context(self._bar).add_task("", total=None)
        for task in self._bar.task_ids:
            self._bar.update(task, completed=self._done, total=self._total or None, description=self._peers)


@contextlib.contextmanager
def transfer_bar(verb: str) -> Iterator[TransferBar]:
    """Yield a bar, which shows nothing if stderr is no terminal."""
    with contextlib.ExitStack() as stack:
        yield TransferBar(verb, stack if sys.stderr.isatty() else None)


def size_text(size: int) -> str:
    from rich import filesize

    return filesize.decimal(size)
