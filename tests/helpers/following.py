"""`grep --follow` as a running command."""

import contextlib
import signal
import subprocess

import pytest
from support import P2PMR, wait_until


class Follow(contextlib.AbstractContextManager):
    """The command, once it follows."""

    def __init__(self, folder, address, *words, prefix=()):
        self._out, self._err = folder / "stdout", folder / "stderr"
        with self._out.open("w") as out, self._err.open("w") as err:
            command = [*prefix, *P2PMR, "run", "--peer", address, "grep", "--follow", *map(str, words)]
            self.process = subprocess.Popen(command, stdout=out, stderr=err)

    def __enter__(self):
        try:
            self.says(": following")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def says(self, text):
        try:
            wait_until(lambda: text in self._err.read_text())
        except AssertionError:
            pytest.fail(self._err.read_text())

    def lines(self, count):
        wait_until(lambda: self._out.read_text().count("\n") >= count)
        return self._out.read_text().splitlines()

    def end(self):
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(40)
