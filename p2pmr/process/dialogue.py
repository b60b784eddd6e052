"""Talks to a program such as ssh through its standard input and output, on the event loop."""

import asyncio
import contextlib
import os
import socket
import tempfile
from collections.abc import AsyncIterator, Sequence
from typing import IO

from p2pmr.process.process_tree import Process, ProcessTree

_TAIL_BYTES = 4096


class Dialogue:
    def __init__(self, tree: ProcessTree, process: Process, errors: IO[bytes], streams: "_Streams") -> None:
        self._tree, self.process, self._errors = tree, process, errors
        self.reader, self.writer = streams
        self.stays = False

    def let_go(self) -> None:
        """Leave the program running when the dialogue ends, and when this process does."""
        self.stays = True
        self._tree.let_go()

    async def exit_status(self, seconds: float) -> int | None:
        """Wait this long at most for the program to exit, and return its status if it has."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self.process.poll() is None:
                    await asyncio.sleep(0.005)
        return self.process.poll()

    def complaints(self) -> list[str]:
        """Return the last lines of the program's stderr."""
        file = self._errors.fileno()
        tail = os.pread(file, _TAIL_BYTES, max(0, os.fstat(file).st_size - _TAIL_BYTES))
        return [line.strip() for line in tail.decode(errors="replace").splitlines() if line.strip()]


_Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@contextlib.asynccontextmanager
async def dialogue(command: Sequence[str]) -> AsyncIterator[Dialogue]:
    """Start a program with no terminal, and end it with the block. Raises OSError if it cannot start."""
    ours, theirs = socket.socketpair()
    # A file and not a pipe, which would have to be read for as long as the program or its daemons live.
    with ours, theirs, tempfile.TemporaryFile() as errors:
        streams = await asyncio.open_unix_connection(sock=ours, limit=1 << 20)
        with contextlib.closing(streams[1]):
            tree, process = ProcessTree.start(
                command, session=True, stdin=theirs, stdout=theirs, stderr=errors
            )
            theirs.close()
            talk = Dialogue(tree, process, errors, streams)
            try:
                yield talk
            finally:
                if not talk.stays:
                    streams[1].transport.abort()
                    process.terminate()  # so that it can end its part on the other host
                    try:
                        await talk.exit_status(1)
                    finally:
                        tree.kill()
                        process.wait()
