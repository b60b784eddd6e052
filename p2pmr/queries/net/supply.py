"""Gets the blocks of a payload from whoever has them: this program, a caller on `Run`, or one on `Send`."""

import asyncio
import contextlib
import errno
import os
from collections.abc import AsyncIterator, Callable, Sequence
from typing import IO

from p2pmr.errors import BadInput, Error, Overloaded
from p2pmr.queries.execution.payload import Payload
from p2pmr.queries.net.stopper import Stopper

MAX_SPOOLED_BYTES = 4 << 30
"""The limit on the payloads of all the `Send` calls in flight at a peer."""
MAX_SPOOLED_CALLS = 64
SPARED_BYTES = 1 << 30
"""The room that those payloads leave free on their disk, or a quarter of the disk if that is less."""

Give = Callable[[int, bytes], object]
"""A function that takes a block, after its number."""
Supply = Callable[[Sequence[int], Give], None]
"""A function that has these blocks given, now or later."""


class LocalSupply:
    """Supplies a payload that this program can read. If it no longer can, that stops the query."""

    def __init__(self, payload: Payload, stopper: Stopper) -> None:
        self._payload, self._stopper = payload, stopper
        self.error: Error | None = None

    def __call__(self, numbers: Sequence[int], give: Give) -> None:
        try:
            for number in filter(self._payload.info.has, numbers):
                give(number, self._payload.block(number))
        except Error as error:
            self.error = self.error or error
            self._stopper.stop()


class RemoteSupply:
    """Supplies what a caller sends when it is asked. A block that is on its way is not asked for again."""

    def __init__(self, ask: Callable[[Sequence[int]], object]) -> None:
        self._ask = ask
        self._waiting: dict[int, Give] = {}

    def __call__(self, numbers: Sequence[int], give: Give) -> None:
        if new := [number for number in numbers if number not in self._waiting]:
            self._ask(new)
        self._waiting.update(dict.fromkeys(numbers, give))

    def take(self, number: int, data: bytes) -> None:
        if give := self._waiting.pop(number, None):
            give(number, data)


class Spool:
    """Keeps the payloads of `Send` calls in files with no name, since their callers cannot be asked again."""

    def __init__(self) -> None:
        self._sizes: dict[object, int] = {}

    @contextlib.asynccontextmanager
    async def keeping(self, pieces: AsyncIterator[bytes]) -> AsyncIterator[Payload]:
        import tempfile

        if len(self._sizes) >= MAX_SPOOLED_CALLS:
            raise Overloaded(f"a peer serves at most {MAX_SPOOLED_CALLS} calls of Send at once; try again")
        with contextlib.ExitStack() as cleanup:
            self._sizes[call := object()] = size = 0
            cleanup.callback(self._sizes.pop, call)
            try:
                file = cleanup.enter_context(tempfile.TemporaryFile())
                async for piece in pieces:
                    self._sizes[call] = size = size + len(piece)
                    if sum(self._sizes.values()) > MAX_SPOOLED_BYTES:
                        raise (BadInput if size > MAX_SPOOLED_BYTES else Overloaded)(
                            f"a peer keeps at most {MAX_SPOOLED_BYTES >> 30} GiB of payloads for Send at once"
                        )
                    await asyncio.to_thread(_append, file, piece)
            except OSError as error:
                raise Overloaded(f"the peer cannot keep the payload: {error.strerror}") from None
            yield await asyncio.to_thread(Payload, size, lambda at, count: os.pread(file.fileno(), count, at))


def _append(file: IO[bytes], piece: bytes) -> None:
    disk = os.fstatvfs(file.fileno())
    if disk.f_bavail * disk.f_frsize - len(piece) < min(SPARED_BYTES, disk.f_blocks * disk.f_frsize // 4):
        raise OSError(errno.ENOSPC, "it would leave too little room on its disk")
    file.write(piece)
    file.flush()
