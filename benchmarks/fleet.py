"""Separate `p2pmr peer` commands, for the benchmarks that start, harm and restart them."""

import contextlib
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from harness import P2PMR


class Fleet(contextlib.ExitStack):
    def __init__(self, scratch: Path) -> None:
        super().__init__()
        self._scratch = scratch
        self.processes: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str, *options: str | Path, prefix: Sequence[str] = ()) -> None:
        with self._log(name).open("wb") as log:
            process = subprocess.Popen([*prefix, *P2PMR, "peer", "--name", name, *options], stderr=log)
        self.processes[name] = process
        self.callback(process.wait)
        self.callback(process.kill)

    def is_ready(self, name: str) -> bool:
        return "is ready" in self._log(name).read_text()

    def address(self, name: str) -> str:
        wait_until(lambda: self.is_ready(name))
        return self._log(name).read_text().split("listens on ")[1].split()[0]

    def _log(self, name: str) -> Path:
        return self._scratch / f"{name}.log"


def wait_until(condition: Callable[[], object], seconds: float = 120) -> float:
    """Returns how long it took."""
    start = time.perf_counter()
    while not condition():
        assert time.perf_counter() - start < seconds, "the condition never held"
        time.sleep(0.05)
    return time.perf_counter() - start
