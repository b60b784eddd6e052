"""The progress bar of `p2pmr.map`, in a terminal or a notebook."""

import datetime
import html
import shutil
import sys
import time
from collections.abc import Callable
from typing import Any

_WIDTH = 20
_REDRAW_SECONDS = 0.2


def summary(done: int, failed: int, total: int, kept: int, seconds: float) -> str:
    """Return the words beside the bar. `done` includes the `failed` and the `kept`."""
    words = [f"{done:,}/{total:,}", *[f"{failed:,} failed"] * bool(failed), *[f"{kept:,} kept"] * bool(kept)]
    words.append(str(datetime.timedelta(seconds=round(seconds))))
    if kept < done < total:
        words.append(f"{datetime.timedelta(seconds=round(seconds * (total - done) / (done - kept)))} left")
    return ", ".join(words)


class Bar:
    """Draws `count()`, the items that ran and those of them that failed. By default, only for a person."""

    def __init__(
        self, title: str, total: int, kept: int, count: Callable[[], tuple[int, int]], wanted: bool | None
    ) -> None:
        self._title, self._total, self._kept, self._count = title, total, kept, count
        ipython = sys.modules.get("IPython")
        self._in_notebook = hasattr(ipython and ipython.get_ipython(), "kernel")
        is_watched = self._in_notebook or bool(sys.stderr and sys.stderr.isatty())
        self._is_shown = is_watched if wanted is None else wanted
        self._began = self._due = time.monotonic()
        self._display: Any = None
        self._drawn = 0

    def update(self) -> None:
        if self._is_shown and (began := time.monotonic()) >= self._due:
            self._draw()
            self._due = began + max(_REDRAW_SECONDS, 20 * (time.monotonic() - began))

    def close(self) -> None:
        if self._is_shown:
            self._draw()
            if not self._in_notebook:
                print(file=sys.stderr)

    def _draw(self) -> None:
        ran, failed = self._count()
        done = min(self._kept + ran, self._total)
        words = summary(done, failed, self._total, self._kept, time.monotonic() - self._began)
        line = f"{self._title} [{'#' * (_WIDTH * done // self._total):.<{_WIDTH}}] {words}"
        if not self._in_notebook:
            line = line[1 - shutil.get_terminal_size().columns :]
            print(f"\r{line:<{self._drawn}}", end="", file=sys.stderr, flush=True)
            self._drawn = len(line)
            return
        bar = f'{html.escape(self._title)} <progress value="{done}" max="{self._total}"></progress> {words}'
        forms = {"text/plain": line, "text/html": bar}
        if self._display:
            self._display.update(forms, raw=True)
        else:
            self._display = sys.modules["IPython"].display.display(forms, raw=True, display_id=True)
