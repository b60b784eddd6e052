"""Processes that outlive the command that started them, and how a later command finds and ends them."""

import contextlib
import os
import re
import signal
import time
from pathlib import Path
from typing import NamedTuple

import psutil


class Daemon(NamedTuple):
    pid: int
    started: float
    """Seconds after boot. It tells the process from a later one with the same id."""

    @staticmethod
    def of(pid: int) -> "Daemon":
        return Daemon(pid, psutil.Process(pid).create_time() - psutil.boot_time())

    def find(self, word: str) -> psutil.Process | None:
        """Return the process if it still runs, and a word of its command line matches the pattern `word`."""
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(self.pid)
            # After a reboot, another program may have both its id and its start time.
            is_same = abs(Daemon.of(self.pid).started - self.started) < 2
            if is_same and any(re.fullmatch(word, each) for each in process.cmdline()):
                return process
        return None

    def end(self, word: str, grace: float) -> None:
        """Send SIGTERM, and SIGKILL after `grace` seconds. Return when the process is gone."""
        deadline = time.monotonic() + grace
        if process := self.find(word):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.terminate()
                process.send_signal(signal.SIGCONT)
                while self.find(word):
                    time.sleep(0.01)
                    if time.monotonic() > deadline:
                        process.kill()


def fork(log: Path) -> int:
    """Fork, and return as `os.fork` does. The child has a session of its own, and appends output to `log`."""
    with open(os.devnull, "rb") as nothing, log.open("ab") as file:
        if not (pid := os.fork()):
            os.setsid()
            for stream, source in enumerate((nothing, file, file)):
                os.dup2(source.fileno(), stream)
    return pid
